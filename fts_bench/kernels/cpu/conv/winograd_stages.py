"""The stages that carry images into and out of a Winograd convolution's transformed form.

    images  --rows_to_bands-->  bands  --band_to_planes-->  planes      x, and the gradient of y
    images  <--bands_to_...---  bands  <--planes_to_...---  planes      y, and the gradient of x

The first stage transforms down the columns of the images, and the second along their rows.
winograd_layout.py defines tile, strip, chunk, band, group and plane. Images are channels last.
"""

from collections.abc import Callable
from typing import NamedTuple

from fts_bench.kernels.cpu.conv.block_products import BLOCK_BYTES
from fts_bench.kernels.cpu.conv.memory import fill_zeros
from fts_bench.kernels.cpu.conv.winograd_layout import GROUP_TILES, OVERLAP, ImageLayout
from fts_bench.kernels.cpu.conv.winograd_transforms import (
    POINTS,
    TILE_SIDE,
    recover_input_gradient,
    recover_output,
)
from fts_bench.kernels.cpu.dense.addresses import WORD_BYTES, ceil_div
from fts_bench.kernels.cpu.simd import LINE, Vec, inlined, kernel, load, load_word, store, zeros

# `transform_input` or `transform_output_gradient`
Transform = Callable[[int, tuple[int, ...]], tuple[Vec, ...]]


class TileGroup(NamedTuple):
    """Up to 16 consecutive tiles of a chunk, in one of its bands."""

    band: int
    first_tile: int
    tiles: int
    number: int  # how many groups come before it in the chunk, in all bands


@inlined
def tile_group(band: int, index: int, chunk_tiles: int) -> TileGroup:
    """Returns the group with this index in a band."""
    first_tile = index * GROUP_TILES
    tiles = min(GROUP_TILES, chunk_tiles - first_tile)
    return TileGroup(band, first_tile, tiles, band * ceil_div(chunk_tiles, GROUP_TILES) + index)


@inlined
def channel_blocks(image: ImageLayout) -> int:
    """Returns the number of blocks in a plane, which is one for each 16 channels."""
    return image.pixel_bytes // LINE


@inlined
def block_address(image: ImageLayout, scratch: int, plane: int, block: int) -> int:
    """Returns the address of a [tile, channel] block of a plane."""
    return scratch + image.planes + plane * image.plane_bytes + block * BLOCK_BYTES


@inlined
def strip_address(image: ImageLayout, images: int, strip: int) -> int:
    """Returns the address in `images` of a strip's first row, leaving the padding aside."""
    index, strip_in_image = divmod(strip, image.strips_per_image)
    return images + (index * image.height + TILE_SIDE * strip_in_image) * image.row_bytes


@inlined
def _strip_rows(image: ImageLayout, images: int, strip: int, outside: int) -> tuple[int, ...]:
    """Returns the addresses of a strip's six rows, with `outside` for any beyond the image."""
    top = TILE_SIDE * (strip % image.strips_per_image) - image.padding  # at least -1
    first = strip_address(image, images, strip) - image.padding * image.row_bytes
    return (
        first if top >= 0 else outside,
        first + image.row_bytes if top + 1 < image.height else outside,
        first + 2 * image.row_bytes if top + 2 < image.height else outside,
        first + 3 * image.row_bytes if top + 3 < image.height else outside,
        first + 4 * image.row_bytes if top + 4 < image.height else outside,
        first + 5 * image.row_bytes if top + 5 < image.height else outside,
    )


@inlined
def _tile_in_band(image: ImageLayout, scratch: int, group: TileGroup, tile: int) -> int:
    """Returns the address of the first pixel of one of a group's tiles."""
    offset = load_word(image.tile_offsets + WORD_BYTES * (group.first_tile + tile))
    return scratch + image.bands + group.band * image.band_bytes + offset


@inlined
def _store_strided(address: int, stride: int, vectors: tuple[Vec, ...]) -> None:
    for index in range(len(vectors)):
        store(address + index * stride, vectors[index])


