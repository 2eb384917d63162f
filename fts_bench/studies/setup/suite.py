"""The five standard tasks of `suite`."""

from collections.abc import Mapping
from typing import Any

from fts_bench.studies.setup.models import distinct_models
from fts_bench.studies.task import TaskSpec

_MODERN_RECIPE = {"optimizer": "adamw", "weight_decay": 0.01, "lr_schedule": "cosine"}


def suite_tasks(overrides: Mapping[str, Any], metric: str | None) -> list[TaskSpec]:
    """Return the tasks, with the user's changes to their recipes.

    The first keeps the paper's protocol, including its learning rate. The others tune theirs.
    """
    dense, *others = distinct_models(["dfnn-5", "resnet-8", "gpt", "gpt-glu"])
    paper_task = TaskSpec(dense, overrides, metric=metric)
    modern_dense_task = TaskSpec(
        dense,
        _MODERN_RECIPE | dict(overrides),
        metric=metric,
        default_dataset="fashion-mnist",
        tune_by_default=True,
    )
    other_tasks = [
        TaskSpec(model, overrides, metric=metric, tune_by_default=True) for model in others
    ]
    return [paper_task, modern_dense_task, *other_tasks]
