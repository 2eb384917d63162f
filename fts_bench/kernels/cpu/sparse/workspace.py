"""Where a run's weights and working values lie in memory."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fts_bench.core.program import Program
from fts_bench.kernels.cpu.simd import LANES
from fts_bench.kernels.cpu.sparse.products import (
    BLOCK,
    SCRATCH_BYTES,
    TILE_LINES,
    Tiling,
    tile_lines,
)
from fts_bench.kernels.cpu.sparse.threads import COUNTER_BYTES

_HUGE_PAGE = 2 << 20
# In cache lines. A narrower tile waits on its own sums, and a block could span three of them.
_NARROWEST_SHARE = BLOCK // LANES
_ADDRESSES = "weights bias ts values slopes t_slopes gradient value_masks gradient_masks"
_RUN = """activation learned update moments trained key cutoff batch_size mask_rows coefficients
regresses"""
_BUFFERS = "scratch zeros turned_masks state learners"
_TRAINED = ("weights", "bias", "ts")
_TEAM = "threads rank counters passed piece"

# Layer 0 is the input: it has values and their masks, and nothing else.
LAYER = np.dtype(
    [(name, np.int64) for name in ("width", "pitch", "tiles", "weight_rows", *_ADDRESSES.split())]
)
# Each thread has a row, with its own scratch and its place in the team's work.
SETTINGS = np.dtype(
    [(name, np.int64) for name in f"{_RUN} {_BUFFERS} {_TEAM}".split()]
    + [(name, np.float32) for name in ("keep_scale", "floor")]
    + [("apart", np.uint8, COUNTER_BYTES)],  # so that no two rows share a cache line
    align=True,
)


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _row_floats(width: int) -> int:
    """An odd number of cache lines, so that a column of rows spreads over all cache sets."""
    return (_round_up(width, LANES) // LANES | 1) * LANES


def _tile_count(width: int, threads: int) -> int:
    """As few as fit the registers, or a few more if the threads then get equal shares."""
    lines = _round_up(width, LANES) // LANES
    fewest = -(-lines // TILE_LINES)
    return max(fewest, min(_round_up(fewest, threads), lines // _NARROWEST_SHARE))


class Workspace:
    """One allocation for a network of these widths, and for up to `rows` examples at once.

    The first layer's weights are [inputs, outputs], so that both its products skip blank pixels.
    The others are [outputs, inputs], so that both backward products skip zero gradients, which
    are commoner than zero activations. Their forward product transposes them on the way. All lie
    tile by tile, so that a product streams through them.
    """

    def __init__(
        self, widths: tuple[int, ...], rows: int, program: Program, moments: int, threads: int
    ) -> None:
        self.widths = widths
        rows = _round_up(rows, BLOCK)
        widest = _round_up(max(widths), BLOCK)
        shapes: dict[tuple[str, int], tuple[int, int]] = {
            ("counters", 0): (1 + threads, COUNTER_BYTES // 4),
            ("scratch", 0): (threads, (1 + rows // BLOCK) * SCRATCH_BYTES // 4),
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
            shapes["slopes", index] = shapes["values", index]
            shapes["t_slopes", index] = (len(program.learned) * rows, _row_floats(width))
            shapes["ts", index] = (len(program.learning), _row_floats(width))
        # A layer's gradient is dead once the next has been made from it, so two take turns.
        for index in (0, 1):
            shapes["gradient", index] = (rows, _row_floats(widest))
        # All that is trained lies together, so that a weight's address gives that of its moments.
        trained = {key: shape for key, shape in shapes.items() if key[0] in _TRAINED}
        shapes["state", 0] = (moments, sum(down * across for down, across in trained.values()))
        shapes["learners", 0] = (len(program.learned), 4)
        self.arrays = _allocate(trained | shapes)
        # For each parameter that learns: its row of `ts`, and whether each unit has its own.
        for row, place in zip(self.arrays["learners", 0], program.learned, strict=True):
            row.view(np.int64)[:] = place, program.learning[place] == "unit"

        self.layers = np.zeros(len(widths), LAYER)
        self.settings = np.zeros(threads, SETTINGS)
        self.settings["mask_rows"], self.settings["piece"] = rows, -1
        self.settings["threads"], self.settings["rank"] = threads, range(threads)
        for (name, index), array in self.arrays.items():
            if name in _ADDRESSES.split():
                which = slice(index, None, 2) if name == "gradient" else index
                self.layers[name][which] = array.ctypes.data
            else:
                self.settings[name] = array.ctypes.data
        self.settings["trained"] = self.arrays[next(iter(trained))].ctypes.data
        self.settings["learned"], self.settings["moments"] = len(program.learned), moments
        self.settings["scratch"] = [row.ctypes.data for row in self.arrays["scratch", 0]]
        self.layers["tiles"] = [_tile_count(width, threads) for width in widths]
        self.layers["width"] = widths
        self.layers["weight_rows"][1:] = [
            len(self.arrays["weights", n]) for n in range(1, len(widths))
        ]
        self.layers["pitch"] = [4 * _row_floats(width) for width in widths]

    def _tiles(self, layer: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Each tile's columns, and a view of it."""
        stored = self.arrays["weights", layer]
        tiling = Tiling(stored.shape[1] // LANES, self.layers["tiles"][max(layer - 1, 1)])
        for tile in range(tiling.tiles):
            left, width = (LANES * lines for lines in tile_lines(tiling, tile))
            view = stored.ravel()[len(stored) * left : len(stored) * (left + width)]
            yield slice(left, left + width), view.reshape(-1, width)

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

    def parameters(self, layer: int) -> np.ndarray:
        """The activation's, as [parameter, unit]. One for the whole layer is in the first line."""
        return self.arrays["ts", layer]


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
