"""Direct convolution on a CPU, for any filter size, stride and padding.

Images are channels last. The kernels copy a chunk of a few images into scratch memory, with zeros
around each, and treat it as a matrix of windows, [output pixel, tap]. A "tap" is one weight of a
filter, so there are filter height × filter width × input channels of them. Then

    y           = windows @ weight        weight is [tap, output channel]
    grad_weight = windows.T @ grad_y
    grad_x      = grad_y @ weight.T       with each row added to the window that it belongs to

The products work on whole SIMD vectors. If the output channels do not fill those, a chunk of y or
of grad_y goes through a "widened" copy in scratch memory, whose extra channels are ignored.
"""

from functools import cache
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from fts_bench.kernels.cpu.conv.indirect_products import (
    IndirectProduct,
    MemoryRange,
    multiply_indirect,
)
from fts_bench.kernels.cpu.conv.memory import fill_zeros
from fts_bench.kernels.cpu.conv.plans import ConvolutionPlan, Shape, load_layout
from fts_bench.kernels.cpu.dense.addresses import FLOAT_BYTES, ceil_div
from fts_bench.kernels.cpu.native import native
from fts_bench.kernels.cpu.simd import (
    LANES,
    LINE,
    inlined,
    inlined_early,
    kernel,
    load,
    load_part,
    store,
    store_part,
)

_MIN_CHUNK_PIXELS = 192  # output pixels in a chunk of images. Many more would not stay in L2.


class DirectLayout(NamedTuple):
    """The sizes and tables for one shape of convolution. All offsets are in bytes."""

    images: int = 0
    chunk_images: int = 0
    # One image of the input:
    height: int = 0
    row_bytes: int = 0
    padded_row_bytes: int = 0
    padded_image_bytes: int = 0
    first_pixel: int = 0  # its offset in a padded image, which is 0 if there is no padding
    # One image of the output:
    out_pixels: int = 0
    out_channels: int = 0
    out_vectors: int = 0  # SIMD vectors in a pixel, once it is widened
    # One filter:
    filter_height: int = 0
    row_taps: int = 0  # filter width × input channels, which are adjacent in the input
    # The scratch memory has a padded chunk of x, and then one of its gradient at this offset:
    padded_grad_x: int = 0
    widened_y: int = 0  # the offset of a widened chunk of y or grad_y, or 0 if none is needed
    # The addresses of tables of offsets:
    window_offsets: int = 0  # of each output pixel's window, in a padded chunk
    tap_offsets: int = 0  # of each tap, in a window
    out_row_offsets: int = 0  # of each row, in any matrix that is `out_vectors` wide
    out_channel_offsets: int = 0  # of each channel, in such a row


_ANY_LAYOUT = DirectLayout()


@cache
def _plan(
    x_shape: Shape, weight_shape: Shape, y_shape: Shape, stride: Shape, padding: Shape
) -> ConvolutionPlan:
    images, in_channels, height, width = x_shape
    out_channels, _, filter_height, filter_width = weight_shape
    out_height, out_width = y_shape[2:]
    out_pixels = out_height * out_width
    row_taps = filter_width * in_channels
    chunk_images = min(images, ceil_div(_MIN_CHUNK_PIXELS, out_pixels))
    pixel_bytes = FLOAT_BYTES * in_channels
    padded_row_bytes = (width + 2 * padding[1]) * pixel_bytes
    padded_image_bytes = (height + 2 * padding[0]) * padded_row_bytes
    most_rows = max(chunk_images * out_pixels, filter_height * row_taps)
    out_vectors = ceil_div(out_channels, LANES)

    plan = ConvolutionPlan()
    plan.reserve_scratch(chunk_images * padded_image_bytes)
    # One more line, because the last window's taps are rounded up to whole vectors.
    padded_grad_x = plan.reserve_scratch(chunk_images * padded_image_bytes + LINE)
    widened_y = 0
    if out_channels % LANES != 0:
        widened_y = plan.reserve_scratch(chunk_images * out_pixels * out_vectors * LINE)
    layout = DirectLayout(
        images=images,
        chunk_images=chunk_images,
        height=height,
        row_bytes=width * pixel_bytes,
        padded_row_bytes=padded_row_bytes,
        padded_image_bytes=padded_image_bytes,
        first_pixel=padding[0] * padded_row_bytes + padding[1] * pixel_bytes,
        out_pixels=out_pixels,
        out_channels=out_channels,
        out_vectors=out_vectors,
        filter_height=filter_height,
        row_taps=row_taps,
        padded_grad_x=padded_grad_x,
        widened_y=widened_y,
        window_offsets=plan.add_offset_table(
            (chunk_images, padded_image_bytes),
            (out_height, stride[0] * padded_row_bytes),
            (out_width, stride[1] * pixel_bytes),
        ),
        tap_offsets=plan.add_offset_table(
            (filter_height, padded_row_bytes), (row_taps, FLOAT_BYTES)
        ),
        out_row_offsets=plan.add_offset_table((most_rows, out_vectors * LINE)),
        out_channel_offsets=plan.add_offset_table((out_channels, FLOAT_BYTES)),
    )
    plan.set_layout(layout)
    return plan


