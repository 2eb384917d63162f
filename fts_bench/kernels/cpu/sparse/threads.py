"""Several threads on one run.

A step is a sequence of phases, each made of pieces that do not depend on one another, so the
numbers do not depend on who does which. Every thread walks through all the phases. It takes its own
share first, whose weights its cache still holds, and then what is left of the others'. So a thread
that loses its core holds up the rest only if it is inside a piece; a barrier would wait for it in
every phase.
"""

from typing import Any

from fts_bench.kernels.cpu.simd import atomic_add, atomic_load, compare_and_swap, kernel, pause

COUNTER_BYTES = 128  # cores fetch cache lines in pairs


@kernel
def take_piece(member: Any, pieces: int) -> bool:
    """Hand in the last piece, and put another in `member.piece`. False once the phase is over.

    Pieces are numbered on through the phases. A counter holds how many are done, and after it
    each thread's share has one for how far it is taken.
    """
    done, end = member.counters, member.passed + pieces
    if member.piece >= 0:
        atomic_add(done, 1)
    for turn in range(member.threads):
        share = (member.rank + turn) % member.threads
        first = member.passed + pieces * share // member.threads
        stop = member.passed + pieces * (share + 1) // member.threads
        taken = member.counters + (1 + share) * COUNTER_BYTES
        while first < stop:
            seen = atomic_load(taken)
            first = max(first, seen)
            if first < stop and compare_and_swap(taken, seen, first + 1):
                member.piece = first - member.passed
                return True
    while atomic_load(done) < end:
        pause()
    member.passed, member.piece = end, -1
    return False
