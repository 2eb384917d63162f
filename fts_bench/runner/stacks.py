"""Which runs train together on a GPU. They finish together, so a stop loses them all."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

from fts_bench.data.dataset import Dataset
from fts_bench.runner.tasks import Task

T = TypeVar("T")
_LARGEST_STACK = 1024
_ROUND_SECONDS = 150
# Weights that a multiprocessor trains on a batch of 64 in a second, on a card with slow memory.
_PACE = 0.65e9
_LAYER_SECONDS = 20e-6  # a step takes this long for each layer, however small the stack


def stacks_of(tasks: Mapping[int, Task], data: Dataset, devices: int) -> list[list[int]]:
    """Task numbers, in rounds of whole seeds: each round adds to a complete table."""
    alone = [[number] for number, task in tasks.items() if task.backend.engine != "cuda"]
    stacked = {number: task for number, task in tasks.items() if task.backend.engine == "cuda"}
    if not stacked:
        return alone
    # To split what is bound by launches would only repeat their time.
    allowed = max(_ROUND_SECONDS, *(2 * _least_seconds(task, data) for task in stacked.values()))
    seconds = {number: _seconds(task, data) for number, task in stacked.items()}
    seeds = sorted({task.run.seed for task in stacked.values()})
    rounds = _split(seeds, sum(seconds.values()) / allowed / devices)
    round_of = {seed: place for place, part in enumerate(rounds) for seed in part}
    groups = defaultdict(list)
    for number, task in stacked.items():
        groups[round_of[task.run.seed], task.run.model.name, task.plan].append(number)
    stacks = []
    for group in groups.values():
        length = sum(seconds[number] for number in group) / allowed
        stacks += _split(group, max(length, len(group) / _LARGEST_STACK, devices))
    return sorted([*stacks, *alone])  # tasks are numbered seed by seed


def _split(items: list[T], parts: float) -> list[list[T]]:
    """Into at least that many parts of about one size, as far as the items go."""
    count = min(len(items), max(1, math.ceil(parts)))
    return [items[n * len(items) // count : (n + 1) * len(items) // count] for n in range(count)]


def _steps(task: Task, data: Dataset) -> int:
    return task.run.protocol.epochs * task.run.protocol.steps_per_epoch(len(data.train))


def _seconds(task: Task, data: Dataset) -> float:
    tiles = -(-min(task.run.protocol.batch_size, len(data.train)) // 64)
    return _steps(task, data) * tiles * task.weights / (_PACE * task.backend.multiprocessors)


def _least_seconds(task: Task, data: Dataset) -> float:
    return _steps(task, data) * (len(task.run.model.hidden) + 1) * _LAYER_SECONDS