@kernel
def rows_to_bands(
    transform: Transform,
    image: ImageLayout,
    scratch: int,
    images: int,
    first_strip: int,
    strips: int,
) -> None:
    """Transforms a chunk of `images` down its columns, into the six bands."""
    left_padding = image.padding * image.pixel_bytes  # which stays zero
    for strip in range(strips):
        rows = _strip_rows(image, images, first_strip + strip, scratch + image.zero_row)
        target = scratch + image.bands + strip * image.strip_bytes + left_padding
        for offset in range(0, image.row_bytes, LINE):
            _store_strided(target + offset, image.band_bytes, transform(offset, rows))


@inlined
def band_to_planes(
    transform: Transform, image: ImageLayout, scratch: int, group: TileGroup
) -> None:
    """Transforms a group of tiles along their band, into the six planes."""
    pixel = image.pixel_bytes
    pixel_offsets = (0, pixel, 2 * pixel, 3 * pixel, 4 * pixel, 5 * pixel)
    if group.tiles < GROUP_TILES:  # the missing tiles must add nothing to the weight's gradient
        fill_zeros(scratch + image.planes, POINTS * image.plane_bytes)
    for block in range(channel_blocks(image)):
        target = block_address(image, scratch, 0, block)
        for tile in range(group.tiles):
            source = _tile_in_band(image, scratch, group, tile) + block * LINE
            points = transform(source, pixel_offsets)
            _store_strided(target + tile * LINE, image.plane_bytes, points)


@inlined
def planes_to_output_band(image: ImageLayout, scratch: int, group: TileGroup) -> None:
    """Turns the six planes of y into four pixels of the band, for each tile of a group."""
    for block in range(channel_blocks(image)):
        source = block_address(image, scratch, 0, block)
        for tile in range(group.tiles):
            pixels = recover_output(source + tile * LINE, image.plane_bytes)
            target = _tile_in_band(image, scratch, group, tile) + block * LINE
            _store_strided(target, image.pixel_bytes, pixels)


@inlined
def bands_to_output(
    image: ImageLayout, scratch: int, bias_row: int, y: int, first_strip: int, strips: int
) -> None:
    """Turns the six bands into a chunk of `y`. It adds `bias_row` to each row, unless that is 0."""
    for strip in range(strips):
        rows = _strip_rows(image, y, first_strip + strip, scratch + image.discard_row)
        source = scratch + image.bands + strip * image.strip_bytes
        for offset in range(0, image.row_bytes, LINE):
            outputs = recover_output(source + offset, image.band_bytes)
            bias = load(bias_row + offset) if bias_row else zeros()
            for row in range(TILE_SIDE):
                store(rows[row] + offset, outputs[row] + bias)


@inlined
def planes_to_gradient_band(
    image: ImageLayout, scratch: int, planes: int, group: TileGroup
) -> None:
    """Turns the six planes at `planes` into six pixels of a band of grad_x, for each tile."""
    for block in range(channel_blocks(image)):
        source = planes + block * BLOCK_BYTES
        for tile in range(group.tiles):
            target = _tile_in_band(image, scratch, group, tile) + block * LINE
            overlap = load(target), load(target + image.pixel_bytes)
            pixels = recover_input_gradient(source + tile * LINE, image.plane_bytes, *overlap)
            _store_strided(target, image.pixel_bytes, pixels)


@kernel
def bands_to_input_gradient(
    image: ImageLayout, scratch: int, grad_x: int, first_strip: int, strips: int
) -> None:
    """Turns the six bands into a chunk of `grad_x`."""
    zero_row = scratch + image.zero_row
    left_padding = image.padding * image.pixel_bytes
    for strip in range(strips):
        rows = _strip_rows(image, grad_x, first_strip + strip, scratch + image.discard_row)
        # The strip above this one has already written its share of the first two rows.
        is_top_strip = (first_strip + strip) % image.strips_per_image == 0
        shared_rows = (zero_row, zero_row) if is_top_strip else (rows[0], rows[1])
        source = scratch + image.bands + strip * image.strip_bytes
        for offset in range(0, image.row_bytes, LINE):
            overlap = load(shared_rows[0] + offset), load(shared_rows[1] + offset)
            column = source + left_padding + offset
            gradients = recover_input_gradient(column, image.band_bytes, *overlap)
            for row in range(POINTS):
                store(rows[row] + offset, gradients[row])
        # In the next chunk, the strip's first tile must find that no tile before it left anything.
        for band in range(POINTS):
            fill_zeros(source + band * image.band_bytes, OVERLAP * image.pixel_bytes)
