import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Size } from "../logic/paging";

/** The size of an element's content. It is null until known, and kept while the element is hidden. */
export function useSize<Target extends HTMLElement = HTMLDivElement>() {
  const ref = useRef<Target>(null);
  const [size, setSize] = useState<Size | null>(null);
  useLayoutEffect(() => {
    const element = ref.current;
    if (!element) return;
    const measure = () => {
      const { clientWidth: width, clientHeight: height } = element;
      if (!width || !height) return;
      setSize((old) => (old?.width === width && old.height === height ? old : { width, height }));
    };
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return [ref, size] as const;
}
