"""3 × 3 convolution at stride 1 on a CPU, by Winograd's F(4 × 4, 3 × 3) (Lavin and Gray, 2016).

A tile of 4 × 4 outputs takes 36 multiplications for each pair of channels, where the definition
takes 144. The input tiles and the filters are each transformed to 36 "points". At each point, the
convolution is one matrix product, [tile, input channel] @ [input channel, output channel]. The
results are then transformed back.

This file has the outer loops, the products and the launchers. winograd_layout.py defines tile,
strip, chunk, band, group and plane. Images are channels last, both numbers of channels must be
multiples of 16, and the padding is 0 or 1.
"""

import torch
from torch import Tensor

from fts_bench.kernels.cpu.conv.block_products import (
    BLOCK_BYTES,
    add_transposed_product,
    multiply_blocks,
)
from fts_bench.kernels.cpu.conv.memory import (
    PrefetchSchedule,
    fill_zeros,
    prefetch_portions,
    schedule_prefetch,
)
from fts_bench.kernels.cpu.conv.plans import load_layout
from fts_bench.kernels.cpu.conv.winograd_layout import (
    GROUP_TILES,
    ImageLayout,
    WinogradLayout,
    winograd_plan,
)
from fts_bench.kernels.cpu.conv.winograd_stages import (
    TileGroup,
    band_to_planes,
    bands_to_input_gradient,
    bands_to_output,
    block_address,
    channel_blocks,
    planes_to_gradient_band,
    planes_to_output_band,
    rows_to_bands,
    strip_address,
    tile_group,
)
from fts_bench.kernels.cpu.conv.winograd_transforms import (
    POINTS,
    TILE_POINTS,
    TILE_SIDE,
    transform_filters,
    transform_input,
    transform_output_gradient,
)
from fts_bench.kernels.cpu.dense.addresses import ceil_div
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import LANES, inlined

_ANY_LAYOUT = WinogradLayout()


@inlined
def _prepare_scratch(layout: WinogradLayout, scratch: int, weight: int) -> None:
    fill_zeros(scratch, layout.weight)
    target = scratch + layout.weight
    transform_filters(layout.filter_matrix, weight, target, layout.point_bytes, transpose=False)


@inlined
def _schedule_strips(
    image: ImageLayout, images: int, first_strip: int, strips: int, steps: int
) -> PrefetchSchedule:
    """Returns a schedule that prefetches these strips of `images`, over `steps` block products."""
    size = (TILE_SIDE * strips + image.padding) * image.row_bytes
    return schedule_prefetch(strip_address(image, images, first_strip), size, steps)


@inlined
def _multiply_planes(
    layout: WinogradLayout, scratch: int, group: TileGroup, upcoming: tuple[PrefetchSchedule, ...]
) -> None:
    """Computes the planes of y from those of x."""
    in_blocks, out_blocks = channel_blocks(layout.x), channel_blocks(layout.y)
    step = group.number * POINTS * out_blocks  # of the prefetch schedules
    weight = scratch + layout.weight + group.band * POINTS * layout.point_bytes
    for plane in range(POINTS):
        x_plane = block_address(layout.x, scratch, plane, 0)
        for out_block in range(out_blocks):
            prefetch_portions(upcoming[0], step, 1)
            prefetch_portions(upcoming[1], step, 1)
            y_block = block_address(layout.y, scratch, plane, out_block)
            multiply_blocks(y_block, x_plane, weight, in_blocks)
            weight += in_blocks * BLOCK_BYTES
            step += 1


@native
def _forward(layout_address: int, scratch: int, x: int, weight: int, bias_row: int, y: int) -> None:
    """`weight` is [tap, block of outputs, input, output in the block]. `bias_row` may be 0."""
    layout = load_layout(layout_address, _ANY_LAYOUT)
    _prepare_scratch(layout, scratch, weight)
    for first_strip in range(0, layout.strips, layout.chunk_strips):
        strips = min(layout.chunk_strips, layout.strips - first_strip)
        tiles = strips * layout.strip_tiles
        groups = ceil_div(tiles, GROUP_TILES)
        steps = TILE_POINTS * groups * channel_blocks(layout.y)
        upcoming = (
            _schedule_strips(layout.x, x, first_strip + strips, strips, steps),
            _schedule_strips(layout.y, y, first_strip, strips, steps),
        )

        rows_to_bands(transform_input, layout.x, scratch, x, first_strip, strips)
        for band in range(POINTS):
            for index in range(groups):
                group = tile_group(band, index, tiles)
                band_to_planes(transform_input, layout.x, scratch, group)
                _multiply_planes(layout, scratch, group, upcoming)
                planes_to_output_band(layout.y, scratch, group)
        bands_to_output(layout.y, scratch, bias_row, y, first_strip, strips)


