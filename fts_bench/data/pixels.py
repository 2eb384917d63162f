"""Recognises 8-bit images, in whatever type and shape they were saved, and resizes them.

Images are kept as bytes and divided by 255 in training, whereas a table's columns are standardised
one by one. A *level* is a pixel's value from 0 to 255. Inputs arrive as `Column`s, one for each
pixel.
"""

import math
import re

import numpy as np

from fts_bench.data.raw import Column, require_room, row_blocks, sample_rows
from fts_bench.util.errors import InputError

# k/255 is this far from exact, in pixel levels, when it was saved as fp16 or with three decimals.
_ROUNDING = 0.13
_LEAST_SIDE = 8  # pixels; a smaller square is more likely a table's columns
_MNIST_PIXELS = 28 * 28
_PIXEL_HEADING = re.compile(r"(pixel|pix|px)([\W_]*\d+){1,3}", re.IGNORECASE)


def is_headed_as_pixel(column: Column) -> bool:
    """Whether its heading is like `pixel12` or `px_3_4`."""
    return bool(_PIXEL_HEADING.fullmatch(column.heading))


def are_images(columns: list[Column], shape: tuple[int, ...]) -> bool:
    """Whether the examples are plainly images. `columns` has the values of each, flattened."""
    if not columns or any(column.is_nominal for column in columns):
        return False
    if all(map(is_headed_as_pixel, columns)):
        return True
    if len(shape) > 1:
        is_square, has_8_bits = shape[-1] == shape[-2], _sample_of_pixels(columns) is not None
        if min(shape[-2:]) < _LEAST_SIDE:  # more often a sequence of a few channels
            return is_square and has_8_bits
        return is_square or has_8_bits
    line_lengths = _possible_line_lengths(len(columns))
    if not line_lengths or (pixels := _sample_of_pixels(columns)) is None:
        return False
    if len(columns) == _MNIST_PIXELS:  # also with its pixels permuted, which is a benchmark too
        return True
    return any(_lines_resemble_each_other(pixels, length) for length in line_lengths)


def as_pixels(source: str, parts: list[list[Column]]) -> list[np.ndarray] | None:
    """Return the training and any test images as [example, pixel].

    Returns None if they are not 8-bit images, or use under half of that range.
    """
    train = [column.values for column in parts[0]]
    factor = _factor_to_levels(train)
    pixels = _levels(train, factor)
    if pixels is None or pixels.max() < 128:
        return None
    if len(parts) == 1:
        return [pixels]
    test = [column.values for column in parts[1]]
    test_pixels = _levels(test, factor)
    if test_pixels is None:  # as when noise was added to the test images, which then stay floats
        test_pixels = np.stack(test, axis=1, dtype=np.float32) * np.float32(factor / 255)
        if np.isnan(test_pixels).any():
            return None
        # One level is 0.004. A maximum outside these bounds is off by a factor of about 255.
        if not 0.004 <= test_pixels.max() <= 100:
            raise InputError(
                f"One part of {source} has pixels from 0 to 255, and the other from 0 to 1. "
                "Save both on one scale."
            )
    return [pixels, test_pixels]


def image_shape(features: int) -> tuple[int, ...]:
    """Return the shape for so many pixels: a grey square if they make one, and otherwise flat."""
    side = math.isqrt(features)
    return (1, side, side) if side**2 == features and side >= _LEAST_SIDE else (features,)


def resized(image: np.ndarray, size: int) -> np.ndarray:
    """Resize an image from [channel, height, width] to [channel, size, size]."""
    from PIL import Image

    if image.shape[1:] == (size, size):
        return image
    channels = []
    for channel in image:
        picture = Image.fromarray(channel if image.dtype == np.uint8 else channel.astype("f4"))
        channels.append(np.asarray(picture.resize((size, size), Image.Resampling.BILINEAR)))
    return np.stack(channels)


def all_resized(source: str, pixels: np.ndarray, shape: tuple[int, ...], size: int) -> np.ndarray:
    """Resize flat images, each of which had `shape`. Input and result are [example, pixel]."""
    values = len(pixels) * shape[0] * size**2
    require_room(source, values, pixels.itemsize, "Give a smaller --image-size.")
    return np.stack([resized(row.reshape(shape), size).ravel() for row in pixels])


def _factor_to_levels(columns: list[np.ndarray]) -> int:
    """255 if the pixels run from 0 to 1, and otherwise 1."""
    return 255 if all(column.max() <= 1 for column in columns) else 1


def _levels(columns: list[np.ndarray], factor: int) -> np.ndarray | None:
    """[example, pixel] as bytes, or None if a value times `factor` is no level from 0 to 255."""
    pixels = np.empty((len(columns[0]), len(columns)), np.uint8)
    tolerance = _ROUNDING if factor > 1 else 1e-3
    for rows, block in row_blocks(columns):
        if block.dtype != np.uint8 or factor > 1:
            levels = block * np.float32(factor)
            block = np.rint(levels).clip(0, 255)
            if not np.abs(levels - block).max() <= tolerance:  # which NaN fails too
                return None
        pixels[rows] = block
    return pixels


def _sample_of_pixels(columns: list[Column]) -> np.ndarray | None:
    """Return `_levels` for a sample of the examples."""
    rows = sample_rows(len(columns[0].values))
    sample = [column.values[rows] for column in columns]
    with np.errstate(invalid="ignore", over="ignore"):  # infinite values are refused later
        return _levels(sample, _factor_to_levels(sample))


def _possible_line_lengths(features: int) -> list[int]:
    """How many values one line of pixels would have, if so many make a square image."""
    grey_side, colour_side = math.isqrt(features), math.isqrt(features // 3)
    if grey_side**2 == features and grey_side >= _LEAST_SIDE:
        return [grey_side]
    if 3 * colour_side**2 == features and colour_side >= _LEAST_SIDE:
        return [colour_side, 3 * colour_side]  # channels first, or last
    return []


def _lines_resemble_each_other(pixels: np.ndarray, line_length: int) -> bool:
    """Whether a pixel is more like the one below it than the one half a line along.

    That holds for pictures, but not for a table's columns or for a smooth curve.
    """
    centred = pixels - pixels.mean(axis=0, dtype=np.float32)

    def covariance(distance: int) -> float:
        return float((centred[:, :-distance] * centred[:, distance:]).mean())

    variance = float(np.square(centred).mean())
    with_pixel_below = covariance(line_length)
    with_distant_pixel = max(covariance(line_length // 2), 0)
    return with_pixel_below - with_distant_pixel > 0.15 * variance
