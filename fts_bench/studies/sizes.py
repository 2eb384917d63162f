"""Finds the tasks of a study that are one network at several sizes, like gpt-2x64 and gpt."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import pairwise

from fts_bench.core.records import RunRecord
from fts_bench.studies.task import StudyTask

# In a series, each size has this many times the weights of the last, and the largest of the first.
_LEAST_STEP = 1.05
_LEAST_SPAN = 1.5
_SIZE_IN_NAME = re.compile(r"(?<![\d.])(\d+(?:\.\d+)?)([kmb])(?![a-z\d])", re.IGNORECASE)
_MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9}


def weights_of(task: StudyTask, records: Sequence[RunRecord]) -> int:
    """Return the number of weights in the task's first run, or 0 if it has no run."""
    for record in records:
        if task.holds(record):
            return record.weights or 0
    return 0


def size_series(tasks: Sequence[StudyTask], records: Sequence[RunRecord]) -> list[list[StudyTask]]:
    """Return each group of tasks that differ only in their network's size, smallest first."""
    weights = {task: weights_of(task, records) for task in tasks}
    groups: dict[Hashable, list[StudyTask]] = {}
    for task in tasks:
        if task.model.family and weights[task]:
            groups.setdefault((task.model.family, task.data.name), []).append(task)

    return _series_among(groups.values(), weights)


def series_by_name(tasks: Sequence[StudyTask]) -> list[list[StudyTask]]:
    """Return the series in a table of runs, which only names can show: gpt-10M and gpt-1B."""
    weights = {}
    groups: dict[Hashable, list[StudyTask]] = {}
    for task in tasks:
        if size := _SIZE_IN_NAME.search(task.model.name):
            weights[task] = round(float(size[1]) * _MULTIPLES[size[2].lower()])
            family = _SIZE_IN_NAME.sub("", task.model.name, count=1)
            groups.setdefault((family, task.data.name), []).append(task)
    return _series_among(groups.values(), weights)


def _series_among(
    groups: Iterable[list[StudyTask]], weights: Mapping[StudyTask, int]
) -> list[list[StudyTask]]:
    """Return the groups whose sizes really differ. A builder's argument need not be a size."""
    series = []
    for group in groups:
        sizes = sorted(weights[task] for task in group)
        all_differ = all(larger >= _LEAST_STEP * smaller for smaller, larger in pairwise(sizes))
        if all_differ and sizes[-1] >= _LEAST_SPAN * sizes[0] > 0:
            series.append(sorted(group, key=lambda task: weights[task]))
    return series


def in_order_of_size(tasks: Sequence[StudyTask], records: Sequence[RunRecord]) -> list[StudyTask]:
    """Return the tasks with each series of sizes sorted. Any other task keeps its position."""
    ordered = list(tasks)
    for series in size_series(tasks, records):
        positions = sorted(tasks.index(task) for task in series)
        for position, task in zip(positions, series, strict=True):
            ordered[position] = task
    return ordered
