"""Transpose a 16 × 16 square of floats inside a Numba kernel.

On x86, a shuffle is cheap only if each value stays within its group of four lanes (128 bits). So
the loads do the long moves: they fill each group from a different row. What is left is a 4 × 4
transposition within every group, which takes two rounds of cheap shuffles.
"""

from typing import Any

from llvmlite import ir
from numba import types

from fts_bench.kernels.cpu.simd import emit
from fts_bench.kernels.cpu.simd.decorators import typed_intrinsic
from fts_bench.kernels.cpu.simd.vector_types import F32, I64, LANES, WIDE

_GROUP = 4  # lanes
_REGISTER_LANES = 16 if WIDE else 8


@typed_intrinsic(types.none(types.int64, types.int64, types.int64, types.int64))
def transpose(builder: Any, source: Any, source_pitch: Any, target: Any, target_pitch: Any) -> None:
    """Copy the square at `source` to `target`, transposed. A pitch is the bytes between rows."""
    for left in range(0, LANES, _GROUP):
        for top in range(0, LANES, _REGISTER_LANES):
            # Register n holds four columns of the rows top + n, top + n + 4, top + n + 8, ...
            registers = []
            for n in range(_GROUP):
                rows = range(top + n, top + _REGISTER_LANES, _GROUP)
                registers.append(_load_groups(builder, source, source_pitch, rows, left))
            for n, column in enumerate(_transpose_groups(builder, *registers)):
                emit.store(builder, _address(builder, target, target_pitch, left + n, top), column)


def _address(builder: Any, start: Any, pitch: Any, row: int, column: int) -> Any:
    offset = builder.add(builder.mul(pitch, I64(row)), I64(4 * column))
    return builder.add(start, offset)


def _load_groups(builder: Any, start: Any, pitch: Any, rows: range, column: int) -> Any:
    """Load four floats from each of the rows, and join them into one vector."""
    if len(rows) == 1:
        address = _address(builder, start, pitch, rows[0], column)
        return emit.load(builder, address, ir.VectorType(F32, _GROUP))
    half = len(rows) // 2
    first_half = _load_groups(builder, start, pitch, rows[:half], column)
    second_half = _load_groups(builder, start, pitch, rows[half:], column)
    return emit.shuffle(builder, first_half, second_half, range(_GROUP * len(rows)))


def _transpose_groups(builder: Any, a: Any, b: Any, c: Any, d: Any) -> list[Any]:
    """Transpose four registers as a 4 × 4 matrix, separately in each group of lanes."""
    ab_low = _shuffle_groups(builder, a, b, (0, 4, 1, 5))  # a0 b0 a1 b1
    cd_low = _shuffle_groups(builder, c, d, (0, 4, 1, 5))  # c0 d0 c1 d1
    ab_high = _shuffle_groups(builder, a, b, (2, 6, 3, 7))  # a2 b2 a3 b3
    cd_high = _shuffle_groups(builder, c, d, (2, 6, 3, 7))  # c2 d2 c3 d3
    return [
        _shuffle_groups(builder, ab_low, cd_low, (0, 1, 4, 5)),  # a0 b0 c0 d0
        _shuffle_groups(builder, ab_low, cd_low, (2, 3, 6, 7)),  # a1 b1 c1 d1
        _shuffle_groups(builder, ab_high, cd_high, (0, 1, 4, 5)),  # a2 b2 c2 d2
        _shuffle_groups(builder, ab_high, cd_high, (2, 3, 6, 7)),  # a3 b3 c3 d3
    ]


def _shuffle_groups(builder: Any, a: Any, b: Any, picks: tuple[int, ...]) -> Any:
    """Apply one shuffle to every group. Picks 0 to 3 are a's lanes, and 4 to 7 are b's."""
    lanes = []
    for group_start in range(0, _REGISTER_LANES, _GROUP):
        for pick in picks:
            if pick < _GROUP:
                lanes.append(group_start + pick)
            else:
                lanes.append(_REGISTER_LANES + group_start + pick - _GROUP)
    return emit.shuffle(builder, a, b, lanes)
