"""Adapts a *ready-made* network, one with activations of its own, such as torchvision's ResNet.

Its hidden activations are swapped for the one under test. If it was made for ImageNet, grey images
are repeated on three channels, and only the first of its 1,000 outputs are used.
"""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn

from fts_bench.user_code.analysis.roles import survey
from fts_bench.user_code.isolation import seeded
from fts_bench.user_code.networks.swap_plan import SwapPlan
from fts_bench.user_code.networks.swapping import Factory, swap_activations

IMAGENET_CLASSES = 1000


class Adaptation:
    """What has to change in a network. It is found by running `twin`, a second build of it."""

    def __init__(self, network: nn.Module, twin: nn.Module, example: Tensor, classes: int) -> None:
        # A layer without state may be made once for all builds. Swapping must not change it.
        self.shared_modules = set(network.modules()) & set(twin.modules())
        self.repeats_grey = _wants_colour(network, example)
        self.copy_shared_modules(twin)
        forward = partial(_logits, twin, self.repeats_grey)
        # Training comes first, since dropout shows only there where one activation ends.
        surveys = [survey(twin.train(mode), forward, example.clone()) for mode in (True, False)]
        with seeded(0):
            self.swaps = SwapPlan(twin, surveys)
        output = surveys[-1].flow.output
        is_for_imagenet = output and output.tensor.shape[1:] == (IMAGENET_CLASSES,)
        # The other outputs get no gradient, as if they were not there.
        self.used_outputs = classes if is_for_imagenet and classes < IMAGENET_CLASSES else None

    def copy_shared_modules(self, network: nn.Module) -> None:
        """Give the network its own copy of each module that other builds also hold."""
        copies: dict[int, Any] = {}
        for parent in set(network.modules()) - self.shared_modules:
            for name, child in list(parent._modules.items()):
                if child in self.shared_modules:
                    parent._modules[name] = copy.deepcopy(child, copies)


class ReadyMade(nn.Module):
    """Wraps the network, with the adaptation applied. `factory` makes each new activation layer."""

    def __init__(self, network: nn.Module, adaptation: Adaptation, factory: Factory) -> None:
        super().__init__()
        self.repeats_grey, self.used_outputs = adaptation.repeats_grey, adaptation.used_outputs
        self.idle = adaptation.swaps.idle
        adaptation.copy_shared_modules(network)
        self.swapped = swap_activations(network, adaptation.swaps, factory)
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        logits = _logits(self.network, self.repeats_grey, x)
        return logits[:, : self.used_outputs] if self.used_outputs else logits


def _logits(network: nn.Module, repeat_grey: bool, x: Tensor) -> Tensor:
    return logits_of(network(x.expand(-1, 3, -1, -1).contiguous() if repeat_grey else x))


def logits_of(output: Any) -> Tensor:
    """Return the logits from a tensor, an object with `.logits`, a dictionary or a tuple."""
    if isinstance(output, Tensor):
        return output
    if hasattr(output, "logits"):
        logits = output.logits
    elif isinstance(output, Mapping):
        if "logits" not in output and len(output) != 1:
            raise TypeError(f"it returned {', '.join(map(str, output))}, and no 'logits'")
        logits = output["logits"] if "logits" in output else next(iter(output.values()))
    elif isinstance(output, tuple | list):
        batched = (item for item in output if isinstance(item, Tensor) and item.dim() > 0)
        logits = next(batched, None)
    else:
        logits = None
    if not isinstance(logits, Tensor):
        raise TypeError(f"it returned {kind_of(output)}, not a tensor of logits")
    return logits


def kind_of(value: object) -> str:
    """Return a phrase such as "a list", for a message."""
    return "None" if value is None else f"a {type(value).__name__}"


def _wants_colour(network: nn.Module, example: Tensor) -> bool:
    first = next((module for module in network.modules() if isinstance(module, nn.Conv2d)), None)
    return bool(first and first.in_channels == 3 and example.dim() == 4 and example.shape[1] == 1)
