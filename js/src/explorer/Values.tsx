import { useState } from "preact/hooks";
import { Trouble } from "../controls/Notice";
import { BarChart } from "../draw/BarChart";
import { ChannelGrid } from "../draw/ChannelGrid";
import { HeatMap } from "../draw/HeatMap";
import { useSize } from "../draw/useSize";
import { plural } from "../logic/format";
import { placeAt } from "../logic/scales";
import type { Arrangement, Position, Snapshot } from "../transport/protocol";
import { useAnswer } from "../transport/useAnswer";
import { Readout, TileFacts } from "./Readout";
import { loadScene, planScene } from "./scene";
import { useExplorer } from "./state";
import { turnPage, ValueFooter } from "./ValueFooter";

interface Props {
  name: string;
  snapshot: Snapshot;
  arrangement: Arrangement;
  /** A glimpse with no controls, beside the graph. */
  bare?: boolean;
}

/** The values of one sample, in the view that fits their layout. */
export function Values({ name, snapshot, arrangement, bare }: Props) {
  const state = useExplorer();
  const { ask, rank, options, following, open } = state;
  const [stage, size] = useSize();
  const [hovered, setHovered] = useState<number | null>(null);
  const plan = size && planScene(name, snapshot, arrangement, size, options);
  // Following a run, the step is no part of the key: a picture that is one update old is not stale.
  const key = plan && { ...plan, stack: { ...plan.stack, step: following.value || snapshot.step } };
  const answer = useAnswer(key && [rank.value, key], snapshot, () =>
    loadScene(ask, plan as NonNullable<typeof plan>),
  );
  const scene = answer.value;

  const image = options.overlay.value && plan?.view === "map" ? snapshot.image : null;
  const place = scene && { name: image ?? "", step: scene.stack.step, piece: scene.stack.piece };
  const wanted = image && place ? { ...place, sample: scene.stack.sample } : null;
  const picture = useAnswer(wanted && [rank.value, wanted], 0, () =>
    ask("picture", wanted as NonNullable<typeof wanted>),
  );

  function drawing() {
    if (!scene) return null;
    const { size, window, slice, arrangement } = scene;
    const { words, boundaries, sizes } = arrangement;
    const readout = (at: Position) => <Readout scene={scene} at={at} />;
    if (scene.view === "bars") {
      return (
        <BarChart
          size={size}
          bars={scene.bars}
          columns={window.columns}
          word={words[3]}
          boundaries={boundaries}
          tooltip={(column) => readout([0, 0, 0, column])}
          onWindow={(columns) => {
            options.window.value = { ...window, columns };
          }}
        />
      );
    }
    const { tiles } = scene;
    if (scene.view === "map") {
      const extent = { height: sizes[2], width: sizes[3] };
      const opacity = options.opacity.value;
      return (
        <HeatMap
          size={size}
          box={scene.box}
          window={window}
          tile={tiles}
          words={[words[2], words[3]]}
          boundaries={boundaries}
          underlay={picture.value ? { picture: picture.value, extent, opacity } : null}
          tooltip={(row, column) => readout([tiles.tiles[0], slice, row, column])}
          onWindow={(next) => {
            options.window.value = next;
          }}
        />
      );
    }
    return (
      <ChannelGrid
        size={size}
        grid={scene.grid}
        page={tiles}
        label={`Grid of ${plural(tiles.tiles.length, words[0])} of ${scene.stack.name}`}
        tooltip={({ place, across, down }) => (
          <>
            {readout([
              tiles.tiles[place],
              slice,
              placeAt(down, window.rows),
              placeAt(across, window.columns),
            ])}
            <TileFacts tiles={tiles} place={place} />
          </>
        )}
        onHover={setHovered}
        onTurn={(direction) => turnPage(state, scene, direction)}
        onPick={(picked) => {
          options.zoomed.value = tiles.tiles[picked];
          setHovered(null);
          if (bare) open(name);
        }}
      />
    );
  }

  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: Escape comes from the controls inside it
    <div
      class="fs-values"
      onKeyDown={(event) => {
        if (event.key !== "Escape") return;
        if (options.window.value) options.window.value = null;
        else options.zoomed.value = null;
      }}
    >
      <div class="fs-stage" ref={stage} aria-busy={!answer.fresh || !picture.fresh}>
        {drawing()}
        <Trouble answer={answer} />
      </div>
      {!bare && (
        <ValueFooter scene={scene} snapshot={snapshot} hovered={hovered} remark={picture.error} />
      )}
    </div>
  );
}
