"""Loads the data for a study's tasks. Tasks on the same data set share one copy of it."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from fts_bench.core.architecture import Architecture
from fts_bench.core.dataset import DEFAULT_CONTEXT, TEXT_SAMPLE, Dataset, TaskName
from fts_bench.core.external.score import UNNAMED, ExternalScore
from fts_bench.core.external.task import ExternalModel, ExternalTask
from fts_bench.core.metric import Metric
from fts_bench.core.options import as_list
from fts_bench.core.run import RunSpec
from fts_bench.core.settings import DataSource
from fts_bench.core.task import Task
from fts_bench.data.choices import Choices
from fts_bench.data.load import could_be_text, is_named, load_dataset
from fts_bench.data.named import DEFAULT_TEXT_DATASET, is_own
from fts_bench.data.prepare import with_validation
from fts_bench.data.questions import Unclear
from fts_bench.studies.design import Design
from fts_bench.studies.task import StudyTask, TaskSpec
from fts_bench.tasks.classification import Classification
from fts_bench.tasks.regression import Regression
from fts_bench.tasks.text import Text
from fts_bench.util.errors import InputError, require
from fts_bench.util.listener import Listener
from fts_bench.util.phrases import listing

_HELD_OUT_SHARE = 0.1  # of the training examples, for tuning without --validation
_LONGEST_SAMPLE_CONTEXT = 128  # at which the bundled text still has two test windows
_OBJECTIVES: dict[str, type[Task]] = {
    objective.name: objective for objective in (Classification, Regression, Text)
}


def load_tasks(design: Design, source: DataSource, listener: Listener) -> list[StudyTask]:
    """Return a `StudyTask` for each of the design's task specs, in the same order."""
    if design.tasks[0].model.is_external:
        return [_loop_task(design)]
    for spec in design.tasks:
        for activation in design.activations:
            spec.model.for_activation(activation)  # refuses a gated one before any download
    loader = _DataLoader(design, source, listener)
    objectives = loader.load_objectives()
    if source.context and not any(objective.name == "text" for objective in objectives):
        raise InputError(
            "--context sets the length of a language model's windows, and no task here is a text. "
            "Leave it out, or use -m gpt."
        )
    models = _with_distinct_names([spec.model for spec in design.tasks], objectives)
    tasks_by_model = Counter(model.name for model in models)
    tasks = [
        StudyTask(
            model=model,
            objective=objective,
            metric=_choose_metric(objective, spec.metric),
            overrides=spec.overrides,
            network_changes=loader.network_changes(spec.model, objective),
            shares_model=tasks_by_model[model.name] > 1,
        )
        for spec, model, objective in zip(design.tasks, models, objectives, strict=True)
    ]
    return _with_tuning_data(design, tasks)


def _loop_task(design: Design) -> StudyTask:
    """Return the task of a user's training loop, which has no data to load.

    Its metric is a placeholder until the first run has shown what the loop returns.
    """
    loop = design.tasks[0].model
    assert isinstance(loop, ExternalModel)
    objective = ExternalTask.on()
    is_tuned = loop.takes_learning_rate and len(design.learning_rates) != 1
    metric = ExternalScore.named(UNNAMED, "min")
    return StudyTask(loop, objective, metric, tuning_objective=objective if is_tuned else None)


def read_own_data(dataset: Any, source: DataSource) -> Dataset | None:
    """Return the user's data as a built-in dense network takes it, or None for a named data set."""
    if dataset is None or is_named(dataset):
        return None
    return load_dataset(dataset, choices=_reading_choices(source, source.task))


