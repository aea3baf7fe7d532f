import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { type Box, type Size, within } from "../logic/paging";
import { clamp, placeAt, spanBetween, ticks } from "../logic/scales";
import { LEVELS, useLook } from "../theme";
import type { Picture, Span, Tiles } from "../transport/protocol";
import { bottomTick, write } from "./axes";
import { ARROWS, Canvas, Outline, type Pen, type Point } from "./Canvas";
import { codesImage, drawPixels, pictureImage, widenSpecials } from "./image";
import { Tooltip } from "./Tooltip";

export interface Window {
  rows: Span;
  columns: Span;
}

export interface Underlay {
  picture: Picture;
  /** The rows and columns of the whole map, which covers the whole picture. */
  extent: Size;
  opacity: number;
}

interface Props {
  size: Size;
  box: Box;
  window: Window;
  /** One tile, cut to the window. */
  tile: Tiles;
  words: [row: string, column: string];
  /** Rows at which a sequence starts. */
  boundaries: number[];
  underlay: Underlay | null;
  tooltip(row: number, column: number): ComponentChildren;
  onWindow(window: Window): void;
}

const MARGIN = { left: 52, top: 6, right: 12, bottom: 32 };
const LARGEST_CELL = 72;
const length = ([start, stop]: Span) => stop - start;

/** Where the map goes. An image keeps square cells, unless that leaves a sliver. */
export function heatMapBox(size: Size, { rows, columns }: Window, square: boolean): Box {
  const room = {
    width: Math.max(1, size.width - MARGIN.left - MARGIN.right),
    height: Math.max(1, size.height - MARGIN.top - MARGIN.bottom),
  };
  const across = Math.min(room.width / length(columns), LARGEST_CELL);
  const down = Math.min(room.height / length(rows), LARGEST_CELL);
  const stretch = square && Math.max(across / down, down / across) < 8 ? 1 : Infinity;
  const width = Math.floor(Math.min(across, down * stretch) * length(columns));
  const height = Math.floor(Math.min(down, across * stretch) * length(rows));
  return { x: MARGIN.left + Math.floor((room.width - width) / 2), y: MARGIN.top, width, height };
}

function paintUnderlay(pen: Pen, { picture, extent }: Underlay, window: Window, box: Box) {
  const image = pictureImage(picture);
  const [across, down] = [picture.width / extent.width, picture.height / extent.height];
  const { rows, columns } = window;
  const [x, y] = [columns[0] * across, rows[0] * down];
  const [width, height] = [length(columns) * across, length(rows) * down];
  pen.drawImage(image, x, y, width, height, box.x, box.y, box.width, box.height);
}

function paintAxes(pen: Pen, { box, window: { rows, columns }, words, boundaries }: Props) {
  const x = (column: number) => box.x + ((column - columns[0]) / length(columns)) * box.width;
  const y = (row: number) => box.y + ((row - rows[0]) / length(rows)) * box.height;
  for (const column of ticks([columns[0], columns[1] - 1], box.width / 55, 1)) {
    bottomTick(pen, box, x(column + 0.5), String(column));
  }
  for (const row of ticks([rows[0], rows[1] - 1], box.height / 36, 1)) {
    write(pen, String(row), box.x - 6, y(row + 0.5), "right");
  }
  for (const row of boundaries.filter((start) => start > rows[0] && start < rows[1])) {
    pen.clearRect(box.x, Math.round(y(row)) - 2, box.width, 3);
    pen.fillStyle = pen.ink.text;
    pen.fillRect(box.x, Math.round(y(row)) - 1, box.width + 8, 1);
  }
  write(pen, words[1], box.x + box.width / 2, box.y + box.height + 25, "center");
  pen.translate(box.x - 18 - pen.measureText(String(rows[1])).width, box.y + box.height / 2);
  pen.rotate(-Math.PI / 2);
  write(pen, words[0], 0, 0, "center");
}

/** One matrix or one channel, large. Dragging across it zooms in. */
export function HeatMap(props: Props) {
  const { size, box, window, tile, underlay, words, tooltip, onWindow } = props;
  const { rows, columns } = window;
  const palette = useLook().palette(tile.signed);
  const [point, setPoint] = useState<Point | null>(null);
  const cellOf = ({ x, y }: Point) => [
    placeAt((y - box.y) / box.height, rows),
    placeAt((x - box.x) / box.width, columns),
  ];
  const cell = { width: box.width / length(columns), height: box.height / length(rows) };
  const corner = (row: number, column: number) => ({
    x: box.x + (column - columns[0]) * cell.width,
    y: box.y + (row - rows[0]) * cell.height,
  });
  const hovered = point && within(box, point.x, point.y) ? cellOf(point) : null;

  // As in the plots, the picture shows through most where the map is weakest.
  function opacity(code: number) {
    if (!underlay || code > LEVELS) return 1;
    const share = code / (LEVELS - 1);
    const strength = tile.signed ? 1.4 * Math.abs(2 * share - 1) ** 0.5 : 0.5 + share ** 0.5;
    return Math.min(1, strength * underlay.opacity);
  }

  return (
    <>
      <Canvas
        size={size}
        label={`Heat map of ${words[0]} by ${words[1]}`}
        inputs={[tile, underlay?.picture, underlay?.opacity]}
        paint={(pen) => {
          if (underlay) paintUnderlay(pen, underlay, window, box);
          drawPixels(pen, codesImage(tile.codes, tile.width, tile.height, palette, opacity), box);
          widenSpecials(pen, tile.codes, tile.width, box, palette);
          paintAxes(pen, props);
        }}
        onHover={setPoint}
        onDrag={(from, to) => {
          const [start, stop] = [cellOf(from), cellOf(to)];
          onWindow({
            rows: spanBetween(start[0], stop[0]),
            columns: spanBetween(start[1], stop[1]),
          });
        }}
        onKey={(key) => {
          const arrow = ARROWS[key];
          if (!arrow) return false;
          const [row, column] = hovered ? [hovered[0] + arrow[1], hovered[1] + arrow[0]] : [0, 0];
          const inside = (place: number, span: Span) => clamp(place, span[0], span[1] - 1) + 0.5;
          setPoint(corner(inside(row, rows), inside(column, columns)));
          return true;
        }}
      />
      {point && hovered && (
        <>
          <Outline {...corner(hovered[0], hovered[1])} {...cell} />
          <Tooltip at={point} area={size}>
            {tooltip(hovered[0], hovered[1])}
          </Tooltip>
        </>
      )}
    </>
  );
}
