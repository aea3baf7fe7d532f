import type { StreamOutline } from "../transport/protocol";

export const GRAD = "@GRAD";

/** A row of the list: a tensor together with its gradient. */
export interface Entry {
  name: string;
  op: string;
  path: string;
  kind: string;
  /** Places in the stream's outline. */
  index: number;
  gradient: number | null;
}

export const forwardName = (name: string) =>
  name.endsWith(GRAD) ? name.slice(0, -GRAD.length) : name;

export function entriesOf({ names, ops, paths, kinds }: StreamOutline): Entry[] {
  const places = new Map(names.map((name, index) => [name, index]));
  return names.flatMap((name, index) => {
    if (name.endsWith(GRAD) && places.has(forwardName(name))) return [];
    const gradient = places.get(name + GRAD) ?? null;
    return [{ name, op: ops[index], path: paths[index], kind: kinds[index], index, gradient }];
  });
}

function contains(text: string, pattern: string): boolean {
  const lower = text.toLowerCase();
  let from = 0;
  return pattern.split("*").every((piece) => {
    const at = lower.indexOf(piece, from);
    from = at + piece.length;
    return at >= 0;
  });
}

/** Every word has to occur in the name, layer or op. `*`, `op:` and `!` work as in `select`. */
export function filterEntries(entries: Entry[], filter: string): Entry[] {
  const words = filter.toLowerCase().match(/\S*[^\s!]\S*/g) ?? [];
  const has = ({ name, path, op }: Entry, word: string) =>
    word.startsWith("op:")
      ? contains(op, word.slice(3))
      : [name, path, op].some((text) => contains(text, word));
  return entries.filter((entry) =>
    words.every((word) => (word[0] === "!" ? !has(entry, word.slice(1)) : has(entry, word))),
  );
}
