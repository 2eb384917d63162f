"""Knowing 8-bit images, in whatever type and shape they were saved."""

import math

import numpy as np

from fts_bench.data.raw import Column, row_blocks
from fts_bench.util.errors import InputError

# k/255 is this far from exact, in pixel levels, when it was saved as fp16 or with three decimals.
_ROUNDING = 0.13
_FAINT = 16  # pixel levels
_WIDE = 64  # inputs: an 8×8 image


def as_pixels(source: str, parts: list[list[Column]], flat: bool) -> list[np.ndarray] | None:
    """Each part's pixels as [example, feature], or None if the examples are not 8-bit images."""
    if any(column.is_nominal for column in parts[0]):
        return None
    train, *tests = ([column.values for column in part] for part in parts)
    factor = 255 if max(column.max() for column in train) <= 1 else 1
    pixels = _levels(train, factor)
    if pixels is None or pixels.max() < 128 or (flat and not _rows_are_images(pixels)):
        return None
    found = [pixels]
    for test in tests:
        if (levels := _levels(test, factor)) is None:  # as when noise was added to it
            levels = np.stack(test, axis=1, dtype=np.float32) * np.float32(factor / 255)
            if np.isnan(levels).any():
                return None
            if not 0.004 <= levels.max() <= 100:
                raise InputError(
                    f"One part of {source} has pixels from 0 to 255, and the other from 0 to 1. "
                    "Save both on one scale."
                )
        found.append(levels)
    return found


def image_shape(features: int) -> tuple[int, ...]:
    side = math.isqrt(features)
    return (1, side, side) if side**2 == features >= _WIDE else (features,)


def _levels(columns: list[np.ndarray], factor: int) -> np.ndarray | None:
    pixels = np.empty((len(columns[0]), len(columns)), np.uint8)
    for rows, block in row_blocks(columns):
        if block.dtype != np.uint8 or factor > 1:
            levels = block * np.float32(factor)
            block = np.rint(levels).clip(0, 255)
            if not np.abs(levels - block).max() <= (_ROUNDING if factor > 1 else 1e-3):
                return None
        pixels[rows] = block
    return pixels


def _rows_are_images(pixels: np.ndarray) -> bool:
    """Pixels share one range, where a table's ages, counts and flags each have their own."""
    features = pixels.shape[1]
    is_square = any(math.isqrt(features // n) ** 2 * n == features >= 9 * n for n in (1, 3))
    low, high = pixels.min(axis=0), pixels.max(axis=0)
    if all(
        np.isin(row, (0, 255)).all() for row in np.array_split(pixels, 1 + pixels.size // 10**6)
    ):
        return is_square and features >= _WIDE  # or else they are flags
    # A corner's pixel may be faint, but then it is seldom lit. A flag or a small count often is.
    if ((pixels[:, (low < high) & (high < _FAINT)] > 0).mean(axis=0) > 0.05).any():
        return False
    if features >= _WIDE:
        return bool((low < high).any() and np.median(high[low < high]) > 127)
    return is_square and bool(((high - low)[low < high] > 127).all())
