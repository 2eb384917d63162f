"""The five columns of `suite`."""

from collections.abc import Mapping
from typing import Any

from fts_bench.studies import choices as rows
from fts_bench.studies.task import TaskSpec

_MODERN = {"optimizer": "adamw", "weight_decay": 0.01, "lr_schedule": "cosine"}


def suite_problems(given: Mapping[str, Any], metric: str | None) -> list[TaskSpec]:
    """The first keeps the paper's protocol, its rate included."""
    dense, *others = rows.models(["dfnn-5", "resnet-8", "gpt", "gpt-glu"])
    return [
        TaskSpec(dense, given, metric=metric),
        TaskSpec(dense, _MODERN | dict(given), metric=metric, usual="fashion-mnist", piloted=True),
        *(TaskSpec(model, given, metric=metric, piloted=True) for model in others),
    ]
