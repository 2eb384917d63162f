"""Finds the tasks of a study that are one network at several sizes, like gpt-2x64 and gpt."""

from collections.abc import Hashable, Sequence

from fts_bench.core.records import RunRecord
from fts_bench.studies.task import StudyTask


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

    series = []
    for group in groups.values():
        # A builder's arguments may change something other than its size.
        all_sizes_differ = len({weights[task] for task in group}) == len(group)
        if len(group) > 1 and all_sizes_differ:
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
