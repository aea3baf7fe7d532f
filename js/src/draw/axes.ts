import { brief, tickText } from "../logic/format";
import type { Box, Size } from "../logic/paging";
import { shareOf, tickDigits, ticks } from "../logic/scales";
import type { Span } from "../transport/protocol";
import type { Pen } from "./Canvas";

/** The part of an area that is left for data, beside the ticks' labels. */
export const plotBox = ({ width, height }: Size, left = 46): Box => ({
  x: left,
  y: 6,
  width: Math.max(1, width - left - 12),
  height: Math.max(1, height - 24),
});

export const xOf = (box: Box, span: Span, value: number) =>
  box.x + shareOf(value, span) * box.width;
export const yOf = (box: Box, span: Span, value: number) =>
  box.y + (1 - shareOf(value, span)) * box.height;

export function write(pen: Pen, text: string, x: number, y: number, align: CanvasTextAlign) {
  pen.fillStyle = pen.ink.muted;
  pen.textAlign = align;
  pen.fillText(text, x, y);
}

/** `text`, without as much of its start as it takes to fit. */
export function shorten(pen: Pen, text: string, width: number): string {
  if (pen.measureText(text).width <= width) return text;
  let rest = text.slice(-100);
  while (rest && pen.measureText(`…${rest}`).width > width) rest = rest.slice(1);
  return `…${rest}`;
}

export function bottomTick(pen: Pen, box: Box, x: number, text: string) {
  pen.fillStyle = pen.ink.line;
  pen.fillRect(Math.floor(x), box.y + box.height, 1, 4);
  write(pen, text, x, box.y + box.height + 11, "center");
}

export function bottomAxis(pen: Pen, box: Box, span: Span, finest = 0) {
  pen.fillStyle = pen.ink.line;
  pen.fillRect(box.x, box.y + box.height, box.width, 1);
  const textsOf = (values: number[]) =>
    values.map((value) => (finest ? String(value) : brief(value, tickDigits(values))));
  const widths = textsOf(ticks(span, box.width / 48, finest)).map((t) => pen.measureText(t).width);
  const values = ticks(span, box.width / Math.max(48, Math.max(...widths) * 1.3 + 16), finest);
  for (const [place, text] of textsOf(values).entries()) {
    bottomTick(pen, box, xOf(box, span, values[place]), text);
  }
}

/** Labels with faint rules. With `log`, the span holds logarithms. */
export function leftAxis(pen: Pen, box: Box, span: Span, log = false, finest = 0) {
  const decades = log && span[1] - span[0] > 1.5;
  const values = ticks(span, box.height / 30, decades ? 1 : finest);
  for (const value of values) {
    const y = Math.round(yOf(box, span, value));
    pen.fillStyle = pen.ink.faint;
    pen.fillRect(box.x, y, box.width, 1);
    const text = log ? tickText(10 ** value, 3) : tickText(value, tickDigits(values));
    pen.fillStyle = pen.ink.muted;
    pen.textAlign = "right";
    pen.fillText(text, box.x - 5, y, box.x - 5);
  }
}
