import type { Box } from "../logic/paging";
import { cssColour, FLAT } from "../theme";
import type { Pen } from "./Canvas";

/** An image whose pixels `colour` fills in, as four bytes from `at`. */
export function imageOf(
  width: number,
  height: number,
  colour: (pixel: number, rgba: Uint8ClampedArray, at: number) => void,
): OffscreenCanvas {
  const pixels = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel++) colour(pixel, pixels.data, 4 * pixel);
  const image = new OffscreenCanvas(width, height);
  image.getContext("2d")?.putImageData(pixels, 0, 0);
  return image;
}

export function codesImage(
  codes: Uint8Array,
  width: number,
  height: number,
  palette: Uint8Array,
  opacity: (code: number) => number = () => 1,
): OffscreenCanvas {
  const alphas = new Uint8Array(256).map((_, code) => 255 * opacity(code));
  return imageOf(width, height, (pixel, rgba, at) => {
    const code = codes[pixel];
    rgba[at] = palette[3 * code];
    rgba[at + 1] = palette[3 * code + 1];
    rgba[at + 2] = palette[3 * code + 2];
    rgba[at + 3] = alphas[code];
  });
}

/** With hard edges, on whole device pixels. */
export function drawPixels(pen: Pen, image: OffscreenCanvas, box: Box) {
  const snap = (length: number) => Math.round(length * devicePixelRatio) / devicePixelRatio;
  pen.imageSmoothingEnabled = false;
  pen.drawImage(image, snap(box.x), snap(box.y), snap(box.width), snap(box.height));
}

/** Paint each NaN and Inf at least three pixels wide, so that a single one is not missed. */
export function widenSpecials(
  pen: Pen,
  codes: Uint8Array,
  width: number,
  box: Box,
  palette: Uint8Array,
) {
  const [across, down] = [box.width / width, (box.height * width) / codes.length];
  if (Math.min(across, down) >= 3) return;
  const specials = [];
  for (let pixel = 0; pixel < codes.length; pixel++) if (codes[pixel] > FLAT) specials.push(pixel);
  // Many of them are plain to see as they are.
  if (specials.length > Math.max(4, codes.length / 100)) return;
  const [wide, tall] = [Math.max(across, 3), Math.max(down, 3)];
  for (const pixel of specials) {
    pen.fillStyle = cssColour(palette, codes[pixel]);
    pen.fillRect(
      Math.round(box.x + ((pixel % width) + 0.5) * across - wide / 2),
      Math.round(box.y + (Math.floor(pixel / width) + 0.5) * down - tall / 2),
      wide,
      tall,
    );
  }
}
