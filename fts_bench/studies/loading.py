"""From the user's choice of models and data to columns. Each data set is read once."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fts_bench.core.architecture import Architecture
from fts_bench.core.dataset import TEXT_SAMPLE, Dataset, TaskName
from fts_bench.core.metric import Metric
from fts_bench.core.options import as_list
from fts_bench.core.run import RunSpec
from fts_bench.core.settings import DataSource
from fts_bench.core.task import Task
from fts_bench.data.choices import Choices
from fts_bench.data.load import could_be_text, is_named, load_dataset
from fts_bench.data.named import USUAL_TEXT, is_own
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

_USUAL_HELD_OUT_SHARE = 0.1
_TASKS: dict[str, type[Task]] = {kind.name: kind for kind in (Classification, Regression, Text)}


def load_columns(design: Design, source: DataSource, listener: Listener) -> list[StudyTask]:
    return _Loader(design, source, listener).columns()


def read_own_data(dataset: Any, source: DataSource) -> Dataset | None:
    """The user's data as a built-in dense network takes it. None for a named set."""
    if dataset is None or is_named(dataset):
        return None
    return load_dataset(dataset, choices=_choices(source, source.task))


def _choices(source: DataSource, task: TaskName | None) -> Choices:
    return Choices(
        label=None if source.label_column is None else str(source.label_column),
        drop=tuple(map(str, as_list(source.drop_column))),
        keep=tuple(map(str, as_list(source.keep_column))),
        group=None if source.group_column is None else str(source.group_column),
        task=task,
        image_size=source.image_size,
    )


class _Loader:
    def __init__(self, design: Design, source: DataSource, listener: Listener) -> None:
        self.design, self.source, self.listener = design, source, listener
        self.of_text = {problem for problem in design.tasks if self._is_of_text(problem)}
        self.pilot_tasks: dict[Task, Task] = {}

    def columns(self) -> list[StudyTask]:
        sharing: dict[Hashable, list[TaskSpec]] = defaultdict(list)
        for problem in self.design.tasks:
            given = problem.dataset  # which may be arrays
            sharing[self._usual(problem) if given is None else id(given)].append(problem)
        tasks: dict[TaskSpec, Task] = {}
        for problems in sharing.values():
            tasks |= dict.fromkeys(problems, self._task(problems))
        models = _told_apart([(problem.model, tasks[problem]) for problem in self.design.tasks])
        uses = Counter(model.name for model in models)
        columns = [
            StudyTask(
                model,
                tasks[problem],
                _metric(tasks[problem], problem.metric),
                problem.given,
                self._changes(problem, tasks[problem]),
                uses[model.name] > 1,
            )
            for problem, model in zip(self.design.tasks, models, strict=True)
        ]
        smoke = any(column.smoke for column in columns)
        return [
            self._with_pilots(column)
            if self.design.piloted
            or (not smoke and piloted_by_default(self.design, problem, column))
            else column
            for column, problem in zip(columns, self.design.tasks, strict=True)
        ]

    def _with_pilots(self, column: StudyTask) -> StudyTask:
        if column.objective not in self.pilot_tasks:
            self.pilot_tasks[column.objective] = _pilot_task(column.objective)
        return replace(column, tuning_objective=self.pilot_tasks[column.objective])

    def _usual(self, problem: TaskSpec) -> str:
        return USUAL_TEXT if problem in self.of_text else problem.usual or problem.model.dataset

    def _is_of_text(self, problem: TaskSpec) -> bool:
        model, dataset = problem.model, problem.dataset
        if self.source.task or not model.user_supplied:
            return self.source.task == "text" or model.tasks == ("text",)
        if not (
            dataset is None or (isinstance(dataset, str | os.PathLike) and could_be_text(dataset))
        ):
            return False
        from fts_bench.user_code.checks.input_kinds import predicts_text

        return predicts_text(self._probe(model, Text(load_dataset(TEXT_SAMPLE))))

    def _task(self, problems: list[TaskSpec]) -> Task:
        kind = self.source.task or ("text" if self.of_text.intersection(problems) else None)
        task = self._scaled_or_ids(problems, kind)
        for problem in problems:
            problem.model.check(task)
        if kind and kind != task.name:
            raise InputError(
                f"--task is {kind}, but the task of {task.data.name} is {task.name}. Leave it out, "
                "or give your own --dataset."
            )
        return task

    def _scaled_or_ids(self, problems: list[TaskSpec], kind: TaskName | None) -> Task:
        """The data with scaled inputs, or unchanged for networks that look their inputs up."""
        dataset, usual = problems[0].dataset, self._usual(problems[0])
        models = [problem.model for problem in problems]
        try:
            task = self._load(dataset, usual, kind, as_ids=False)
        except Unclear:
            # A question about a column of ids does not concern a network that embeds them.
            if any(model.user_supplied for model in models):
                with suppress(InputError):
                    task = self._load(dataset, usual, kind, as_ids=True)
                    if self._take_ids(models, task):
                        return task
            raise
        if self._take_ids(models, task):
            return self._load(dataset, usual, kind, as_ids=True)
        return task

    def _load(self, dataset: Any, usual: str, kind: TaskName | None, as_ids: bool) -> Task:
        source = self.source
        data = load_dataset(
            dataset,
            Path(source.data_dir).expanduser() if source.data_dir else None,
            source.offline,
            source.mirror,
            _choices(source, kind),
            self.listener,
            as_ids,
            usual,
        )
        if source.validation:
            data = with_validation(data, source.validation)
        return _TASKS[data.task](data, is_own(data))

    def _probe(self, model: Architecture, task: Task) -> RunSpec:
        return RunSpec(model, self.design.activations[0], task, model.default_recipe(task), 0)

    def _take_ids(self, models: list[Architecture], task: Task) -> bool:
        """Whether the networks look their inputs up, as an embedding does, so none may change."""
        foreign = [model for model in models if model.user_supplied]
        if not task.data.given_shape or not foreign:
            return False
        from fts_bench.user_code.checks.input_kinds import takes_ids

        takers = [model.label for model in foreign if takes_ids(self._probe(model, task))]
        if takers and (others := [model.label for model in models if model.label not in takers]):
            raise InputError(
                f"The inputs must be unchanged ids for {listing(takers)}, but scaled numbers for "
                f"{listing(others)}. Run a command for each kind of network."
            )
        return bool(takers)

    def _changes(self, problem: TaskSpec, task: Task) -> tuple[str, ...]:
        if not problem.model.user_supplied:
            return ()
        from fts_bench.user_code.checks.activation_count import describe_changes

        return describe_changes(self._probe(problem.model, task))


