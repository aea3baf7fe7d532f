// The entry point in a notebook.
import { mount } from "./mount";
import { kernelHost, type Model } from "./transport/kernel";

export default {
  render({ model, el }: { model: Model; el: HTMLElement }) {
    const host = kernelHost(model);
    const unmount = mount(el, host);
    return () => {
      unmount();
      host.close();
    };
  },
};
