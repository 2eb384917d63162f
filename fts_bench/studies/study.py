"""A finished or interrupted study: its records, looked up by task, activation and seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from math import isclose
from statistics import fmean
from typing import Any, NamedTuple

from fts_bench.core.activation import Activation
from fts_bench.core.external.table import TableReading
from fts_bench.core.metric import Metric, Part
from fts_bench.core.records import Failure, RunRecord, RunResult
from fts_bench.studies.design import Design
from fts_bench.studies.sizes import in_order_of_size, series_by_name, size_series
from fts_bench.studies.task import StudyTask
from fts_bench.studies.tuning import Tuning

TaskAndName = tuple[StudyTask, str]  # a task, and an activation's name


class ActivationOnTask(NamedTuple):
    task: StudyTask
    activation: Activation
    runs: list[RunRecord]


@dataclass(frozen=True)
class Study:
    design: Design
    tasks: list[StudyTask]
    records: list[RunRecord]  # with --until-decided, activations may have different seeds
    failures: list[Failure]  # runs that raised an error; a diverged run is a record
    partial: bool = False  # it was interrupted
    tunings: Mapping[TaskAndName, Tuning] = field(default_factory=dict)
    # How long one run would take on this machine. Only `suite` measures it.
    run_seconds: Mapping[TaskAndName, float] = field(default_factory=dict)
    # The judged runs that ship with the package, for each task of `suite` on which they hold.
    reference_runs: Mapping[StudyTask, Sequence[RunRecord]] = field(default_factory=dict)
    table: TableReading | None = None  # set if `judge` read the runs from a table

    @classmethod
    def of(cls, design: Design, tasks: list[StudyTask], results: Sequence[RunResult]) -> "Study":
        """Return the study of these results, with the records sorted by task, activation, seed."""
        order = {activation.name: index for index, activation in enumerate(design.activations)}
        records = [result for result in results if isinstance(result, RunRecord)]
        records.sort(key=lambda record: (order[record.activation], record.seed))
        tasks = in_order_of_size(tasks, records)
        by_task = [record for own in _by_task(tasks, records).values() for record in own]
        failures = [result for result in results if isinstance(result, Failure)]
        return cls(design, tasks, by_task, failures)

    @property
    def activations(self) -> list[Activation]:
        return self.design.activations

    @property
    def has_gated_activations(self) -> bool:
        return any(activation.gated for activation in self.activations)

    @cached_property
    def size_series(self) -> list[list[StudyTask]]:
        """Each group of tasks that differ only in their network's size, smallest first."""
        return size_series(self.tasks, self.records)

    @cached_property
    def largest_sizes(self) -> list[StudyTask]:
        """The largest task of each series of sizes."""
        all_series = series_by_name(self.tasks) if self.table else self.size_series
        return [series[-1] for series in all_series]

    @property
    def metrics(self) -> list[Metric]:
        """The tasks' metrics, without repeats."""
        return list(dict.fromkeys(task.metric for task in self.tasks))

    @cached_property
    def seeds(self) -> list[int]:
        """Every seed that any run has."""
        results: list[RunResult] = [*self.records, *self.failures]
        return sorted({result.seed for result in results})

    @property
    def smoke(self) -> bool:
        """Whether it ran on a tiny bundled sample, which only shows that everything runs."""
        return any(task.smoke for task in self.tasks)

    @cached_property
    def testable(self) -> bool:
        """Whether it can give verdicts."""
        if self.table:  # its activations may each have one run, with a seed of its own
            return any(len(runs) > 1 for runs in self._runs.values())
        return len(self.seeds) > 1 and not self.smoke

    @cached_property
    def _records_by_task(self) -> dict[StudyTask, list[RunRecord]]:
        return _by_task(self.tasks, self.records)

    @cached_property
    def _runs(self) -> dict[TaskAndName, list[RunRecord]]:
        runs: dict[TaskAndName, list[RunRecord]] = {}
        for task, records in self._records_by_task.items():
            failed = {failure.activation for failure in self.failures if task.holds(failure)}
            for record in sorted(records, key=lambda run: run.seed):
                if record.activation not in failed:
                    runs.setdefault((task, record.activation), []).append(record)
        return runs

    def runs(self, task: StudyTask, activation: Activation) -> list[RunRecord]:
        """Return the activation's runs on the task, ordered by seed. Empty if any run failed."""
        return self._runs.get((task, activation.name), [])

    def activation(self, name: str) -> Activation:
        return self._activations_by_name[name]

    @cached_property
    def _activations_by_name(self) -> dict[str, Activation]:
        return {activation.name: activation for activation in self.activations}

    def seeds_of(self, task: StudyTask, activation: Activation) -> set[int]:
        """Return the seeds of the activation's runs on the task, whether or not they diverged."""
        return self._seeds.get((task, activation.name), set())

    @cached_property
    def _seeds(self) -> dict[TaskAndName, set[int]]:
        return {key: {run.seed for run in runs} for key, runs in self._runs.items()}

    def seed_count(self, task: StudyTask, activation: Activation) -> int:
        """Return its number of runs on the task, or the study's number of seeds if any failed."""
        runs = self.runs(task, activation)
        return len(runs if runs or self.table else self.seeds)

    def lost_runs(self, task: StudyTask, activation: Activation) -> int:
        """Return how many of its runs in a table ended without a score, and were not run again."""
        if not self.table:
            return 0
        return self.table.lost[task.data.name, task.model.name, activation.name]

    def cells(self) -> list[ActivationOnTask]:
        """Return each activation on each task, with its runs: the cells of the main table."""
        return [
            ActivationOnTask(task, activation, self.runs(task, activation))
            for task in self.tasks
            for activation in self.activations
        ]

    def task_of(self, item: Any) -> StudyTask:
        """Return the task that a record, a failure or a finding belongs to."""
        return self._tasks_by_names[item.dataset, item.model]

    @cached_property
    def _tasks_by_names(self) -> dict[tuple[str, str], StudyTask]:
        return {(task.data.name, task.model.name): task for task in self.tasks}

    def values(
        self, task: StudyTask, activation: Activation, part: Part = "test"
    ) -> dict[int, float] | None:
        """Return the activation's score for each seed, or None if any run diverged or failed."""
        key = task, activation.name, part
        if key not in self._values:
            scores = {run.seed: task.metric.of(run, part) for run in self.runs(task, activation)}
            self._values[key] = scores if scores and None not in scores.values() else None
        return self._values[key]

    @cached_property
    def _values(self) -> dict[tuple[StudyTask, str, Part], dict[int, float] | None]:
        """The results of `values` so far. Every comparison asks for its baseline's again."""
        return {}

    def has_learned(self, task: StudyTask, activation: Activation) -> bool | None:
        """Whether the mean score clearly beats a predictor that ignores the inputs.

        None if a run diverged or failed, in a smoke run, and for external training.
        """
        scores = self.values(task, activation)
        if self.smoke or not scores or task.is_external:
            return None
        return task.trivial.beaten_by(fmean(scores.values()))

    def can_be_ranked(self, task: StudyTask, activation: Activation) -> bool:
        """Whether it has a mean score, and is not known to have failed to learn."""
        if self.smoke or not self.values(task, activation):
            return False
        return self.has_learned(task, activation) is not False

    def learning_rate(self, task: StudyTask, activation: Activation) -> float | None:
        """Return the learning rate of the judged runs, or None if one of them failed."""
        runs = self.runs(task, activation)
        return runs[0].settings["lr"] if runs else None

    def weights(self, task: StudyTask, activation: Activation) -> int | None:
        """Return the number of parameters of the network with this activation, if it has runs."""
        runs = self.runs(task, activation)
        return runs[0].weights if runs else None

    def learning_rate_edge(self, task: StudyTask, activation: Activation) -> str | None:
        """Return `lowest` or `highest` if the best learning rate was at an end of those tried."""
        tuning = self.tunings.get((task, activation.name))
        return tuning.edge if tuning else None

    def avoidable_error(self, task: StudyTask, activation: Activation) -> float:
        """Return how much a perfect learning rate might improve the mean. 0 unless it was tuned."""
        tuning = self.tunings.get((task, activation.name))
        scores = self.values(task, activation)
        if not tuning or not scores:
            return 0.0
        return tuning.avoidable_error(task.metric, fmean(scores.values()))

    def resolution(self, task: StudyTask, part: Part = "test") -> float:
        """Return the smallest amount by which the scores of two runs on the task can differ."""
        if not task.is_external:
            return task.resolution(part)
        # We cannot know the steps of the user's score, but they are no larger than any gap seen.
        if (task, part) not in self._smallest_gaps:
            scores = [task.metric.of(run, part) for run in self._records_by_task[task]]
            neighbours = pairwise(sorted({score for score in scores if score is not None}))
            gaps = [high - low for low, high in neighbours if not isclose(low, high, rel_tol=1e-6)]
            self._smallest_gaps[task, part] = min(gaps, default=0.0)
        return self._smallest_gaps[task, part]

    @cached_property
    def _smallest_gaps(self) -> dict[tuple[StudyTask, Part], float]:
        """The results of `resolution` so far. Each takes a sort of the task's scores."""
        return {}

    def has_validation_scores(self, task: StudyTask) -> bool:
        if not task.is_external:
            return bool(task.data.validation)
        runs = [run for run in self.records if task.holds(run) and run.status == "ok"]
        return bool(runs) and all(task.metric.of(run, "validation") is not None for run in runs)

    def on_shared_seeds(self, task: StudyTask, activations: Sequence[Activation]) -> "Study":
        """Return the study with only the seeds that all these activations have on the task.

        Their seeds differ only with --until-decided, so otherwise this is the study itself.
        """
        if not self.design.max_seeds:
            return self
        runs_by_activation = [self.runs(task, activation) for activation in activations]
        shared = set(self.seeds)
        for runs in filter(None, runs_by_activation):
            shared &= {run.seed for run in runs}
        records = [run for runs in runs_by_activation for run in runs if run.seed in shared]
        return replace(self, records=records)

    def narrowed(self, tasks: list[StudyTask], activations: list[Activation]) -> "Study":
        """Return the part of the study that has these tasks and activations."""
        names = {activation.name for activation in activations}

        def is_kept(result: RunResult) -> bool:
            return result.activation in names and any(task.holds(result) for task in tasks)

        return replace(
            self,
            design=replace(self.design, activations=activations),
            tasks=tasks,
            records=list(filter(is_kept, self.records)),
            failures=list(filter(is_kept, self.failures)),
        )


def _by_task(tasks: list[StudyTask], records: list[RunRecord]) -> dict[StudyTask, list[RunRecord]]:
    by_names: dict[tuple[str, str], list[RunRecord]] = {}
    for record in records:
        by_names.setdefault((record.dataset, record.model), []).append(record)
    return {task: by_names.get((task.data.name, task.model.name), []) for task in tasks}


def paired(
    ours: Sequence[RunRecord], theirs: Sequence[RunRecord]
) -> list[tuple[RunRecord, RunRecord]]:
    """Return a pair of runs for each seed that both lists have."""
    theirs_by_seed = {run.seed: run for run in theirs}
    return [(run, theirs_by_seed[run.seed]) for run in ours if run.seed in theirs_by_seed]
