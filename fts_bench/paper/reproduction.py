"""The result of `reproduce`: the paper's tables and figures in our numbers, and a scorecard."""

from collections import Counter
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.paper.presets import CONVERGENCE_MODEL, CONVERGENCE_ROWS, PAPER_FTS, PAPER_RIVALS
from fts_bench.paper.rules import OUTCOMES
from fts_bench.paper.scorecard import RULES, scorecard, why_not_judged
from fts_bench.report.blocks import Block, Outcome, Table, said_once
from fts_bench.report.page import Section
from fts_bench.report.views.catalogue import shape_of
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.converge import ConvergeResult
from fts_bench.report.views.study_result import StudyResult
from fts_bench.report.views.sweep import SweepResult
from fts_bench.studies.study import Study
from fts_bench.util.phrases import listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INFERRED = " The layer widths are inferred, so a miss may be ours and not the paper's."
_TABLES = {
    2: ("dfnn-5a", (*PAPER_RIVALS, "fts:0")),
    3: ("dfnn-5", (*PAPER_RIVALS, "fts:0")),
    4: ("dfnn-5", ("fts:0", "fts:-0.05")),
}
# The title, the functions drawn and the derivatives drawn.
_FIGURES = {
    1: ("FTS at T = 0 and ReLU", ("fts:0", "relu"), ()),
    2: ("FTS and Swish", ("fts:0", "swish"), ()),
    3: ("FTS at T < 0", ("fts:-0.1", "fts:-0.2", "fts:-0.3", "fts:-0.4"), ()),
    4: ("FTS and its derivative", (PAPER_FTS,), (PAPER_FTS,)),
    5: ("The derivatives of FTS and ReLU", (), (PAPER_FTS, "relu")),
    6: ("All the functions", (PAPER_FTS, *PAPER_RIVALS), ()),
}


class ReproduceResult(SweepResult):
    """`claims` is the scorecard. It is empty unless the study follows the paper."""

    _divergence_advice = ""  # another rate would void the scorecard

    def __init__(self, study: Study, swept: list[Activation]) -> None:
        self._rows = {row.name: row for row in study.activations}
        super().__init__(study, [self._rows["relu"]], None, [swept])
        self.not_judged = why_not_judged(study)
        self.claims = [] if self.not_judged else scorecard(study)
        pair = self._part(CONVERGENCE_MODEL, CONVERGENCE_ROWS)
        self.convergence = ConvergeResult(pair, self.baseline, ())

    def _part(self, model_name: str, rows: tuple[str, ...]) -> Study:
        columns = [column for column in self.study.columns if column.model.name == model_name]
        return self.study.narrowed(columns, [self._rows[name] for name in rows])

    @property
    def _subject(self) -> str:
        return "Flatten-T Swish (arXiv 1812.06247)"

    def scorecard(self) -> list[Block]:
        if self.not_judged:
            return [f"This study does not judge the paper, because {self.not_judged}."]
        header = ["Claim", "Paper", "Measured [95% interval]", "Outcome"]
        rows = [
            [f"{c.number}. {c.claim}", c.paper, c.measured, Outcome(c.outcome)] for c in self.claims
        ]
        legend = [
            "Differences are in points, and a range is where five more of our runs would average. "
            "Intervals cover the seeds, on this test set.",
            _INFERRED,
        ]
        return [Table("Scorecard of the paper's claims", header, rows, "", (0, 1, 2, 3), legend)]

    def _table_5(self) -> Table:
        return _as_in_the_paper(self, 5, spread=False, scored=True)

    def _tables(self) -> list[Block]:
        return [*self.scorecard(), self._table_5()]

    def _table_for_print(self, scored: bool = True) -> Table:
        return self._table_5()

    def _verdicts(self, in_full: bool) -> list[Block]:
        return super()._verdicts(in_full) * (in_full or not self.claims)

    def _remarks(self, in_full: bool) -> list[str]:
        if not self.claims:
            return super()._remarks(in_full)
        # The remedies for an open row or a flattered setting would void the scorecard.
        return [*StudyResult._remarks(self, in_full), *RULES * in_full]

    def sections(self) -> list[Section]:
        *_, comparisons, _, method = super().sections()
        *functions, convergence = self.paper_figures()

        def marked(*blocks: Block) -> list[Block]:
            return said_once(self.captioned(blocks, setting=False))

        tables = (table for _, table in self._paper_tables())
        speed = [*self.convergence.ending() * (not self.study.smoke), *self.convergence._tables()]
        return [
            Section("Verdict", marked(*self.ending(), *self.scorecard(), *self._remarks(True))),
            Section("Tables", marked(*tables, *super()._verdicts(False), *self._further_tables())),
            comparisons,
            Section("Convergence", marked(*speed)),
            Section("Figures", figures=[self._figure(), convergence, *functions]),
            method,
        ]

    @property
    def conclusion(self) -> str:
        """The scorecard in one sentence. With no scorecard, what the sweep shows."""
        if self.not_judged:
            return super().conclusion
        tally = Counter(claim.outcome for claim in self.claims)
        outcomes = listing([f"{tally[word]} {word}" for word in OUTCOMES])
        return self.concluded(f"of {len(self.claims)} checks: {outcomes}")

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "claims": [asdict(claim) for claim in self.claims],
            "not_judged": self.not_judged,
            "convergence": self.convergence.to_json()["convergence"],
        }

    def _paper_tables(self) -> list[tuple[CompareResult, Table]]:
        """Tables 2 to 5, each with the part of the study that it shows."""
        tables: list[tuple[CompareResult, Table]] = []
        for number, (model, names) in _TABLES.items():
            part = self._part(model, names)
            rivals = [row for row in part.activations if row.name in PAPER_RIVALS]
            result = CompareResult(part, part.activations[:1], None, rivals)
            tables.append((result, _as_in_the_paper(result, number)))
        return [*tables, (self, self._table_5())]

    def paper_tables(self) -> list[list[Block]]:
        """Each to stand alone, with its caption and notes."""
        return [part.standing_alone(table) for part, table in self._paper_tables()]

    def paper_figures(self) -> list["Figure"]:
        """Figs. 1 to 7."""
        from fts_bench.report.plots import Panel, captioned, line_chart

        figures = []
        for number, (title, functions, derivatives) in _FIGURES.items():
            panels = [
                Panel("", "x", axis, [shape_of(self._rows[name])[kind] for name in names])
                for kind, (axis, names) in enumerate([("f(x)", functions), ("f′(x)", derivatives)])
                if names
            ]
            figures.append(captioned(line_chart(panels), f"Fig. {number}: {title}."))
        last = self.convergence.plot()
        last.set_label(f"Fig. 7: {last.get_label()}")
        return [*figures, last]


def _as_in_the_paper(result: CompareResult, number: int, **layout: bool) -> Table:
    """Such a table is copied on its own, so it says whose numbers it holds."""
    table = result.main_table(**layout)
    title = f"The paper's Table {number}, rerun: t{table.title[1:]}"
    return replace(table, title=title, legend=(*table.legend, _INFERRED))
