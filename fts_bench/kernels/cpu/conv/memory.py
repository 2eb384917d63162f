"""Clearing and prefetching ranges of memory, inside the convolution kernels."""

from typing import NamedTuple

from fts_bench.kernels.cpu.dense.addresses import ceil_div
from fts_bench.kernels.cpu.simd import LINE, inlined, prefetch_tile, store, zero_tile, zeros


class PrefetchSchedule(NamedTuple):
    """Memory that will be needed next, cut into one portion for each step of the present work.

    Prefetching it all at once would stall the processor. In portions, it overlaps the arithmetic.
    """

    address: int
    portion_bytes: int


@inlined
def schedule_prefetch(address: int, size: int, steps: int) -> PrefetchSchedule:
    """Returns a schedule that spreads the `size` bytes at `address` over `steps` steps."""
    return PrefetchSchedule(address, ceil_div(size, steps))


@inlined
def prefetch_portions(schedule: PrefetchSchedule, first_step: int, steps: int) -> None:
    """Prefetches the portions of `steps` consecutive steps."""
    address = schedule.address + first_step * schedule.portion_bytes
    end = address + steps * schedule.portion_bytes
    while address < end:
        address = prefetch_tile(address, zero_tile(2))  # two cache lines at a time


@inlined
def fill_zeros(address: int, size: int) -> None:
    """Sets `size` bytes to zero, rounded up to whole cache lines."""
    for line in range(address, address + size, LINE):
        store(line, zeros())
