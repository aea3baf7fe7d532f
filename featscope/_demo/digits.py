"""A data set that needs no download: digits drawn from the fonts that matplotlib ships."""

from __future__ import annotations

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE = 28

_FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono"),
    *("DejaVuSerif", "DejaVuSerif-Bold", "DejaVuSerif-Italic"),
    *("STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic", "cmr10", "cmss10", "cmtt10"),
)
#: Glyphs are distorted at twice the size and then reduced, which smooths their edges.
_LARGE = 2 * SIDE


def draw_digits(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Images of shape (count, 1, 28, 28) from 0 to 1, and labels of shape (count, 1)."""
    glyphs = [[_glyph(font, digit) for digit in range(10)] for font in _fonts()]
    labels = rng.integers(10, size=count)
    fonts = rng.integers(len(glyphs), size=count)
    images = np.stack([_distort(glyphs[font][digit], rng) for font, digit in zip(fonts, labels)])
    noisy = np.clip(images / 255 + rng.normal(0, 0.02, images.shape), 0, 1)
    return noisy[:, None].astype(np.float32), labels[:, None].astype(np.int64)


def _fonts() -> list[ImageFont.FreeTypeFont]:
    from matplotlib import font_manager

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    paths = [str(path) for path in (folder / f"{name}.ttf" for name in _FONTS) if path.exists()]
    # Linux distributions move these fonts out of matplotlib, which can still find its default.
    paths = paths or [font_manager.findfont("DejaVu Sans")]
    return [ImageFont.truetype(path, round(_LARGE * 0.9)) for path in paths]


def _glyph(font: ImageFont.FreeTypeFont, digit: int) -> Image.Image:
    glyph = Image.new("L", (_LARGE, _LARGE))
    left, top, right, bottom = font.getbbox(str(digit))
    corner = ((_LARGE - left - right) / 2, (_LARGE - top - bottom) / 2)
    ImageDraw.Draw(glyph).text(corner, str(digit), fill=255, font=font)
    return glyph


def _distort(glyph: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """Turn, stretch, slant and shift it a little."""
    angle = rng.uniform(-0.25, 0.25)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = turn @ [
        [rng.uniform(0.85, 1.2), rng.uniform(-0.15, 0.15)],
        [0, rng.uniform(0.85, 1.2)],
    ]
    centre = np.full(2, _LARGE / 2)
    shift = centre - matrix @ centre + rng.uniform(-4, 4, 2)
    affine = np.column_stack([matrix, shift]).ravel().tolist()
    moved = glyph.transform(glyph.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    return np.asarray(moved.reduce(2))
