"""The result of `suite`: one matrix, and one verdict for each candidate."""

from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.report.blocks import NOT_LEARNED_MARK, Block, Table
from fts_bench.report.views.compare import CompareResult
from fts_bench.studies.column import Column
from fts_bench.util.phrases import listing

_SIGNS = {"better": "+", "worse": "-", "equivalent": "=", "inconclusive": "?"}
_UNTESTED = "."


class SuiteResult(CompareResult):
    def blocks(self) -> list[Block]:
        return [self._matrix(), *self.advice(), *self.details(), *self.ending(self.conclusion)]

    def _matrix(self) -> Table:
        study = self.study
        rows = [
            [row.label, *(self._cell(column, row) for column in study.columns), self._cost(row)]
            for row in study.activations
        ]
        header = ["Activation", *(self._heading(column) for column in study.columns), "Time"]
        names = listing([row.label for row in self.baselines])
        signs = ", ".join(f"{sign} {word}" for word, sign in _SIGNS.items())
        legend = [
            f"The signs are the verdicts against {names}, corrected over the whole matrix: "
            f"{signs}, {_UNTESTED} untested. "
        ] * study.testable
        units = (
            f"{listing([self._heading(c) for c in study.columns if c.metric == metric])}: "
            f"{metric.title}{', where lower is better' * (metric.direction < 0)}. "
            for metric in study.metrics
        )
        legend += [
            *units,
            f"Time is that of the quickest runs, as a multiple of {self.baseline.label}'s.",
        ]
        if any(cell.has_learned is False for cell in self.table):
            legend.append(f" {NOT_LEARNED_MARK} means not learned.")
        left = tuple(range(len(header) - 1))  # so that means line up, with signs or without
        return Table(self.titled("Test results, mean"), header, rows, self.setting(), left, legend)

    def _heading(self, column: Column) -> str:
        """Short, so that the matrix fits 80 columns. The two of one model go by their data."""
        return column.label.rpartition(", ")[2].removesuffix("-MNIST")

    def _cell(self, column: Column, row: Activation) -> str:
        (cell,) = (c for c in self.table if column.holds(c) and c.activation == row.name)
        if cell.mean is None:
            return "diverged" if cell.diverged else "failed"
        tests = [t for t in self.comparisons if column.holds(t) and t.activation == row.name]
        signs = "".join(_SIGNS.get(test.across_columns or "", _UNTESTED) for test in tests)
        text = column.metric.spell(cell.mean) + NOT_LEARNED_MARK * (cell.has_learned is False)
        return f"{text} {signs * self.study.testable}".rstrip()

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

    def _findings(self) -> list[str]:
        return self._overall_findings(self.overall)

    def to_json(self) -> dict[str, Any]:
        times = {row.name: self.relative_time(row) for row in self.study.activations}
        return super().to_json() | {"relative_time": times}
