import { cssColour, FLAT, LEVELS, NAN, NEGATIVE_INF, POSITIVE_INF, useLook } from "../theme";

const KEYS = { [FLAT]: "constant", [NAN]: "NaN", [POSITIVE_INF]: "+Inf", [NEGATIVE_INF]: "-Inf" };
const STOPS = 25;

export function ColourBar(props: { signed: boolean; low: string; high: string }) {
  const palette = useLook().palette(props.signed);
  const stops = Array.from({ length: STOPS + 1 }, (_, stop) =>
    cssColour(palette, (stop * (LEVELS - 1)) / STOPS),
  );
  return (
    <span
      class="fs-colour-bar"
      role="img"
      aria-label={`Colours from ${props.low} to ${props.high}`}
    >
      <span>{props.low}</span>
      <i style={{ background: `linear-gradient(to right, ${stops.join()})` }} />
      <span>{props.high}</span>
    </span>
  );
}

/** Explains the reserved colours that occur among `codes`. */
export function ColourKeys(props: { codes: Uint8Array; names?: Record<number, string> }) {
  const { codes, names = KEYS } = props;
  const palette = useLook().palette(false);
  const present = Object.entries(names).filter(([code]) => codes.includes(Number(code)));
  return (
    <>
      {present.map(([code, text]) => (
        <span key={code} class="fs-key">
          <i style={{ background: cssColour(palette, Number(code)) }} />
          {text}
        </span>
      ))}
    </>
  );
}
