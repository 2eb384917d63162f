"""Which runs train together. They finish together, so a stop loses them all."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from fts_bench.engines.contract import Job
from fts_bench.execution.planning import PlannedRun

T = TypeVar("T")
_ROUND_SECONDS = 150


def job_of(stack: Sequence[PlannedRun]) -> Job:
    return Job(tuple(each.run for each in stack), stack[0].backend, stack[0].size)


def stacks_of(planned: Mapping[int, PlannedRun], devices: int) -> list[list[int]]:
    """The runs' numbers, in rounds of whole seeds: each round adds to a complete table."""
    keys = {number: each.backend.engine.stack_key(each.run) for number, each in planned.items()}
    stacked = {number: planned[number] for number, key in keys.items() if key is not None}
    times = {n: each.backend.engine.estimate_seconds(job_of([each])) for n, each in stacked.items()}
    # To split what is bound by launches would only repeat their time.
    allowed = max([_ROUND_SECONDS, *(2 * least for _, least in times.values())])
    shares = {number: seconds / allowed for number, (seconds, _) in times.items()}
    seeds = sorted({each.run.seed for each in stacked.values()})
    rounds = _split(seeds, sum(shares.values()) / devices)
    round_of = {seed: place for place, part in enumerate(rounds) for seed in part}
    groups = defaultdict(list)
    for number, each in stacked.items():
        groups[round_of[each.run.seed], keys[number]].append(number)
    stacks = [[number] for number in planned if number not in stacked]
    for group in groups.values():
        length = sum(shares[number] for number in group)
        largest = planned[group[0]].backend.engine.largest_stack
        stacks += _split(group, max(length, len(group) / largest, devices))
    return sorted(stacks)  # runs are numbered seed by seed


def _split(items: list[T], parts: float) -> list[list[T]]:
    """Into at least that many parts of about one size, as far as the items go."""
    count = min(len(items), max(1, math.ceil(parts)))
    return [items[n * len(items) // count : (n + 1) * len(items) // count] for n in range(count)]
