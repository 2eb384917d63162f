"""How a Winograd convolution (winograd.py) cuts up its images and arranges its scratch memory.

    tile    4 × 4 output pixels, or the 6 × 6 input pixels that they depend on
    strip   one row of tiles of an image. Strips are numbered through the whole batch
    chunk   the consecutive strips that are in scratch memory together
    band    one of the six results of transforming a chunk down its columns: [strip, pixel,
            channel]. The bands stay in L2
    group   16 consecutive tiles of a chunk
    plane   one of the six results of transforming a group along one band. It is made of 16 × 16
            blocks: [block of channels, tile, channel in the block]. The planes stay in L1

So each pair of a band and a plane stands for one of the 36 points of a transformed tile.
"""

from functools import cache
from typing import NamedTuple

from fts_bench.kernels.cpu.conv.plans import ConvolutionPlan, Shape, round_to_odd_lines
from fts_bench.kernels.cpu.conv.winograd_transforms import (
    FILTER_MATRIX,
    POINTS,
    TILE_POINTS,
    TILE_SIDE,
)
from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES, ceil_div
from fts_bench.kernels.cpu.simd import LANES

GROUP_TILES = LANES
OVERLAP = POINTS - TILE_SIDE  # input pixels that a tile shares with the next
_MIN_CHUNK_TILES = 32  # many more would not stay in L2


class ImageLayout(NamedTuple):
    """The sizes of one batch of images, and of its bands and planes. Offsets are in bytes."""

    height: int = 0
    row_bytes: int = 0
    pixel_bytes: int = 0
    padding: int = 0
    strips_per_image: int = 0
    strip_bytes: int = 0  # in a band
    band_bytes: int = 0
    plane_bytes: int = 0
    tile_offsets: int = 0  # the address of a table with each tile's offset in a band
    # Offsets in the scratch memory:
    bands: int = 0
    planes: int = 0
    zero_row: int = 0  # is read in place of rows that are outside the image
    discard_row: int = 0  # is written in place of them


class WinogradLayout(NamedTuple):
    """The sizes for one shape of convolution. Offsets are in bytes."""

    x: ImageLayout = ImageLayout()
    y: ImageLayout = ImageLayout()  # backward, it describes the gradient of y
    grad_x: ImageLayout = ImageLayout()  # only backward
    strips: int = 0  # in the whole batch
    chunk_strips: int = 0
    strip_tiles: int = 0
    filter_matrix: int = 0  # the address of `FILTER_MATRIX`
    point_bytes: int = 0  # of the transformed weight for one point: a float for each filter
    # Offsets in the scratch memory, of 36 such points each:
    grad_weight: int = 0  # only backward
    weight: int = 0  # it comes last, and everything before it must start as zeros


@cache
def winograd_plan(x_shape: Shape, y_shape: Shape, padding: int, backward: bool) -> ConvolutionPlan:
    """Returns the plan of a forward or backward pass, which holds a `WinogradLayout`."""
    images, out_channels, out_height, out_width = y_shape
    strips_per_image = ceil_div(out_height, TILE_SIDE)
    strip_tiles = ceil_div(out_width, TILE_SIDE)
    chunk_strips = _best_chunk_strips(strip_tiles)
    plan = ConvolutionPlan()

    def image_layout(shape: Shape, padding: int) -> ImageLayout:
        _, channels, height, width = shape
        pixel_bytes = FLOAT_BYTES * channels
        strip_bytes = (TILE_SIDE * strip_tiles + OVERLAP) * pixel_bytes
        band_bytes = round_to_odd_lines(chunk_strips * strip_bytes)
        plane_bytes = round_to_odd_lines(GROUP_TILES * pixel_bytes)
        return ImageLayout(
            height=height,
            row_bytes=width * pixel_bytes,
            pixel_bytes=pixel_bytes,
            padding=padding,
            strips_per_image=strips_per_image,
            strip_bytes=strip_bytes,
            band_bytes=band_bytes,
            plane_bytes=plane_bytes,
            tile_offsets=plan.add_offset_table(
                (chunk_strips, strip_bytes), (strip_tiles, TILE_SIDE * pixel_bytes)
            ),
            bands=plan.reserve_scratch(POINTS * band_bytes),
            planes=plan.reserve_scratch(POINTS * plane_bytes),
            zero_row=plan.reserve_scratch(strip_bytes),
            discard_row=plan.reserve_scratch(strip_bytes),
        )

    point_bytes = FLOAT_BYTES * x_shape[1] * out_channels
    layout = WinogradLayout(
        x=image_layout(x_shape, padding),
        y=image_layout(y_shape, padding=0),
        grad_x=image_layout(x_shape, padding) if backward else ImageLayout(),
        strips=images * strips_per_image,
        chunk_strips=chunk_strips,
        strip_tiles=strip_tiles,
        filter_matrix=FILTER_MATRIX.ctypes.data,
        point_bytes=point_bytes,
        grad_weight=plan.reserve_scratch(TILE_POINTS * point_bytes if backward else 0),
        weight=plan.reserve_scratch(TILE_POINTS * point_bytes),
    )
    plan.set_layout(layout)
    return plan


def _best_chunk_strips(strip_tiles: int) -> int:
    """Returns the number of strips in a chunk that wastes the least work on a partial group."""

    def empty_tiles_per_strip(strips: int) -> float:
        tiles = strips * strip_tiles
        return (ceil_div(tiles, GROUP_TILES) * GROUP_TILES - tiles) / strips

    fewest = ceil_div(_MIN_CHUNK_TILES, strip_tiles)
    return min(range(fewest, 3 * fewest), key=empty_tiles_per_strip)
