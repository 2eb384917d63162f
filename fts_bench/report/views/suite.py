"""The result of `suite`: one matrix, and one verdict for each candidate."""

from dataclasses import replace
from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.data.named import title_of
from fts_bench.report.blocks import Block, Table
from fts_bench.report.views import caveats
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.verdicts import few_enough
from fts_bench.studies.column import Column
from fts_bench.studies.overall import Overall
from fts_bench.util.phrases import listing


class SuiteResult(CompareResult):
    _across_columns = True

    def _tables(self) -> list[Block]:
        return [self._matrix()]

    def _verdicts(self, in_full: bool) -> list[Block]:
        return super()._verdicts(in_full) * in_full  # the matrix has their signs

    def _headline_tables(self) -> list[Block]:
        return [self.verdicts.overall_table(), *super()._verdicts(False)] if self._judged else []

    def _table_for_print(self, scored: bool = False) -> Table:
        return self._matrix()

    def _matrix(self) -> Table:
        study = self.study
        rows = [
            [
                row.label,
                *(
                    self._spell(cell, spread=False, signs=True, marks=False)
                    for cell in self.table
                    if cell.activation == row.name
                ),
                self._cost(row),
            ]
            for row in study.activations
        ]
        header = ["Activation", *map(_heading, study.columns), "Time"]
        units = (
            f" {listing([_heading(c) for c in study.columns if c.metric == metric])}: "
            f"{metric.title}{', where lower is better' * (metric.direction < 0)}."
            for metric in study.metrics
        )
        legend = [
            *self.verdicts.key_to_signs(),
            *self.verdicts.key_to_equivalence(study.columns),
            *units,
            f" Time is that of the quickest runs, as a multiple of {self.baseline.label}'s.",
            *self._key_to_seeds(marks=False),
            *caveats.not_learned_key(study),
        ]
        return Table("Test results, mean", header, rows, legend=legend)

    def relative_time(self, row: Activation) -> float | None:
        """Over the columns where both it and the first baseline trained to the end.

        Each counts its quickest run, which other work on the machine disturbed least.
        """
        study = self.study
        columns = [
            c for c in study.columns if study.values(c, row) and study.values(c, self.baseline)
        ]
        ours, theirs = (
            sum(min(run.seconds * run.cores for run in study.runs(c, each)) for c in columns)
            for each in (row, self.baseline)
        )
        return ours / theirs if theirs else None

    def _cost(self, row: Activation) -> str:
        return f"{time:.2f}×" if (time := self.relative_time(row)) else ""

    @property
    def _summed_up(self) -> list[Overall]:
        return self.overall * self._judged

    def _findings(self) -> list[str]:
        """Where it wins and loses, since a row that is worse overall may still beat ReLU."""
        verdicts, rows = self.verdicts, self.overall
        telling = [
            t for t in verdicts.tests if verdicts.finding(t) not in ("inconclusive", "equivalent")
        ]
        if not few_enough(rows, telling):
            return verdicts.findings(rows)
        found = replace(verdicts, tests=telling).findings(rows)
        # Such a loss may be all that stands between a row and `better`.
        undecided = [row for row in rows if row.verdict == "inconclusive"]
        weak = [t for t in verdicts.tests if t.verdict == "worse" != t.across_columns]
        doubts = replace(verdicts, tests=weak, across_columns=False).findings(undecided)
        return [
            *(found or ["no column shows a win or a loss that counts overall"]),
            *(f"by one column's correction alone, {doubt}" for doubt in doubts),
        ]

    def to_json(self) -> dict[str, Any]:
        times = {row.name: self.relative_time(row) for row in self.study.activations}
        return super().to_json() | {"relative_time": times}


def _heading(column: Column) -> str:
    """Short, so that the matrix fits 80 columns. The two of one model go by their data."""
    return title_of(column.data).removesuffix("-MNIST") if column.shares_model else column.label
