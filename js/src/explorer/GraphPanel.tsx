import { useId, useLayoutEffect, useMemo, useState } from "preact/hooks";
import { Icon, IconButton, Segments } from "../controls/Controls";
import { useSize } from "../draw/useSize";
import { around, connect, foldable, unfold } from "../logic/folding";
import { compactShape, plural } from "../logic/format";
import { place } from "../logic/placing";
import { clamp } from "../logic/scales";
import { type Group, isGroup, type Node } from "../logic/tree";
import { Glimpse } from "./Glimpse";
import { gravest, marker } from "./marks";
import { useExplorer } from "./state";

/** A graph up to this size is drawn whole. A larger one opens on this many around the selection. */
const SMALL = 60;
const NEAR = 36;
/** Laying out more nodes than this takes seconds. */
const MOST_NODES = 250;
const ZOOMS = [0.25, 0.4, 0.55, 0.7, 0.85, 1, 1.25];
const SMALLEST_LEGIBLE = 0.7;
const CHARACTER = 7;

const texts = (node: Node) =>
  isGroup(node) ? [node.label, plural(node.entries.length, "tensor")] : [node.name, node.op];

function useDrawing() {
  const { entries, entry, stream, options } = useExplorer();
  const { inputs } = stream.value;
  const selected = entry.value;
  // Parameters would double the nodes, and say nothing of where a batch goes.
  const flow = useMemo(
    () => entries.value.filter((each) => each.kind !== "parameter" || each === selected),
    [entries.value, selected?.kind === "parameter" && selected],
  );
  const small = flow.length <= SMALL;
  const whole = small || options.wholeGraph.value;
  const unfolded = options.unfolded.value;
  const tree = useMemo(() => (small ? flow : foldable(flow)), [flow]);
  const drawing = useMemo(() => {
    const centre = (selected ?? flow[0])?.index ?? 0;
    const nodes = whole ? unfold(tree, unfolded) : around(flow, inputs, centre, NEAR);
    const joined = connect(nodes, flow, inputs);
    const longest = (node: Node) => Math.max(...texts(node).map((text) => text.length));
    const widths = nodes.map((node) => clamp(longest(node) * CHARACTER + 36, 110, 280));
    return { ...joined, placement: place(joined, widths) };
  }, [tree, whole, unfolded, whole || selected]);

  function open(group: Group) {
    // Past the limit, the layers that were opened first fold again, unless this one is inside them.
    const holds = (id: string) =>
      unfold(tree, new Set([...unfolded].filter((each) => each !== id))).every(
        (node) => !isGroup(node) || node.id !== group.id,
      );
    const next = new Set([...unfolded, group.id]);
    for (const id of unfolded) {
      if (unfold(tree, next).length > MOST_NODES && !holds(id)) next.delete(id);
    }
    options.unfolded.value = next;
  }
  return { ...drawing, small, whole, open, total: flow.length };
}

/** Dragging the background moves the graph. A finger does that by itself. */
function startPanning({ currentTarget, target, pointerId, pointerType }: PointerEvent) {
  const onBackground =
    (target as Element).closest(".fs-graph > div") && !(target as Element).closest(".fs-node");
  if (onBackground && pointerType === "mouse")
    (currentTarget as Element).setPointerCapture(pointerId);
}

function pan({ currentTarget, pointerId, movementX, movementY }: PointerEvent) {
  const view = currentTarget as Element;
  if (view.hasPointerCapture(pointerId)) view.scrollBy(-movementX, -movementY);
}

