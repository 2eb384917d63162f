"""The tables of --layers: each activation layer before training and after it.

A *probe* measures all of a run's layers after one step. A *measure* is one of the five numbers that
it gives for a layer. A *task* is a network with its data.
"""

from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from fts_bench.core.activation import Activation
from fts_bench.core.records import NEGLIGIBLE_SLOPE, RunRecord
from fts_bench.report.blocks import Cell, Table
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.util.phrases import count

# The fields of `LayerState`, with their headings.
MEASURES = {
    "flat_units": "Flat units",
    "flat_pairs": "Flat pairs",
    "output_mean": "Output mean",
    "output_std": "Output spread",
    "gradient_norm": "Gradient norm",
}
PERCENTAGES = ("flat_units", "flat_pairs")
DEFINITIONS = (
    f"A slope is negligible if it is under {NEGLIGIBLE_SLOPE:.0%} of the activation's steepest "
    "near 0. "
    "Flat units have such a slope on every example. Flat pairs count each unit on each example. "
    "The spread is a standard deviation. The gradient is of one example's loss, at the layer's "
    "input."
)
_MOST_LAYERS = 8  # more of them wait for --details


@dataclass(frozen=True)
class MeanLayers:
    """One activation's probes on one task, averaged over seeds.

    Seeds that diverged are left out. If all did, the probes end before the first divergence.
    """

    activation: Activation
    runs: list[RunRecord]  # those that are averaged
    seeds: int  # with those that are left out
    before_gate: bool = False  # whether the network multiplies these outputs by a second projection

    @property
    def label(self) -> str:
        """The heading of these layers."""
        label = self.activation.label
        return f"{label}, before its gate" if self.before_gate else label

    @property
    def all_diverged(self) -> bool:
        return self.runs[0].status == "diverged"

    @property
    def steps(self) -> list[int]:
        shortest = min((run.layer_history for run in self.runs), key=len)
        return [probe.step for probe in shortest]

    @property
    def depth(self) -> int:
        """The number of layers that every probe has."""
        return min(len(probe.layers) for run in self.runs for probe in run.layer_history)

    def series(self, layer: int, measure: str) -> list[float | None]:
        """Return the mean at each of `steps`, or None where a seed has none. `layer` is from 0."""
        means = []
        for probes in zip(*(run.layer_history for run in self.runs), strict=False):
            values = [getattr(probe.layers[layer], measure) for probe in probes]
            means.append(None if None in values else fmean(values))
        return means

    @property
    def caveat(self) -> str:
        """What divergence did to these means, or "" if no seed diverged."""
        label = self.activation.label
        if self.all_diverged:
            return f"{label} diverged, so its layers end at step {self.steps[-1]:,}."
        if left_out := self.seeds - len(self.runs):
            return f"The layers of {label} leave out {count(left_out, 'seed')} that diverged."
        return ""


def mean_layers(study: Study) -> dict[StudyTask, list[MeanLayers]]:
    """Return each task's activations with their probes. It is empty without --layers."""
    by_task: dict[StudyTask, list[MeanLayers]] = {}
    for task, activation, runs in study.cells():
        if runs and all(run.layer_history for run in runs):
            finished = [run for run in runs if run.status == "ok"]
            before_gate = activation.gated or task.model.gates_every_activation
            layers = MeanLayers(activation, finished or runs, len(runs), before_gate)
            by_task.setdefault(task, []).append(layers)
    return by_task


def probe_note(activations: list[MeanLayers]) -> str:
    """Return the sentences that say what these layers were measured on."""
    examples = activations[0].runs[0].layer_history[0].examples
    note = f"Layers are measured on the same {count(examples, 'test example')}"
    note += ", without dropout." if activations[0].runs[0].protocol.dropout else "."
    if any(layers.seeds > 1 for layers in activations):
        note += " Values are means over seeds."
    if any(layers.before_gate for layers in activations):
        note += (
            " A gated block is measured before its product, so those outputs are not what the next "
            "layer gets."
        )
    return note


class _Column(NamedTuple):
    heading: str
    layers: MeanLayers
    measure: str


def _columns_by_subject(activations: list[MeanLayers]) -> dict[str, list[_Column]]:
    """Return each table's columns, under the start of its title."""
    if len(activations) == 1:
        (only,) = activations
        columns = [_Column(heading, only, measure) for measure, heading in MEASURES.items()]
        return {f"Layers of {only.label}": columns}
    return {
        heading: [_Column(layers.label, layers, measure) for layers in activations]
        for measure, heading in MEASURES.items()
    }


def layer_tables(study: Study, in_full: bool) -> list[Table]:
    """Return a table for each measure, with a row for each layer and a column for each activation.

    A lone activation gets one table, with a column for each measure.
    """
    tables = []
    for task, activations in mean_layers(study).items():
        depth = max(layers.depth for layers in activations)
        shown = range(depth) if in_full else _evenly_spaced(depth)
        notes = [DEFINITIONS, probe_note(activations)]
        notes += [layers.caveat for layers in activations if layers.caveat]
        if len(shown) < depth:
            notes.append(f"Shown are {len(shown)} of {depth} layers. --details has them all.")

        subjects = _columns_by_subject(activations)
        where = f" on {task.label}" if len(study.tasks) > 1 else ""
        for number, (subject, columns) in enumerate(subjects.items(), 1):
            header = ["Layer", *(column.heading for column in columns)]
            rows = []
            for layer in shown:
                changes = [_change(column.layers, layer, column.measure) for column in columns]
                rows.append([Cell(str(layer + 1)), *changes])
            title = f"{subject}{where}, before → after training"
            is_last = number == len(subjects)
            tables.append(Table(title, header, rows, prose=(), notes=notes if is_last else ()))
    return tables


def _evenly_spaced(depth: int) -> list[int]:
    """Return the layers for a summary, which include the first and the last."""
    gaps = _MOST_LAYERS - 1
    return sorted({round(n * (depth - 1) / gaps) for n in range(_MOST_LAYERS)})


def _change(layers: MeanLayers, layer: int, measure: str) -> Cell:
    if layer >= layers.depth:
        return Cell()
    series = layers.series(layer, measure)
    before, after = _spell(series[0], measure), _spell(series[-1], measure)
    return Cell(f"{before} → {after}" if len(series) > 1 else before)


def _spell(value: float | None, measure: str) -> str:
    """Return a whole percentage, or else two significant figures in few characters."""
    if value is None:
        return "n/a"
    if measure in PERCENTAGES:
        return f"{value:.0f}%"
    if 10 <= abs(value) < 10_000 or value == 0:
        return f"{value:.0f}"
    if 0.001 <= abs(value) < 10:
        return f"{value:#.2g}".rstrip(".")
    digits, exponent = f"{value:.1e}".split("e")
    return f"{digits}e{int(exponent)}"
