import { Icon, IconButton, Stepper, Toggle } from "../controls/Controls";
import { ColourBar, ColourKeys } from "../draw/ColourBar";
import { brief, whole } from "../logic/format";
import { tickDigits } from "../logic/scales";
import type { Snapshot } from "../transport/protocol";
import { TILE_SIDES } from "./options";
import type { Scene } from "./scene";
import { type State, useExplorer } from "./state";

type GridScene = Extract<Scene, { view: "grid" }>;

export function turnPage({ options }: State, { cut, arrangement }: GridScene, direction: number) {
  const place = direction > 0 ? cut.page[1] : cut.page[0] - 1;
  if (place >= 0 && place < arrangement.sizes[0]) options.place.value = place;
}

function Pager({ scene }: { scene: GridScene }) {
  const state = useExplorer();
  const { tileSize } = state.options;
  const [[start, stop], count] = [scene.cut.page, scene.arrangement.sizes[0]];
  const paged = stop - start < count;
  // The next size that changes the grid: tiles grow to fill a page, so a nearer one may not.
  const side = Math.sqrt(scene.grid.tile.width * scene.grid.tile.height);
  const larger = TILE_SIDES.findIndex((each, size) => size > tileSize.value && each > side);
  const resize = (size: number) => () => {
    tileSize.value = size;
  };
  return (
    <>
      {paged && (
        <span class="fs-field fs-stepper">
          <IconButton
            icon="back"
            label="Previous page"
            idle={start === 0}
            onClick={() => turnPage(state, scene, -1)}
          />
          <output aria-label="Page">
            {whole(start)}–{whole(stop - 1)} of {whole(count)}
          </output>
          <IconButton
            icon="forward"
            label="Next page"
            idle={stop === count}
            onClick={() => turnPage(state, scene, 1)}
          />
        </span>
      )}
      <span class="fs-field fs-stepper">
        <IconButton
          icon="minus"
          label="Smaller tiles"
          idle={!paged || tileSize.value === 0}
          onClick={resize(tileSize.value - 1)}
        />
        <IconButton icon="plus" label="Larger tiles" idle={larger < 0} onClick={resize(larger)} />
      </span>
    </>
  );
}

function Zoom({ scene, image }: { scene: Scene; image: string | null }) {
  const { zoomed, window, overlay, opacity } = useExplorer().options;
  const { sizes, words } = scene.arrangement;
  const back = window.value ? window : sizes[0] > 1 ? zoomed : null;
  return (
    <span class="fs-zoom">
      {image && scene.view === "map" && (
        <span class="fs-field">
          <Toggle
            on={overlay.value}
            title={`Lay it over ${image}`}
            onChange={(on) => {
              overlay.value = on;
            }}
          >
            Overlay
          </Toggle>
          {overlay.value && (
            <input
              type="range"
              class="fs-opacity"
              aria-label="Opacity of the map"
              max={1}
              step={0.05}
              value={opacity.value}
              onInput={(event) => {
                opacity.value = event.currentTarget.valueAsNumber;
              }}
            />
          )}
        </span>
      )}
      {sizes[0] > 1 && (
        <Stepper
          noun={words[0]}
          value={Math.min(zoomed.value ?? 0, sizes[0] - 1)}
          count={sizes[0]}
          onChange={(tile) => {
            zoomed.value = tile;
          }}
        />
      )}
      {back && (
        <button
          type="button"
          class="fs-button"
          onClick={() => {
            back.value = null;
          }}
        >
          <Icon name="back" />
          {back === window ? "Zoom out" : `All ${words[0]}s`}
        </button>
      )}
    </span>
  );
}

function Colours({ scene, hovered }: { scene: Scene; hovered: number | null }) {
  if (scene.view === "bars") return <ColourKeys codes={scene.bars.codes} />;
  const { signed, low, high, codes } = scene.tiles;
  const oneScale = scene.view === "map" || scene.cut.scale === "shared";
  const place = oneScale ? 0 : hovered;
  const ends = place === null || place >= low.length ? null : [low[place], high[place]];
  const digits = ends && ends[1] > ends[0] ? tickDigits(ends) : 3;
  const [from, to] =
    ends?.map((end) => brief(end, digits)) ?? (signed ? ["-peak", "+peak"] : ["min", "max"]);
  return (
    <>
      <ColourBar signed={signed} low={from} high={to} />
      <ColourKeys codes={codes} />
    </>
  );
}

export function ValueFooter(props: {
  scene: Scene | undefined;
  snapshot: Snapshot;
  hovered: number | null;
  remark: string | undefined;
}) {
  const { scene, snapshot, hovered, remark } = props;
  if (!scene) return <footer class="fs-footer" />;
  const { step, minus } = scene.stack;
  const peak = scene.view === "bars" ? scene.bars.peak : null;
  const facts = [
    remark,
    peak !== null && `largest at ${scene.arrangement.words[3]} ${peak}`,
    minus === null ? `step ${step}` : `step ${step} minus step ${minus}`,
    snapshot.partial,
  ];
  const caption = facts.filter(Boolean).join(" · ");
  return (
    <footer class="fs-footer">
      <Colours scene={scene} hovered={hovered} />
      <span class="fs-caption" title={caption}>
        {caption}
      </span>
      {scene.view === "grid" ? (
        <Pager scene={scene} />
      ) : (
        <Zoom scene={scene} image={snapshot.image} />
      )}
    </footer>
  );
}
