"""From the user's choice of data to the task that the study's networks are given."""

from pathlib import Path

from fts_bench.core.options import as_list
from fts_bench.core.run import RunSpec
from fts_bench.core.settings import DataSource
from fts_bench.core.task import Task
from fts_bench.data.choices import ColumnChoices
from fts_bench.data.load import load_dataset
from fts_bench.data.named import is_own
from fts_bench.data.prepare import with_validation
from fts_bench.studies.design import Design
from fts_bench.tasks.classification import Classification
from fts_bench.tasks.text import Text
from fts_bench.util.errors import InputError
from fts_bench.util.listener import Listener
from fts_bench.util.phrases import listing

_USUAL_HELD_OUT_SHARE = 0.1


def load_task(design: Design, source: DataSource, listener: Listener) -> Task:
    task = _load(design, source, listener, as_ids=False)
    return _load(design, source, listener, as_ids=True) if _take_ids(design, task) else task


def _load(design: Design, source: DataSource, listener: Listener, as_ids: bool) -> Task:
    data = load_dataset(
        source.dataset,
        Path(source.data_dir).expanduser() if source.data_dir else None,
        source.offline,
        source.mirror,
        ColumnChoices(
            None if source.label_column is None else str(source.label_column),
            tuple(map(str, as_list(source.drop_column))),
            tuple(map(str, as_list(source.keep_column))),
        ),
        listener,
        as_ids,
        "text" if design.models[0].tasks == ("text",) else None,
        design.models[0].dataset,
    )
    usual = max(1, round(_USUAL_HELD_OUT_SHARE * len(data.train))) if design.tuned else None
    held_out = source.validation or usual
    kind = Text if data.task == "text" else Classification
    return kind(with_validation(data, held_out) if held_out else data, is_own(data))


def _take_ids(design: Design, task: Task) -> bool:
    """Whether the networks look their inputs up, as an embedding does, so that none may change."""
    foreign = [model for model in design.models if model.foreign]
    if not task.data.given_shape or not foreign:
        return False
    from fts_bench.engines.trial import takes_ids

    row = design.activations[0]
    runs = [RunSpec(model, row, task, design.recipes(model, task)[0], 0) for model in foreign]
    takers = [run.model.label for run in runs if takes_ids(run)]
    if takers and (others := [model.label for model in design.models if model.label not in takers]):
        raise InputError(
            f"The inputs must be unchanged ids for {listing(takers)}, but scaled numbers for "
            f"{listing(others)}. Run a command for each kind of network."
        )
    return bool(takers)
