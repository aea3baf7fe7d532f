"""Image files as arrays: decoding, resizing and normalising."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from .._model import FeatscopeError, FeatscopeWarning, Tensor, format_shape

MAX_PIXELS = 64_000_000
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")

# Pillow reads more than these, and some of the others by starting a program.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# No mean of pixels from 0 to 1 comes near this, and no mean of pixels from 0 to 255 is below it.
_BYTE_SCALE_MEAN = 16


@dataclass(frozen=True)
class Preprocessing:
    """What is done to an image's pixels, which start from 0 to 1."""

    size: tuple[int, int] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False
    grey: bool = False
    channels_last: bool = False
    #: Pixels stay whole numbers from 0 to 255, for a model that normalises them itself.
    as_bytes: bool = False

    @staticmethod
    def parse(size: Any, mean: Any, std: Any, bgr: bool) -> Preprocessing:
        steps = Preprocessing(
            _size(size), _per_channel("mean", mean), _per_channel("std", std), bgr
        )
        if steps.std and not all(steps.std):
            raise FeatscopeError(f"std={std!r} would divide by zero. Give numbers other than 0.")
        if steps.mean and min(steps.mean) > _BYTE_SCALE_MEAN:
            warnings.warn(
                f"mean={mean!r} looks meant for pixels from 0 to 255, but they run from 0 to 1 "
                "here. Divide mean and std by 255.",
                FeatscopeWarning,
                stacklevel=3,
            )
        return steps

    def fitted_to(self, tensor: Tensor) -> Preprocessing:
        """These steps, with the channels, the layout and the fixed size that an input declares."""
        shape = tensor.shape or (None, 3, None, None)
        if len(shape) == 4 and shape[1] in (1, 3):
            channels, fixed, last = shape[1], shape[2:], False
        elif len(shape) == 4 and shape[3] in (1, 3):
            channels, fixed, last = shape[3], shape[1:3], True
        elif len(shape) == 4 and shape[1] is None:
            channels, fixed, last = 3, shape[2:], False
        else:
            raise FeatscopeError(
                f'An image was given for "{tensor.name}", which is declared {format_shape(shape)}. '
                "An image fits four axes with 1 or 3 channels: give an array or an .npy file."
            )
        # -1 stands for a side that keeps the image's proportions.
        size = self.size or ((fixed[0] or -1, fixed[1] or -1) if any(fixed) else None)
        as_bytes = "int" in tensor.dtype
        return replace(self, size=size, grey=channels == 1, channels_last=last, as_bytes=as_bytes)

    def describe(self, before: Sequence[int], after: Sequence[int]) -> str:
        steps = ["grey" if self.grey else "BGR" if self.bgr else "RGB"]
        size = f"{before[0]} x {before[1]}"
        if tuple(before) == tuple(after):
            steps.append(f"{size} (height x width), not resized")
        else:
            steps.append(f"resized from {size} to {after[0]} x {after[1]} (height x width)")
        steps.append("pixels from 0 to 255" if self.as_bytes else "pixels from 0 to 1")
        if self.mean:
            steps.append(f"minus mean {' '.join(f'{number:g}' for number in self.mean)}")
        if self.std:
            steps.append(f"divided by std {' '.join(f'{number:g}' for number in self.std)}")
        if not self.mean and not self.std:
            steps.append("not normalised")
        if self.channels_last:
            steps.append("channels last")
        return ", ".join(steps)


@dataclass(frozen=True)
class Picture:
    """An image file that is read once it is known which input it is for."""

    path: Path
    steps: Preprocessing = Preprocessing()

    def read(self, tensor: Tensor | None = None) -> tuple[np.ndarray, str]:
        """The image as a batch of one, and in words what was done to it."""
        steps = self.steps.fitted_to(tensor) if tensor else self.steps
        image = _decode(self.path, steps.grey)
        before = (image.height, image.width)
        if steps.size:
            from PIL import Image

            height, width = _both_sides(steps.size, before)
            image = image.resize((width, height), Image.Resampling.BILINEAR)
        pixels = _normalise(image, steps)
        pixels = pixels if steps.channels_last else pixels.transpose(2, 0, 1)
        done = steps.describe(before, (image.height, image.width))
        return np.ascontiguousarray(pixels[None]), done