@inlined
def _copy_images(
    layout: DirectLayout, unpadded: int, padded: int, images: int, to_padded: bool
) -> None:
    """Copies images into the middle of padded ones, or back out of them."""
    whole_bytes = layout.row_bytes // LINE * LINE
    last_lanes = layout.row_bytes % LINE // FLOAT_BYTES
    for image in range(images):
        first_pixel = padded + image * layout.padded_image_bytes + layout.first_pixel
        for row in range(layout.height):
            unpadded_row = unpadded + (image * layout.height + row) * layout.row_bytes
            padded_row = first_pixel + row * layout.padded_row_bytes
            source, target = (unpadded_row, padded_row) if to_padded else (padded_row, unpadded_row)
            for offset in range(0, whole_bytes, LINE):
                store(target + offset, load(source + offset))
            if last_lanes:
                rest = load_part(source + whole_bytes, last_lanes)
                store_part(target + whole_bytes, rest, last_lanes)


@kernel
def _padded_chunk(layout: DirectLayout, scratch: int, x: int, images: int) -> int:
    """Returns the address of these images with their padding, which must already be zero."""
    if layout.first_pixel == 0:
        return x
    _copy_images(layout, x, scratch, images, to_padded=True)
    return scratch


@kernel
def _copy_pixels(layout: DirectLayout, y: int, widened: int, images: int, widen: bool) -> None:
    """Copies images of the output into widened ones, or back out of them."""
    for _ in range(images * layout.out_pixels):
        for vector in range(layout.out_vectors):
            address, lanes = y + vector * LINE, layout.out_channels - vector * LANES
            if widen:
                store(widened, load_part(address, lanes))
            else:
                store_part(address, load(widened), lanes)
            widened += LINE
        y += FLOAT_BYTES * layout.out_channels


@inlined
def _chunk_bytes(layout: DirectLayout, images: int) -> tuple[int, int]:
    """Returns how many bytes this many images take in x, and in y."""
    x_bytes = images * layout.height * layout.row_bytes
    y_bytes = images * layout.out_pixels * layout.out_channels * FLOAT_BYTES
    return x_bytes, y_bytes


@native
def _forward(layout_address: int, scratch: int, x: int, weight: int, bias: int, y: int) -> None:
    """`weight` is [tap, output channel], widened. `bias` is 0 if there is none."""
    layout = load_layout(layout_address, _ANY_LAYOUT)
    out_pixel_bytes = layout.out_vectors * LINE
    fill_zeros(scratch, layout.padded_grad_x)
    for first_image in range(0, layout.images, layout.chunk_images):
        images = min(layout.chunk_images, layout.images - first_image)
        x_bytes, y_bytes = _chunk_bytes(layout, images)
        pixels = images * layout.out_pixels
        out = scratch + layout.widened_y if layout.widened_y else y
        if bias:
            for vector in range(layout.out_vectors):
                values = load_part(bias + vector * LINE, layout.out_channels - vector * LANES)
                for pixel in range(pixels):
                    store(out + pixel * out_pixel_bytes + vector * LINE, values)
        product = IndirectProduct(
            out=out,
            out_row_table=layout.out_row_offsets,
            left=_padded_chunk(layout, scratch, x, images),
            left_row_table=layout.window_offsets,
            left_column_table=layout.tap_offsets,
            right=weight,
            right_stride=out_pixel_bytes,
            rows=pixels,
            vectors=layout.out_vectors,
            depth=layout.filter_height * layout.row_taps,
            accumulate=bias != 0,
        )
        next_chunk = (MemoryRange(x + x_bytes, x_bytes), MemoryRange(y + y_bytes, y_bytes))
        multiply_indirect(product, upcoming=next_chunk)
        if layout.widened_y:
            _copy_pixels(layout, y, out, images, widen=False)
        x += x_bytes
        y += y_bytes


