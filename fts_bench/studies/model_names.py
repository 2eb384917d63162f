"""Turn the value of `-m`, or of `model=` in Python, into architectures.

The value is one of:

- the name of a built-in network, as listed in `models/registry.py`;
- `file.py:name`, which names the user's function that builds a network, perhaps with arguments,
  as in `file.py:name(width=32)`;
- in Python, that function itself.

Text may start with `short=`, which gives the model a short name in reports.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from fts_bench.core.architecture import Architecture
from fts_bench.models.registry import example_names, find_networks, network_choices, normalised_name
from fts_bench.user_code.networks.architecture import UsersNetwork
from fts_bench.user_code.networks.signatures import with_arguments
from fts_bench.util import loading
from fts_bench.util.arguments import parse_arguments, split_arguments
from fts_bench.util.errors import InputError, suggestion

_WITH_SHORT_NAME = re.compile(r"(?P<short_name>\w[\w .%&#+-]*?)\s*=\s*(?P<model>.*)")


def parse_models(model: str | Callable[..., Any]) -> list[Architecture]:
    """Return the architectures that one value stands for. Only a group, like `all`, has several."""
    is_module_instance = hasattr(model, "state_dict") and not isinstance(model, type)
    if is_module_instance:
        raise InputError(
            "The model is a finished network. Give a function that builds it, so that each run "
            "starts afresh."
        )
    if callable(model):
        return [UsersNetwork(loading.name_of(model), model)]

    text = str(model).strip()
    reference, arguments = split_arguments(text)
    match = _WITH_SHORT_NAME.fullmatch(text)
    if match and not _refers_to_existing_file(reference):  # a file's name may contain "=" too
        return [named_model(match["model"], match["short_name"])]
    if arguments:
        return [_network_with_arguments(text, reference, arguments)]
    if loading.is_reference(text):
        return [UsersNetwork(text, loading.load(text))]

    networks = find_networks(text)
    if not networks:
        hint = suggestion(normalised_name(text), example_names())
        raise InputError(f"Unknown model '{text}'.{hint} Use {network_choices()} or file.py:name.")
    return networks


def named_model(model: str | Callable[..., Any], short_name: str) -> Architecture:
    """Return the one architecture that a value stands for, under the user's short name."""
    architectures = parse_models(model)
    if len(architectures) > 1:
        raise InputError(
            f"'{short_name}' can name only one model, and '{model}' stands for several. "
            "Name each one separately."
        )
    return architectures[0].renamed(short_name)


def _network_with_arguments(text: str, reference: str, arguments: str) -> UsersNetwork:
    example = f"{reference}(width=32)"
    positional, keywords = parse_arguments(text, arguments, example)
    if positional:  # the first position may be the activation's
        raise InputError(f"Name each argument in {text}, as in {example}.")
    builder = with_arguments(loading.load(reference), keywords, reference)
    settings = tuple(f"{name}={value!r}" for name, value in keywords.items())
    return UsersNetwork(text, builder, settings)


def _refers_to_existing_file(reference: str) -> bool:
    path = reference.rpartition(":")[0]
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a name that is too long)
