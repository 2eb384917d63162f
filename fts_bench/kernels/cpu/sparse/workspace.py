"""Allocate one run's memory for the sparse step, and read and write its weights from Python.

The first layer's weights are stored as [inputs, outputs], so that both of its products skip blank
pixels. Later layers' are [outputs, inputs], so that both backward products skip zero gradients,
which are more common than zero activations. All are packed tile by tile, so that a product streams
through them. A tile is a strip of columns, a few lines wide, and a line is 16 floats.
"""

import math
from collections.abc import Iterator

import numpy as np

from fts_bench.core.program import Program
from fts_bench.kernels.cpu.simd import LANES
from fts_bench.kernels.cpu.sparse.matrices import (
    BLOCK,
    FLOAT_BYTES,
    LINES_PER_BLOCK,
    MASK_BYTES,
    MAX_TILE_LINES,
    blocks_in,
    lines_in,
    tile_span,
)
from fts_bench.kernels.cpu.sparse.products import DENSE_BLOCK_BYTES
from fts_bench.kernels.cpu.sparse.records import CONTEXT, LAYER
from fts_bench.kernels.cpu.sparse.threads import CACHE_PAIR_BYTES, NO_PIECE

# An array is named by its field in the records and its layer, or None if the layers share it.
ArrayKey = tuple[str, int | None]
Shapes = dict[ArrayKey, tuple[int, int]]  # counted in floats, whatever the array really holds

_HUGE_PAGE_BYTES = 2 << 20
_FLOATS_PER_MASK = MASK_BYTES // FLOAT_BYTES


