// What featscope/_explorer/queries.py is asked, and what it answers. Names include their prefix.
import type { Numbers } from "./wire";

/** Ascending steps, as arithmetic runs. */
export type Runs = [first: number, stride: number, count: number][];
/** From the first up to, but not including, the second. */
export type Span = [number, number];

export interface StreamOutline {
  name: string;
  prefix: string;
  names: string[];
  ops: string[];
  paths: string[];
  kinds: string[];
  /** The nearest listed tensors that feed each one, as places in `names`. */
  inputs: number[][];
}

export interface Outline {
  version: number;
  streams: StreamOutline[];
  /** The tensor to open on. */
  start: string;
  skipped: [name: string, reason: string][];
}

export const ROW_BINS = 16;

/** What the list shows of every tensor of a stream at one step. */
export interface Rows {
  step: number;
  shapes: string[];
  /** For each tensor a place in `shapes`, or -1 if this step does not have it. */
  shape: Int32Array;
  bins: Uint8Array;
  /** 1 where there is a NaN or an Inf. */
  nonfinite: Uint8Array;
}

export interface Finding {
  rule: string;
  tensor: string;
  step: number;
  message: string;
}

export interface Failure {
  op: string;
  source: string | null;
  step: number;
  iteration: number | null;
  shapes: string[];
  message: string;
  tensors: string[];
}

export interface Status {
  revision: number;
  outline: number;
  ended: boolean;
  rank: number;
  ranks: number[];
  /** `total` counts the steps of the recording, of which a report may have fewer. */
  streams: { steps: Runs; total: number; valueSteps: Runs; rows: Rows | null }[];
  findings: Finding[];
  failure: Failure | null;
  notes: string[];
  /** The step that another process is at, or died in. */
  running: [stream: string, step: number] | null;
  /** In a report: its size limit in bytes, and what did not fit. */
  limit?: number;
  leftOut?: string[];
}

export type Piece = ["part" | "iteration", number] | null;

export interface Summary {
  shape: number[];
  dtype: string;
  size: number;
  min: number;
  max: number;
  mean: number;
  std: number;
  zeros: number;
  nans: number;
  infs: number;
  counts: Float64Array;
  /** The outer edges of the histogram. */
  range: Span;
}

/** One layout applied to one shape. Its four axes are tile, slice, row and column. */
export interface Arrangement {
  layout: string;
  view: "empty" | "scalar" | "bars" | "matrix" | "grid";
  /** The shape of the kept values, and the role (N, C, D, H or W) of each of its axes. */
  shape: number[];
  roles: string;
  /** The role along each of the four axes, their lengths, and what to call a step along each. */
  order: string;
  sizes: [number, number, number, number];
  words: [string, string, string, string];
  samples: number | null;
  /** Where the sequences of a ragged batch start, and the last one ends. */
  boundaries: number[];
}

export interface About {
  name: string;
  op: string;
  source: string | null;
  code: string;
  inputs: Link[];
  consumers: Link[];
}

export interface Link {
  name: string;
  recorded: boolean;
}

export interface Snapshot {
  step: number;
  piece: Piece;
  summary: Summary;
  parts: number;
  iterations: number;
  lod: string | null;
  /** Every layout that fits the kept values, the guessed one first. Empty without values. */
  arrangements: Arrangement[];
  /** Says so when the values are not the whole tensor. */
  partial: string | null;
  /** The input that a channel can be laid over. */
  image: string | null;
}

export interface Detail {
  about: About;
  snapshot: Snapshot | null;
  /** The steps that have what this one lacks: a snapshot, or else values. */
  elsewhere: Runs;
}

/** One sample of one snapshot in one layout, less the same at the step `minus`. */
export interface Stack {
  name: string;
  step: number;
  piece: Piece;
  layout: string;
  sample: number;
  minus: number | null;
}

export const ORDERS = ["index", "mean", "max", "spread"] as const;
export type Order = (typeof ORDERS)[number];
export type Scale = "channel" | "shared";

export interface TilesQuery {
  stack: Stack;
  slice: number;
  order: Order;
  scale: Scale;
  /** Places in that order. */
  page: Span;
  /** The part of each tile to send, and the most pixels to send it in. */
  rows: Span;
  columns: Span;
  height: number;
  width: number;
}

/** Every array but `codes` has an entry for each tile of the page. */
export interface Tiles {
  tiles: Int32Array;
  height: number;
  width: number;
  codes: Uint8Array;
  signed: boolean;
  low: Float64Array;
  high: Float64Array;
  min: Float64Array;
  max: Float64Array;
  mean: Float64Array;
  spread: Float64Array;
  nonfinite: Float64Array;
  dead: Uint8Array;
}

/** The lowest and highest finite value under each bar, and the colour code of any other, or 0. */
export interface Bars {
  low: Float64Array;
  high: Float64Array;
  codes: Uint8Array;
  /** The place of the largest value, such as a classifier's answer, if all are finite and differ. */
  peak: number | null;
}

export type Position = [tile: number, slice: number, row: number, column: number];

export interface Picture {
  height: number;
  width: number;
  rgb: Uint8Array;
}

export interface History {
  /** Each column stands for a range of steps, and holds the extremes over it. */
  first: Float64Array;
  last: Float64Array;
  min: Float64Array;
  max: Float64Array;
  meanLow: Float64Array;
  meanHigh: Float64Array;
  std: Float64Array;
  nonfinite: Uint8Array;
  /** The histograms of some of the steps, each scaled to a peak of 255. */
  histograms: { steps: Float64Array; low: Float64Array; high: Float64Array; bins: Uint8Array };
}

export type Measure = "std" | "mean" | "zeros" | "nonfinite" | "gradient";

export interface OverviewQuery {
  stream: number;
  measure: Measure;
  rows: Span | null;
  steps: Span | null;
  columns: number;
}

export interface Overview {
  /** For each row, its place in the stream's outline. */
  tensors: Int32Array;
  first: Float64Array;
  last: Float64Array;
  /** Rows by columns. NaN where a tensor is absent. */
  low: Float32Array;
  high: Float32Array;
  nonfinite: Uint8Array;
}

export interface Queries {
  outline: [object, Outline];
  status: [object, Status];
  rows: [{ stream: number; step: number }, Rows];
  /** A null step is the latest. */
  detail: [{ name: string; step: number | null; piece: Piece; overlay: boolean }, Detail];
  history: [{ name: string }, History];
  overview: [OverviewQuery, Overview];
  tiles: [TilesQuery, Tiles];
  bars: [{ stack: Stack; columns: Span; width: number }, Bars];
  value: [{ stack: Stack; at: Position }, { value: Numbers }];
  picture: [{ name: string; step: number; piece: Piece; sample: number }, Picture];
}

export type Ask = <Kind extends keyof Queries>(
  kind: Kind,
  query: Queries[Kind][0],
) => Promise<Queries[Kind][1]>;