@inlined
def _multiply_planes_backward(
    layout: WinogradLayout, scratch: int, group: TileGroup, upcoming: tuple[PrefetchSchedule, ...]
) -> None:
    """Adds to the weight's gradient, and overwrites the planes of x with those of grad_x."""
    in_blocks, out_blocks = channel_blocks(layout.x), channel_blocks(layout.y)
    step = group.number * POINTS * in_blocks  # of the prefetch schedules
    weight_offset = group.band * POINTS * layout.point_bytes
    for plane in range(POINTS):
        grad_y_plane = block_address(layout.y, scratch, plane, 0)
        for in_block in range(in_blocks):
            x_block = block_address(layout.x, scratch, plane, in_block)
            weight = scratch + layout.weight + weight_offset
            grad_weight = scratch + layout.grad_weight + weight_offset
            prefetch_portions(upcoming[0], step, 1)
            prefetch_portions(upcoming[1], step, 1)
            for offset in range(0, out_blocks * BLOCK_BYTES, BLOCK_BYTES):
                add_transposed_product(grad_weight + offset, grad_y_plane + offset, x_block)
            prefetch_portions(upcoming[2], step, 1)
            multiply_blocks(x_block, grad_y_plane, weight, out_blocks)
            weight_offset += out_blocks * BLOCK_BYTES
            step += 1


@native
def _backward(
    layout_address: int,
    scratch: int,
    x: int,
    weight: int,
    grad_y: int,
    grad_x: int,
    grad_weight: int,
) -> None:
    """`weight` and `grad_weight` are [tap, block of inputs, output, input in the block]."""
    layout = load_layout(layout_address, _ANY_LAYOUT)
    _prepare_scratch(layout, scratch, weight)
    for first_strip in range(0, layout.strips, layout.chunk_strips):
        strips = min(layout.chunk_strips, layout.strips - first_strip)
        tiles = strips * layout.strip_tiles
        groups = ceil_div(tiles, GROUP_TILES)
        steps = TILE_POINTS * groups * channel_blocks(layout.x)
        upcoming = (
            _schedule_strips(layout.x, x, first_strip + strips, strips, steps),
            _schedule_strips(layout.y, grad_y, first_strip + strips, strips, steps),
            _schedule_strips(layout.x, grad_x, first_strip, strips, steps),
        )

        rows_to_bands(transform_input, layout.x, scratch, x, first_strip, strips)
        rows_to_bands(transform_output_gradient, layout.y, scratch, grad_y, first_strip, strips)
        for band in range(POINTS):
            for index in range(groups):
                group = tile_group(band, index, tiles)
                band_to_planes(transform_input, layout.x, scratch, group)
                band_to_planes(transform_output_gradient, layout.y, scratch, group)
                _multiply_planes_backward(layout, scratch, group, upcoming)
                planes_to_gradient_band(layout.grad_x, scratch, scratch + layout.x.planes, group)
        bands_to_input_gradient(layout.grad_x, scratch, grad_x, first_strip, strips)

    source = scratch + layout.grad_weight
    transform_filters(layout.filter_matrix, source, grad_weight, layout.point_bytes, transpose=True)


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, y: Tensor, padding: int) -> None:
    """Writes the convolution of `x` to `y`. Both are channels last."""
    in_channels, out_width = x.shape[1], y.shape[3]
    blocked_weight = weight.reshape(-1, LANES, in_channels, 9).permute(3, 0, 2, 1).contiguous()
    bias_row = None if bias is None else bias.repeat(out_width)
    plan = winograd_plan(x.shape, y.shape, padding, backward=False)
    plan.launch(_forward, x, blocked_weight, bias_row, y)


def backward(x: Tensor, weight: Tensor, grad_y: Tensor, grad_x: Tensor, padding: int) -> Tensor:
    """Fills in `grad_x`, and returns the weight's gradient. The images are channels last."""
    out_channels = weight.shape[0]
    blocked_weight = weight.reshape(out_channels, -1, LANES, 9).permute(3, 1, 0, 2).contiguous()
    blocked_gradient = torch.empty_like(blocked_weight)
    plan = winograd_plan(x.shape, grad_y.shape, padding, backward=True)
    plan.launch(_backward, x, blocked_weight, grad_y, grad_x, blocked_gradient)
    return blocked_gradient.permute(2, 1, 3, 0).reshape(weight.shape)
