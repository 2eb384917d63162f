"""What each activation's parameters learned, by layer and by name."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, stdev

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Architecture
from fts_bench.core.records import RunRecord
from fts_bench.core.run import RunSpec
from fts_bench.core.task import Task
from fts_bench.report.blocks import Table
from fts_bench.studies.study import Study

# A short vector holds coefficients, each with its own meaning. A long one is shown by its ends.
_MOST_LISTED = 8
Sizes = dict[str, int]  # of one layer's parameters, in the order of a record's values


def learned_tables(study: Study, title: str, caption: str) -> list[Table]:
    rows = [
        [activation.label, model.label, str(layer), name, _over_seeds(values)]
        for model, activation, runs in study.cells()
        if all(run.learned for run in runs)
        for (layer, name), values in _by_name(model, activation, runs, study.task).items()
    ]
    header = ["Activation", "Model", "Layer", "Parameter", "Learned value"]
    return [Table(title, header, rows, caption, (0, 1, 3))] if rows else []


def _over_seeds(values: list[float]) -> str:
    return f"{fmean(values):.3f}" + (f" ± {stdev(values):.3f}" if len(values) > 1 else "")


def _by_name(
    model: Architecture, activation: Activation, runs: list[RunRecord], task: Task
) -> dict[tuple[int, str], list[float]]:
    found = defaultdict(list)
    for record in runs:
        layers = _sizes(RunSpec(model, activation, task, record.protocol, record.seed), record)
        for layer, (sizes, values) in enumerate(zip(layers, record.learned, strict=True), 1):
            for name, value in _figures(sizes, values):
                found[layer, name].append(value)
    return dict(sorted(found.items(), key=lambda item: item[0][0]))


def _sizes(run: RunSpec, record: RunRecord) -> list[Sizes]:
    """A record holds only the values, so their names come from the code that trained them."""
    if run.activation.is_formula:
        return [{run.activation.symbol: 1} for _ in record.learned]
    from fts_bench.engines.inspection import parameter_sizes

    layers = parameter_sizes(run)
    if len(layers) == len(record.learned) and all(
        len(values) in (0, sum(sizes.values()))
        for sizes, values in zip(layers, record.learned, strict=True)
    ):
        return layers
    # The code no longer builds what it did, as when a notebook has changed a value that it uses.
    return [{"value": len(values)} for values in record.learned]


def _figures(sizes: Sizes, values: list[float]) -> Iterator[tuple[str, float]]:
    for name, size in sizes.items():
        own, values = values[:size], values[size:]
        if len(own) > _MOST_LISTED:
            yield f"{name}, lowest of {size:,}", min(own)
            yield f"{name}, highest of {size:,}", max(own)
        else:
            for place, value in enumerate(own):
                yield (f"{name}[{place}]" if size > 1 else name), value
