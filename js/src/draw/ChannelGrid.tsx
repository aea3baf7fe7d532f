import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { type Grid, LABEL, type Size, tileBox, within } from "../logic/paging";
import { clamp } from "../logic/scales";
import { useLook } from "../theme";
import type { Tiles } from "../transport/protocol";
import { ARROWS, Canvas, Outline, type Pen, type Point } from "./Canvas";
import { codesImage, drawPixels, widenSpecials } from "./image";
import { Tooltip } from "./Tooltip";

/** A tile's place on the page, and how far across and down it the pointer is, from 0 to 1. */
export interface Spot {
  place: number;
  across: number;
  down: number;
}

type Page = Pick<Tiles, "tiles" | "codes" | "width" | "height" | "signed" | "dead" | "nonfinite">;

interface Props {
  size: Size;
  grid: Grid;
  page: Page;
  label: string;
  tooltip(spot: Spot): ComponentChildren;
  onPick?(place: number): void;
  onHover?(place: number | null): void;
  onTurn?(direction: 1 | -1): void;
}

function paintTile(pen: Pen, grid: Grid, page: Page, place: number, palette: Uint8Array) {
  const { width, height } = page;
  const box = tileBox(grid, place);
  const codes = page.codes.subarray(place * width * height, (place + 1) * width * height);
  drawPixels(pen, codesImage(codes, width, height, palette), box);
  const bad = page.nonfinite[place] > 0;
  if (bad) widenSpecials(pen, codes, width, box, palette);

  const y = box.y - LABEL / 2 + 1;
  const number = String(page.tiles[place]);
  const mark = bad ? "NaN/Inf" : page.dead[place] ? "dead" : "";
  // Beside the number: at the far end it would be read as the next tile's.
  const fits = pen.measureText(`${number} ${mark}`).width <= box.width - 4;
  const text = `${number} ${fits || !mark ? mark : bad ? "!" : "×"}`;
  pen.fillStyle = bad ? pen.ink.bad : pen.ink.muted;
  pen.textAlign = "left";
  pen.fillText(text, box.x, y);
}

/** A page of numbered tiles. */
export function ChannelGrid({ size, grid, page, label, tooltip, onPick, onHover, onTurn }: Props) {
  const palette = useLook().palette(page.signed);
  const [point, setPoint] = useState<Point | null>(null);
  const boxes = Array.from(page.tiles, (_, place) => tileBox(grid, place));
  const placeOf = (at: Point | null) => boxes.findIndex((box) => at && within(box, at.x, at.y));
  const place = placeOf(point);
  const box = boxes[place];

  function hover(at: Point | null) {
    setPoint(at);
    onHover?.(placeOf(at) < 0 ? null : placeOf(at));
  }

  function onKey(key: string) {
    const arrow = ARROWS[key];
    if (arrow) {
      const next = place < 0 ? 0 : place + arrow[0] + arrow[1] * grid.columns;
      const { x, y, width, height } = boxes[clamp(next, 0, boxes.length - 1)];
      hover({ x: x + width / 2, y: y + height / 2 });
    } else if (key === "Enter" || key === " ") onPick?.(Math.max(place, 0));
    else if (key === "PageDown" || key === "PageUp") onTurn?.(key === "PageDown" ? 1 : -1);
    else return false;
    return true;
  }

  return (
    <>
      <Canvas
        size={size}
        label={label}
        inputs={[page, grid]}
        paint={(pen) => {
          for (const each of boxes.keys()) paintTile(pen, grid, page, each, palette);
        }}
        onHover={hover}
        onClick={onPick && ((at) => placeOf(at) >= 0 && onPick(placeOf(at)))}
        onKey={onKey}
      />
      {point && box && (
        <>
          <Outline {...box} />
          <Tooltip at={point} area={size}>
            {tooltip({
              place,
              across: (point.x - box.x) / box.width,
              down: (point.y - box.y) / box.height,
            })}
          </Tooltip>
        </>
      )}
    </>
  );
}
