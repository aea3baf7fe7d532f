// What featscope/_explorer/comparison.py pushes, and what it answers.
import type { Span, Tiles } from "../transport/protocol";
import type { Numbers } from "../transport/wire";

/** Every list but `verdict` and `unmatched` has an entry for each pair, in execution order. */
export interface Pairs {
  /** The headline, and then the evidence. */
  verdict: string[];
  first: number | null;
  unmatched: [a: string[], b: string[]];
  a: string[];
  b: string[];
  shapes: string[];
  differs: Uint8Array;
  /** Both as shares of the tensor's scale. */
  errors: Float64Array;
  allowed: Float64Array;
  maxAbs: Float64Array;
  /** NaN where only summaries were compared. */
  cosines: Float64Array;
}

/** A null sample is the one with the largest error. */
export interface Chosen {
  row: number;
  sample: number | null;
}

export interface Pair {
  sizes: [tiles: number, rows: number, columns: number];
  word: string;
  sample: number;
  samples: number;
}

export interface PagesQuery extends Chosen {
  byError: boolean;
  magnify: boolean;
  page: Span;
  height: number;
  width: number;
}

/** Its colours run from `-end` to `end`. One comes for a, one for b and one for b - a. */
export type Page = { end: number } & Pick<
  Tiles,
  "tiles" | "codes" | "width" | "height" | "signed" | "dead" | "nonfinite"
>;

export interface Element {
  index: number[];
  values: [a: Numbers, b: Numbers, difference: Numbers];
}
