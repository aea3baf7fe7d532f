import { expect, test } from "vitest";
import { gather, Stack } from "../src/report/stack";
import { FLAT, NAN, NEGATIVE_INF, POSITIVE_INF } from "../src/theme";
import type { TilesQuery } from "../src/transport/protocol";
import { arranged, count } from "./making";

/** Each row of `channels` is a tile one pixel high. */
function tilesOf(channels: number[][], changes: Partial<TilesQuery> = {}) {
  const width = channels[0].length;
  return new Stack(Float64Array.from(channels.flat()), [channels.length, 1, 1, width]).tiles({
    ...{ slice: 0, order: "index", scale: "channel", page: [0, 99] },
    ...{ rows: [0, 1], columns: [0, width], height: 1, width },
    ...changes,
  } as TilesQuery);
}

test("a sample with its channels last is gathered channel by channel", () => {
  const values = Int32Array.from(count(24));
  expect([...gather(values, arranged([2, 2, 2, 3], "NHWC"), 1)]).toEqual([
    12, 15, 18, 21, 13, 16, 19, 22, 14, 17, 20, 23,
  ]);
});

test("each channel has its own scale unless it is shared, and a flat one is dead", () => {
  const channels = [count(3), [0, 5, 10], [4, 4, 4]];
  expect([...tilesOf(channels).codes]).toEqual([0, 125, 250, 0, 125, 250, FLAT, FLAT, FLAT]);
  expect([...tilesOf(channels).dead]).toEqual([0, 0, 1]);
  expect([...tilesOf(channels, { scale: "shared" }).codes]).toEqual([
    0, 25, 50, 0, 125, 250, 100, 100, 100,
  ]);
});

test("with both signs, zero is the middle colour", () => {
  expect([...tilesOf([[-1, 0, 5]]).codes]).toEqual([100, 125, 250]);
});

test("shrinking averages, but never hides a NaN or an Inf", () => {
  const row = [0, 10, 1, NaN, 1, Infinity, -Infinity, 1];
  expect([...tilesOf([row], { width: 4 }).codes]).toEqual([125, NAN, POSITIVE_INF, NEGATIVE_INF]);
});

test("sorting puts broken channels first, and then the largest", () => {
  const channels = [count(2), [8, 8], [NaN, 0], [0, 9]];
  const order = (by: TilesQuery["order"]) => [...tilesOf(channels, { order: by }).tiles];
  expect(order("mean")).toEqual([2, 1, 3, 0]);
  expect(order("spread")).toEqual([2, 3, 0, 1]);
});

test("a bar keeps the extremes under it, and the peak is exact for large integers", () => {
  const bars = new Stack(Float32Array.of(1, -9, NaN, 4), [1, 1, 1, 4]).bars([0, 4], 2);
  expect([bars.low, bars.high, bars.codes].map((each) => [...each])).toEqual([
    [-9, 4],
    [1, 4],
    [0, NAN],
  ]);
  const ids = BigInt64Array.of(2n ** 62n, 2n ** 62n + 1n, 2n ** 62n);
  expect(new Stack(ids, [1, 1, 1, 3]).bars([0, 3], 9).peak).toBe(1);
});
