"""Groups runs into stacks. A stack is several runs that a GPU trains together, as one job.

A large stack uses the GPU well. But its runs finish together, so Ctrl-C loses all of them, and no
result exists before the stack ends. A long study is therefore cut into *rounds* of a few minutes.
Each round has every run of some seeds, so that a complete table exists after the first.

On a CPU, each run is a stack of its own.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from fts_bench.engines.contract import Job
from fts_bench.execution.planning import PlannedRun

_ROUND_SECONDS = 150


def make_job(stack: Sequence[PlannedRun]) -> Job:
    """Return the job that trains these runs together."""
    runs = tuple(planned.run for planned in stack)
    return Job(runs, stack[0].backend, stack[0].size)


def group_into_stacks(runs: Mapping[int, PlannedRun], devices: int) -> list[list[int]]:
    """Return the stacks in the order to train them, each as a list of its runs' indices.

    `runs` maps an index to its run, and lower seeds are expected to have lower indices. `devices`
    is how many stacks can train at once.
    """
    stacks = []
    stackable: dict[int, PlannedRun] = {}
    stack_keys: dict[int, Hashable] = {}  # runs may share a stack if these are equal
    for index, planned in runs.items():
        stack_key = planned.backend.engine.stack_key(planned.run)
        if stack_key is None:
            stacks.append([index])
        else:
            stackable[index] = planned
            stack_keys[index] = stack_key

    durations = _durations_in_rounds(stackable)
    seeds = sorted({planned.run.seed for planned in stackable.values()})
    round_of_seed: dict[int, int] = {}
    for round_number, round_seeds in enumerate(_split(seeds, sum(durations.values()) / devices)):
        round_of_seed |= dict.fromkeys(round_seeds, round_number)

    groups = defaultdict(list)
    for index, planned in stackable.items():
        groups[round_of_seed[planned.run.seed], stack_keys[index]].append(index)

    for group in groups.values():
        # No stack should outlast a round or exceed the engine's limit, and no device should idle.
        parts_for_time = sum(durations[index] for index in group)
        parts_for_size = len(group) / runs[group[0]].backend.engine.largest_stack
        stacks += _split(group, max(parts_for_time, parts_for_size, devices))
    return sorted(stacks)


def _durations_in_rounds(runs: Mapping[int, PlannedRun]) -> dict[int, float]:
    """Estimate the time that each run adds to its stack, as a fraction of a round."""
    round_seconds: float = _ROUND_SECONDS
    added_seconds = {}
    for index, planned in runs.items():
        job = make_job([planned])
        added_seconds[index], launch_seconds = planned.backend.engine.estimate_seconds(job)
        # However few runs a stack has, it takes the time to launch its kernels. Don't split a
        # launch-bound stack: each half would take as long as the whole.
        round_seconds = max(round_seconds, 2 * launch_seconds)
    return {index: seconds / round_seconds for index, seconds in added_seconds.items()}


def _split(items: list[int], min_parts: float) -> list[list[int]]:
    """Cut a list into `min_parts` (rounded up) parts of about equal length, none of them empty."""
    parts = min(len(items), max(1, math.ceil(min_parts)))
    return [items[n * len(items) // parts : (n + 1) * len(items) // parts] for n in range(parts)]
