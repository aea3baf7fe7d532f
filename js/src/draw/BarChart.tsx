import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { type Size, within } from "../logic/paging";
import { clamp, extent, placeAt, spanBetween } from "../logic/scales";
import { cssColour, useLook } from "../theme";
import type { Bars, Span } from "../transport/protocol";
import { bottomAxis, leftAxis, plotBox, write, yOf } from "./axes";
import { ARROWS, Canvas, Outline, type Pen, type Point } from "./Canvas";
import { Tooltip } from "./Tooltip";

interface Props {
  size: Size;
  bars: Bars;
  /** The places that the bars cover. There may be fewer bars than places. */
  columns: Span;
  word: string;
  /** Places at which a sequence starts. */
  boundaries: number[];
  tooltip(column: number): ComponentChildren;
  onWindow(columns: Span): void;
}

export const barsBox = (size: Size) => plotBox({ ...size, height: size.height - 14 }, 52);

/** A vector. Dragging across it zooms in. */
export function BarChart({ size, bars, columns, word, boundaries, tooltip, onWindow }: Props) {
  const palette = useLook().palette(false);
  const [point, setPoint] = useState<Point | null>(null);
  const box = barsBox(size);
  const pitch = box.width / (columns[1] - columns[0]);
  const leftOf = (column: number) => box.x + (column - columns[0]) * pitch;
  const columnOf = ({ x }: Point) => placeAt((x - box.x) / box.width, columns);
  const hovered = point && within(box, point.x, point.y) ? columnOf(point) : null;

  function paint(pen: Pen) {
    const [low, high] = extent(bars.low, bars.high, [0]) as Span;
    const span: Span = [low, high > low ? high : 1];
    const [zero, step] = [yOf(box, span, 0), box.width / bars.low.length];
    const width = step > 4 ? Math.min(step * 0.8, 56) : Math.max(step, 1);
    leftAxis(pen, box, span);
    bars.codes.forEach((code, bar) => {
      const x = box.x + (bar + 0.5) * step - width / 2;
      pen.fillStyle = low < 0 ? pen.ink.positive : pen.ink.accent;
      if (bars.high[bar] > 0) pen.fillRect(x, zero, width, yOf(box, span, bars.high[bar]) - zero);
      pen.fillStyle = pen.ink.negative;
      if (bars.low[bar] < 0) pen.fillRect(x, zero, width, yOf(box, span, bars.low[bar]) - zero);
      pen.fillStyle = cssColour(palette, code);
      if (code) pen.fillRect(x, box.y, Math.max(width, 2), box.height);
    });
    pen.fillStyle = pen.ink.muted;
    pen.fillRect(box.x, Math.round(zero), box.width, 1);
    for (const start of boundaries.filter((each) => each > columns[0] && each < columns[1])) {
      pen.fillRect(Math.round(leftOf(start)), box.y, 1, box.height);
    }
    bottomAxis(pen, box, [columns[0] - 0.5, columns[1] - 0.5], 1);
    write(pen, word, box.x + box.width / 2, box.y + box.height + 25, "center");
  }

  return (
    <>
      <Canvas
        size={size}
        label={`Bars by ${word}`}
        inputs={[bars]}
        paint={paint}
        onHover={setPoint}
        onDrag={(from, to) => onWindow(spanBetween(columnOf(from), columnOf(to)))}
        onKey={(key) => {
          const across = ARROWS[key]?.[0];
          if (!across) return false;
          const next = clamp(hovered === null ? 0 : hovered + across, columns[0], columns[1] - 1);
          setPoint({ x: leftOf(next + 0.5), y: box.y + box.height / 3 });
          return true;
        }}
      />
      {point && hovered !== null && (
        <>
          <Outline {...box} x={leftOf(hovered)} width={Math.max(pitch, 1)} shaded />
          <Tooltip at={point} area={size}>
            {tooltip(hovered)}
          </Tooltip>
        </>
      )}
    </>
  );
}
