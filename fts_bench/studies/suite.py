"""The five columns of `suite`."""

from collections.abc import Mapping, Sequence
from typing import Any

from fts_bench.core.architecture import Architecture
from fts_bench.studies import rows
from fts_bench.studies.column import Problem

_MODERN = {"optimizer": "adamw", "weight_decay": 0.01, "lr_schedule": "cosine"}


def suite_problems(
    given: Mapping[str, Any], metric: str | None, presets: Sequence[Architecture]
) -> list[Problem]:
    """The first keeps the paper's protocol, its rate included."""
    dense, *others = rows.models(["dfnn-5", "resnet-8", "gpt", "gpt-glu"], presets)
    return [
        Problem(dense, given, metric=metric),
        Problem(dense, _MODERN | dict(given), metric=metric, usual="fashion-mnist", piloted=True),
        *(Problem(model, given, metric=metric, piloted=True) for model in others),
    ]
