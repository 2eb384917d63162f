"""The result of `reproduce`: the FTS paper's tables and figures with our numbers, and a scorecard.

The paper is Chieng et al. 2018, on Flatten-T Swish (FTS). `fts:-0.2` names FTS at the threshold
T = -0.2. One study trains the paper's existing activations (the *rivals*) and FTS at every
threshold, on all five of its networks. Table 5 shows that whole sweep. The other tables, and the
learning curves of Fig. 7, each show a part of it. `scorecard.py` judges the paper's claims.
"""

from collections import Counter
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from fts_bench.core.activation import Activation
from fts_bench.paper.presets import CONVERGENCE_MODEL, CONVERGENCE_ROWS, PAPER_FTS, PAPER_RIVALS
from fts_bench.paper.scorecard import RULES_IN_WORDS, scorecard, why_not_judged
from fts_bench.report.blocks import Block, Cell, Notes, Section, Table
from fts_bench.report.views.catalogue import shape_of
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.converge import ConvergeResult
from fts_bench.report.views.study_result import StudyResult, framed, standing_alone
from fts_bench.report.views.sweep import SweepResult
from fts_bench.report.wording.setting import methods, statistical_test
from fts_bench.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTHS_NOTE = "The layer widths are inferred, so a miss may be ours and not the paper's."


class _PaperTable(NamedTuple):
    number: int
    model: str
    activations: tuple[str, ...]  # the first is the baseline


class _PaperFigure(NamedTuple):
    number: int
    title: str
    functions: tuple[str, ...] = ()  # the activations to draw
    derivatives: tuple[str, ...] = ()  # the activations whose derivatives to draw


_SINGLE_MODEL_TABLES = (
    _PaperTable(2, "dfnn-5a", (*PAPER_RIVALS, "fts:0")),
    _PaperTable(3, "dfnn-5", (*PAPER_RIVALS, "fts:0")),
    _PaperTable(4, "dfnn-5", ("fts:0", "fts:-0.05")),
)
_FUNCTION_FIGURES = (
    _PaperFigure(1, "FTS at T = 0 and ReLU", functions=("fts:0", "relu")),
    _PaperFigure(2, "FTS and Swish", functions=("fts:0", "swish")),
    _PaperFigure(3, "FTS at T < 0", functions=("fts:-0.1", "fts:-0.2", "fts:-0.3", "fts:-0.4")),
    _PaperFigure(4, "FTS and its derivative", functions=(PAPER_FTS,), derivatives=(PAPER_FTS,)),
    _PaperFigure(5, "The derivatives of FTS and ReLU", derivatives=(PAPER_FTS, "relu")),
    _PaperFigure(6, "All the functions", functions=(PAPER_FTS, *PAPER_RIVALS)),
)


