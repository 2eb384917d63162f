"""`Findings` holds a study's verdicts, with the look-ups that tables and sentences need.

A *candidate* is an activation that is compared with a *baseline*, such as ReLU. A *task* is a
network with its data. A `Comparison`, called `test` here, is one candidate against one baseline on
one task.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fts_bench.core.activation import Activation
from fts_bench.core.metric import Metric
from fts_bench.report.numbers import shown_metrics
from fts_bench.stats.paired import ALPHA
from fts_bench.studies.analysis.comparison import Comparison
from fts_bench.studies.analysis.overall import Overall
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask


def held_back_by_holm(test: Comparison) -> bool:
    """Whether it is significant alone, but inconclusive after Holm's correction for many tests."""
    return test.verdict == "inconclusive" and test.p_value is not None and test.p_value < ALPHA


@dataclass(frozen=True)
class Findings:
    """Every comparison (`tests`), and each candidate's verdicts over all tasks (`overall`)."""

    study: Study
    baselines: Sequence[Activation]
    tests: list[Comparison]
    overall: list[Overall]

    @property
    def has_verdicts(self) -> bool:
        return self.study.testable and bool(self.tests)

    @property
    def several_tasks(self) -> bool:
        """Whether several tasks were planned, even if the study stopped after the first."""
        return len(self.study.design.tasks) > 1

    @property
    def comparisons_per_task(self) -> int:
        return len(self.overall) * len(self.baselines)

    @cached_property
    def labels(self) -> dict[str, str]:
        """Each activation's display label, by its name."""
        return {activation.name: activation.label for activation in self.study.activations}

    @cached_property
    def metrics(self) -> dict[StudyTask, Metric]:
        """Each task's metric, with the number of decimals to show."""
        return shown_metrics(self.study)

    def metric(self, test: Comparison) -> Metric:
        return self.metrics[self.study.task_of(test)]

    @cached_property
    def _by_names(self) -> dict[tuple[StudyTask, str, str], Comparison]:
        return {(self.study.task_of(t), t.activation, t.baseline): t for t in self.tests}

    def test(self, task: StudyTask, candidate: str, baseline: str) -> Comparison:
        """Return the comparison of two activations, given by name, on a task."""
        return self._by_names[task, candidate, baseline]

    def on(self, task: StudyTask, candidate: str) -> list[Comparison]:
        """Return the candidate's comparisons on a task, one for each baseline."""
        return [self.test(task, candidate, baseline.name) for baseline in self.baselines]

    def verdict(self, test: Comparison) -> str:
        """Return the comparison's verdict, or else the reason why it has none."""
        if test.verdict:
            return test.verdict
        if self.study.table:
            task, pair = self.study.task_of(test), (test.activation, test.baseline)
            has_runs = all(self.study.runs(task, self.study.activation(name)) for name in pair)
            return "too few runs" if has_runs else "no runs"
        failures = filter(self.study.task_of(test).holds, self.study.failures)
        failed = {failure.activation for failure in failures}
        return "failed" if failed & {test.activation, test.baseline} else "too few seeds"