@inlined_early
def _weight_gradient(
    layout: DirectLayout,
    scratch: int,
    x: int,
    grad_y: int,
    grad_weight: int,
    images: int,
    accumulate: bool,
) -> None:
    """Computes one chunk's share of `grad_weight`, which is [tap, output channel], widened."""
    x_bytes, y_bytes = _chunk_bytes(layout, images)
    product = IndirectProduct(
        out=grad_weight,
        out_row_table=layout.out_row_offsets,
        left=_padded_chunk(layout, scratch, x, images),
        left_row_table=layout.tap_offsets,
        left_column_table=layout.window_offsets,
        right=grad_y,
        right_stride=layout.out_vectors * LINE,
        rows=layout.filter_height * layout.row_taps,
        vectors=layout.out_vectors,
        depth=images * layout.out_pixels,
        accumulate=accumulate,
    )
    next_chunk = (MemoryRange(x + x_bytes, x_bytes), MemoryRange(grad_y + y_bytes, y_bytes))
    multiply_indirect(product, upcoming=next_chunk)


@inlined_early
def _input_gradient(
    layout: DirectLayout, scratch: int, weight: int, grad_y: int, grad_x: int, images: int
) -> None:
    """Computes one chunk of `grad_x`. `weight` is [output channel, filter row, tap in that row].

    Only the taps in one row of the filter are adjacent in an image, so each row takes a product.
    """
    padded_grad_x = scratch + layout.padded_grad_x
    vectors = ceil_div(layout.row_taps, LANES)
    x_bytes, _ = _chunk_bytes(layout, images)
    prefetch_bytes = x_bytes // layout.filter_height
    fill_zeros(padded_grad_x, images * layout.padded_image_bytes)
    for row in range(layout.filter_height):
        product = IndirectProduct(
            out=padded_grad_x + row * layout.padded_row_bytes,
            out_row_table=layout.window_offsets,
            left=grad_y,
            left_row_table=layout.out_row_offsets,
            left_column_table=layout.out_channel_offsets,
            right=weight + row * vectors * LINE,
            right_stride=layout.filter_height * vectors * LINE,
            rows=images * layout.out_pixels,
            vectors=vectors,
            depth=layout.out_channels,
            accumulate=True,
        )
        part_of_grad_x = MemoryRange(grad_x + row * prefetch_bytes, prefetch_bytes)
        multiply_indirect(product, upcoming=(part_of_grad_x, MemoryRange(0, 0)))
    _copy_images(layout, grad_x, padded_grad_x, images, to_padded=False)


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
    """A gradient whose address is 0 is skipped."""
    layout = load_layout(layout_address, _ANY_LAYOUT)
    fill_zeros(scratch, layout.padded_grad_x)
    for first_image in range(0, layout.images, layout.chunk_images):
        images = min(layout.chunk_images, layout.images - first_image)
        x_offset, y_offset = _chunk_bytes(layout, first_image)
        grad_y_chunk = grad_y + y_offset
        if layout.widened_y:
            _copy_pixels(layout, grad_y_chunk, scratch + layout.widened_y, images, widen=True)
            grad_y_chunk = scratch + layout.widened_y
        if grad_weight:
            accumulate = first_image > 0
            _weight_gradient(
                layout, scratch, x + x_offset, grad_y_chunk, grad_weight, images, accumulate
            )
        if grad_x:
            _input_gradient(layout, scratch, weight, grad_y_chunk, grad_x + x_offset, images)


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, y: Tensor, stride: Shape, padding: Shape
) -> None:
    """Writes the convolution of `x` to `y`. Both are channels last."""
    weight_by_tap = _in_whole_vectors(weight.permute(2, 3, 1, 0))  # [height, width, in, out]
    if bias is not None:
        bias = bias.contiguous()
    plan = _plan(x.shape, weight.shape, y.shape, stride, padding)
    plan.launch(_forward, x, weight_by_tap, bias, y)


def backward(
    x: Tensor,
    weight: Tensor,
    grad_y: Tensor,
    grad_x: Tensor | None,
    stride: Shape,
    padding: Shape,
) -> Tensor | None:
    """Fills in `grad_x` if it is given, and returns the weight's gradient if it requires one.

    `x`, `grad_y` and `grad_x` are channels last.
    """
    out_channels, in_channels, height, width = weight.shape
    weight_by_row = grad_weight = None
    if grad_x is not None:  # [out, height, width × in]
        weight_by_row = _in_whole_vectors(weight.permute(0, 2, 3, 1).flatten(2))
    if weight.requires_grad:
        widened = x.new_empty(height, width, in_channels, ceil_div(out_channels, LANES) * LANES)
        grad_weight = widened.permute(3, 2, 0, 1)[:out_channels]
    plan = _plan(x.shape, weight.shape, grad_y.shape, stride, padding)
    plan.launch(_backward, x, weight_by_row, grad_y, grad_x, grad_weight)
    return grad_weight


def _in_whole_vectors(tensor: Tensor) -> Tensor:
    """Returns the tensor contiguous, with its last axis padded with zeros to whole vectors."""
    missing = -tensor.shape[-1] % LANES
    if missing:
        tensor = functional.pad(tensor, (0, missing))
    return tensor.contiguous()
