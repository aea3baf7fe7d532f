import { useState } from "preact/hooks";
import { bottomAxis, leftAxis, plotBox, xOf, yOf } from "../draw/axes";
import { ARROWS, Canvas, type Pen, type Point } from "../draw/Canvas";
import { Tooltip } from "../draw/Tooltip";
import { useSize } from "../draw/useSize";
import { brief } from "../logic/format";
import type { Box } from "../logic/paging";
import { clamp, placeAt } from "../logic/scales";
import type { Span } from "../transport/protocol";
import { errorSpan, heightOf } from "./depth";
import type { Pairs } from "./protocol";

function paint(pen: Pen, box: Box, { errors, allowed, differs }: Pairs, row: number) {
  const across: Span = [-0.5, errors.length - 0.5];
  const up = errorSpan(errors, allowed);
  const x = (place: number) => xOf(box, across, place);
  const y = (error: number) => yOf(box, up, heightOf(error, up));
  const pitch = box.width / errors.length;
  pen.fillStyle = pen.ink.faint;
  pen.fillRect(x(row) - clamp(pitch, 4, 16) / 2, box.y, clamp(pitch, 4, 16), box.height);
  leftAxis(pen, box, up, true);
  bottomAxis(pen, box, across, 1);

  pen.fillStyle = pen.ink.muted;
  allowed.forEach((limit, place) => {
    if (limit > 0) pen.fillRect(x(place) - pitch / 2, Math.round(y(limit)), pitch, 1);
  });
  errors.forEach((error, place) => {
    pen.fillStyle = differs[place] ? pen.ink.bad : pen.ink.accent;
    pen.beginPath();
    pen.arc(x(place), y(error), place === row ? 4 : clamp(pitch / 2.5, 1.2, 2.8), 0, 2 * Math.PI);
    pen.fill();
  });
}

/** Each pair's error against its place in the model. */
export function DepthChart(props: { pairs: Pairs; row: number; onRow(row: number): void }) {
  const { pairs, row, onRow } = props;
  const [stage, size] = useSize();
  const [point, setPoint] = useState<Point | null>(null);
  const box = plotBox(size ?? { width: 0, height: 0 });
  const rowAt = ({ x }: Point) => placeAt((x - box.x) / box.width, [0, pairs.a.length]);
  return (
    <figure class="fs-depth">
      <figcaption>
        Error against depth
        <span class="fs-legend">
          as a share of each tensor's scale, with 0 on the axis <i /> allowed
        </span>
      </figcaption>
      <div class="fs-stage" ref={stage}>
        {size && (
          <Canvas
            size={size}
            label="Error against depth"
            inputs={[pairs, row]}
            paint={(pen) => paint(pen, box, pairs, row)}
            onHover={setPoint}
            onClick={(at) => onRow(rowAt(at))}
            onKey={(key) => {
              const across = ARROWS[key]?.[0];
              if (across) onRow(row + across);
              return Boolean(across);
            }}
          />
        )}
        {size && point && (
          <Tooltip at={point} area={size}>
            <b class="fs-code">{pairs.a[rowAt(point)]}</b>
            <span>
              {brief(pairs.errors[rowAt(point)], 3)} of its scale,{" "}
              {brief(pairs.allowed[rowAt(point)], 3)} allowed
            </span>
          </Tooltip>
        )}
      </div>
    </figure>
  );
}
