import { ROW_BINS } from "../transport/protocol";

const HEIGHT = 14;

/** The outline of a small histogram, as an SVG path `ROW_BINS` wide. */
function outline(bins: Uint8Array): string {
  // The square root keeps a thin tail visible beside a tall peak.
  const tops = Array.from(bins, (bin) => HEIGHT * (1 - Math.sqrt(bin / 255)));
  return `M0 ${HEIGHT}${tops.map((top) => `V${top.toFixed(1)}h1`).join("")}V${HEIGHT}z`;
}

export function Sparkline({ bins }: { bins: Uint8Array }) {
  return (
    <svg
      class="fs-sparkline"
      viewBox={`0 0 ${ROW_BINS} ${HEIGHT}`}
      preserveAspectRatio="none"
      aria-hidden="true"
    >
      <path d={outline(bins)} />
    </svg>
  );
}
