"""The one list of built-in networks, by the names that `-m` accepts.

To add a network, add an entry to `NETWORKS`. The help of `-m`, the error for an unknown model and
the filters for stored runs all read that list. This module must not import torch, because `--help`
imports it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from fts_bench.core.architecture import Architecture
from fts_bench.models.architectures import GptArchitecture, MlpArchitecture, ResNetArchitecture
from fts_bench.util.errors import InputError

MAX_LAYERS = 200
_GPT_WIDTHS = range(16, 2048 + 1, 8)

# The hidden widths of the deep feed-forward networks (DFNN) in the FTS paper (Chieng et al. 2018).
# The paper gives only the depths. docs/paper.md explains how the widths were inferred.
PAPER_WIDTHS = {
    "dfnn-5a": (512, 512, 512, 512),
    "dfnn-5": (256, 128, 64, 32),
    "dfnn-6": (512, 256, 128, 64, 32),
    "dfnn-7": (784, 512, 256, 128, 64, 32),
    "dfnn-8": (1568, 784, 512, 256, 128, 64, 32),
}
PAPER_MODELS = tuple(
    MlpArchitecture(name, hidden, title=name.replace("dfnn", "DFNN"))
    for name, hidden in PAPER_WIDTHS.items()
)


@dataclass(frozen=True)
class NetworkGroup:
    """One name that stands for several networks."""

    name: str
    members: tuple[Architecture, ...]


@dataclass(frozen=True)
class NetworkFamily:
    """Networks whose names hold numbers, such as resnet-8 and resnet-20."""

    usage: str  # how help and errors show the family
    pattern: str  # a regular expression that matches the whole name
    create: Callable[..., Architecture]  # called with the text of each group in the pattern
    examples: tuple[str, ...] = ()  # names to suggest after a typo


def _mlp(widths: str) -> Architecture:
    hidden = tuple(int(width) for width in widths.split("-"))
    if len(hidden) > MAX_LAYERS:
        raise InputError(f"The model has {len(hidden)} hidden layers. Use at most {MAX_LAYERS}.")
    return MlpArchitecture(widths, hidden)


def _resnet(digits: str) -> Architecture:
    depth = int(digits)
    # Three stages of blocks with two convolutions each, plus the first and the last layer.
    if depth % 6 != 2 or not 8 <= depth <= MAX_LAYERS:
        raise InputError(
            f"There is no resnet-{depth}. The depth must be 8, 14, 20 and so on, up to "
            f"{MAX_LAYERS}. For torchvision's ResNets, pass a function that builds one as "
            "file.py:name."
        )
    return ResNetArchitecture(f"resnet-{depth}", depth)


def _gpt(family: str, layer_digits: str, width_digits: str) -> Architecture:
    layers, width = int(layer_digits), int(width_digits)
    name = f"{family}-{layers}x{width}"
    if not 1 <= layers <= MAX_LAYERS:
        raise InputError(
            f"There is no {name}. The first number is the layers, from 1 to {MAX_LAYERS}, as in "
            f"{family}-6x192."
        )
    if width not in _GPT_WIDTHS:
        raise InputError(
            f"There is no {name}. The second number is the width: a multiple of "
            f"{_GPT_WIDTHS.step} from {_GPT_WIDTHS[0]} to {_GPT_WIDTHS[-1]}, as in {family}-6x192."
        )
    return GptArchitecture(name, gated=family == "gpt-glu", layers=layers, width=width)


_GPT_SIZE = "([0-9]{1,9})[x×]([0-9]{1,9})"
_WIDTH = "[1-9][0-9]{0,15}"

# Names are in lower case, with hyphens. Help lists them in this order.
NETWORKS: tuple[Architecture | NetworkGroup | NetworkFamily, ...] = (
    *PAPER_MODELS,
    NetworkGroup("all", PAPER_MODELS),
    NetworkFamily("hidden widths such as 300-100", f"({_WIDTH}(?:-{_WIDTH})*)", _mlp),
    NetworkFamily("resnet-N", "resnet-?([0-9]{1,9})", _resnet, examples=("resnet-8", "resnet-20")),
    GptArchitecture("gpt", gated=False),
    NetworkFamily("gpt-LxW (layers and width)", f"(gpt)-{_GPT_SIZE}", _gpt, ("gpt-6x192",)),
    GptArchitecture("gpt-glu", gated=True),
    NetworkFamily("gpt-glu-LxW", f"(gpt-glu)-{_GPT_SIZE}", _gpt, ("gpt-glu-6x192",)),
)


def normalised_name(text: str) -> str:
    """Return a typed name as the registry spells it: `ResNet_8` becomes `resnet-8`."""
    return re.sub("[_−–]", "-", text.lower())


def find_networks(text: str) -> list[Architecture]:
    """Return the networks that a name stands for, or an empty list if the name is unknown."""
    name = normalised_name(text)
    for entry in NETWORKS:
        if isinstance(entry, NetworkFamily):
            if match := re.fullmatch(entry.pattern, name):
                return [entry.create(*match.groups())]
        elif entry.name == name:
            return list(entry.members) if isinstance(entry, NetworkGroup) else [entry]
    return []


def network_choices() -> str:
    """Return what `-m` accepts as a comma-separated list, for help and error messages."""
    return ", ".join(
        entry.usage if isinstance(entry, NetworkFamily) else entry.name for entry in NETWORKS
    )


def example_names() -> list[str]:
    """Return valid names of single networks, to suggest after a typo."""
    names: list[str] = []
    for entry in NETWORKS:
        if isinstance(entry, NetworkFamily):
            names.extend(entry.examples)
        elif isinstance(entry, Architecture):
            names.append(entry.name)
    return names
