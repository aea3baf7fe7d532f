import { expect, test } from "vitest";
import { brief, compactShape, exact, percent, shapeText, tickText } from "../src/logic/format";
import { extent, placeAt, shareOf, tickDigits, ticks, valueAt } from "../src/logic/scales";
import { count, dice } from "./making";

test.each([
  [0, "0"],
  [123456, "123456"],
  [1234567, "1.23e6"],
  [Math.PI, "3.142"],
  [0.0001, "1e-4"],
  [-2.5e-12, "-2.5e-12"],
  [1e100, "1e100"],
  [NaN, "NaN"],
  [-Infinity, "-Inf"],
])("%s in brief is %s", (value, text) => {
  expect(brief(value)).toBe(text);
});

test("the exact text of any float32 gives it back", () => {
  const roll = dice(1);
  const floats = new Float32Array(Uint32Array.from(count(3000), () => roll(0, 2 ** 32 - 1)).buffer);
  for (const value of floats.filter(Number.isFinite)) {
    expect(Math.fround(Number(exact(Float32Array.of(value))))).toBe(value);
  }
});

test("exact text is short, and keeps every digit of a large integer", () => {
  expect(exact(Float32Array.of(0.1))).toBe("0.1");
  expect(exact(Float64Array.of(0.1 + 0.2))).toBe("0.30000000000000004");
  expect(exact(BigInt64Array.of(2n ** 62n + 1n))).toBe("4611686018427387905");
});

test("a share is never rounded to none or all", () => {
  expect([0, 1e-9, 0.1234, 1 - 1e-9, 1].map(percent)).toEqual([
    "0%",
    "<0.1%",
    "12.3%",
    ">99.9%",
    "100%",
  ]);
});

test("shapes read as in Python, or shorter", () => {
  const texts = [[], [3], [2, 3]].map(shapeText);
  expect(texts).toEqual(["()", "(3,)", "(2, 3)"]);
  expect(texts.map(compactShape)).toEqual(["scalar", "3", "2×3"]);
});

test("a scale spans the widest floats", () => {
  const most = Number.MAX_VALUE;
  expect([-most, 0, most].map((value) => shareOf(value, [-most, most]))).toEqual([0, 0.5, 1]);
  expect(valueAt(0.5, [-most, most])).toBe(0);
  expect(shareOf(3, [3, 3])).toBe(0.5);
  expect([-1, 0, 0.5, 1, 2].map((share) => placeAt(share, [10, 14]))).toEqual([10, 10, 12, 13, 13]);
});

test("an extent leaves out NaN and Inf", () => {
  expect(extent([NaN, 2, Infinity], [-1])).toEqual([-1, 2]);
  expect(extent([NaN], [])).toBeNull();
});

test("ticks are round", () => {
  expect(ticks([0, 1], 5)).toEqual([0, 0.2, 0.4, 0.6, 0.8, 1]);
  expect(ticks([0, 2], 10, 1)).toEqual([0, 1, 2]);
  expect(ticks([7, 7], 5)).toEqual([7]);
  expect(tickText(20000, 3)).toBe("20k");
});

test("ticks lie within any span, and their labels differ", () => {
  const roll = dice(2);
  for (const _ of count(1000)) {
    const low = roll(-999, 999) * 10 ** roll(-20, 20);
    const length = (Math.abs(low) || 1) * roll(1, 99) * 10 ** roll(-7, 1);
    const values = ticks([low, low + length], roll(2, 12));
    expect(values.length).toBeGreaterThan(0);
    expect(values[0]).toBeGreaterThanOrEqual(low - length / 1e6);
    expect(values.at(-1)).toBeLessThanOrEqual(low + length + length / 1e6);
    expect(new Set(values.map((each) => brief(each, tickDigits(values)))).size).toBe(values.length);
  }
});
