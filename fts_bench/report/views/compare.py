"""The result of the `compare` command: mean test results, and verdicts against the baselines.

A *candidate* is an activation that is compared with a *baseline*, such as ReLU. The *rivals* are
the existing activations, the best of which gets an asterisk. A *task* is a network with its data.
This module picks the tables and sentences that suit the numbers of tasks and candidates.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.report.blocks import Block, Table
from fts_bench.report.findings import Findings
from fts_bench.report.tables import verdicts
from fts_bench.report.tables.layers import mean_layers
from fts_bench.report.tables.means import means_table
from fts_bench.report.views import records
from fts_bench.report.views.difference_plot import gap_figure
from fts_bench.report.views.layers import layer_columns, layers_figure
from fts_bench.report.views.size_plot import compares_sizes, size_figure
from fts_bench.report.views.study_result import StudyResult, captioned_figure
from fts_bench.report.wording import conclusion
from fts_bench.report.wording.names import briefly, capitalised
from fts_bench.report.wording.setting import statistical_test
from fts_bench.studies.analysis.comparison import Comparison, against_baselines
from fts_bench.studies.analysis.overall import Overall, overall_verdicts
from fts_bench.studies.analysis.summaries import score, summarise
from fts_bench.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LISTED = 12  # comparisons on several tasks; more of them make a matrix
_MOST_FEATURED = 3  # candidates that get sentences of their own
_ONE_SEED = "One seed gives no verdict."


class CompareResult(StudyResult):
    """What `compare` returns.

    `table` has a `Summary` for each activation and task. `comparisons` has each candidate against
    each baseline on each task. `overall` has each candidate's verdicts over all the tasks.
    """

    def __init__(
        self,
        study: Study,
        baselines: Sequence[Activation],
        margin: float | None,
        rivals: Sequence[Activation],
    ) -> None:
        super().__init__(study)
        self.baselines, self.baseline, self.rivals = baselines, baselines[0], rivals
        self.table, self.comparisons = [], []
        for task in study.tasks:
            self.table += summarise(study, task, rivals)
            self.comparisons += against_baselines(study, task, baselines, margin)
        self.scores = {
            activation.name: score(self.table, activation.name)
            for activation in study.activations
            if activation not in rivals and not study.smoke
        }
        self.overall = overall_verdicts(study, self.comparisons)
        self.findings = Findings(study, baselines, self.comparisons, self.overall)
        self._margin = margin

    @property
    def _subject(self) -> str:
        if not self.overall:
            return super()._subject
        candidates = [self.labels[candidate.activation] for candidate in self.overall]
        baselines = [baseline.label for baseline in self.baselines]
        return f"{briefly(candidates, 10)} against {briefly(baselines, 10)}"

    def main_table(self) -> Table:
        """Return the mean test results: a row for each activation, a column for each task."""
        return means_table(self.study, self.table)

    def _table_for_each_candidate(self) -> bool:
        return self.findings.several_tasks and len(self.overall) == 1

    def _lists_comparisons(self) -> bool:
        return not self.findings.several_tasks or len(self.comparisons) <= _MOST_LISTED

    def _candidate_tables(self) -> list[Table]:
        return [
            verdicts.candidate_table(self.findings, candidate, self.table)
            for candidate in self.overall
        ]

    def _matrices(self) -> list[Table]:
        indices = range(len(self.baselines))
        return [verdicts.verdict_matrix(self.findings, index) for index in indices]

    def tables(self, in_full: bool) -> list[Block]:
        if in_full:  # a wide table is then split, and not replaced by its compact form
            return [replace(table, compact=None) for table in self._every_table()]
        if not self.findings.has_verdicts:
            return [self.main_table()]
        if self._table_for_each_candidate():
            return [*self._candidate_tables()]
        if self._lists_comparisons():
            return [self.main_table(), *self._comparison_tables(in_full)]
        return [self.main_table(), *self._matrices()]

    def _every_table(self) -> list[Table]:
        tables = [self.main_table()]
        if not self.findings.has_verdicts:
            return tables
        if self._table_for_each_candidate():
            tables = [*self._candidate_tables(), *tables]
        elif self.findings.several_tasks:
            tables += self._matrices()
        return tables + self._comparison_tables(in_full=True)

    def _comparison_tables(self, in_full: bool) -> list[Table]:
        tasks = self.study.tasks
        return [verdicts.comparisons_table(self.findings, task, in_full) for task in tasks]

    def _tables_for_print(self) -> list[Table]:
        if not self.findings.has_verdicts:
            return [self.main_table()]
        if self._table_for_each_candidate():
            return self._candidate_tables()
        if self._lists_comparisons():
            return [verdicts.comparisons_with_means(self.findings, self.table)]
        return [self.main_table(), *self._matrices()]

    def _notes_for_print(self) -> list[str]:
        findings = self.findings
        if len(self.study.seeds) == 1 or (self.study.table and not self.study.testable):
            return [_ONE_SEED]
        shows_overall = self._table_for_each_candidate() or not self._lists_comparisons()
        if findings.has_verdicts and findings.several_tasks and not shows_overall:
            return conclusion.on_groups(findings, self.overall)
        return []

    def _analysis(self) -> list[str]:
        return statistical_test(self.findings)

    def _advice(self) -> list[str]:
        return [*super()._advice(), *conclusion.advice(self.findings)]

    def answer(self) -> list[str]:
        if not self.comparisons:
            return []
        if all(summary.has_learned is False for summary in self.table):
            return self._nothing_learned()
        if not self.study.testable:
            remedy = "Train 5 seeds or more." if self.study.table else "Use --seeds 5 or more."
            return [f"{_ONE_SEED} {remedy}"]
        return self._verdict_lines()

    def _nothing_learned(self) -> list[str]:
        lines = ["The task was not learned, so no activation can be ranked."]
        for trivial in (task.trivial for task in self.study.tasks):
            level = trivial.metric.with_unit(trivial.level)
            lines.append(
                f"{capitalised(trivial.doing)} scores {level}, and none clearly beats that."
            )
        return list(dict.fromkeys(lines))

    def _verdict_lines(self) -> list[str]:
        featured = self._featured()
        lines = []
        for candidate in featured:
            lines += conclusion.on_candidate(self.findings, candidate)
        others = [candidate for candidate in self.overall if candidate not in featured]
        lines += conclusion.on_groups(self.findings, others)
        return lines + conclusion.doubts(self.findings)

    def _featured(self) -> list[Overall]:
        """Return the candidates that get sentences of their own.

        That is all of them if they are few, or else the new activations if those are few.
        """
        if len(self.overall) <= _MOST_FEATURED:
            return self.overall
        new = [candidate for candidate in self.overall if candidate.activation in self.scores]
        return new if len(new) <= _MOST_FEATURED else []

    def rows(self) -> list[dict[str, Any]]:
        overall = {candidate.activation: candidate for candidate in self.overall}
        layers_by_task = mean_layers(self.study)
        rows = []
        for (task, activation, _), summary in zip(self.study.cells(), self.table, strict=True):
            start = records.of_activation(self.study, task, activation) | asdict(summary)
            of_layers = {}
            for layers in layers_by_task.get(task, ()):
                if layers.activation is activation:
                    of_layers = layer_columns(layers)
            if candidate := overall.get(activation.name):
                tests = self.findings.on(task, activation.name)
                for test, against in zip(tests, candidate.against, strict=True):
                    overalls = {"overall": candidate.verdict, "overall_against": against.verdict}
                    rows.append(start | _flat(test) | overalls | of_layers)
            else:  # a baseline, whose row has the same fields, left empty
                names = summary.dataset, summary.model, summary.activation, self.baseline.name
                blank = Comparison(*names, task.metric.name, has_learned=summary.has_learned)
                no_overalls = {"overall": None, "overall_against": None}
                rows.append(start | _flat(blank) | no_overalls | of_layers)
        return rows

    def to_json(self) -> dict[str, Any]:
        document = super().to_json()
        means = {(self.study.task_of(s), s.activation): s.mean for s in self.table}
        margins = [
            {
                "margin": self._margin
                or task.metric.margin_at(means[task, self.baseline.name])
                or None
            }
            for task in self.study.tasks
        ]
        tasks = [task | margin for task, margin in zip(document["columns"], margins, strict=True)]
        return document | {
            **records.common(margins),
            "columns": tasks,
            "comparisons": [asdict(test) for test in self.comparisons],
            "overall": [asdict(candidate) for candidate in self.overall],
            "max_seeds": self.study.design.max_seeds,
            "table": [asdict(summary) for summary in self.table],
        }

    def _layer_figures(self) -> list["Figure"]:
        return [layers_figure(self.study)] if mean_layers(self.study) else []

    def _figure(self) -> "Figure":
        draw = size_figure if compares_sizes(self.findings) else gap_figure
        return captioned_figure(self.study, *draw(self.findings))


def _flat(test: Comparison) -> dict[str, Any]:
    """Return a comparison's fields for CSV, with each interval as two.

    `seeds` is left out, since the row already has the activation's own number of seeds.
    """
    fields = asdict(test)
    del fields["seeds"]
    for name in ("ci", "ci_90", "tuning_allowance"):
        fields[f"{name}_low"], fields[f"{name}_high"] = fields.pop(name) or (None, None)
    return fields
