"""Share one training step between several threads, without locks or barriers.

A step is a sequence of phases. Each phase consists of independent pieces, such as the tiles of a
matrix product, so the results don't depend on which thread does which. Every thread runs the same
code, with its own `context` record:

    while take_piece(context, pieces):
        do_the_work(context.piece)

A thread first takes its own share of the pieces, whose weights are still in its cache, and then
what is left of the others' shares. So a thread that loses its core delays the rest only if it is in
the middle of a piece. A barrier would wait for it in every phase.
"""

from typing import Any

from fts_bench.kernels.cpu.simd import (
    atomic_add,
    atomic_load,
    compare_and_swap,
    inlined,
    kernel,
    pause,
)

# Cores fetch cache lines in pairs, so what different threads write is kept this far apart.
CACHE_PAIR_BYTES = 128
NO_PIECE = -1
_ROWS_PER_BAND = 16


@kernel
def take_piece(context: Any, pieces: int) -> bool:
    """Report the previous piece as finished, and claim another as `context.piece`.

    If none of the phase's `pieces` is left, wait until all are finished and return False.

    The threads share the counters at `context.counters`. The first counts finished pieces. Then
    there is one for each thread's share, which holds the number of its next unclaimed piece. Piece
    numbers run on from phase to phase, so no counter ever has to be reset.
    """
    if context.threads == 1:  # atomic operations would only wait for earlier stores
        has_next = context.piece + 1 < pieces
        context.piece = context.piece + 1 if has_next else NO_PIECE
        return has_next

    finished_counter = context.counters
    phase_start = context.earlier_pieces
    if context.piece != NO_PIECE:
        atomic_add(finished_counter, 1)

    for turn in range(context.threads):
        owner = (context.rank + turn) % context.threads
        share_counter = context.counters + (1 + owner) * CACHE_PAIR_BYTES
        candidate = phase_start + pieces * owner // context.threads
        share_end = phase_start + pieces * (owner + 1) // context.threads
        while candidate < share_end:
            counter_value = atomic_load(share_counter)
            candidate = max(candidate, counter_value)  # the counter may be from an earlier phase
            if candidate >= share_end:
                break
            if compare_and_swap(share_counter, counter_value, candidate + 1):
                context.piece = candidate - phase_start
                return True

    phase_end = phase_start + pieces
    while atomic_load(finished_counter) < phase_end:
        pause()
    context.earlier_pieces = phase_end
    context.piece = NO_PIECE
    return False


@inlined
def bands_in(rows: int) -> int:
    """Return the number of pieces in elementwise work, which is cut into bands of 16 rows."""
    return (rows + _ROWS_PER_BAND - 1) // _ROWS_PER_BAND


@inlined
def current_band(context: Any, rows: int) -> tuple[int, int]:
    """Return the first row of the band that this thread has claimed, and the row after its last."""
    first_row = context.piece * _ROWS_PER_BAND
    return first_row, min(first_row + _ROWS_PER_BAND, rows)
