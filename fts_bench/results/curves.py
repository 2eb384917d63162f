"""Learning curves, averaged over seeds."""

from typing import TYPE_CHECKING

import numpy as np

from fts_bench.records import RunRecord
from fts_bench.results.trained import StudyResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEASURES = {
    "train_loss": "Training loss",
    "train_accuracy": "Training accuracy (%)",
    "test_accuracy": "Test accuracy (%)",
}


def curves(runs: list[RunRecord], measure: str) -> tuple[list[float], np.ndarray]:
    """The epochs, and the values as [epoch, seed]. They end where the first run diverges."""
    shared = list(zip(*(run.history for run in runs), strict=False))
    values = np.array([[getattr(point, measure) for point in points] for points in shared])
    return [points[0].epoch for points in shared], values


def curve_figure(result: StudyResult, title: str, measures: list[str], zoom: bool) -> "Figure":
    from fts_bench.report.plots import Line, Panel, line_chart

    study, panels = result.study, []
    for model in study.models:
        for measure in measures:
            lines = []
            for activation in study.activations:
                runs = study.runs(model, activation)
                epochs, values = curves(runs, measure)
                label = activation.label + " (diverged)" * any(r.status != "ok" for r in runs)
                if epochs:
                    band = values.min(axis=1), values.max(axis=1)
                    lines.append(Line(label, epochs, values.mean(axis=1), band))
            # The first climb from chance would squeeze all that follows into a sliver.
            floors = [line.y[len(line.y) // 16] for line in lines]
            bottom = min(floors) if zoom and floors and min(len(x.y) for x in lines) >= 32 else None
            panels.append(Panel(model.label, "Epoch", MEASURES[measure], lines, bottom))
    bands = "; bands span the seeds" if len(study.seeds) > 1 else ""
    return line_chart(panels, f"{result.titled(title)}{bands}\n{result.setting()}", len(measures))
