"""The result of `suite`: a table for each candidate, and what its steps cost."""

from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.report.views.compare import CompareResult


class SuiteResult(CompareResult):
    def _table_for_each_candidate(self) -> bool:
        return True

    def relative_time(self, activation: Activation) -> float | None:
        """Its training time over the first baseline's, on the tasks where both were timed.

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
        for candidate in (self.study.activation(each.activation) for each in self.overall):
            if ratio := self.relative_time(candidate):
                lines.append(
                    f"On this machine, a step with {candidate.label} takes {ratio:.2f}× as long "
                    f"as with {self.baseline.label}."
                )
        return lines

    def to_json(self) -> dict[str, Any]:
        times = {each.name: self.relative_time(each) for each in self.study.activations}
        return super().to_json() | {"relative_time": times}