class _DataLoader:
    """Loads each data set in the form that its networks take.

    A user-supplied network is run on a small batch to find that form: it may be a language model,
    or it may look its inputs up in an embedding, and then they must stay unscaled ids.
    """

    def __init__(self, design: Design, source: DataSource, listener: Listener) -> None:
        self.design = design
        self.source = source
        self.listener = listener
        self.text_specs = {spec for spec in design.tasks if self._is_language_model(spec)}

    def load_objectives(self) -> list[Task]:
        """Return the data and loss function for each task spec of the design."""
        specs_by_dataset: dict[Hashable, list[TaskSpec]] = defaultdict(list)
        for spec in self.design.tasks:
            # By id, because a data set may be given as arrays, which are not hashable.
            key = self._default_dataset(spec) if spec.dataset is None else id(spec.dataset)
            specs_by_dataset[key].append(spec)
        objectives: dict[TaskSpec, Task] = {}
        for specs in specs_by_dataset.values():
            objectives |= dict.fromkeys(specs, self._load_shared_objective(specs))
        return [objectives[spec] for spec in self.design.tasks]

    def network_changes(self, model: Architecture, objective: Task) -> tuple[str, ...]:
        """Return sentences on which activations of a user-supplied network are swapped."""
        if not model.user_supplied:
            return ()
        from fts_bench.user_code.checks.activation_count import describe_changes

        return describe_changes(self._trial_run(model, objective))

    def _default_dataset(self, spec: TaskSpec) -> str:
        if spec in self.text_specs:
            return DEFAULT_TEXT_DATASET
        return spec.default_dataset or spec.model.dataset

    def _is_language_model(self, spec: TaskSpec) -> bool:
        if self.source.task or not spec.model.user_supplied:
            return self.source.task == "text" or spec.model.tasks == ("text",)
        is_text_file = isinstance(spec.dataset, str | os.PathLike) and could_be_text(spec.dataset)
        if spec.dataset is not None and not is_text_file:
            return False
        from fts_bench.user_code.checks.input_kinds import predicts_text

        context = min(self.source.context or DEFAULT_CONTEXT, _LONGEST_SAMPLE_CONTEXT)
        sample = load_dataset(TEXT_SAMPLE, choices=Choices(context=context))
        return predicts_text(self._trial_run(spec.model, Text(sample)))

    def _load_shared_objective(self, specs: list[TaskSpec]) -> Task:
        """Load the data set of these specs, and check that each of their models can learn it."""
        task_name = self.source.task
        if not task_name and self.text_specs.intersection(specs):
            task_name = "text"
        objective = self._load_scaled_or_as_ids(specs, task_name)
        for spec in specs:
            spec.model.check(objective)
        if task_name and task_name != objective.name:
            raise InputError(
                f"--task is {task_name}, but the task of {objective.data.name} is "
                f"{objective.name}. Leave it out, or give your own --dataset."
            )
        return objective

    def _load_scaled_or_as_ids(self, specs: list[TaskSpec], task_name: TaskName | None) -> Task:
        models = [spec.model for spec in specs]
        try:
            scaled = self._load(specs[0], task_name, as_ids=False)
        except Unclear:
            # The question may be about a column of ids, which is fine if the network embeds them.
            if any(model.user_supplied for model in models):
                with suppress(InputError):
                    unscaled = self._load(specs[0], task_name, as_ids=True)
                    if self._networks_take_ids(models, unscaled):
                        return unscaled
            raise
        if self._networks_take_ids(models, scaled):
            return self._load(specs[0], task_name, as_ids=True)
        return scaled

    def _load(self, spec: TaskSpec, task_name: TaskName | None, as_ids: bool) -> Task:
        source = self.source
        data = load_dataset(
            spec.dataset,
            Path(source.data_dir).expanduser() if source.data_dir else None,
            source.offline,
            source.mirror,
            _reading_choices(source, task_name),
            self.listener,
            as_ids,
            self._default_dataset(spec),
        )
        if source.validation:
            data = with_validation(data, source.validation)
        return _OBJECTIVES[data.task](data, is_own(data))

    def _networks_take_ids(self, models: list[Architecture], objective: Task) -> bool:
        """Whether the networks look their inputs up, as an embedding does. They must all agree."""
        user_models = [model for model in models if model.user_supplied]
        if not objective.data.given_shape or not user_models:
            return False
        from fts_bench.user_code.checks.input_kinds import takes_ids

        with_ids = [
            model.label for model in user_models if takes_ids(self._trial_run(model, objective))
        ]
        with_numbers = [model.label for model in models if model.label not in with_ids]
        if with_ids and with_numbers:
            raise InputError(
                f"The inputs must be unchanged ids for {listing(with_ids)}, but scaled numbers for "
                f"{listing(with_numbers)}. Run a command for each kind of network."
            )
        return bool(with_ids)

    def _trial_run(self, model: Architecture, objective: Task) -> RunSpec:
        activation = self.design.activations[0]
        return RunSpec(model, activation, objective, model.default_recipe(objective), seed=0)


def _reading_choices(source: DataSource, task_name: TaskName | None) -> Choices:
    return Choices(
        label=None if source.label_column is None else str(source.label_column),
        drop=tuple(map(str, as_list(source.drop_column))),
        keep=tuple(map(str, as_list(source.keep_column))),
        group=None if source.group_column is None else str(source.group_column),
        task=task_name,
        image_size=source.image_size,
        context=source.context or DEFAULT_CONTEXT,
    )


def _with_distinct_names(
    models: Sequence[Architecture], objectives: Sequence[Task]
) -> list[Architecture]:
    """Number a model that appears twice on data of one name, as in a smoke run of the suite."""
    appearances = Counter[tuple[str, str]]()
    distinct = []
    for model, objective in zip(models, objectives, strict=True):
        appearances[model.name, objective.data.name] += 1
        number = appearances[model.name, objective.data.name]
        distinct.append(model.renamed(f"{model.name} #{number}") if number > 1 else model)
    return distinct


def _choose_metric(objective: Task, name: str | None) -> Metric:
    if name is None:
        return objective.metrics[0]
    offered = {metric.name: metric for metric in objective.metrics}
    wanted = f"{' or '.join(offered)}, since the targets of {objective.data.name} are quantities"
    require(name in offered, "metric", name, wanted)
    return offered[name]


def _with_tuning_data(design: Design, tasks: list[StudyTask]) -> list[StudyTask]:
    """Give a `tuning_objective` to each task on which learning rates will be tuned."""
    is_smoke_run = any(task.smoke for task in tasks)
    gives_verdicts = len(design.seeds) > 1 and not is_smoke_run
    defaults_apply = gives_verdicts and not design.learning_rates
    held_out_objective = cache(tested_on_held_out_examples)  # so that tasks share the split
    prepared = []
    for spec, task in zip(design.tasks, tasks, strict=True):
        if design.tuning_requested or (defaults_apply and _is_tuned_by_default(spec, task)):
            task = replace(task, tuning_objective=held_out_objective(task.objective))
        prepared.append(task)
    return prepared


def _is_tuned_by_default(spec: TaskSpec, task: StudyTask) -> bool:
    if spec.tune_by_default is not None:
        return spec.tune_by_default
    return task.objective.own_data or task.model.tunes_learning_rate


def tested_on_held_out_examples(objective: Task) -> Task:
    """Return the objective with its validation set, or a tenth of its training set, as test set."""
    data = objective.data
    if not data.validation:
        try:
            data = with_validation(data, max(1, round(_HELD_OUT_SHARE * len(data.train))))
        except InputError:
            raise InputError(
                f"{data.name} has too few examples to hold any out for tuning the "
                "learning rates. Add more, or give one learning rate, as in --lr 0.1."
            ) from None
    assert data.validation
    held_out = replace(data, test=data.validation, validation=None)
    return replace(objective, data=held_out, own_data=False)
