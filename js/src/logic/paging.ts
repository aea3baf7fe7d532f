import { clamp } from "./scales";

export interface Size {
  width: number;
  height: number;
}

export interface Box extends Size {
  x: number;
  y: number;
}

/** How a page of tiles is laid out, in CSS pixels. */
export interface Grid {
  columns: number;
  perPage: number;
  tile: Size;
  left: number;
  gap: number;
}

export const LABEL = 13;
/** Between few tiles, which are large, a narrow gap would be lost. */
const gapFor = (count: number) => (count <= 16 ? 10 : 4);
/** The most pixels in one reply, which keeps a view under a megabyte. */
export const MOST_PIXELS = 600_000;
const MOST_TILES = 512;
/** A tile has to be this wide for its number. */
const NARROWEST = 26;

/** The largest tiles that show all `count`, or as many as fit with sides of about `side`. */
export function fitGrid(area: Size, count: number, shape: Size, side: number): Grid {
  const aspect = clamp(shape.width / shape.height, 1 / 4, 6);
  const gap = gapFor(count);
  const widthFor = (columns: number) => Math.floor((area.width + gap) / columns - gap);
  const heightFor = (rows: number) => Math.floor((area.height + gap) / rows - gap - LABEL);
  const smallest = Math.max(NARROWEST, side * Math.sqrt(aspect));
  let best = { columns: 1, shown: 0, width: Math.min(widthFor(1), heightFor(1) * aspect) };
  for (let columns = 1; columns <= count && widthFor(columns) >= smallest; columns++) {
    for (let rows = 1; rows <= Math.ceil(count / columns) && rows * columns <= MOST_TILES; rows++) {
      const width = Math.min(widthFor(columns), heightFor(rows) * aspect);
      if (width < smallest) break;
      const shown = Math.min(count, columns * rows);
      if (shown > best.shown || (shown === best.shown && width > best.width)) {
        best = { columns, shown, width };
      }
    }
  }
  const width = Math.max(1, Math.floor(best.width));
  return {
    columns: best.columns,
    perPage: Math.max(1, best.shown),
    tile: { width, height: Math.max(1, Math.floor(width / aspect)) },
    gap,
    left: Math.floor((area.width + gap - best.columns * (width + gap)) / 2),
  };
}

export function tileBox({ columns, tile, left, gap }: Grid, place: number): Box {
  return {
    x: left + (place % columns) * (tile.width + gap),
    y: Math.floor(place / columns) * (tile.height + gap + LABEL) + LABEL,
    ...tile,
  };
}

export const within = (box: Box, x: number, y: number) =>
  x >= box.x && x < box.x + box.width && y >= box.y && y < box.y + box.height;

/** The pixels to ask for, for each of `count` tiles: what the screen can show, within the limit. */
export function resolution(shape: Size, onScreen: Size, density: number, count: number): Size {
  const width = Math.min(shape.width, onScreen.width * density);
  const height = Math.min(shape.height, onScreen.height * density);
  const factor = Math.min(1, Math.sqrt(MOST_PIXELS / (width * height * count)));
  return {
    width: Math.max(1, Math.floor(width * factor)),
    height: Math.max(1, Math.floor(height * factor)),
  };
}
