import { clamp, extent } from "../logic/scales";
import type { Span } from "../transport/protocol";

/** The logarithms that the chart spans, with room below for zero and above for no number at all. */
export function errorSpan(...errors: Float64Array[]): Span {
  const [low, high] = extent(...errors.map((each) => each.map(Math.log10))) ?? [-6, 0];
  return [low - 1.2, high + 0.4];
}

export const heightOf = (error: number, span: Span) => clamp(Math.log10(error), ...span);
