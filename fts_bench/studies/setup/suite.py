"""The five standard tasks of `suite`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fts_bench.core.options import as_list
from fts_bench.studies.setup.models import distinct_models
from fts_bench.studies.task import TaskSpec
from fts_bench.util.errors import InputError

_MODELS = ("dfnn-5", "resnet-8", "gpt", "gpt-glu")
_MODERN_RECIPE = {"optimizer": "adamw", "weight_decay": 0.01, "lr_schedule": "cosine"}


def suite_tasks(models: Any, overrides: Mapping[str, Any], metric: str | None) -> list[TaskSpec]:
    """Return the tasks on the models given to -m, with the user's changes to their recipes.

    The first keeps the paper's protocol, including its learning rate. The others tune theirs.
    """
    dense, resnet, gpt, gated_gpt = distinct_models(_MODELS)
    paper_task = TaskSpec(dense, overrides, metric=metric, is_standard=not overrides)
    tuned = replace(paper_task, tune_by_default=True)
    tasks = [
        paper_task,
        replace(tuned, overrides=_MODERN_RECIPE | dict(overrides), default_dataset="fashion-mnist"),
        # Its accuracy is so noisy that a verdict would need over three times as many seeds.
        replace(tuned, model=resnet, metric=metric or "loss"),
        replace(tuned, model=gpt),
        replace(tuned, model=gated_gpt),
    ]
    names = _chosen_models(models)
    return [task for task in tasks if task.model.name in names]


def _chosen_models(models: Any) -> set[str]:
    names = {str(model).strip().lower() for model in as_list(models)} or {"all"}
    if unknown := names - {*_MODELS, "all"}:
        raise InputError(
            f"The suite has no task on '{min(unknown)}'. Give -m one of {', '.join(_MODELS)}, "
            "or use compare for any other network."
        )
    return set(_MODELS) if "all" in names else names