def read_image(
    path: str | os.PathLike[str],
    *,
    size: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
) -> np.ndarray:
    """Read an image file as a float32 array of shape (1, 3, height, width).

    Pixels run from 0 to 1 before `mean` and `std` apply. The image is turned upright by its EXIF
    tag, grey becomes three equal channels, and transparency is dropped.

    Args:
        path: A PNG, JPEG, BMP, GIF, TIFF, WebP or PPM file.
        size: (height, width) to resize to, bilinearly, or one number for a square.
        mean: One number, or one for each channel of the result, to subtract.
        std: One number, or one for each channel of the result, to divide by.
        bgr: Put the channels in OpenCV's order.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise FeatscopeError(
            f"read_image takes the path of an image file, not {type(path).__name__}. "
            "An array can go to featscope.fetch as it is."
        )
    return Picture(Path(path), Preprocessing.parse(size, mean, std, bool(bgr))).read()[0]


def is_image(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def _size(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = list(size) if isinstance(size, (list, tuple, np.ndarray)) else [size, size]
    if len(sides) != 2 or not all(
        isinstance(side, Integral) and not isinstance(side, bool) and int(side) > 0
        for side in sides
    ):
        raise FeatscopeError(
            f"size={size!r} is not a size. Give (height, width) or one number, in whole pixels."
        )
    return int(sides[0]), int(sides[1])


def _per_channel(name: str, given: Any) -> tuple[float, ...] | None:
    if given is None:
        return None
    try:
        numbers = np.asarray(given, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if len(numbers) not in (1, 3) or not np.isfinite(numbers).all():
        raise FeatscopeError(
            f"{name}={given!r} cannot be used. Give one finite number, or one for each of the "
            "three channels."
        )
    return tuple(numbers.tolist())


def _both_sides(size: tuple[int, int], before: tuple[int, int]) -> tuple[int, int]:
    height, width = size
    if height < 0:
        height = max(1, round(before[0] * width / before[1]))
    if width < 0:
        width = max(1, round(before[1] * height / before[0]))
    _check_pixels("The size to resize to is", height, width)
    return height, width


def _check_pixels(subject: str, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise FeatscopeError(
            f"{subject} {height} x {width}, over the limit of {MAX_PIXELS:,} pixels. "
            "Use a smaller one."
        )


def _decode(path: Path, grey: bool) -> Any:
    """The upright image in Pillow's mode RGB or L, or in mode F, from 0 to 1, if it is deeper."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    path = path.expanduser()
    if not os.path.isfile(path):
        raise FeatscopeError(f'There is no image file at "{path}". Check the path.')
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of large sizes, which we refuse.
            Image.init()
            with Image.open(
                path, formats=[name for name in _FORMATS if name in Image.OPEN]
            ) as file:
                _check_pixels(f'"{path}" is', file.height, file.width)
                image: Any = ImageOps.exif_transpose(file)
                if image.mode == "F" or image.mode.startswith("I"):
                    full = 1 if image.mode == "F" else 65535
                    return Image.fromarray(np.asarray(image).astype(np.float32) / np.float32(full))
                return image.convert("RGB").convert("L") if grey else image.convert("RGB")
    except Image.DecompressionBombError:
        raise FeatscopeError(
            f'"{path}" is over the limit of {MAX_PIXELS:,} pixels. Use a smaller one.'
        ) from None
    except UnidentifiedImageError:
        raise FeatscopeError(
            f'"{path}" is not an image in one of these formats: {", ".join(_FORMATS)}.'
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise FeatscopeError(f'The image "{path}" cannot be read: {error}.') from None


def _normalise(image: Any, steps: Preprocessing) -> np.ndarray:
    """The pixels as (height, width, channels)."""
    pixels = np.atleast_3d(np.array(image, dtype=np.float32))
    if image.mode != "F":
        pixels /= np.float32(255)
    if not steps.grey and pixels.shape[2] == 1:
        pixels = pixels.repeat(3, axis=2)
    if steps.bgr:
        pixels = pixels[:, :, ::-1]
    if steps.as_bytes:
        pixels = np.rint(pixels * np.float32(255))
    for name, numbers in (("mean", steps.mean), ("std", steps.std)):
        if numbers and len(numbers) > pixels.shape[2]:
            raise FeatscopeError(
                f"{name} has 3 numbers, but the model takes one channel. Give one."
            )
    if steps.mean:
        pixels -= np.array(steps.mean, np.float32)
    if steps.std:
        pixels /= np.array(steps.std, np.float32)
    return pixels
