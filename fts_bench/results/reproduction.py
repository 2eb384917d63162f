"""The result of `reproduce`: the paper's tables and figures in our numbers, and a scorecard."""

import base64
import html
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fts_bench.activations.activation import Activation
from fts_bench.activations.catalogue import PAPER_FTS, PAPER_RIVALS
from fts_bench.analysis.claims import CONVERGENCE_MODEL, scorecard, why_not_judged
from fts_bench.files import write_text
from fts_bench.options import USUAL_MARGIN
from fts_bench.phrases import count
from fts_bench.report.blocks import Block, Table
from fts_bench.results.comparison import CompareResult
from fts_bench.results.convergence import ConvergeResult
from fts_bench.results.functions import shape_of
from fts_bench.results.thresholds import SweepResult
from fts_bench.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONVERGENCE_ROWS = ("relu", PAPER_FTS)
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
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: auto; padding: 1rem }}
table {{ border-collapse: collapse; display: block; overflow: auto }}
th, td {{ padding: .2rem .7rem; border-bottom: 1px solid #ddd }}
td[style] {{ white-space: nowrap }}
h3 {{ margin: 2rem 0 0 }} small {{ color: #555 }} pre {{ white-space: pre-wrap }}
img {{ max-width: 100%; zoom: .5 }}
summary {{ cursor: pointer; margin: 1rem 0 }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


class ReproduceResult(SweepResult):
    """`claims` is the scorecard. It is empty unless the study follows the paper."""

    def __init__(self, study: Study, swept: list[Activation]) -> None:
        self._rows = {row.name: row for row in study.activations}
        super().__init__(study, self._rows["relu"], USUAL_MARGIN, [swept])
        self.not_judged = why_not_judged(study)
        self.claims = [] if self.not_judged else scorecard(study)
        pair = self._part(CONVERGENCE_MODEL, CONVERGENCE_ROWS)
        self.convergence = ConvergeResult(pair, self.baseline, ())

    def _part(self, model_name: str, rows: tuple[str, ...]) -> Study:
        models = [model for model in self.study.models if model.name == model_name]
        return self.study.narrowed(models, [self._rows[name] for name in rows])

    def scorecard(self) -> list[Block]:
        if self.not_judged:
            return [f"This study does not judge the paper, because {self.not_judged}."]
        header = ["Claim", "Paper", "Measured [95% interval]", "Outcome"]
        rows = [[f"{c.number}. {c.claim}", c.paper, c.measured, c.outcome] for c in self.claims]
        return [
            Table("Scorecard of the paper's claims", header, rows, self.setting(), (0, 1, 2, 3)),
            "Differences are in points. The layer widths are inferred, not stated by the paper, so "
            "a miss may be ours and not the paper's. Intervals cover the seeds, on this test set.",
            "The paper's figures are means of a few runs too. So a figure counts against the paper "
            "only outside the range in which five more of our runs would average, which is wider "
            "than the interval shown. A difference is reproduced only if its sign is established.",
        ]

    def _table_5(self) -> list[Block]:
        return self.accuracy_table("Table 5. Test accuracy (%)", spread=False, scored=True)

    def blocks(self) -> list[Block]:
        tally = Counter(claim.outcome for claim in self.claims)
        outcomes = ", ".join(f"{number} {outcome}" for outcome, number in tally.items())
        scope = f"On {self.data_title} after {count(self.study.options.epochs, 'epoch')}"
        conclusion = f"{scope}, of {len(self.claims)} checks: {outcomes}." if tally else ""
        return [*self.scorecard(), *self._table_5(), *self.details(), *self.ending(conclusion)]

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "claims": [asdict(claim) for claim in self.claims],
            "not_judged": self.not_judged,
            "convergence": self.convergence.to_json()["convergence"],
        }

    def _tables(self) -> dict[int, list[Block]]:
        tables = {}
        for number, (model, names) in _TABLES.items():
            part = self._part(model, names)
            rivals = [row for row in part.activations if row.name in PAPER_RIVALS]
            result = CompareResult(part, part.activations[0], USUAL_MARGIN, rivals)
            tables[number] = result.accuracy_table(f"Table {number}. Test accuracy (%)")
        return tables | {5: self._table_5()}

    def _figures(self) -> dict[str, "Figure"]:
        from fts_bench.report.plots import Panel, line_chart

        figures = {}
        for number, (title, functions, derivatives) in _FIGURES.items():
            panels = [
                Panel("", "x", axis, [shape_of(self._rows[name])[kind] for name in names])
                for kind, (axis, names) in enumerate([("f(x)", functions), ("f′(x)", derivatives)])
                if names
            ]
            figures[f"fig-{number}"] = line_chart(panels, f"Fig. {number}. {title}")
        return figures | {"fig-7": self.convergence.plot(), "thresholds": self.plot()}

    def write_folder(self, folder: Path) -> None:
        from fts_bench.report import documents, plots

        write_text(folder / "runs.json", self.to_text("json"))
        write_text(folder / "runs.csv", documents.csv_text(self.run_rows()))
        tables = self._tables()
        texts = {f"table-{number}": blocks for number, blocks in tables.items()}
        for name, blocks in (texts | {"scorecard": self.scorecard()}).items():
            write_text(folder / f"{name}.md", documents.markdown(blocks))
            write_text(folder / f"{name}.tex", documents.latex(blocks))
        images = {}
        for name, figure in self._figures().items():
            for suffix in ("pdf", "png"):
                plots.save(figure, folder / f"{name}.{suffix}")
            encoded = base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
            about = html.escape(figure.get_suptitle())
            images[name] = f'<img alt="{about}" src="data:image/png;base64,{encoded}">'
        fragment = documents.html_fragment
        verdicts = self.verdicts()
        sections = [
            fragment([*self.scorecard(), *self.details(), *self.ending()]),
            "<h2>Accuracy</h2>",
            *map(fragment, [*tables.values(), self.best_table()]),
            images.pop("thresholds"),
            f"<details><summary>Each row against ReLU</summary>{fragment(verdicts)}</details>"
            * bool(verdicts),
            "<h2>Convergence (Fig. 7)</h2>",
            images.pop("fig-7"),
            fragment(self.convergence.blocks()),
            "<h2>The functions</h2>",
            *images.values(),
        ]
        title = html.escape(self.titled(f"Flatten-T Swish (arXiv 1812.06247) on {self.data_title}"))
        write_text(folder / "report.html", _PAGE.format(title=title, body="\n".join(sections)))
