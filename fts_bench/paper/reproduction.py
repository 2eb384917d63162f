"""The result of `reproduce`: the paper's tables and figures in our numbers, and a scorecard."""

from collections import Counter
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.paper.presets import CONVERGENCE_MODEL, CONVERGENCE_ROWS, PAPER_FTS, PAPER_RIVALS
from fts_bench.paper.scorecard import RULES, scorecard, why_not_judged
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

_INFERRED = "The layer widths are inferred, so a miss may be ours and not the paper's."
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


class ReproduceResult(StudyResult):
    """`claims` is the scorecard, which is empty unless the study follows the paper. `table`,
    `comparisons`, `overall` and `best` are those of its sweep."""

    def __init__(self, study: Study, swept: list[Activation]) -> None:
        super().__init__(study)
        relu = study.activation("relu")
        self.sweep = sweep = SweepResult(study, [relu], None, [swept])
        self.table, self.comparisons, self.overall = sweep.table, sweep.comparisons, sweep.overall
        self.best, self.scores = sweep.best, sweep.scores
        self.convergence = ConvergeResult(self._part(CONVERGENCE_MODEL, CONVERGENCE_ROWS), relu, ())
        self.not_judged = why_not_judged(study)
        self.claims = [] if self.not_judged else scorecard(study)

    def _part(self, model: str, names: tuple[str, ...]) -> Study:
        tasks = [task for task in self.study.tasks if task.model.name == model]
        return self.study.narrowed(tasks, list(map(self.study.activation, names)))

    @property
    def _subject(self) -> str:
        return "Flatten-T Swish (arXiv 1812.06247)"

    def scorecard(self) -> Block:
        if self.not_judged:
            return Notes([f"This study does not judge the paper, because {self.not_judged}."])
        header = ["Claim", "Paper", "Measured [95% interval]", "Outcome"]
        rows = []
        for claim in self.claims:
            texts = f"{claim.number}. {claim.claim}", claim.paper, claim.measured
            rows.append([*map(Cell, texts), Cell(verdict=claim.outcome)])
        notes = [
            "Differences are in points. A range is where five more of our runs would average.",
            "Intervals cover the seeds, on this test set.",
            _INFERRED,
        ]
        return Table("Scorecard of the paper's claims", header, rows, (0, 1, 2, 3), notes=notes)

    def tables(self, in_full: bool) -> list[Block]:
        _, *verdicts = self.sweep.tables(in_full)
        table_5 = _as_in_the_paper(self.sweep, 5)
        if in_full:
            rules = Notes(RULES if self.claims else ())
            return [self.scorecard(), rules, replace(table_5, compact=None), *verdicts]
        return [self.scorecard(), table_5, *([] if self.claims else verdicts)]

    def _tables_for_print(self) -> list[Table]:
        return [_as_in_the_paper(self.sweep, 5)]

    def _advice(self) -> list[str]:
        """None, since another learning rate or more seeds would void the scorecard."""
        return []

    def _explains_faults(self) -> bool:
        return not self.claims

    def _analysis(self) -> list[str]:
        return statistical_test(self.sweep.findings)

    def answer(self) -> list[str]:
        """The scorecard in one sentence. With no scorecard, what the sweep shows."""
        if self.not_judged:
            return self.sweep.answer()
        tally = Counter(claim.outcome for claim in self.claims)
        return [
            f"Of {len(self.claims)} checks on the paper's claims: "
            f"{tally['reproduced']} reproduced, {tally['not reproduced']} not reproduced and "
            f"{tally['inconclusive']} inconclusive."
        ]

    def sections(self) -> list[Section]:
        study = self.study
        *functions, convergence = self.paper_figures()
        tables = [table for _, table in self._paper_tables()]
        _, *verdicts = self.sweep.tables(in_full=True)
        speed: list[Block] = list(self.convergence.timing_tables())
        if not study.smoke:
            speed.insert(0, Notes(self.convergence.answer()))
        rules = Notes(RULES if self.claims else ())
        return [
            Section("Verdict", framed(study, [self.ending(), self.scorecard(), rules])),
            Section("Tables", framed(study, [*tables, self._remarks(True)], captioned=False)),
            Section("Details", framed(study, verdicts, captioned=False), folded=True),
            Section("Convergence", framed(study, speed, captioned=False)),
            Section("Figures", figures=[self._figure(), convergence, *functions]),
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

    def _paper_tables(self) -> list[tuple[Study, Table]]:
        """Tables 2 to 5, each with the part of the study that it shows."""
        tables = []
        for number, (model, names) in _TABLES.items():
            part = self._part(model, names)
            rivals = [each for each in part.activations if each.name in PAPER_RIVALS]
            result = CompareResult(part, part.activations[:1], None, rivals)
            tables.append((part, _as_in_the_paper(result, number)))
        return [*tables, (self.study, _as_in_the_paper(self.sweep, 5))]

    def documents(self) -> list[tuple[list[Block], str]]:
        """The scorecard and Tables 2 to 5, each to stand alone, and each with its methods."""
        documents = [(framed(self.study, [self.scorecard()]), self.methods)]
        for part, table in self._paper_tables():
            documents.append((standing_alone(part, [table]), methods(part)))
        return documents

    def _figure(self) -> "Figure":
        return self.sweep.plot()

    def paper_figures(self) -> list["Figure"]:
        """Figs. 1 to 7."""
        from fts_bench.report.render.plots import Panel, captioned, line_chart

        figures = []
        for number, (title, functions, derivatives) in _FIGURES.items():
            values = [shape_of(self.study.activation(name))[0] for name in functions]
            slopes = [shape_of(self.study.activation(name))[1] for name in derivatives]
            panels = [Panel("", "x", "f(x)", values), Panel("", "x", "f′(x)", slopes)]
            figure = line_chart([panel for panel in panels if panel.lines])
            figures.append(captioned(figure, f"Fig. {number}: {title}."))
        last = self.convergence.plot()
        last.set_label(f"Fig. 7: {last.get_label()}")
        return [*figures, last]


def _as_in_the_paper(result: CompareResult, number: int) -> Table:
    """Such a table is copied on its own, so it says whose numbers it holds."""
    table = result.main_table().framed(f"The paper's Table {number}, rerun: ", ())
    notes = [*table.notes, _INFERRED]
    compact = table.compact and replace(table.compact, notes=notes)
    return replace(table, notes=notes, compact=compact)
