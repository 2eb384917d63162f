"""The result of `compare`: the paper's table, and what it proves."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.report.blocks import NOT_LEARNED_MARK, Block, Bold, Table
from fts_bench.report.views import caveats
from fts_bench.report.views.gaps import gap_figure
from fts_bench.report.views.study_result import StudyResult
from fts_bench.report.views.verdicts import MOST_NAMED, WORDY, Verdicts
from fts_bench.studies.column import Column
from fts_bench.studies.comparison import (
    Comparison,
    Summary,
    against_baselines,
    score,
    summarise,
)
from fts_bench.studies.overall import Overall, overall_verdicts
from fts_bench.studies.study import Study
from fts_bench.util.phrases import count, listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROOM_FOR_SPREAD = 3  # columns; with more, the table would fit neither 80 characters nor a page
_ONE_SEED = "one seed gives no verdict: use --seeds 5 or more"


class CompareResult(StudyResult):
    """`table` has a `Summary` for each cell, `comparisons` each row against each baseline, and
    `overall` each row's verdict over them all."""

    _marks_faults = True
    _across_columns = False

    def __init__(
        self,
        study: Study,
        baselines: Sequence[Activation],
        margin: float | None,
        rivals: Sequence[Activation],
    ) -> None:
        super().__init__(study)
        self.baselines, self.baseline, self.rivals = baselines, baselines[0], rivals
        self.margins = {column: margin or column.metric.margin for column in study.columns}
        self.table = [cell for each in study.columns for cell in summarise(study, each, rivals)]
        self.scores = {
            row.name: score(self.table, row.name)
            for row in study.activations
            if row not in rivals and not study.smoke
        }
        self.comparisons = [
            row
            for column in study.columns
            for row in against_baselines(study, column, baselines, margin)
        ]
        self.overall = overall_verdicts(study, self.comparisons)
        self.verdicts = Verdicts(
            study, baselines, self.comparisons, self.overall, self.margins, self._across_columns
        )

    @property
    def _judged(self) -> bool:
        return self.study.testable and bool(self.comparisons)

    @property
    def _subject(self) -> str:
        names = [self.labels[row.activation] for row in self.overall]
        rows = listing(names) if len(names) < MOST_NAMED else count(len(names), "activation")
        return f"{rows} against {self.verdicts.against}" if names else super()._subject

    def _tables(self) -> list[Block]:
        return [self.main_table()]

    def _verdicts(self, in_full: bool) -> list[Block]:
        if not self._judged:
            return []
        return [*(self.verdicts.in_full() if in_full else self.verdicts.summary())]

    def _remarks(self, in_full: bool) -> list[str]:
        return [*super()._remarks(in_full), *self.verdicts.advice() * self._judged]

    def _heading(self, spread: bool) -> str:
        study = self.study
        name = "Test results" if study.metrics[1:] else study.metrics[0].heading()
        return name + f", mean{' ± standard deviation' * spread}" * (len(study.seeds) > 1)

    def main_table(self, spread: bool = True, scored: bool = False, signs: bool = False) -> Table:
        """The paper's. With `signs`, each mean is followed by its verdicts."""
        study, rows = self.study, []
        mixed, scored = len(study.metrics) > 1, scored and not study.smoke
        for activation in study.activations:
            cells = [cell for cell in self.table if cell.activation == activation.name]
            rows.append([activation.label, *(self._spell(cell, spread, signs) for cell in cells)])
            if scored:
                rows[-1].append(str(self.scores.get(activation.name, "")))
        labels = (c.label + f", {c.metric.title}" * mixed for c in study.columns)
        header = ["Activation", *labels, *["Score"] * scored]
        legend = self._key_to_marks(scored) + self.verdicts.key_to_signs() * signs
        return Table(self._heading(spread), header, rows, legend=legend)

    def _key_to_marks(self, scored: bool = False) -> list[str]:
        study = self.study
        legend = ["An asterisk marks the best rival."] * any(c.best_rival for c in self.table)
        if any(cell.beats_best_rival for cell in self.table):
            ways = {"higher" if metric.direction > 0 else "lower" for metric in study.metrics}
            way = "better" if len(ways) > 1 else ways.pop()
            legend += [
                " ",
                Bold("Bold"),
                f" is a {way} mean than the best rival's, not a tested win.",
            ]
        legend += [" Score counts a row's bold values."] * scored
        legend += [" A lower loss is better."] * any(m.direction < 0 for m in study.metrics)
        return legend + self._key_to_seeds(marks=True) + caveats.not_learned_key(study)

    def _key_to_seeds(self, marks: bool) -> list[str]:
        uneven = self.study.design.most_seeds and len({cell.seeds for cell in self.table}) > 1
        judged = "marks, verdicts and any best setting" if marks else "verdicts"
        key = f" Each mean is over that row's own seeds; {judged} go by the seeds that rows share."
        return [key] * bool(uneven)

    def _spell(self, cell: Summary, spread: bool, signs: bool = False, marks: bool = True) -> str:
        if cell.mean is None:
            return f"diverged {cell.diverged}/{cell.seeds}" if cell.diverged else "failed"
        column = self.study.column_of(cell)
        text = column.metric.spell(cell.mean)
        if spread and cell.std is not None:
            text += f" ± {column.metric.spell(cell.std)}"
        text += NOT_LEARNED_MARK * (cell.has_learned is False) + "*" * (marks and cell.best_rival)
        text = f"{text} {self.verdicts.signs(column, cell.activation) * signs}".rstrip()
        return Bold(text) if marks and cell.beats_best_rival else text

    def for_print(self) -> list[Block]:
        table, *notes = super().for_print()
        overall = []
        if self._judged and not self.verdicts.single:
            (rule,) = self.verdicts.overall_rule("Here")
            overall = [f"Overall, {self.verdicts.describe(self.overall)}.{rule}"]
        notes += ["One seed gives no verdict."] * (len(self.study.seeds) == 1)
        return [table, *overall, *self.verdicts.unequal_errors(), *notes]

    def _table_for_print(self, scored: bool = False) -> Table:
        """Few comparisons get a line each. Many get a sign each, in the paper's table."""
        study, verdicts, records = self.study, self.verdicts, list[dict[str, str]]()
        if not (self._judged and verdicts.few):
            table = self.main_table(len(study.columns) <= ROOM_FOR_SPREAD, scored, signs=True)
            key = verdicts.key_to_equivalence(study.columns)
            return replace(table, legend=[*table.legend, *key])
        several, mixed = len(study.columns) > 1, len(study.metrics) > 1
        for cell in self.table:
            column = study.column_of(cell)
            if several and cell.activation == study.activations[0].name:
                heading = column.label + f", {column.metric.title}" * mixed
                records.append({"Activation": Bold(heading)})
            start = {"Activation": self.labels[cell.activation]}
            start["Test" if mixed else f"Test {column.metric.name}"] = self._spell(cell, True)
            lines = [
                ({"Against": self.labels[test.baseline]} if self.baselines[1:] else {})
                | verdicts.numbers(test)
                | {"Verdict": verdicts.outcome(test)}
                for test in verdicts.of(column, cell.activation)
            ]
            records += [start | (lines[0] if lines else {}), *lines[1:]]
        units = " or ".join(dict.fromkeys(metric.gap_unit for metric in study.metrics))
        title = f"{self._heading(True)}, and paired differences from {verdicts.against} in {units}"
        legend = self._key_to_marks() + verdicts.legend(study.columns)
        return Table.of(title, records, WORDY, legend)

    @property
    def conclusion(self) -> str:
        """What the table shows, and how far that holds."""
        study = self.study
        if study.smoke or not self.comparisons:
            return ""
        model = f"with {study.columns[0].label}, " if len(study.columns) == 1 else ""
        if all(cell.has_learned is False for cell in self.table):
            levels = dict.fromkeys(
                f"{c.trivial.name} of {c.metric.with_unit(c.trivial.level)}" for c in study.columns
            )
            return self.concluded(
                f"{model}the task was not learned: no row clearly beats {' or '.join(levels)}, "
                "so none can be ranked"
            )
        findings = self._findings() if study.testable else [_ONE_SEED]
        summed_up = self._summed_up
        overall = f"Overall, {self.verdicts.describe(summed_up)}."
        told = {row.activation for row in summed_up}  # with their faults
        if unlearned := [cell for cell in caveats.not_learned(study) if cell[1].name not in told]:
            findings.append(f"{caveats.named(study, unlearned)} did not learn")
        found = self.concluded(model + "; ".join(findings))
        return " ".join([*[overall] * bool(summed_up), found, *self.verdicts.unequal_errors()])

    @property
    def _of_interest(self) -> list[Overall]:
        """Among many rows, the few that are on trial."""
        on_trial = [row for row in self.overall if row.activation in self.scores]
        return on_trial if len(self.overall) > MOST_NAMED >= len(on_trial) > 0 else self.overall

    @property
    def _summed_up(self) -> list[Overall]:
        """The rows whose overall verdicts the conclusion gives."""
        rows = self._of_interest
        return rows if self._judged and not self.verdicts.single and len(rows) <= MOST_NAMED else []

    def _findings(self) -> list[str]:
        return self.verdicts.findings(self._of_interest)

    def rows(self) -> list[dict[str, Any]]:
        overall, rows = {row.activation: row.verdict for row in self.overall}, []
        for (column, activation, _), cell in zip(self.cells(), self.table, strict=True):
            names = cell.dataset, cell.model, cell.activation, self.baseline.name
            blank = Comparison(*names, column.metric.name, has_learned=cell.has_learned)
            tests = [t for t in self.comparisons if column.holds(t) and t.activation == names[2]]
            for comparison in map(asdict, tests or [blank]):
                del comparison["seeds"]  # the column is the row's own
                for name in ("ci", "ci_90"):
                    low, high = comparison.pop(name) or (None, None)
                    comparison |= {f"{name}_low": low, f"{name}_high": high}
                comparison["overall"] = overall.get(activation.name)
                rows.append(self.row_start(column, activation) | asdict(cell) | comparison)
        return rows

    def _about(self, column: Column) -> dict[str, Any]:
        return super()._about(column) | {"margin": self.margins[column]}

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "comparisons": [asdict(row) for row in self.comparisons],
            "overall": [asdict(row) for row in self.overall],
            "max_seeds": self.study.design.most_seeds,
            "table": [asdict(cell) for cell in self.table],
        }

    def _figure(self) -> "Figure":
        return self.captioned_figure(*gap_figure(self.verdicts, self.table))
