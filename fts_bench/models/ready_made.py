"""Swap the hidden activations of a network that was written with its own."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fts_bench.activations.state import seeded
from fts_bench.models.dataflow import Node, Uses, likely_unit_axis
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count, listing

Factory = Callable[..., nn.Module]
_SWAPPED, _GATE = "hidden activation", "sigmoid gate"
_OUTPUT, _IDLE = "output activation", "idle activation"
_NAMES = """CELU ELU GELU Hardshrink Hardswish Hardtanh LeakyReLU Mish PReLU RReLU ReLU ReLU6 SELU
SiLU Softplus Softshrink Softsign Tanh Tanhshrink Threshold"""
_GATES = (nn.Sigmoid, nn.Hardsigmoid, nn.LogSigmoid)
_ACTIVATIONS = (*(getattr(nn, name) for name in _NAMES.split()), *_GATES)
# Libraries write their own, such as `Swish` and `NewGELUActivation`.
_OTHERS = re.compile(r"\w*(elu6?|silu|swish|mish)(activation|tanh)?", re.IGNORECASE)
_FUNCTIONS = {"relu", "relu6", "leaky_relu", "gelu", "silu", "elu", "selu", "mish", "hardswish"}
_IMAGENET_CLASSES = 1000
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
    """`changes` says what was done to the network."""

    def __init__(
        self, name: str, network: nn.Module, factory: Factory, example: Tensor, outputs: int
    ) -> None:
        """`example` is a small batch, whose pass shows each call and its width."""
        super().__init__()
        self.network, self.in_colour = network, _wants_colour(network, example)
        self.sites: list[CallSites] = []
        self.outputs: int | None = None  # if it gives more than are wanted
        _expose_transformers(network)
        functions = _Functions()
        spies = {
            (parent, key): _Spy(child, functions)
            for parent in list(network.modules())
            for key, child in parent._modules.items()
            if child is not None and _is_activation(child)
        }
        for (parent, key), spy in spies.items():
            setattr(parent, key, spy)
        with torch.enable_grad(), functions:
            output = self._evaluated(example)
        uses, fates = Uses(output), Counter[str]()
        for (parent, key), spy in spies.items():
            layers = [spy.replacement(call, uses, factory, fates) for call in spy.calls]
            fates[_IDLE] += not layers
            if len(layers) > 1:
                self.sites.append(CallSites(layers))
            setattr(parent, key, self.sites[-1] if len(layers) > 1 else [*layers, spy.original][0])

        self.changes = [_account(name, fates, functions.calls)]
        if self.in_colour:
            self.changes.append(f"{name} takes three channels, so it gets the grey image in each.")
        # The others get no gradient, as if they were not there. Any other width is a mistake.
        if output.dim() == 2 and outputs < output.shape[1] == _IMAGENET_CLASSES:
            self.outputs = outputs
            self.changes.append(
                f"{name} gives {output.shape[1]:,} outputs, and the first {outputs:,} are used."
            )

    def _evaluated(self, example: Tensor) -> Tensor:
        modes = {module: module.training for module in self.modules()}
        output = self.eval()(example)
        for module, mode in modes.items():
            module.training = mode
        if not isinstance(output, Tensor):
            raise TypeError(f"it returned a {type(output).__name__}, not a tensor")
        return output

    def forward(self, x: Tensor) -> Any:
        for site in self.sites:
            site.turn = 0
        output = self.network(x.expand(-1, 3, -1, -1).contiguous() if self.in_colour else x)
        return output[:, : self.outputs] if self.outputs else output


def _is_activation(module: nn.Module) -> bool:
    plain = not [*module.children(), *module.parameters()]
    return isinstance(module, _ACTIVATIONS) or bool(
        plain and _OTHERS.fullmatch(type(module).__name__)
    )


def _account(name: str, fates: Counter[str], functions: Counter[str]) -> str:
    if not fates[_SWAPPED]:
        only = f" It calls {listing(sorted(functions))} as a function." if functions else ""
        raise InputError(
            f"{name} takes no activation factory, and holds no activation layer between its "
            f"weights.{only} Use modules such as nn.ReLU(), or give it an argument `activation` "
            "and call that for each."
        )
    kept = [count(fates[kind], kind) for kind in (_GATE, _OUTPUT, _IDLE) if fates[kind]]
    kept += [f"{count(calls, 'call')} of the function {each}" for each, calls in functions.items()]
    swapped = f"Swapped {count(fates[_SWAPPED], _SWAPPED)} of {name} for each row's"
    return f"{swapped}, and kept {listing(kept)}." if kept else f"{swapped}."


class _Call(NamedTuple):
    width: int | None
    result: Node
    in_place: Node  # the input, if the call has changed it


class _Spy(nn.Module):
    def __init__(self, original: nn.Module, functions: "_Functions") -> None:
        super().__init__()
        self.original, self.functions, self.calls = original, functions, list[_Call]()

    def forward(self, x: Tensor) -> Tensor:
        axis = likely_unit_axis(x)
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
        self, call: _Call, uses: Uses, factory: Factory, fates: Counter[str]
    ) -> nn.Module:
        node = call.in_place or call.result
        if isinstance(self.original, _GATES) and uses.is_multiplied(node):
            fate = _GATE
        else:
            fate = _SWAPPED if uses.feeds_weights(node) else _OUTPUT
        fates[fate] += 1
        if fate != _SWAPPED:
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
