"""A study's records, by column, activation and seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from fts_bench.core.activation import Activation
from fts_bench.core.metric import Metric, Part
from fts_bench.core.records import Failure, RunRecord, RunResult
from fts_bench.studies.design import Design
from fts_bench.studies.task import StudyTask
from fts_bench.studies.tuning import Tuning


@dataclass(frozen=True)
class Study:
    design: Design
    tasks: list[StudyTask]
    records: list[RunRecord]  # rows need not have the same seeds
    failures: list[Failure]
    partial: bool = False
    tunings: Mapping[tuple[StudyTask, str], Tuning] = field(
        default_factory=dict
    )  # by column and row
    # In the suite, how long one run of each activation would take on each task, as timed now.
    run_seconds: Mapping[tuple[StudyTask, str], float] = field(default_factory=dict)

    @classmethod
    def of(cls, design: Design, columns: list[StudyTask], results: Sequence[RunResult]) -> "Study":
        rows = {row.name: place for place, row in enumerate(design.activations)}
        records = [each for each in results if isinstance(each, RunRecord)]
        records.sort(key=lambda run: (rows[run.activation], run.seed))
        records = [run for column in columns for run in records if column.holds(run)]
        return cls(design, columns, records, [e for e in results if isinstance(e, Failure)])

    @property
    def activations(self) -> list[Activation]:
        return self.design.activations

    @property
    def metrics(self) -> list[Metric]:
        """The different ones that the columns have."""
        return list(dict.fromkeys(column.metric for column in self.tasks))

    @cached_property
    def seeds(self) -> list[int]:
        """Those that any row has."""
        return sorted({run.seed for runs in (self.records, self.failures) for run in runs})

    @property
    def smoke(self) -> bool:
        return any(column.smoke for column in self.tasks)

    @property
    def testable(self) -> bool:
        """Whether differences may be judged."""
        return len(self.seeds) > 1 and not self.smoke

    @cached_property
    def _runs(self) -> dict[tuple[StudyTask, str], list[RunRecord]]:
        runs: dict[tuple[StudyTask, str], list[RunRecord]] = {}
        for column in self.tasks:
            failed = {failure.activation for failure in self.failures if column.holds(failure)}
            for record in sorted(filter(column.holds, self.records), key=lambda run: run.seed):
                if record.activation not in failed:
                    runs.setdefault((column, record.activation), []).append(record)
        return runs

    def runs(self, column: StudyTask, activation: Activation) -> list[RunRecord]:
        """One for each seed. Empty if one failed."""
        return self._runs.get((column, activation.name), [])

    def activation(self, name: str) -> Activation:
        return next(each for each in self.activations if each.name == name)

    def cells(self) -> list[tuple[StudyTask, Activation, list[RunRecord]]]:
        return [(c, a, self.runs(c, a)) for c in self.tasks for a in self.activations]

    def task_of(self, item: object) -> StudyTask:
        """Of a record, a failure or a finding."""
        return next(column for column in self.tasks if column.holds(item))

    def values(
        self, column: StudyTask, row: Activation, part: Part = "test"
    ) -> dict[int, float] | None:
        """The column's metric, by seed. None unless every run ended well."""
        values = {run.seed: column.metric.of(run, part) for run in self.runs(column, row)}
        return values if values and None not in values.values() else None

    def has_learned(self, column: StudyTask, row: Activation) -> bool | None:
        """By the mean over seeds. None if a run diverged or failed, or if it is a smoke run."""
        values = None if self.smoke else self.values(column, row)
        return column.trivial.beaten_by(fmean(values.values())) if values else None

    def rate(self, column: StudyTask, row: Activation) -> float | None:
        """That of its judged runs. None if one failed."""
        return next((run.protocol.lr for run in self.runs(column, row)), None)

    def rate_edge(self, column: StudyTask, row: Activation) -> str | None:
        """`lowest` or `highest`, if the row's tuned rate is that: a better one may lie beyond."""
        tuning = self.tunings.get((column, row.name))
        return tuning.edge if tuning else None

    def avoidable_error(self, column: StudyTask, row: Activation) -> float:
        """How much better its mean might be at its best learning rate. 0 unless it was tuned."""
        tuning, values = self.tunings.get((column, row.name)), self.values(column, row)
        if not tuning or not values:
            return 0.0
        return tuning.avoidable_share(column.metric) * column.metric.error(fmean(values.values()))

    def on_shared_seeds(self, column: StudyTask, rows: Sequence[Activation]) -> "Study":
        """For setting these rows side by side, where more seeds were added to some."""
        if not self.design.most_seeds:
            return self
        runs = [self.runs(column, row) for row in rows]
        seeds = set.intersection(
            *({run.seed for run in own} for own in runs if own), set(self.seeds)
        )
        return replace(self, records=[run for own in runs for run in own if run.seed in seeds])

    def narrowed(self, columns: list[StudyTask], activations: list[Activation]) -> "Study":
        rows = {activation.name for activation in activations}

        def kept(run: RunRecord | Failure) -> bool:
            return run.activation in rows and any(column.holds(run) for column in columns)

        return replace(
            self,
            design=replace(self.design, activations=activations),
            tasks=columns,
            records=list(filter(kept, self.records)),
            failures=list(filter(kept, self.failures)),
        )


def paired(
    ours: Sequence[RunRecord], theirs: Sequence[RunRecord]
) -> list[tuple[RunRecord, RunRecord]]:
    """The runs of each seed that both rows have."""
    by_seed = {run.seed: run for run in theirs}
    return [(run, by_seed[run.seed]) for run in ours if run.seed in by_seed]
