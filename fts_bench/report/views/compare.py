"""The result of `compare`: the paper's table, and what it proves."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.core.metric import Metric
from fts_bench.report.blocks import NOT_LEARNED_MARK, Block, Bold, Table
from fts_bench.report.views import caveats
from fts_bench.report.views.study_result import StudyResult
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

_MOST_NAMED = 5
_ONE_SEED = "one seed gives no verdict: use --seeds 5 or more"
_FINDINGS: dict[str, str] = {
    "better": "better than {}",
    "worse": "worse than {}",
    "equivalent": "equivalent to {}",
    "inconclusive": "inconclusive against {}",
    "not learned": "untested against {}, since neither learned",
    "both perfect": "level with {} at {perfect} on every seed, where no difference could show",
    "diverged": "diverged",
    "baseline diverged": "untested, since {} diverged",
    "failed": "untested, since runs failed",
    "too few seeds": "untested, with too few seeds in common with {}",
}


class CompareResult(StudyResult):
    """`table` has a `Summary` for each cell, `comparisons` each row against each baseline, and
    `overall` each row's verdict over them all."""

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
        self._one_table = len(study.design.problems) == len(baselines) == 1

    def _margin(self, column: Column) -> str:
        return f"{self.margins[column]:g} {column.metric.gap_unit}"

    def blocks(self) -> list[Block]:
        return [
            self.main_table(),
            *self.verdicts(),
            *self.details(),
            *self.ending(self.conclusion),
        ]

    def main_table(self, title: str = "", spread: bool = True, scored: bool = False) -> Table:
        study, rows = self.study, []
        mixed, scored = len(study.metrics) > 1, scored and not study.smoke
        title = title or ("Test results" if mixed else study.metrics[0].heading())
        for activation in study.activations:
            cells = [cell for cell in self.table if cell.activation == activation.name]
            rows.append([activation.label, *(self._spell(cell, spread) for cell in cells)])
            if scored:
                rows[-1].append(str(self.scores.get(activation.name, "")))
        if len(study.seeds) > 1:
            title += ", mean ± standard deviation" if spread else ", mean"
        labels = (c.label + f", {c.metric.title}" * mixed for c in study.columns)
        header = ["Activation", *labels, *["Score"] * scored]
        legend = ["An asterisk marks the best rival, and ", Bold("bold"), " what beats it."]
        legend *= any(cell.best_rival or cell.beats_best_rival for cell in self.table)
        legend += [" A lower loss is better."] * any(m.direction < 0 for m in study.metrics)
        uneven = study.design.most_seeds and len({cell.seeds for cell in self.table}) > 1
        legend += [" Each mean is over that row's own seeds."] * bool(uneven)
        legend += [" Score counts a row's bold values."] * scored
        if any(cell.has_learned is False for cell in self.table):
            legend += [f" {NOT_LEARNED_MARK} means not learned: {caveats.learning_rules(study)}."]
        return Table(self.titled(title), header, rows, self.setting(), legend=legend)

    def _spell(self, cell: Summary, spread: bool) -> str:
        if cell.mean is None:
            return f"diverged {cell.diverged}/{cell.seeds}" if cell.diverged else "failed"
        metric = self.study.column_of(cell).metric
        text = metric.spell(cell.mean)
        if spread and cell.std is not None:
            text += f" ± {metric.spell(cell.std)}"
        text += NOT_LEARNED_MARK * (cell.has_learned is False)
        return Bold(text) if cell.beats_best_rival else text + "*" * cell.best_rival

    def verdicts(self) -> list[Block]:
        study = self.study
        if not study.testable or not self.comparisons:
            return []
        tables = [self._verdict_table(c, base) for c in study.columns for base in self.baselines]
        return [*tables, *[self._overall_table()] * (not self._one_table), *self.advice()]

    def _verdict_table(self, column: Column, baseline: Activation) -> Table:
        tested = [t for t in self.comparisons if column.holds(t) and t.baseline == baseline.name]
        legend = "Better and worse go by Holm's p"
        legend += ", corrected for every baseline" * (len(self.baselines) > 1)
        legend += ". The intervals are not corrected."
        legend += " They cover the test examples as well as the seeds." * column.task.own_data
        if self.study.design.most_seeds:
            legend += " Like p, they allow for stopping at a verdict."
        legend += " A negative difference is a lower loss." * (column.metric.direction < 0)
        if any(row.verdict == "equivalent" for row in tested):
            margin = self.margins[column]
            legend += f" Equivalent means that the 90% interval lies within ±{margin:g}."
        unit = column.metric.gap_unit
        title = f"Against {baseline.label} on {column.label}, paired by seed, in {unit}"
        header = ["Activation", "Diff.", "95% interval", "Won", "p", "Holm p", "Verdict"]
        rows = [self._verdict_row(row, column.metric) for row in tested]
        return Table(self.titled(title), header, rows, self.setting([column]), (0, 6), [legend])

    def _overall_table(self) -> Table:
        rows = [
            [self.labels[row.activation], f"{row.verdict}" + f" ({row.fault})" * bool(row.fault)]
            for row in self.overall
        ]
        title = f"Overall, against {listing([row.label for row in self.baselines])}"
        legend = "Better means that it beats every baseline in some column, and is worse nowhere."
        if (columns := len(self.study.design.problems)) > 1:
            legend += f" Here Holm's p is multiplied by {columns}, the number of columns."
        return Table(
            self.titled(title), ["Activation", "Verdict"], rows, self.setting(), (0, 1), [legend]
        )

    def advice(self) -> list[Block]:
        """A line for each reason why rows are undecided."""
        cap, lines = self.study.design.most_seeds, list[Block]()
        if (rows := self._needing("seeds")) and not self.study.partial:
            lines.append(
                f"Open after {cap} seeds: {rows}. Raise --max-seeds, or widen --margin."
                if cap
                else f"Open: {rows}. --until-decided adds seeds until each has a verdict."
            )
        if rows := self._needing("test examples"):
            lines.append(f"More seeds cannot decide {rows}: more test examples are needed.")
        if any(row.verdict == "both perfect" for row in self.comparisons):
            lines.append(
                "More seeds cannot part rows that make no errors. Use harder data or more test "
                "examples, or compare their speed with converge."
            )
        return lines

    def _needing(self, need: str) -> str:
        names = list({self.labels[t.activation]: None for t in self.comparisons if t.needs == need})
        rows = listing(names) if len(names) < _MOST_NAMED else count(len(names), "row")
        return rows + " in some comparisons" * bool(rows and not self._one_table)

    def _verdict_row(self, row: Comparison, metric: Metric) -> list[str]:
        def chance(p: float | None) -> str:
            # Enough digits that a p just under 0.05 never reads as 0.050.
            digits = 5 if p and f"{p:.3f}" == "0.050" else 3
            return "" if p is None else "<0.001" if p < 0.001 else f"{p:.{digits}f}"

        return [
            self.labels[row.activation],
            "" if row.difference is None else metric.spell(row.difference, "+"),
            " to ".join(metric.spell(end, "+") for end in row.ci or ()),
            "" if row.seeds_won is None else f"{row.seeds_won}/{row.seeds}",
            chance(row.p_value),
            chance(row.p_adjusted),
            self._finding(row) + self._one_sided(row),
        ]

    def _finding(self, row: Comparison) -> str:
        """Its verdict, or why it has none."""
        if row.verdict:
            return row.verdict
        failures = filter(self.study.column_of(row).holds, self.study.failures)
        failed = {failure.activation for failure in failures}
        return "failed" if failed & {row.activation, row.baseline} else "too few seeds"

    def _one_sided(self, row: Comparison) -> str:
        """The mark for a verdict that sets a row that has learned against one that has not."""
        if {row.has_learned, row.baseline_has_learned} != {True, False}:
            return ""
        return " (baseline did not learn)" if row.has_learned else " (did not learn)"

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
        if unlearned := caveats.not_learned(study):
            findings.append(f"{caveats.named(study, unlearned)} did not learn")
        return self.concluded(model + "; ".join(findings))

    def describe(self, rows: Sequence[Overall]) -> str:
        """Overall verdicts in words."""
        alike: dict[tuple[str | None, str | None], list[str]] = {}
        for row in rows:
            alike.setdefault((row.verdict, row.fault), []).append(self.labels[row.activation])
        return "; ".join(
            f"{listing(names)} {'are' if names[1:] else 'is'} {verdict}"
            + f", and {fault}" * bool(fault)
            for (verdict, fault), names in alike.items()
        )

    def _overall_findings(self, rows: Sequence[Overall]) -> list[str]:
        baselines = listing([row.label for row in self.baselines])
        return [f"overall against {baselines}, {self.describe(rows)}"]

    def _findings(self) -> list[str]:
        clauses = [each for base in self.baselines for each in self._findings_against(base)]
        on_trial = [row for row in self.overall if row.activation in self.scores]
        named = self.overall if len(self.overall) <= _MOST_NAMED else on_trial
        if self._one_table or not 0 < len(named) <= _MOST_NAMED:
            return clauses
        return clauses + self._overall_findings(named)

    def _findings_against(self, baseline: Activation) -> list[str]:
        """Names the rows. If there are many, it names the few on trial, or else only counts."""
        tests = [row for row in self.comparisons if row.baseline == baseline.name]
        on_trial = [row for row in tests if row.activation in self.scores]
        rows = on_trial if len(tests) > _MOST_NAMED >= len(on_trial) > 0 else tests
        several, clauses = len(self.study.columns) > 1, []
        perfect = " or ".join(f"{each.perfect:g}{each.unit}" for each in self.study.metrics)
        for verdict, finding in _FINDINGS.items():
            names = [
                self.labels[row.activation] + f" on {self.study.column_of(row).label}" * several
                for row in rows
                if self._finding(row) == verdict
            ]
            if names:
                counted = f"{len(names)} of {len(rows)} {'cases' if several else 'rows'}"
                verb = "" if verdict == "diverged" else "is " if len(names) == 1 else "are "
                subject = listing(names) if len(rows) <= _MOST_NAMED else counted
                clauses.append(f"{subject} {verb}{finding.format(baseline.label, perfect=perfect)}")
        return clauses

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
            "conclusion": self.conclusion or None,
        }

    def _figure(self) -> "Figure":
        return self._means_figure() if self.study.smoke else self._difference_figure()

    def _difference_figure(self) -> "Figure":
        from fts_bench.report.plots import Dot, Dots, dot_chart

        def dot(row: Comparison) -> Dot:
            if row.has_learned is row.baseline_has_learned is False:
                return Dot(self.labels[row.activation], None, None, "not learned")
            return Dot(self.labels[row.activation], row.difference, row.ci, row.verdict)

        panels = [
            Dots(
                column.label,
                f"Test {column.metric.name} minus {base.label} ({column.metric.gap_unit})",
                [
                    dot(row)
                    for row in self.comparisons
                    if column.holds(row) and row.baseline == base.name
                ],
                margin,
            )
            for column, margin in self.margins.items()
            for base in self.baselines
        ]
        bands = " or ".join(dict.fromkeys(f"±{self._margin(column)}" for column in self.margins))
        title = f"Paired differences with 95% intervals; the grey band is {bands}"
        return dot_chart(panels, self.figure_caption(title))

    def _means_figure(self) -> "Figure":
        from fts_bench.report.plots import Dot, Dots, dot_chart

        def dots(column: Column) -> list[Dot]:
            cells = filter(column.holds, self.table)
            return [Dot(self.labels[cell.activation], cell.mean, None, None) for cell in cells]

        panels = [Dots(c.label, c.metric.heading(), dots(c)) for c in self.study.columns]
        return dot_chart(panels, self.figure_caption("Mean over seeds"))
