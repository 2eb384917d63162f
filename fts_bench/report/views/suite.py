"""The result of the `suite` command, which compares activations on a fixed set of tasks."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.report.blocks import Block, Table
from fts_bench.report.tables.leaderboard import standing_sentence, standing_table
from fts_bench.report.tables.means import accuracies
from fts_bench.report.views.compare import CompareResult
from fts_bench.studies.analysis.leaderboard import standing
from fts_bench.studies.study import Study


class SuiteResult(CompareResult):
    """A comparison that has a table for each candidate, ranks it, and says how slow its steps are.

    `leaderboard` has a `Standing` for each candidate. It is empty if no task used reference runs.
    """

    def __init__(self, study: Study, baselines: Sequence[Activation], margin: float | None) -> None:
        super().__init__(study, baselines, margin, rivals=baselines)
        standings = (standing(study, study.activation(each.activation)) for each in self.overall)
        self.leaderboard = list(filter(None, standings))

    def _table_for_each_candidate(self) -> bool:
        return self.findings.several_tasks

    def tables(self, in_full: bool) -> list[Block]:
        ranks = [standing_table(self.study, each) for each in self.leaderboard]
        return [*super().tables(in_full), *accuracies(self.study), *ranks]

    def _tables_for_print(self) -> list[Table]:
        return [*super()._tables_for_print(), *accuracies(self.study)]

    def relative_time(self, activation: Activation) -> float | None:
        """Return its training time divided by the first baseline's, on tasks that timed both.

        None if the study was all in the store, since nothing is timed then.
        """
        seconds = self.study.run_seconds
        pairs = [
            (seconds[task, activation.name], seconds[task, self.baseline.name])
            for task in self.study.tasks
            if (task, activation.name) in seconds and (task, self.baseline.name) in seconds
        ]
        if not pairs:
            return None
        return sum(ours for ours, _ in pairs) / sum(theirs for _, theirs in pairs)

    def _verdict_lines(self) -> list[str]:
        lines = super()._verdict_lines()
        lines += [standing_sentence(self.study, each) for each in self.leaderboard]
        for overall in self.overall:
            candidate = self.study.activation(overall.activation)
            if ratio := self.relative_time(candidate):
                lines.append(
                    f"On this machine, a step with {candidate.label} takes {ratio:.2f}× as long "
                    f"as with {self.baseline.label}."
                )
        return lines

    def to_json(self) -> dict[str, Any]:
        times = {
            activation.name: self.relative_time(activation) for activation in self.study.activations
        }
        leaderboard = []
        for each in self.leaderboard:
            places = [task.names | asdict(place) for task, place in each.places.items()]
            leaderboard.append(vars(each) | {"places": places})
        return super().to_json() | {"relative_time": times, "leaderboard": leaderboard}
