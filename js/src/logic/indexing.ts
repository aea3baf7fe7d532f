import type { Arrangement, Position } from "../transport/protocol";

/** The index, in the tensor itself, of what is shown at `position`. */
export function indexOf(arrangement: Arrangement, sample: number, position: Position): number[] {
  const { shape, roles, order } = arrangement;
  const along: Record<string, number> = { N: sample };
  position.forEach((place, axis) => {
    along[order[axis]] = place;
  });
  const index = shape.map(() => 0);
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    index[axis] = along[roles[axis]] % shape[axis];
    along[roles[axis]] = Math.floor(along[roles[axis]] / shape[axis]);
  }
  return index;
}

/** The same place in words, such as "head 2, query 5, key 7". */
export function placeText(arrangement: Arrangement, position: Position): string {
  const { sizes, words, boundaries, view } = arrangement;
  const parts = position.flatMap((place, axis) =>
    sizes[axis] > 1 ? [`${words[axis]} ${place}`] : [],
  );
  const along = position[view === "bars" ? 3 : 2];
  const sequence = boundaries.findLastIndex((start) => start <= along);
  if (sequence >= 0) parts.unshift(`sequence ${sequence}`);
  return parts.join(", ");
}
