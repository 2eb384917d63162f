"""Swap the hidden activations of a network that was written with its own."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fts_bench.activations.state import seeded
from fts_bench.models.dataflow import Node, Uses, unit_axis
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count, listing

_NAMES = """CELU ELU GELU Hardshrink Hardswish Hardtanh LeakyReLU Mish PReLU RReLU ReLU ReLU6 SELU
SiLU Softplus Softshrink Softsign Tanh Tanhshrink Threshold"""
_GATES = (nn.Sigmoid, nn.Hardsigmoid, nn.LogSigmoid)
_ACTIVATIONS = (*(getattr(nn, name) for name in _NAMES.split()), *_GATES)
_FUNCTIONS = {"relu", "relu6", "leaky_relu", "gelu", "silu", "elu", "selu", "mish", "hardswish"}
_IN_TRANSFORMERS = {functional.relu: nn.ReLU, functional.gelu: nn.GELU}


class CallSites(nn.Module):
    """Stands where one module did, with a layer for each time that a pass calls it."""

    def __init__(self, layers: list[nn.Module]) -> None:
        super().__init__()
        self.layers, self.turn = nn.ModuleList(layers), 0

    def forward(self, x: Tensor) -> Tensor:
        layer, self.turn = self.layers[self.turn], (self.turn + 1) % len(self.layers)
        return layer(x)


class InPlace(nn.Module):
    """For a network that reads the input again, and counts on its own activation's change to it."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return x.copy_(self.layer(x.clone()))


class ReadyMade(nn.Module):
    def __init__(
        self, name: str, network: nn.Module, factory: Callable[..., nn.Module], example: Tensor
    ) -> None:
        """`example` is a small batch, whose pass shows each call and its width."""
        super().__init__()
        self.network, self.in_colour = network, _wants_colour(network, example)
        self.sites: list[CallSites] = []
        _expose_transformers(network)
        functions = _Functions()
        spies = {
            (parent, key): _Spy(child, functions)
            for parent in list(network.modules())
            for key, child in parent._modules.items()
            if isinstance(child, _ACTIVATIONS)
        }
        for (parent, key), spy in spies.items():
            setattr(parent, key, spy)
        modes = {module: module.training for module in self.modules()}
        with torch.enable_grad(), functions:
            uses = Uses(_tensor(self.eval()(example)))
        for module, mode in modes.items():
            module.training = mode

        fates: Counter[str] = Counter()
        for (parent, key), spy in spies.items():
            layers = [spy.replacement(call, uses, factory, fates) for call in spy.calls]
            if len(layers) > 1:
                self.sites.append(CallSites(layers))
            setattr(parent, key, self.sites[-1] if len(layers) > 1 else [*layers, spy.original][0])
        if not fates["swapped"]:
            only = (
                f" It calls {listing(sorted(functions.calls))} as a function."
                if functions.calls
                else ""
            )
            raise InputError(
                f"{name} takes no activation factory, and holds no activation layer of torch.nn "
                f"between its weights.{only} Use modules such as nn.ReLU(), or give it an argument "
                "`activation` and call that for each."
            )
        self.changes = list(self._changes(name, fates, functions.calls))

    def _changes(self, name: str, fates: Counter[str], functions: Counter[str]) -> Iterator[str]:
        kept = [
            count(fates[kind], kind)
            for kind in ("sigmoid gate", "output activation")
            if fates[kind]
        ]
        kept += [
            f"{count(calls, 'call')} of the function {each}" for each, calls in functions.items()
        ]
        yield (
            f"Swapped {count(fates['swapped'], 'hidden activation')} of {name} for each row's"
            + (f", and kept {listing(kept)}." if kept else ".")
        )
        if self.in_colour:
            yield f"{name} takes three channels, so it gets the grey image in each."

    def forward(self, x: Tensor) -> Any:
        for site in self.sites:
            site.turn = 0
        return self.network(x.expand(-1, 3, -1, -1).contiguous() if self.in_colour else x)


class _Call(NamedTuple):
    width: int | None
    result: Node
    in_place: Node  # the input, if the call has changed it


class _Spy(nn.Module):
    def __init__(self, original: nn.Module, functions: "_Functions") -> None:
        super().__init__()
        self.original, self.functions, self.calls = original, functions, list[_Call]()

    def forward(self, x: Tensor) -> Tensor:
        axis = unit_axis(x) or (1 if x.dim() > 3 else -1)
        known = self.functions.calls.copy()
        with seeded(0):
            value = self.original(x)
        self.functions.calls = known
        # A node of its own, even if all the weights before it are frozen.
        result = value + torch.zeros((), requires_grad=True)
        self.calls.append(
            _Call(
                x.shape[axis] if x.dim() > 1 else None,
                result.grad_fn,
                x.grad_fn if value is x else None,
            )
        )
        return result

    def replacement(
        self, call: _Call, uses: Uses, factory: Callable[..., nn.Module], fates: Counter[str]
    ) -> nn.Module:
        node = call.in_place or call.result
        if isinstance(self.original, _GATES) and uses.is_multiplied(node):
            fate = "sigmoid gate"
        else:
            fate = "swapped" if uses.feeds_weights(node) else "output activation"
        fates[fate] += 1
        if fate != "swapped":
            return self.original
        layer = factory(call.width)
        return InPlace(layer) if uses.readers(call.in_place) - {call.result} else layer


class _Functions(TorchFunctionMode):
    """Counts the activations that are called as functions, which have no module to swap."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: Counter[str] = Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "").rstrip("_")) in _FUNCTIONS:
            self.calls[name] += 1
        return func(*args, **(kwargs or {}))


def _tensor(output: object) -> Tensor:
    if not isinstance(output, Tensor):
        raise TypeError(f"it returned a {type(output).__name__}, not a tensor")
    return output


def _wants_colour(network: nn.Module, example: Tensor) -> bool:
    first = next((module for module in network.modules() if isinstance(module, nn.Conv2d)), None)
    return bool(first and first.in_channels == 3 and example.dim() == 4 and example.shape[1] == 1)


def _expose_transformers(network: nn.Module) -> None:
    """PyTorch's layers hold their activation as a function."""
    for module in network.modules():
        if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
            with suppress(KeyError, TypeError):
                module.activation = _IN_TRANSFORMERS[module.activation]()


def without_shortcuts(network: nn.Module) -> None:
    """In evaluation, PyTorch's encoder would run a kernel with ReLU or GELU built in."""
    for module in network.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
