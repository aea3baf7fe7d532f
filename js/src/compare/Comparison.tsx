import { useMemo, useState } from "preact/hooks";
import { brief, plural } from "../logic/format";
import { clamp } from "../logic/scales";
import type { Host } from "../transport/host";
import { unpack } from "../transport/wire";
import { DepthChart } from "./DepthChart";
import { PairGrids } from "./PairGrids";
import { PairList } from "./PairList";
import type { Pairs } from "./protocol";

const worst = (errors: Float64Array) =>
  errors.reduce((best, error, place) => (error > errors[best] ? place : best), 0);

export function Comparison({ host }: { host: Host }) {
  const pushed = host.trait<DataView>("_outline").value;
  const pairs = useMemo(() => unpack<Pairs>(pushed), [pushed]);
  const [row, setRow] = useState(() => pairs.first ?? worst(pairs.errors));
  const onRow = (wanted: number) => setRow(clamp(wanted, 0, pairs.a.length - 1));
  const [headline, ...evidence] = pairs.verdict;
  const cosine = pairs.cosines[row];
  const facts = [
    pairs.shapes[row],
    `largest error ${brief(pairs.maxAbs[row], 3)}`,
    Number.isNaN(cosine) ? "" : `cosine ${cosine.toFixed(6)}`,
  ];
  return (
    <section class="fs-frame fs-comparison" aria-label="featscope comparison">
      <header class="fs-verdict">
        <h2 class={pairs.first === null ? "" : "fs-severe"}>{headline}</h2>
        {evidence.map((line) => (
          <p key={line}>{line}</p>
        ))}
      </header>
      {host.lost.value && (
        <p class="fs-banner" role="alert">
          The kernel is gone. Run the cell again to see the {plural(pairs.a.length, "pair")}.
        </p>
      )}
      <div class="fs-body">
        <PairList pairs={pairs} row={row} onRow={onRow} />
        <div class="fs-main">
          <DepthChart pairs={pairs} row={row} onRow={onRow} />
          <div class="fs-heading">
            <div class="fs-title">
              <h2 class="fs-code">{[...new Set([pairs.a[row], pairs.b[row]])].join(" ↔ ")}</h2>
              <span class={pairs.differs[row] ? "fs-severe" : "fs-muted"}>
                {pairs.differs[row] ? "differs" : "agrees"}
              </span>
            </div>
            <p class="fs-muted">{facts.filter(Boolean).join(" · ")}</p>
          </div>
          <PairGrids host={host} row={row} />
        </div>
      </div>
    </section>
  );
}
