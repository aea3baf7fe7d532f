import { expect, test } from "vitest";
import { type Cell, cellsOf, columnWith } from "../src/logic/cells";
import type { Overview } from "../src/transport/protocol";
import { count, dice } from "./making";

/** Every value is 1, and each column is one step. */
function calm(rows: number, columns: number): Overview {
  return {
    tensors: Int32Array.from(count(rows)),
    first: Float64Array.from(count(columns)),
    last: Float64Array.from(count(columns)),
    low: new Float32Array(rows * columns).fill(1),
    high: new Float32Array(rows * columns).fill(1),
    nonfinite: new Uint8Array(rows * columns),
  };
}

test("one spike or dip survives any number of cells", () => {
  const roll = dice(5);
  for (const turn of count(120)) {
    const [row, column, value] = [roll(0, 19), roll(0, 49), [8, 0.125, 0][turn % 3]];
    const overview = calm(20, 50);
    overview.low[row * 50 + column] = overview.high[row * 50 + column] = value;
    const most = { rows: roll(1, 25), columns: roll(1, 60) };
    const { cells } = cellsOf(overview, "std", turn % 2 === 0, most);
    expect(cells.filter((cell) => cell?.value !== 1)).toMatchObject([{ row, column, value }]);
  }
});

test("the first NaN outranks a spike", () => {
  const overview = calm(2, 4);
  overview.high[0] = 1e30;
  overview.nonfinite.fill(1, 6);
  const { cells } = cellsOf(overview, "std", true, { rows: 1, columns: 1 });
  expect(cells).toMatchObject([{ row: 1, column: 2, nonfinite: true }]);
});

test("a shared scale is logarithmic, and an absent tensor has no cell", () => {
  const overview = calm(1, 4);
  overview.low = overview.high = Float32Array.of(1, 10, 100, NaN);
  const { cells, range } = cellsOf(overview, "std", true, { rows: 9, columns: 9 });
  expect(Array.from(cells, (cell) => cell?.share)).toEqual([0, 0.5, 1, undefined]);
  expect(range).toEqual([1, 100]);
});

test("a closer look finds the narrowest column with the cell's value", () => {
  const closer = calm(1, 3);
  closer.first = Float64Array.of(0, 4, 5);
  closer.last = Float64Array.of(9, 4, 9);
  closer.high = Float32Array.of(7, 7, 1);
  expect(columnWith(closer, { value: 7, nonfinite: false } as Cell)).toBe(1);
  expect(columnWith(closer, { value: 7, nonfinite: true } as Cell)).toBeNull();
});
