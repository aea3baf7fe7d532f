// From the user's choices to one request, and from its reply to everything that is drawn.
import { barsBox } from "../draw/BarChart";
import { heatMapBox, type Window } from "../draw/HeatMap";
import { type Box, fitGrid, type Grid, resolution, type Size } from "../logic/paging";
import type * as wire from "../transport/protocol";
import { type createOptions, TILE_SIDES } from "./options";

interface Setting {
  size: Size;
  stack: wire.Stack;
  arrangement: wire.Arrangement;
  slice: number;
  window: Window;
}

type Cut = Pick<wire.TilesQuery, "order" | "scale" | "page" | "height" | "width">;

type BarsPlan = Setting & { view: "bars" };
type TilesPlan = Setting & { cut: Cut } & (
    | { view: "map"; box: Box }
    | { view: "grid"; grid: Grid }
  );

export type Scene = (BarsPlan & { bars: wire.Bars }) | (TilesPlan & { tiles: wire.Tiles });

export function planScene(
  name: string,
  { step, piece }: wire.Snapshot,
  arrangement: wire.Arrangement,
  size: Size,
  options: ReturnType<typeof createOptions>,
): BarsPlan | TilesPlan {
  const { layout, samples, view, sizes } = arrangement;
  const [count, slices, height, width] = sizes;
  const sample = Math.min(options.sample.value, (samples ?? 1) - 1);
  const alone = count === 1 || options.zoomed.value !== null;
  const chosen = options.window.value;
  // The shape may have changed since the user zoomed in.
  const fits = alone && chosen && chosen.rows[1] <= height && chosen.columns[1] <= width;
  const window: Window = fits ? chosen : { rows: [0, height], columns: [0, width] };
  const setting = {
    size,
    stack: { name, step, piece, layout, sample, minus: options.minus.value },
    arrangement,
    slice: Math.min(options.slice.value, slices - 1),
    window,
  };
  if (view === "bars" || view === "scalar") return { ...setting, view: "bars" };

  const shape = {
    height: window.rows[1] - window.rows[0],
    width: window.columns[1] - window.columns[0],
  };
  const scale = options.scale.value;
  if (alone) {
    const box = heatMapBox(size, window, view === "grid");
    const tile = Math.min(options.zoomed.value ?? 0, count - 1);
    const pixels = resolution(shape, box, devicePixelRatio, 1);
    const cut: Cut = { order: "index", scale, page: [tile, tile + 1], ...pixels };
    return { ...setting, view: "map", box, cut };
  }
  const grid = fitGrid(size, count, shape, TILE_SIDES[options.tileSize.value]);
  const start = Math.floor(Math.min(options.place.value, count - 1) / grid.perPage) * grid.perPage;
  const stop = Math.min(start + grid.perPage, count);
  const pixels = resolution(shape, grid.tile, devicePixelRatio, stop - start);
  const cut: Cut = { order: options.order.value, scale, page: [start, stop], ...pixels };
  return { ...setting, view: "grid", grid, cut };
}

export async function loadScene(ask: wire.Ask, plan: BarsPlan | TilesPlan): Promise<Scene> {
  const { stack, slice, window } = plan;
  if (plan.view !== "bars") {
    return { ...plan, tiles: await ask("tiles", { stack, slice, ...window, ...plan.cut }) };
  }
  const width = Math.floor(barsBox(plan.size).width);
  return { ...plan, bars: await ask("bars", { stack, columns: window.columns, width }) };
}
