"""Transpose a 16 × 16 square of floats inside a Numba kernel.

On x86, a shuffle is cheap only if each value stays within its group of four lanes (128 bits). So
the loads do the long moves: they fill each group from a different row. What is left is a 4 × 4
transposition within every group, which takes two rounds of cheap shuffles.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types

from fts_bench.kernels.cpu.simd import emit
from fts_bench.kernels.cpu.simd.decorators import typed_intrinsic
from fts_bench.kernels.cpu.simd.vector_types import F32, I64, LANES, WIDE

_GROUP = 4  # lanes
_GROUP_TYPE = ir.VectorType(F32, _GROUP)
_REGISTER_LANES = 16 if WIDE else 8


@typed_intrinsic(types.none(types.int64, types.int64, types.int64, types.int64))
def transpose(builder: Any, source: Any, source_pitch: Any, target: Any, target_pitch: Any) -> None:
    """Copy the square at `source` to `target`, transposed. A pitch is the bytes between rows."""
    for top in range(0, LANES, _REGISTER_LANES):
        for left in range(0, LANES, _REGISTER_LANES):
            source_corner = _address(builder, source, source_pitch, top, left)
            target_corner = _address(builder, target, target_pitch, left, top)
            _transpose_square(builder, source_corner, source_pitch, target_corner, target_pitch)


def _transpose_square(
    builder: Any, source: Any, source_pitch: Any, target: Any, target_pitch: Any
) -> None:
    """Transpose a square that is as wide as one of the processor's registers."""
    # groups[row][n] holds the row's columns 4n to 4n + 3.
    groups = []
    for row_address in _row_addresses(builder, source, source_pitch):
        offsets = range(0, 4 * _REGISTER_LANES, 4 * _GROUP)
        addresses = [builder.add(row_address, I64(offset)) for offset in offsets]
        groups.append([emit.load(builder, address, _GROUP_TYPE) for address in addresses])

    target_rows = _row_addresses(builder, target, target_pitch)
    for same_columns in zip(*groups, strict=True):
        # Register n holds these four columns of the rows n, n + 4, n + 8, ...
        registers = [_join(builder, same_columns[n::_GROUP]) for n in range(_GROUP)]
        for column in _transpose_groups(builder, *registers):
            emit.store(builder, next(target_rows), column)


def _address(builder: Any, start: Any, pitch: Any, row: int, column: int) -> Any:
    offset = builder.add(builder.mul(pitch, I64(row)), I64(4 * column))
    return builder.add(start, offset)


def _row_addresses(builder: Any, address: Any, pitch: Any) -> Iterator[Any]:
    """Yield the address of each row of a square, as the one before plus the pitch."""
    for _ in range(_REGISTER_LANES):
        # Without `opaque`, LLVM would keep every multiple of the pitch, and run out of registers.
        address = emit.opaque(builder, address)
        yield address
        address = builder.add(address, pitch)


def _join(builder: Any, groups: Sequence[Any]) -> Any:
    """Return one vector with the lanes of all the groups, in order."""
    if len(groups) == 1:
        return groups[0]
    half = len(groups) // 2
    first_half, second_half = _join(builder, groups[:half]), _join(builder, groups[half:])
    return emit.shuffle(builder, first_half, second_half, range(_GROUP * len(groups)))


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