export function GraphPanel() {
  const { entry, rows, status, stream, select, options, tab } = useExplorer();
  const { nodes, edges, moreBefore, moreAfter, placement, small, whole, open, total } =
    useDrawing();
  const arrow = useId();
  const [scroller, size] = useSize();
  const [chosenLevel, setZoomLevel] = useState<number | null>(null);
  const fitting = ZOOMS.findLast(
    (each) => each <= 1 && each * placement.width <= (size?.width ?? 0),
  );
  const fits = whole && fitting !== undefined && fitting >= SMALLEST_LEGIBLE;
  const zoomLevel = chosenLevel ?? ZOOMS.indexOf(fits ? fitting : 1);
  const zoom = ZOOMS[zoomLevel];
  const markOf = marker(status.value, rows.value, stream.value.names);
  const members = (node: Node) => (isGroup(node) ? node.entries : [node]);
  const current = nodes.findIndex((node) => members(node).some((each) => each === entry.value));

  useLayoutEffect(() => {
    const [view, box] = [scroller.current, placement.boxes[current]];
    if (!view || !box) return;
    view.scrollLeft = (box.x + box.width / 2) * zoom - view.clientWidth / 2;
    const top = box.y * zoom - view.scrollTop;
    if (!whole || top < 0 || top > view.clientHeight - box.height) {
      view.scrollTop = box.y * zoom - view.clientHeight / 2;
    }
  }, [entry.value?.name, whole, zoom, !size]);

  const extent = (scale: number) => ({
    width: `${placement.width * scale}px`,
    height: `${placement.height * scale}px`,
  });
  return (
    <div class="fs-graph-panel">
      <div class="fs-graph-side">
        <div class="fs-toolbar">
          {!small && (
            <Segments
              label="Extent of the graph"
              value={whole}
              options={[
                [false, "Around selection"],
                [true, "By layer"],
              ]}
              onChange={(on) => {
                options.wholeGraph.value = on;
              }}
            />
          )}
          {whole && options.unfolded.value.size > 0 && (
            <button
              type="button"
              class="fs-button"
              onClick={() => {
                options.unfolded.value = new Set();
              }}
            >
              Fold all
            </button>
          )}
          <span class="fs-caption">
            {whole ? "" : `${nodes.length} of `}
            {plural(total, "tensor")}
          </span>
          <span class="fs-field fs-stepper">
            <IconButton
              icon="minus"
              label="Zoom out"
              idle={zoomLevel === 0}
              onClick={() => setZoomLevel(zoomLevel - 1)}
            />
            <IconButton
              icon="plus"
              label="Zoom in"
              idle={zoomLevel === ZOOMS.length - 1}
              onClick={() => setZoomLevel(zoomLevel + 1)}
            />
          </span>
        </div>
        <div class="fs-graph" ref={scroller} onPointerDown={startPanning} onPointerMove={pan}>
          <div style={extent(zoom)}>
            <div style={{ ...extent(1), transform: `scale(${zoom})` }}>
              <svg style={extent(1)} role="img" aria-label="Edges, with the shapes along them">
                <marker
                  id={arrow}
                  viewBox="0 0 6 6"
                  refX="6"
                  refY="3"
                  orient="auto"
                  markerWidth="6"
                  markerHeight="6"
                  markerUnits="userSpaceOnUse"
                >
                  <path d="M0 0 6 3 0 6z" />
                </marker>
                {edges.map(({ from, to, tensor }, edge) => {
                  const { path, x, y } = placement.edges[edge];
                  const shape = rows.value?.shapes[rows.value.shape[tensor]];
                  const near = from === current || to === current;
                  return (
                    <g key={`${from}>${to}`} class={near ? "fs-edge fs-near" : "fs-edge"}>
                      <path d={path} marker-end={`url(#${arrow})`} />
                      <text x={x} y={y}>
                        {shape && compactShape(shape)}
                      </text>
                    </g>
                  );
                })}
              </svg>
              {nodes.map((node, at) => {
                const { x, y, width, height } = placement.boxes[at];
                const [title, kind] = texts(node);
                const mark = gravest(members(node), markOf);
                return (
                  <button
                    key={isGroup(node) ? node.id : node.name}
                    type="button"
                    class={isGroup(node) ? "fs-node fs-folded" : "fs-node"}
                    style={{
                      left: `${x}px`,
                      top: `${y}px`,
                      width: `${width}px`,
                      height: `${height}px`,
                    }}
                    title={[title, mark?.text].filter(Boolean).join("\n")}
                    aria-current={at === current}
                    data-mark={mark && (mark.severe ? "severe" : "finding")}
                    data-more-before={moreBefore.has(at) || undefined}
                    data-more-after={moreAfter.has(at) || undefined}
                    onClick={() => (isGroup(node) ? open(node) : select(node.name))}
                    onDblClick={() => {
                      if (!isGroup(node)) tab.value = "Tensor";
                    }}
                  >
                    <span class="fs-code">{title}</span>
                    <span class="fs-muted">
                      {mark && <Icon name="alert" />}
                      {kind}
                    </span>
                  </button>
                );
              })}
            </div>
          </div>
        </div>
      </div>
      <Glimpse />
    </div>
  );
}
