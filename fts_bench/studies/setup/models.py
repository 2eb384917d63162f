"""From the values of -m to a study's models, each under a name of its own."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from fts_bench.core.architecture import Architecture
from fts_bench.core.options import as_list
from fts_bench.studies.model_names import named_model, parse_models
from fts_bench.studies.setup.naming import is_same, unused_name
from fts_bench.util.errors import require


def distinct_models(given: Any) -> list[Architecture]:
    """Parse the models, drop repeats, and number different ones that have one name.

    `given` is one model, a list of them, a dictionary from short names to models, or a list of
    integers, which are the hidden widths of one dense network.
    """
    models = _parse(given)
    require(models, "model", "empty", "at least one model")
    by_name: dict[str, Architecture] = {}
    for model in models:
        if not any(_is_repeat(model, other) for other in by_name.values()):
            name = unused_name(model.name, by_name)
            by_name[name] = model if name == model.name else model.renamed(name)
    return list(by_name.values())


def _is_repeat(model: Architecture, other: Architecture) -> bool:
    if is_same(model, other):
        return True
    # gpt and gpt-4x128 have the same runs, which must not count twice in the overall verdict.
    if model.user_supplied or model.source or other.source or not model.family:
        return False
    return model.identity() == other.identity()


def _parse(given: Any) -> list[Architecture]:
    if isinstance(given, Mapping):
        return [named_model(model, str(name)) for name, model in given.items()]
    items = as_list(given)
    if items and all(isinstance(item, Integral) for item in items):
        return parse_models("-".join(map(str, items)))
    return [model for item in items for model in parse_models(item)]
