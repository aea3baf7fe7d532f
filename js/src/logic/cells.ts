// The overview's cells. Where several values share one, the least usual is shown, never an average.
import type { Measure, Overview, Span } from "../transport/protocol";
import { clamp, extent, shareOf } from "./scales";

export interface Cell {
  row: number;
  column: number;
  value: number;
  /** From 0 to 1 along the colour bar, or NaN if the value has no place on it. */
  share: number;
  nonfinite: boolean;
  /** How far it lies from its tensor's median. */
  surprise: number;
}

export interface Cells {
  rows: number;
  columns: number;
  cells: (Cell | undefined)[];
  /** The values at the ends of the colour bar, unless each tensor has its own. */
  range: Span | null;
}

export const isLogarithmic = (measure: Measure) => measure !== "zeros" && measure !== "nonfinite";

function median(values: number[]): number {
  const sorted = Float64Array.from(values.filter((value) => !Number.isNaN(value))).sort();
  return sorted[(sorted.length - 1) >> 1];
}

/** Fit an overview into at most `most` cells. */
export function cellsOf(
  overview: Overview,
  measure: Measure,
  shared: boolean,
  most: { rows: number; columns: number },
): Cells {
  const { tensors, first, last, low, high, nonfinite } = overview;
  const width = first.length;
  const rows = Math.min(tensors.length, most.rows);
  const columns = Math.min(width, most.columns);
  const logarithmic = shared && isLogarithmic(measure);
  // A mean may be negative, and zero has no logarithm: it goes below everything else.
  const level = (value: number) => (logarithmic ? Math.log10(Math.abs(value) || 1e-60) : value);
  const sizes = (values: Float32Array) => values.filter(Boolean).map(Math.abs);
  const all = extent(sizes(low), sizes(high)) ?? [1, 1];
  const range: Span = logarithmic ? all : [0, measure === "zeros" ? 1 : all[1]];

  const cells: Cells["cells"] = new Array(rows * columns);
  for (let row = 0; row < tensors.length; row++) {
    const [lows, highs] = [low, high].map((a) => a.subarray(row * width, (row + 1) * width));
    const usual = median([...lows, ...highs].map(level));
    const ends = shared ? (range.map(level) as Span) : (extent(lows, highs) ?? range);
    const shareAt = (value: number) =>
      logarithmic && value === 0 ? 0 : clamp(shareOf(level(value), ends), 0, 1);
    const distance = (value: number) =>
      Math.abs(level(value) - usual) / (ends[1] - ends[0] || 1) || 0;
    for (let column = 0; column < width; column++) {
      const bad = nonfinite[row * width + column] > 0;
      const dips = measure !== "nonfinite" && distance(lows[column]) > distance(highs[column]);
      const value = dips ? lows[column] : highs[column];
      if (Number.isNaN(value) && !bad) continue;
      // The first NaN matters most. Of equals, the column that names one step is the best to show.
      const exactness = 1e-9 / (1 + last[column] - first[column]);
      const surprise = (bad ? 1e3 : distance(value)) + exactness;
      const at = Math.floor((row * rows) / tensors.length) * columns;
      const place = at + Math.floor((column * columns) / width);
      if (surprise <= (cells[place]?.surprise ?? -1)) continue;
      cells[place] = { row, column, value, share: shareAt(value), nonfinite: bad, surprise };
    }
  }
  return { rows, columns, cells, range: shared ? range : null };
}

/** In a closer look at one cell's steps, the narrowest column that holds what the cell showed. */
export function columnWith(closer: Overview, { value, nonfinite }: Cell): number | null {
  const { first, last, low, high } = closer;
  let best: number | null = null;
  for (let column = 0; column < first.length; column++) {
    const holds = nonfinite
      ? closer.nonfinite[column] > 0
      : low[column] === value || high[column] === value;
    const narrower = best === null || last[column] - first[column] < last[best] - first[best];
    if (holds && narrower) best = column;
  }
  return best;
}
