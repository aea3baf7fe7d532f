import { effect } from "@preact/signals";
import { render } from "preact";
import { followTheme, LookContext } from "./theme";
import type { Host } from "./transport/host";
import { VIEWS } from "./views";

const PALETTE_BYTES = 3 * 256;

/** Show the host's view inside `parent`. Returns the function that removes it. */
export function mount(parent: HTMLElement, host: Host): () => void {
  const root = parent.appendChild(document.createElement("div"));
  root.className = "featscope";
  parent.classList.add("fs-holder");
  root.toggleAttribute("data-standalone", host.standalone);
  // Otherwise JupyterLab takes the arrow keys and letters for its own commands.
  root.dataset.lmSuppressShortcuts = "true";
  const stopMarking = effect(() => void root.toggleAttribute("data-live", !host.lost.value));

  const { dark, stop } = followTheme(root, host.standalone);
  const { buffer, byteOffset } = host.trait<ArrayBufferView>("_palettes").peek();
  const palette = (signed: boolean) =>
    new Uint8Array(buffer, byteOffset + (signed ? PALETTE_BYTES : 0), PALETTE_BYTES);
  const View = VIEWS[host.trait<string>("mode").peek()];
  render(
    <LookContext.Provider value={{ dark, palette }}>
      <View host={host} />
    </LookContext.Provider>,
    root,
  );
  return () => {
    render(null, root);
    stop();
    stopMarking();
    root.remove();
  };
}
