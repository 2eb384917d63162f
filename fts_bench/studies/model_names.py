"""From the text after `-m`, or a builder given in Python, to architectures."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from fts_bench.core.architecture import Architecture
from fts_bench.models.architectures import Dense
from fts_bench.models.presets import TRANSFORMERS, Residual
from fts_bench.user_code.networks.architecture import UsersNetwork
from fts_bench.util import loading
from fts_bench.util.errors import InputError, suggestion

MAX_LAYERS = 200


def parse_models(
    given: str | Callable[..., Any], presets: Sequence[Architecture]
) -> list[Architecture]:
    """`all` stands for the presets."""
    if hasattr(given, "state_dict") and not isinstance(given, type):
        raise InputError(
            "The model is a finished network. Give a function that builds it, so that each run "
            "starts afresh."
        )
    if callable(given):
        return [UsersNetwork(loading.name_of(given), given)]
    text = str(given).strip()
    if (short := re.fullmatch(r"(\w[\w .%&#+-]*?)\s*=\s*(.*)", text)) and not _is_file(text):
        return [named_model(short[2], short[1], presets)]
    if loading.is_reference(text):
        return [UsersNetwork(text, loading.load(text))]
    name = re.sub("[_−–]", "-", text.lower())
    if named := [model for model in presets if name in (model.name, "all")]:
        return named
    for transformer in (model for model in TRANSFORMERS if name == model.name):
        return [transformer]
    if found := re.fullmatch(r"resnet-?([0-9]{1,9})", name):
        return [_residual(int(found[1]))]
    if not re.fullmatch(r"[1-9][0-9]{0,15}(-[1-9][0-9]{0,15})*", name):
        names = [*(model.name for model in (*presets, *TRANSFORMERS)), "resnet-8", "resnet-20"]
        raise InputError(
            f"Unknown model '{text}'.{suggestion(name, names)} Use "
            f"{', '.join(names)}, all, hidden widths such as 300-100, or file.py:name."
        )
    hidden = tuple(map(int, name.split("-")))
    if len(hidden) > MAX_LAYERS:
        raise InputError(f"The model has {len(hidden)} hidden layers. Use at most {MAX_LAYERS}.")
    return [Dense(name, hidden)]


def named_model(
    given: str | Callable[..., Any], name: str, presets: Sequence[Architecture]
) -> Architecture:
    model, *others = parse_models(given, presets)
    if others:
        raise InputError(f"'{name}' can name only one model, and '{given}' is several. Name each.")
    return model.renamed(name)


def _is_file(reference: str) -> bool:
    return os.path.isfile(reference.rpartition(":")[0])  # noqa: PTH113 (Path's may raise)


def _residual(depth: int) -> Residual:
    if depth % 6 != 2 or not 8 <= depth <= MAX_LAYERS:
        raise InputError(
            f"There is no resnet-{depth}: the depth is 8, 14, 20 and so on, up to {MAX_LAYERS}. "
            "For torchvision's, give file.py:name a function that builds it."
        )
    return Residual(f"resnet-{depth}", depth)
