"""Where a run's weights and working values lie in memory."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fts_bench.engines.cpu.products import BLOCK, SCRATCH_BYTES, TILE_LINES
from fts_bench.engines.cpu.simd import LANES

_HUGE_PAGE = 2 << 20
_ADDRESSES = "weights bias values slopes t_slopes gradient value_masks gradient_masks"

# Layer 0 is the input: it has values and their masks, and nothing else.
LAYER = np.dtype(
    [(name, np.int64) for name in ("width", "pitch", "weight_rows", *_ADDRESSES.split())]
    + [("t", np.float32)],
    align=True,
)
SETTINGS = np.dtype(
    [
        (name, np.int64)
        for name in ("activation", "learnable", "key", "cutoff", "batch_size", "mask_rows")
    ]
    + [(name, np.int64) for name in ("scratch", "zeros", "turned_masks")]
    + [(name, np.float32) for name in ("lr", "keep_scale", "floor")],
    align=True,
)


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _row_floats(width: int) -> int:
    """An odd number of cache lines, so that a column of rows spreads over all cache sets."""
    return (_round_up(width, LANES) // LANES | 1) * LANES


class Workspace:
    """One allocation for a network of these widths, and for up to `rows` examples at once.

    The first layer's weights are [inputs, outputs], so that both its products skip blank pixels.
    The others are [outputs, inputs], so that both backward products skip zero gradients, which
    are commoner than zero activations. Their forward product transposes them on the way. All lie
    tile by tile, so that a product streams through them.
    """

    def __init__(self, widths: tuple[int, ...], rows: int, learnable: bool) -> None:
        self.widths = widths
        rows = _round_up(rows, BLOCK)
        widest = _round_up(max(widths), BLOCK)
        shapes: dict[tuple[str, int], tuple[int, int]] = {
            ("scratch", 0): (1 + rows // BLOCK, SCRATCH_BYTES // 4),
            ("zeros", 0): (1, widest),
            ("turned_masks", 0): (rows // BLOCK, 2 * widest),
        }
        for index, width in enumerate(widths):
            shapes["values", index] = (rows, _row_floats(width))
            shapes["value_masks", index] = (_round_up(width, BLOCK) // BLOCK, 2 * rows)
        for index, (inputs, width) in enumerate(pairwise(widths), 1):
            down, across = (inputs, width) if index == 1 else (width, inputs)
            shapes["weights", index] = (_round_up(down, LANES), _round_up(across, LANES))
            shapes["bias", index] = (1, _row_floats(width))
            shapes["gradient_masks", index] = shapes["value_masks", index]
            for name in ("slopes", "t_slopes") if learnable else ("slopes",):
                shapes[name, index] = shapes["values", index]
        # A layer's gradient is dead once the next has been made from it, so two take turns.
        for index in (0, 1):
            shapes["gradient", index] = (rows, _row_floats(widest))
        self.arrays = _allocate(shapes)

        self.layers = np.zeros(len(widths), LAYER)
        self.settings = np.zeros(1, SETTINGS)
        self.settings["mask_rows"] = rows
        for (name, index), array in self.arrays.items():
            table = self.layers if name in _ADDRESSES.split() else self.settings
            table[name][slice(index, None, 2) if name == "gradient" else index] = array.ctypes.data
        self.layers["width"] = widths
        self.layers["weight_rows"][1:] = [
            len(self.arrays["weights", n]) for n in range(1, len(widths))
        ]
        self.layers["pitch"] = [4 * _row_floats(width) for width in widths]

    def _tiles(self, layer: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Each tile's columns, and a view of it. The cuts are those of `products.tile_lines`."""
        stored = self.arrays["weights", layer]
        rows, lines = len(stored), stored.shape[1] // LANES
        tiles = -(-lines // TILE_LINES)
        for left, right in pairwise(LANES * (lines * n // tiles) for n in range(tiles + 1)):
            yield slice(left, right), stored.ravel()[rows * left : rows * right].reshape(rows, -1)

    def weights(self, layer: int) -> np.ndarray:
        """A copy, as [outputs, inputs]. The first layer with weights is 1."""
        whole = np.hstack([tile for _, tile in self._tiles(layer)])
        return (whole.T if layer == 1 else whole)[: self.widths[layer], : self.widths[layer - 1]]

    def set_weights(self, layer: int, weights: np.ndarray) -> None:
        for columns, tile in self._tiles(layer):
            part = (weights.T if layer == 1 else weights)[:, columns]
            tile[: part.shape[0], : part.shape[1]] = part

    def bias(self, layer: int) -> np.ndarray:
        return self.arrays["bias", layer][0, : self.widths[layer]]


def _allocate(shapes: dict[tuple[str, int], tuple[int, int]]) -> dict[tuple[str, int], np.ndarray]:
    sizes = [_round_up(rows * columns, LANES) for rows, columns in shapes.values()]
    # From 4 MB on, NumPy asks Linux for huge pages, without which strided rows thrash the TLB.
    arena = np.zeros((_round_up(4 * sum(sizes), _HUGE_PAGE) + _HUGE_PAGE) // 4, np.float32)
    start = -arena.ctypes.data % _HUGE_PAGE // 4
    arrays = {}
    for (key, (rows, columns)), size in zip(shapes.items(), sizes, strict=True):
        arrays[key] = arena[start : start + rows * columns].reshape(rows, columns)
        start += size
    return arrays
