import type { Span } from "../transport/protocol";

export const clamp = (value: number, low: number, high: number) =>
  Math.max(low, Math.min(high, value));

/** Where `value` lies, from 0 to 1. Halving keeps the widest float64 range finite. */
export const shareOf = (value: number, [low, high]: Span) =>
  high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0.5;

export const valueAt = (share: number, [low, high]: Span) => low * (1 - share) + high * share;

/** The whole number of `span` that lies `share` of the way along it. */
export const placeAt = (share: number, [start, stop]: Span) =>
  clamp(Math.floor(start + share * (stop - start)), start, stop - 1);

/** The range of the finite values, or null if there is none. */
export function extent(...arrays: Iterable<number>[]): Span | null {
  let [low, high] = [Infinity, -Infinity];
  for (const array of arrays) {
    for (const value of array) {
      if (!Number.isFinite(value)) continue;
      if (value < low) low = value;
      if (value > high) high = value;
    }
  }
  return low <= high ? [low, high] : null;
}

/** At most about `count` round numbers within the span, no closer than `finest`. */
export function ticks([low, high]: Span, count: number, finest = 0): number[] {
  const rough = Math.max(finest, high / Math.max(count, 2) - low / Math.max(count, 2));
  const power = 10 ** Math.floor(Math.log10(rough));
  if (!(high > low && power > 0)) return [low];
  const every = (gap: number) => {
    const first = Math.ceil(low / gap - 1e-9);
    const length = clamp(Math.floor(high / gap + 1e-9) - first + 1, 0, 50);
    return Array.from({ length }, (_, n) => Number(((first + n) * gap).toPrecision(15)) + 0);
  };
  const gaps = [0.5, 1, 2, 5, 10].map((factor) => factor * power);
  const fitting = gaps.findIndex((gap) => gap >= rough * 0.8 && gap >= finest);
  const values = every(gaps[fitting]);
  // One tick alone gives no scale.
  return values.length < 2 && gaps[fitting - 1] >= finest ? every(gaps[fitting - 1]) : values;
}

/** How many digits tell these ticks apart, as they must for a large mean with a small spread. */
export function tickDigits(values: number[]): number {
  if (values.length < 2) return 4;
  const size = Math.max(...values.map(Math.abs));
  return clamp(Math.ceil(Math.log10(size / (values[1] - values[0]))) + 2, 3, 17);
}

/** The span that just holds both places. */
export const spanBetween = (a: number, b: number): Span => [Math.min(a, b), Math.max(a, b) + 1];