class Workspace:
    """The arrays of a network with these layer widths, for batches of up to `batch_size`.

    Layer 0 is the input. `layers` and `contexts` are the records that tell the kernels where each
    array is. The caller sets the context's fields for the activation, dropout and the optimizer.
    """

    def __init__(
        self,
        widths: tuple[int, ...],
        batch_size: int,
        program: Program,
        moments_per_weight: int,
        threads: int,
    ) -> None:
        self.widths = widths
        self.max_rows = _round_up(batch_size, BLOCK)

        # All that is trained comes first, so that a weight's offset also locates its moments.
        shapes = _trained_shapes(widths, len(program.learning))
        trained_floats = sum(math.prod(shape) for shape in shapes.values())
        shapes |= _shared_shapes(widths, self.max_rows, threads)
        shapes |= _batch_shapes(widths, self.max_rows, len(program.learned))
        shapes["moments", None] = (moments_per_weight, trained_floats)
        self.arrays = _allocate(shapes)
        self._learned_table = np.array(
            [(index, program.learning[index] == "unit") for index in program.learned], np.int64
        )

        self.layers = self._layer_records(threads)
        self.contexts = self._context_records(threads)

    def _address(self, name: str, layer: int | None = None) -> int:
        return self.arrays[name, layer].ctypes.data

    def _layer_records(self, threads: int) -> np.ndarray:
        records = np.zeros(len(self.widths), LAYER)
        for name, layer in self.arrays:
            if layer is not None:
                records[name][layer] = self._address(name, layer)
        # A gradient isn't needed once it has been propagated, so two arrays take turns.
        records["gradient"][0::2] = self._address("even_gradient")
        records["gradient"][1::2] = self._address("odd_gradient")

        for layer, width in enumerate(self.widths):
            records["width"][layer] = width
            records["pitch"][layer] = _padded_width(width) * FLOAT_BYTES
            records["tiles"][layer] = _tile_count(lines_in(width), threads)
        for layer in range(1, len(self.widths)):
            rows, columns = self.arrays["weights", layer].shape
            records["weight_rows"][layer] = rows
            records["weight_lines"][layer] = lines_in(columns)
            records["weight_tiles"][layer] = _tile_count(lines_in(columns), threads)
        return records

    def _context_records(self, threads: int) -> np.ndarray:
        records = np.zeros(threads, CONTEXT)
        records["max_rows"] = self.max_rows
        records["learned_count"] = len(self._learned_table)
        records["learned_table"] = self._learned_table.ctypes.data
        records["trained"] = self._address("weights", 1)
        records["moments_per_weight"] = len(self.arrays["moments", None])
        for name in ("moments", "zeros", "transposed_masks", "counters"):
            records[name] = self._address(name)
        records["scratch"] = [row.ctypes.data for row in self.arrays["scratch", None]]
        records["threads"] = threads
        records["rank"] = range(threads)
        records["piece"] = NO_PIECE
        return records

    def _weight_tiles(self, layer: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the columns that each tile of the weights covers, and a writable view of it."""
        record = self.layers[layer]
        rows, tiles = record["weight_rows"], record["weight_tiles"]
        packed = self.arrays["weights", layer].ravel()
        for tile in range(tiles):
            first_line, lines = tile_span(record["weight_lines"], tiles, tile)
            start, stop = first_line * LANES, (first_line + lines) * LANES
            yield slice(start, stop), packed[rows * start : rows * stop].reshape(rows, -1)

    def weights(self, layer: int) -> np.ndarray:
        """Return a copy of a layer's weights, as [outputs, inputs]."""
        padded = np.hstack([tile for _, tile in self._weight_tiles(layer)])
        if layer == 1:
            padded = padded.T
        return padded[: self.widths[layer], : self.widths[layer - 1]]

    def set_weights(self, layer: int, weights: np.ndarray) -> None:
        """Set a layer's weights from an array of [outputs, inputs]."""
        if layer == 1:
            weights = weights.T
        for columns, tile in self._weight_tiles(layer):
            part = weights[:, columns]
            tile[: part.shape[0], : part.shape[1]] = part

    def bias(self, layer: int) -> np.ndarray:
        """Return a writable view of a layer's bias."""
        return self.arrays["bias", layer][0, : self.widths[layer]]

    def parameters(self, layer: int) -> np.ndarray:
        """Return the activation's parameters in a hidden layer, as [parameter, unit].

        For a parameter that the whole layer shares, read unit 0: only the first line is updated.
        """
        return self.arrays["parameters", layer][:, : self.widths[layer]]

    def set_parameters(self, layer: int, parameters: np.ndarray) -> None:
        """Set the activation's parameters in a hidden layer, from [parameter, unit]."""
        padded = self.arrays["parameters", layer]
        width = self.widths[layer]
        padded[:, :width] = parameters
        # A shared parameter must fill the first line, even in a layer of fewer than 16 units.
        padded[:, width:] = parameters[:, -1:]


def _trained_shapes(widths: tuple[int, ...], parameter_count: int) -> Shapes:
    shapes: Shapes = {}
    for layer in range(1, len(widths)):
        inputs, outputs = _round_up(widths[layer - 1], LANES), _round_up(widths[layer], LANES)
        shapes["weights", layer] = (inputs, outputs) if layer == 1 else (outputs, inputs)
        shapes["bias", layer] = (1, _padded_width(widths[layer]))
        shapes["parameters", layer] = (parameter_count, _padded_width(widths[layer]))
    return shapes


def _shared_shapes(widths: tuple[int, ...], rows: int, threads: int) -> Shapes:
    """Return the shapes of the temporary arrays that all layers use in turn."""
    widest = _round_up(max(widths), BLOCK)
    # A product needs room for one block of its dense factor, and for a tile of the whole batch.
    scratch_bytes = (1 + blocks_in(rows)) * DENSE_BLOCK_BYTES
    return {
        ("counters", None): (1 + threads, CACHE_PAIR_BYTES // FLOAT_BYTES),
        ("scratch", None): (threads, scratch_bytes // FLOAT_BYTES),
        ("zeros", None): (1, widest),
        ("transposed_masks", None): (blocks_in(rows), widest * _FLOATS_PER_MASK),
        ("even_gradient", None): (rows, _padded_width(widest)),
        ("odd_gradient", None): (rows, _padded_width(widest)),
    }


def _batch_shapes(widths: tuple[int, ...], rows: int, learned_count: int) -> Shapes:
    """Return the shapes of what each layer keeps about the current batch."""
    shapes: Shapes = {}
    for layer, width in enumerate(widths):
        masks_shape = (blocks_in(width), rows * _FLOATS_PER_MASK)
        shapes["values", layer] = (rows, _padded_width(width))
        shapes["value_masks", layer] = masks_shape
        if layer > 0:
            shapes["gradient_masks", layer] = masks_shape
            shapes["slopes", layer] = (rows, _padded_width(width))
            shapes["parameter_slopes", layer] = (learned_count * rows, _padded_width(width))
    return shapes


def _allocate(shapes: Shapes) -> dict[ArrayKey, np.ndarray]:
    """Return zeroed arrays that lie in one allocation, in order, each starting on a cache line."""
    sizes = {key: _round_up(math.prod(shape), LANES) for key, shape in shapes.items()}
    # From 4 MB up, NumPy asks Linux for huge pages, without which strided rows thrash the TLB.
    # One extra page lets the first array start on a page boundary.
    total_bytes = _round_up(sum(sizes.values()) * FLOAT_BYTES, _HUGE_PAGE_BYTES) + _HUGE_PAGE_BYTES
    memory = np.zeros(total_bytes // FLOAT_BYTES, np.float32)
    address = memory.ctypes.data
    start = (_round_up(address, _HUGE_PAGE_BYTES) - address) // FLOAT_BYTES

    arrays = {}
    for key, shape in shapes.items():
        arrays[key] = memory[start : start + math.prod(shape)].reshape(shape)
        start += sizes[key]
    return arrays


def _padded_width(width: int) -> int:
    """Round a row up to an odd number of lines, so that successive rows use all cache sets."""
    lines = lines_in(width)
    if lines % 2 == 0:
        lines += 1
    return lines * LANES


def _tile_count(lines: int, threads: int) -> int:
    """Return the fewest tiles that fit in registers, or a few more to give threads equal shares."""
    fewest = math.ceil(lines / MAX_TILE_LINES)
    # A tile narrower than a block is slow, and the transposed product relies on there being none.
    most = lines // LINES_PER_BLOCK
    return max(fewest, min(_round_up(fewest, threads), most))


def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple
