"""A finished or interrupted study: its records, looked up by task, activation and seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from math import isclose
from statistics import fmean
from typing import NamedTuple

from fts_bench.core.activation import Activation
from fts_bench.core.metric import Metric, Part
from fts_bench.core.records import Failure, RunRecord, RunResult
from fts_bench.studies.design import Design
from fts_bench.studies.sizes import in_order_of_size, size_series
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

    @classmethod
    def of(cls, design: Design, tasks: list[StudyTask], results: Sequence[RunResult]) -> "Study":
        """Return the study of these results, with the records sorted by task, activation, seed."""
        order = {activation.name: index for index, activation in enumerate(design.activations)}
        records = [result for result in results if isinstance(result, RunRecord)]
        records.sort(key=lambda record: (order[record.activation], record.seed))
        tasks = in_order_of_size(tasks, records)
        by_task = [record for task in tasks for record in records if task.holds(record)]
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

    @property
    def testable(self) -> bool:
        """Whether it can give verdicts."""
        return len(self.seeds) > 1 and not self.smoke

    @cached_property
    def _runs(self) -> dict[TaskAndName, list[RunRecord]]:
        runs: dict[TaskAndName, list[RunRecord]] = {}
        for task in self.tasks:
            failed = {failure.activation for failure in self.failures if task.holds(failure)}
            for record in sorted(filter(task.holds, self.records), key=lambda run: run.seed):
                if record.activation not in failed:
                    runs.setdefault((task, record.activation), []).append(record)
        return runs

    def runs(self, task: StudyTask, activation: Activation) -> list[RunRecord]:
        """Return the activation's runs on the task, ordered by seed. Empty if any run failed."""
        return self._runs.get((task, activation.name), [])

    def activation(self, name: str) -> Activation:
        return next(activation for activation in self.activations if activation.name == name)

    def cells(self) -> list[ActivationOnTask]:
        """Return each activation on each task, with its runs: the cells of the main table."""
        return [
            ActivationOnTask(task, activation, self.runs(task, activation))
            for task in self.tasks
            for activation in self.activations
        ]

    def task_of(self, item: object) -> StudyTask:
        """Return the task that a record, a failure or a finding belongs to."""
        return next(task for task in self.tasks if task.holds(item))

    def values(
        self, task: StudyTask, activation: Activation, part: Part = "test"
    ) -> dict[int, float] | None:
        """Return the activation's score for each seed, or None if any run diverged or failed."""
        scores = {run.seed: task.metric.of(run, part) for run in self.runs(task, activation)}
        if not scores or None in scores.values():
            return None
        return scores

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
        scores = [task.metric.of(run, part) for run in self.records if task.holds(run)]
        neighbours = pairwise(sorted({score for score in scores if score is not None}))
        gaps = [high - low for low, high in neighbours if not isclose(low, high, rel_tol=1e-6)]
        return min(gaps, default=0.0)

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


def paired(
    ours: Sequence[RunRecord], theirs: Sequence[RunRecord]
) -> list[tuple[RunRecord, RunRecord]]:
    """Return a pair of runs for each seed that both lists have."""
    theirs_by_seed = {run.seed: run for run in theirs}
    return [(run, theirs_by_seed[run.seed]) for run in ours if run.seed in theirs_by_seed]
