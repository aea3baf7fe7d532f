import { brief, exact, whole } from "../logic/format";
import { indexOf, placeText } from "../logic/indexing";
import type { Position, Tiles } from "../transport/protocol";
import { useAnswer } from "../transport/useAnswer";
import type { Scene } from "./scene";
import { useExplorer } from "./state";

/** The index under the pointer, and the exact value there, which a colour only hints at. */
export function Readout({ scene: { stack, arrangement }, at }: { scene: Scene; at: Position }) {
  const { ask } = useExplorer();
  const index = `[${indexOf(arrangement, stack.sample, at).join(", ")}]`;
  const place = placeText(arrangement, at);
  // The place is the revision and not the key, so that a moving pointer gets answers on its way.
  const answer = useAnswer(stack, `${at}`, async () => ({
    index,
    place,
    text: exact((await ask("value", { stack, at })).value),
  }));
  const shown = answer.value ?? { index, place, text: "…" };
  return (
    <>
      <b class="fs-code">
        {shown.index} = {shown.text}
      </b>
      <span>{shown.place}</span>
    </>
  );
}

export function TileFacts({ tiles, place }: { tiles: Tiles; place: number }) {
  const [min, max, mean, spread] = [tiles.min, tiles.max, tiles.mean, tiles.spread].map((stat) =>
    brief(stat[place], 3),
  );
  const bad = tiles.nonfinite[place];
  return (
    <span>
      {min} to {max}, mean {mean}, std {spread}
      {bad ? `, ${whole(bad)} NaN or Inf` : tiles.dead[place] ? ", dead" : ""}
    </span>
  );
}