def piloted_by_default(design: Design, problem: TaskSpec, column: StudyTask) -> bool:
    usual = problem.piloted
    if usual is None:
        usual = column.objective.own_data or column.model.tunes_learning_rate
    return usual and len(design.seeds) > 1 and not design.rates


def _tenth(data: Dataset) -> int:
    return max(1, round(_USUAL_HELD_OUT_SHARE * len(data.train)))


def _pilot_task(task: Task) -> Task:
    try:
        data = task.data if task.data.validation else with_validation(task.data, _tenth(task.data))
    except InputError:
        raise InputError(
            f"{task.data.name} has too few examples to hold any out for tuning the "
            "learning rates. Add more, or give one rate, as in --lr 0.1."
        ) from None
    assert data.validation
    return replace(task, data=replace(data, test=data.validation, validation=None), own_data=False)


def _told_apart(columns: list[tuple[Architecture, Task]]) -> list[Architecture]:
    """Their models, renamed where two data sets have one name, as a smoke run's samples do."""
    seen, models = Counter[tuple[str, str]](), []
    for model, task in columns:
        seen[names := (model.name, task.data.name)] += 1
        models.append(model.renamed(f"{model.name} #{seen[names]}") if seen[names] > 1 else model)
    return models


def _metric(task: Task, name: str | None) -> Metric:
    offered = {metric.name: metric for metric in task.metrics}
    wanted = f"{' or '.join(offered)}, since the targets of {task.data.name} are quantities"
    require(name is None or name in offered, "metric", name, wanted)
    return offered[name] if name else task.metrics[0]
