import type { Numbers } from "../transport/wire";

const tidy = (text: string) => text.replace(/\.?0+(?=e)/, "").replace("e+", "e");

/** A number in few characters. */
export function brief(value: number, digits = 4): string {
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "Inf");
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e6) return String(value);
  if (size < 1e-3 || size >= 1e6) return tidy(value.toExponential(Math.max(digits - 2, 2)));
  return String(Number(value.toPrecision(digits)));
}

/** As `brief`, but round thousands, such as a histogram's counts, are shorter still. */
export function tickText(value: number, digits: number): string {
  const size = Math.abs(value);
  return size >= 1e4 && size < 1e6 && size % 1000 === 0 ? `${value / 1000}k` : brief(value, digits);
}

/** The fewest digits that give back this very element. */
export function exact(one: Numbers): string {
  const value = one[0];
  if (typeof value === "bigint") return String(value);
  if (!Number.isFinite(value)) return brief(value);
  if (!(one instanceof Float32Array)) return String(value);
  let digits = 1;
  while (Math.fround(Number(value.toPrecision(digits))) !== value) digits++;
  return String(Number(value.toPrecision(digits)));
}

/** Never rounds to 0% or 100% what is not. */
export function percent(share: number): string {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share < 1 && share > 0.999) return ">99.9%";
  return `${Number((share * 100).toFixed(1))}%`;
}

export const whole = (count: number) => count.toLocaleString("en-US");
export const plural = (count: number, word: string) =>
  `${whole(count)} ${word}${count === 1 ? "" : "s"}`;
export const capital = (word: string) => word.charAt(0).toUpperCase() + word.slice(1);
export const shapeText = (shape: number[]) =>
  `(${shape.join(", ")}${shape.length === 1 ? "," : ""})`;
export const stepsText = (first: number, last: number) =>
  first === last ? `step ${first}` : `steps ${first} to ${last}`;
/** "(2, 3)" as "2×3", for where room is short. */
export const compactShape = (shape: string) =>
  shape.replace(/^\(|,?\)$/g, "").replaceAll(", ", "×") || "scalar";
