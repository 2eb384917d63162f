"""The final values of activations' trainable parameters, such as PReLU's slope, by layer.

A run's record has only a flat list of values for each layer. This module names them again.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from fts_bench.core.activation import Activation
from fts_bench.core.records import RunRecord
from fts_bench.core.run import RunSpec
from fts_bench.report.blocks import Cell, Table
from fts_bench.report.numbers import mean_cell
from fts_bench.studies.study import Study

# A short vector in the user's code holds coefficients, each with its own meaning.
_MOST_LISTED = 8
# One layer's values, by the parameter's name.
Layer = dict[str, float | list[float]]


def learned_tables(study: Study) -> list[Table]:
    """Return a table of their means over seeds, or no table if no parameter is trainable."""
    rows = []
    for task, activation, runs in study.cells():
        if not all(run.learned for run in runs):
            continue
        for (layer, name), values in _by_name(study, activation, runs).items():
            names = map(Cell, (activation.label, task.label, str(layer), name))
            rows.append([*names, mean_cell(values, "{:.3f}".format)])
    if not rows:
        return []
    header = ["Activation", "Task", "Layer", "Parameter", "Learned value"]
    return [Table("Learned parameters of the activation", header, rows, prose=(0, 1, 3))]


def learned_parameters(study: Study, record: RunRecord) -> list[Layer]:
    """Return a run's learned values for each layer, by the parameter's name."""
    if not record.learned:
        return []
    activation = study.activation(record.activation)
    if activation.is_formula:
        return [_of_formula(activation, values) for values in record.learned]
    task = study.task_of(record)
    run = RunSpec(task.model, activation, task.objective, record.protocol, record.seed)
    return _of_code(run, record.learned)


def _of_formula(activation: Activation, values: list[float]) -> Layer:
    # A per-layer parameter has one value, and a per-unit one has a value for each unit. So the
    # number of values tells the layer's width, even in a user's network.
    per_layer = activation.learning.count("layer")
    per_unit = activation.learning.count("unit")
    width = (len(values) - per_layer) // max(per_unit, 1)
    sizes: dict[str, int | None] = {}
    for parameter in activation.parameters:
        if parameter.learning != "fixed":
            sizes[parameter.name] = width if parameter.learning == "unit" else None
    return _named(sizes, values)


def _of_code(run: RunSpec, learned: list[list[float]]) -> list[Layer]:
    """Name the values of an activation written in PyTorch, by building its network again."""
    from fts_bench.engines.inspection import parameter_sizes

    layers = parameter_sizes(run)
    if len(layers) != len(learned) or any(
        len(values) not in (0, sum(sizes.values()))
        for sizes, values in zip(layers, learned, strict=True)
    ):
        # The code no longer builds what it did, as when a notebook has changed a value it uses.
        layers = [{"value": len(values)} for values in learned]
    return [
        _named({name: None if size == 1 else size for name, size in sizes.items()}, values)
        for sizes, values in zip(layers, learned, strict=True)
    ]


def _named(sizes: dict[str, int | None], values: list[float]) -> Layer:
    """Share the values out among the names, in order. A size of None means a single number.

    A layer that no gradient reached has no values.
    """
    left = iter(values)
    return {
        name: next(left) if size is None else list(islice(left, size))
        for name, size in sizes.items()
        if values
    }


def _by_name(
    study: Study, activation: Activation, runs: list[RunRecord]
) -> dict[tuple[int, str], list[float]]:
    """Return each seed's value, by the layer's number and the name to show."""
    # A formula's vector has a value for each unit, and one seed's unit is not another's.
    most_listed = 0 if activation.is_formula else _MOST_LISTED
    found = defaultdict(list)
    for record in runs:
        for number, layer in enumerate(learned_parameters(study, record), 1):
            for name, value in _figures(layer, most_listed):
                found[number, name].append(value)
    return dict(sorted(found.items(), key=lambda item: item[0][0]))


def _figures(layer: Layer, most_listed: int) -> Iterator[tuple[str, float]]:
    """Yield the names and numbers to show. Of a long vector, those are its lowest and highest."""
    for name, learned in layer.items():
        if not isinstance(learned, list):
            yield name, learned
        elif len(learned) > most_listed:
            yield f"{name}, lowest of {len(learned):,}", min(learned)
            yield f"{name}, highest of {len(learned):,}", max(learned)
        else:
            yield from ((f"{name}[{index}]", value) for index, value in enumerate(learned))
