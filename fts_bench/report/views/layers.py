"""The figure and the CSV columns of --layers. `tables/layers.py` has its tables and terms."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fts_bench.core.metric import Metric
from fts_bench.report.tables.layers import (
    DEFINITIONS,
    MEASURES,
    PERCENTAGES,
    MeanLayers,
    mean_layers,
    probe_note,
)
from fts_bench.report.views.curves import curves, points_on_subset, subset_notes, time_unit
from fts_bench.report.views.study_result import captioned_figure
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fts_bench.report.render.layer_grid import Grid


def layer_columns(layers: MeanLayers) -> dict[str, Any]:
    """Return each layer's measures before and after training, as fields for a line of CSV."""
    fields: dict[str, Any] = {"layers_seeds": len(layers.runs), "layers_end_step": layers.steps[-1]}
    for layer in range(layers.depth):
        for measure in MEASURES:
            series = layers.series(layer, measure)
            fields[f"layer_{layer + 1}_{measure}_start"] = series[0]
            fields[f"layer_{layer + 1}_{measure}_end"] = series[-1]
    return fields


def layers_figure(
    study: Study, curves_of: Callable[[Metric], dict[str, str]] = lambda metric: {}
) -> "Figure":
    """Return a figure of every layer through training.

    `curves_of` gives the learning curves to draw above the layers, each with its heading.
    """
    from fts_bench.report.render.layer_grid import layer_chart

    grids, notes = [], []
    for task, activations in mean_layers(study).items():
        grids.append(_grid(study, task, activations, curves_of(task.metric)))
        notes.append(probe_note(activations))
        notes += [layers.caveat for layers in activations if layers.caveat]
    if on_subsets := subset_notes(study.records):
        notes += [*on_subsets, "Hollow markers are on the subset."]
    caption = " ".join(["Each layer through training.", DEFINITIONS, *dict.fromkeys(notes)])
    return captioned_figure(study, layer_chart(grids), caption)


def _grid(
    study: Study, task: StudyTask, activations: list[MeanLayers], learning_curves: dict[str, str]
) -> "Grid":
    from fts_bench.report.render.layer_grid import Grid, GridColumn, GridRow, Series

    unit, per_epoch = time_unit(study, task)
    panels: list[list[Series]]
    rows = []
    for measure, heading in learning_curves.items():
        panels = []
        for layers in activations:
            epochs, values = curves(layers.runs, measure)
            panels.append([((epochs * per_epoch).tolist(), values.mean(axis=1).tolist())])
        on_subset = [points_on_subset(layers.runs, measure) for layers in activations]
        rows.append(GridRow(heading, panels, by_layer=False, on_subset=on_subset))
    for measure, heading in MEASURES.items():
        panels = []
        for layers in activations:
            times = [step * per_epoch / layers.runs[0].steps_per_epoch for step in layers.steps]
            panels.append([(times, layers.series(layer, measure)) for layer in range(layers.depth)])
        rows.append(GridRow(heading, panels, is_percentage=measure in PERCENTAGES))

    title = task.label if len(study.tasks) > 1 else ""
    columns = [GridColumn(_title(layers), layers.all_diverged) for layers in activations]
    return Grid(title, unit.capitalize(), columns, rows)


def _title(layers: MeanLayers) -> str:
    """Return the activation's label, with any divergence, since a figure may be copied alone."""
    label, finished = layers.label, len(layers.runs)
    if layers.all_diverged:
        return f"{label}, until it diverged (own scale)"
    if finished < layers.seeds:
        return f"{label}, the {finished} of {layers.seeds} seeds that finished"
    return label
