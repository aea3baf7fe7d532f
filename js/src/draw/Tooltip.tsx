import type { ComponentChildren } from "preact";
import type { Size } from "../logic/paging";
import type { Point } from "./Canvas";

const MARGIN = 14;

/** Beside a point, on the side that has more room. */
export function Tooltip(props: { at: Point; area: Size; children: ComponentChildren }) {
  const { at, area } = props;
  const style = {
    ...(at.x < area.width / 2
      ? { left: `${at.x + MARGIN}px` }
      : { right: `${area.width - at.x + MARGIN}px` }),
    ...(at.y < area.height / 2 && area.height > 160
      ? { top: `${at.y + MARGIN}px` }
      : { bottom: `${area.height - at.y + MARGIN}px` }),
  };
  return (
    <div class="fs-tooltip" role="tooltip" aria-live="polite" style={style}>
      {props.children}
    </div>
  );
}
