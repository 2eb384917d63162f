"""The result of `compare`: the paper's table, and what it proves."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.core.metric import Metric
from fts_bench.report.blocks import NOT_LEARNED_MARK, Block, Bold, Command, Table
from fts_bench.report.views import caveats
from fts_bench.report.views.study_result import StudyResult
from fts_bench.studies.column import Column
from fts_bench.studies.comparison import (
    Comparison,
    Summary,
    against_baseline,
    score,
    summarise,
)
from fts_bench.studies.study import Study
from fts_bench.util.phrases import listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SEEDS_TO_ADVISE = 300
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
    """`table` has a `Summary` for each cell, and `comparisons` each row against the baseline."""

    def __init__(
        self, study: Study, baseline: Activation, margin: float | None, rivals: Sequence[Activation]
    ) -> None:
        super().__init__(study)
        self.baseline, self.rivals = baseline, rivals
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
            for row in against_baseline(study, column, baseline, self.margins[column])
        ]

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
        study, blocks = self.study, list[Block]()
        if not study.testable or not self.comparisons:
            return []
        header = ["Activation", "Diff.", "95% interval", "Won", "p", "Holm p", "Verdict"]
        for column in study.columns:
            tested, unit = list(filter(column.holds, self.comparisons)), column.metric.gap_unit
            legend = "Better and worse go by Holm's p. The intervals are not corrected."
            legend += " A negative difference is a lower loss." * (column.metric.direction < 0)
            if any(row.verdict == "equivalent" for row in tested):
                margin = self.margins[column]
                legend += f" Equivalent means that the 90% interval lies within ±{margin:g}."
            title = f"Against {self.baseline.label} on {column.label}, paired by seed, in {unit}"
            rows = [self._verdict_row(row, column.metric) for row in tested]
            blocks.append(
                Table(self.titled(title), header, rows, self.setting([column]), (0, 6), [legend])
            )
            blocks += self._fresh_seeds(column, [row for row in tested if row.seeds_needed])
        if any(row.verdict == "both perfect" for row in self.comparisons):
            blocks.append(
                "More seeds cannot part rows that make no errors. Use harder data or more test "
                "examples, or compare their speed with converge."
            )
        return blocks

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

    def _fresh_seeds(self, column: Column, undecided: list[Comparison]) -> list[Block]:
        if not undecided or self.study.partial:
            return []
        design, needs = self.study.design, {r.activation: r.seeds_needed or 0 for r in undecided}
        each = listing([f"{need:,} for {self.labels[name]}" for name, need in needs.items()])
        advice = f"Seeds needed to resolve a margin of {self._margin(column)}: about {each}."
        within_reach = [name for name, need in needs.items() if need <= _MOST_SEEDS_TO_ADVISE]
        if 0 < len(within_reach) < len(needs):
            needs = {name: needs[name] for name in within_reach}
        seeds, first = max(needs.values()), design.seeds.stop
        if len(within_reach) < len(undecided):
            advice += f" Above {_MOST_SEEDS_TO_ADVISE}, a wider --margin is the better way."
        advice += (
            " Use fresh seeds, since adding seeds until a verdict appears invites a false one."
        )
        rows = [row for row in self.study.activations if row.name in needs]
        arguments, model, margin = design.arguments, column.model, self.margins[column]
        if arguments is None or not all(
            [model.argument, *(r.argument for r in [self.baseline, *rows])]
        ):
            return [f"{advice} Call again with seed={first}, seeds={seeds}."]
        words = ["fts-bench", "compare", "-m", model.argument]
        words += [word for row in rows for word in ("-a", row.argument)]
        words += ["--baseline", self.baseline.argument] * (self.baseline.name != "relu")
        words += ["--margin", f"{margin:g}"] * (margin != column.metric.margin)
        words += [*arguments, "--seed", str(first), "--seeds", str(seeds)]
        return [advice, Command(shlex.join(words))]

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

    def _findings(self) -> list[str]:
        """Names the rows. If there are many, it names the few on trial, or else only counts."""
        on_trial = [row for row in self.comparisons if row.activation in self.scores]
        rows = on_trial if len(self.comparisons) > 5 >= len(on_trial) > 0 else self.comparisons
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
                subject = listing(names) if len(rows) <= 5 else counted
                clauses.append(
                    f"{subject} {verb}{finding.format(self.baseline.label, perfect=perfect)}"
                )
        return clauses

    def rows(self) -> list[dict[str, Any]]:
        tested = {(self.study.column_of(row), row.activation): row for row in self.comparisons}
        rows = []
        for (column, activation, _), cell in zip(self.cells(), self.table, strict=True):
            names = cell.dataset, cell.model, cell.activation, self.baseline.name
            blank = Comparison(*names, column.metric.name, has_learned=cell.has_learned)
            comparison = asdict(tested.get((column, activation.name), blank))
            del comparison["seeds"]  # the column is the row's own
            for name in ("ci", "ci_90"):
                low, high = comparison.pop(name) or (None, None)
                comparison |= {f"{name}_low": low, f"{name}_high": high}
            rows.append(self.row_start(column, activation) | asdict(cell) | comparison)
        return rows

    def _about(self, column: Column) -> dict[str, Any]:
        return super()._about(column) | {"margin": self.margins[column]}

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "comparisons": [asdict(row) for row in self.comparisons],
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
                f"Test {column.metric.name} minus {self.baseline.label} ({column.metric.gap_unit})",
                [dot(row) for row in self.comparisons if column.holds(row)],
                margin,
            )
            for column, margin in self.margins.items()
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
