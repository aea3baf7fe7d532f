import { batch, signal } from "@preact/signals";
import type { Window } from "../draw/HeatMap";
import type { Measure, Order, Piece, Scale } from "../transport/protocol";

/** The side, in pixels, below which tiles go on to another page. */
export const TILE_SIDES = [26, 44, 80, 150];

/** How the user wants to look at things. These outlast a change of tab, and most one of tensor. */
export function createOptions() {
  const ofOneTensor = {
    /** A place in the order of tiles, which the page has to hold. */
    place: signal(0),
    slice: signal(0),
    /** The number of the tile that is shown alone. */
    zoomed: signal<number | null>(null),
    window: signal<Window | null>(null),
  };
  return {
    ...ofOneTensor,
    sample: signal(0),
    piece: signal<Piece>(null),
    /** By tensor, where the user has overruled the guess. */
    layouts: signal<ReadonlyMap<string, string>>(new Map()),
    minus: signal<number | null>(null),
    order: signal<Order>("index"),
    scale: signal<Scale>("channel"),
    tileSize: signal(1),
    overlay: signal(false),
    opacity: signal(0.6),
    logCounts: signal(false),
    logCurve: signal(false),
    measure: signal<Measure>("std"),
    sharedMeasure: signal(true),
    wholeGraph: signal(false),
    unfolded: signal<ReadonlySet<string>>(new Set()),
    reset() {
      batch(() => {
        ofOneTensor.place.value = ofOneTensor.slice.value = 0;
        ofOneTensor.zoomed.value = ofOneTensor.window.value = null;
      });
    },
  };
}
