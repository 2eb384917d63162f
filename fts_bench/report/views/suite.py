"""The result of the `suite` command, which compares activations on a fixed set of tasks."""

from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.report.views.compare import CompareResult


class SuiteResult(CompareResult):
    """A comparison that has a table for each candidate, and says how slow its steps are."""

    def _table_for_each_candidate(self) -> bool:
        return True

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
        return super().to_json() | {"relative_time": times}
