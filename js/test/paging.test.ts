import { expect, test } from "vitest";
import { indexOf, placeText } from "../src/logic/indexing";
import { fitGrid, MOST_PIXELS, resolution, tileBox } from "../src/logic/paging";
import { arranged, count, dice } from "./making";

test("every tile of a page lies in the area, and the reply within its limit", () => {
  const roll = dice(4);
  for (const _ of count(500)) {
    const area = { width: roll(200, 3000), height: roll(100, 1600) };
    const shape = { width: roll(1, 2 ** roll(1, 12)), height: roll(1, 2 ** roll(1, 12)) };
    const tiles = roll(2, 2 ** roll(1, 12));
    const grid = fitGrid(area, tiles, shape, [26, 44, 80, 150][roll(0, 3)]);
    expect(grid.perPage).toBeLessThanOrEqual(tiles);
    const boxes = count(grid.perPage).map((place) => tileBox(grid, place));
    expect(Math.min(...boxes.map(({ x }) => x))).toBeGreaterThanOrEqual(0);
    expect(Math.max(...boxes.map(({ x, width }) => x + width))).toBeLessThanOrEqual(area.width);
    expect(Math.max(...boxes.map(({ y, height }) => y + height))).toBeLessThanOrEqual(area.height);
    const pixels = resolution(shape, grid.tile, roll(1, 3), grid.perPage);
    expect(pixels.width * pixels.height * grid.perPage).toBeLessThanOrEqual(MOST_PIXELS);
  }
});

test("64 channels get one page, and small maps are asked for as they are", () => {
  const shape = { width: 7, height: 7 };
  const grid = fitGrid({ width: 800, height: 420 }, 64, shape, 44);
  expect(grid.perPage).toBe(64);
  expect(grid.tile.width).toBe(grid.tile.height);
  expect(resolution(shape, grid.tile, 2, 64)).toEqual(shape);
});

test("a place on screen has the tensor's own index", () => {
  expect(indexOf(arranged([2, 3, 4, 5], "NCHW"), 1, [2, 0, 3, 4])).toEqual([1, 2, 3, 4]);
  expect(indexOf(arranged([2, 4, 5, 3], "NHWC"), 1, [2, 0, 3, 4])).toEqual([1, 3, 4, 2]);
  // Two axes share the tiles.
  expect(indexOf(arranged([2, 3, 4, 5], "CCHW"), 0, [4, 0, 1, 2])).toEqual([1, 1, 1, 2]);
});

test("a place in words skips axes of one, and names the sequence", () => {
  const ragged = arranged([10, 4], "HW", { view: "matrix", boundaries: [0, 3, 3, 10] });
  expect(placeText(ragged, [0, 0, 2, 1])).toBe("sequence 0, row 2, column 1");
  expect(placeText(ragged, [0, 0, 3, 1])).toBe("sequence 2, row 3, column 1");
});