class ReproduceResult(StudyResult):
    """What `fts_bench.reproduce` returns.

    `claims` has the lines of the scorecard. It is empty if the study departs from the paper, and
    `not_judged` then says how. `sweep` and `convergence` are the results that the commands `sweep`
    and `converge` would give. `table`, `comparisons`, `overall`, `best` and `scores` are the
    sweep's.
    """

    def __init__(self, study: Study, fts_settings: list[Activation]) -> None:
        super().__init__(study)
        relu = study.activation("relu")
        self.sweep = SweepResult(study, [relu], None, [fts_settings])
        self.table = self.sweep.table
        self.comparisons = self.sweep.comparisons
        self.overall = self.sweep.overall
        self.best = self.sweep.best
        self.scores = self.sweep.scores

        convergence_study = self._part_of_study(CONVERGENCE_MODEL, CONVERGENCE_ROWS)
        self.convergence = ConvergeResult(convergence_study, relu, ())
        self.not_judged = why_not_judged(study)
        self.claims = [] if self.not_judged else scorecard(study)

    # The paper's tables and figures

    def scorecard(self) -> Block:
        """Return the scorecard as a table, or a note that says why there is none."""
        if self.not_judged:
            return Notes([f"This study does not judge the paper, because {self.not_judged}."])
        header = ["Claim", "Paper", "Measured [95% interval]", "Outcome"]
        rows = [
            [
                Cell(f"{claim.number}. {claim.claim}"),
                Cell(claim.paper),
                Cell(claim.measured),
                Cell(verdict=claim.outcome),
            ]
            for claim in self.claims
        ]
        notes = [
            "Differences are in points. A range is where five more of our runs would average.",
            "Intervals cover the seeds, on this test set.",
            _WIDTHS_NOTE,
        ]
        title = "Scorecard of the paper's claims"
        return Table(title, header, rows, prose=(0, 1, 2, 3), notes=notes)

    def documents(self) -> list[tuple[list[Block], str]]:
        """Return the scorecard and Tables 2 to 5, each for a file of its own.

        Each comes as its blocks, with their captions, and a paragraph on the methods.
        """
        documents = [(framed(self.study, [self.scorecard()]), self.methods)]
        for part, table in self._paper_tables():
            documents.append((standing_alone(part, [table]), methods(part)))
        return documents

    def paper_figures(self) -> list["Figure"]:
        """Return Figs. 1 to 7: six plots of the activations, and then the learning curves."""
        figures = [self._function_figure(figure) for figure in _FUNCTION_FIGURES]
        learning_curves = self.convergence.plot()
        learning_curves.set_label(f"Fig. 7: {learning_curves.get_label()}")
        return [*figures, learning_curves]

    def _function_figure(self, figure: _PaperFigure) -> "Figure":
        from fts_bench.report.render.plots import Panel, captioned, line_chart  # slow to import

        # `shape_of` returns two lines: the function and its derivative.
        panels = []
        if figure.functions:
            lines = [shape_of(self.study.activation(name))[0] for name in figure.functions]
            panels.append(Panel("", "x", "f(x)", lines))
        if figure.derivatives:
            lines = [shape_of(self.study.activation(name))[1] for name in figure.derivatives]
            panels.append(Panel("", "x", "f′(x)", lines))
        return captioned(line_chart(panels), f"Fig. {figure.number}: {figure.title}.")

    def _paper_tables(self) -> list[tuple[Study, Table]]:
        """Return Tables 2 to 5, each with the part of the study that it shows."""
        tables = []
        for number, model, activations in _SINGLE_MODEL_TABLES:
            part = self._part_of_study(model, activations)
            baseline = part.activations[0]
            rivals = [rival for rival in part.activations if rival.name in PAPER_RIVALS]
            comparison = CompareResult(part, [baseline], None, rivals)
            tables.append((part, _as_paper_table(comparison, number)))
        tables.append((self.study, self._table_5()))
        return tables

    def _table_5(self) -> Table:
        return _as_paper_table(self.sweep, 5)

    def _verdict_tables(self, in_full: bool) -> list[Block]:
        """Return the sweep's tables, except its first, which we show as Table 5."""
        return self.sweep.tables(in_full)[1:]

    def _rules_note(self) -> Notes:
        return Notes(RULES_IN_WORDS if self.claims else ())

    def _part_of_study(self, model: str, activation_names: tuple[str, ...]) -> Study:
        tasks = [task for task in self.study.tasks if task.model.name == model]
        activations = [self.study.activation(name) for name in activation_names]
        return self.study.narrowed(tasks, activations)

    # The parts from which `StudyResult` builds the terminal's output and the exports

    @property
    def _subject(self) -> str:
        return "Flatten-T Swish (arXiv 1812.06247)"

    def answer(self) -> list[str]:
        """Return the scorecard in one sentence or, if there is none, what the sweep found."""
        if self.not_judged:
            return self.sweep.answer()
        counts = Counter(claim.outcome for claim in self.claims)
        return [
            f"Of {len(self.claims)} checks on the paper's claims: "
            f"{counts['reproduced']} reproduced, {counts['not reproduced']} not reproduced and "
            f"{counts['inconclusive']} inconclusive."
        ]

    def tables(self, in_full: bool) -> list[Block]:
        """Return the tables for the terminal. `in_full` is --details."""
        if in_full:
            table_5 = replace(self._table_5(), compact=None)  # never its shortened form
            return [self.scorecard(), self._rules_note(), table_5, *self._verdict_tables(in_full)]
        if self.claims:
            return [self.scorecard(), self._table_5()]
        return [self.scorecard(), self._table_5(), *self._verdict_tables(in_full)]

    def sections(self) -> list[Section]:
        """Return the sections of the HTML report."""
        study = self.study
        verdict = [self.ending(), self.scorecard(), self._rules_note()]
        tables: list[Block] = [table for _, table in self._paper_tables()]
        tables.append(self._remarks(in_full=True))
        details = self._verdict_tables(in_full=True)

        convergence: list[Block] = []
        if not study.smoke:  # a smoke test, on a tiny sample of the data, draws no conclusion
            convergence.append(Notes(self.convergence.answer()))
        convergence += self.convergence.timing_tables()

        *function_figures, learning_curves = self.paper_figures()
        # `framed` puts the study's settings under the first table, unless `captioned` is off.
        return [
            Section("Verdict", framed(study, verdict)),
            Section("Tables", framed(study, tables, captioned=False)),
            Section("Details", framed(study, details, captioned=False), folded=True),
            Section("Convergence", framed(study, convergence, captioned=False)),
            Section("Figures", figures=[self._figure(), learning_curves, *function_figures]),
            Section("Methods", [Notes([self.methods]), self.origin]),
        ]

    def rows(self) -> list[dict[str, Any]]:
        return self.sweep.rows()

    def to_json(self) -> dict[str, Any]:
        return {
            **self.sweep.to_json(),
            **self.origin.to_json(),
            "conclusion": self.conclusion or None,
            "claims": [asdict(claim) for claim in self.claims],
            "not_judged": self.not_judged,
            "convergence": self.convergence.arrival_records(),
        }

    def _tables_for_print(self) -> list[Table]:
        return [self._table_5()]

    def _figure(self) -> "Figure":
        return self.sweep.plot()

    def _advice(self) -> list[str]:
        # The usual advice is to change the settings, but these are meant to be the paper's.
        return []

    def _explains_faults(self) -> bool:
        # A scorecard already says where runs diverged.
        return not self.claims

    def _analysis(self) -> list[str]:
        return statistical_test(self.sweep.findings)


def _as_paper_table(result: CompareResult, number: int) -> Table:
    """Return the result's main table, labelled so that nobody takes it for the paper's own."""
    table = result.main_table().framed(f"The paper's Table {number}, rerun: ", ())
    notes = [*table.notes, _WIDTHS_NOTE]
    compact = table.compact  # its shortened form, for a narrow terminal
    if compact:
        compact = replace(compact, notes=notes)
    return replace(table, notes=notes, compact=compact)
