"""Finds a network's hidden matrices, by following its input through recorded forward passes.

A *layer* is a matrix product, a convolution or an embedding lookup, in which weights meet values
that depend on the input. Its weights are hidden unless, in any of their uses, they are

- an embedding, which also covers an output layer that is tied to one,
- in an input layer: no other layer comes before it, or
- in an output layer: its result reaches the output without passing through another layer.
"""

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from fts_bench.activations.trace.tensor_storage import memory_of
from fts_bench.core.run import RunSpec
from fts_bench.user_code.isolation import on_cpu
from fts_bench.user_code.networks.inputs import sample_batch
from fts_bench.user_code.networks.network import Network
from fts_bench.user_code.recorder import Operator, Recorder, tensors_in

# The operators that products come down to, and which of their arguments are the factors.
_FACTORS = {
    **dict.fromkeys(("mm", "bmm", "mv", "convolution", "_convolution"), slice(0, 2)),
    **dict.fromkeys(("addmm", "baddbmm", "addbmm", "addmv"), slice(1, 3)),
    "_trilinear": slice(0, 3),
}
# Operators that look up rows of their first argument.
_LOOKUPS = {"embedding", "_embedding_bag", "_embedding_bag_forward_only", "index", "index_select"}


@dataclass(frozen=True)
class _Origin:
    """What a tensor was computed from. Weights are given by their parameters' names."""

    weights: frozenset[str] = frozenset()  # those that it is made of, as a transpose is
    has_input: bool = False  # whether it depends on the network's input
    has_passed_a_layer: bool = False
    latest_layers: frozenset[str] = frozenset()  # their weights, for all paths from the input


def find_hidden_matrices(run: RunSpec) -> set[str]:
    """Return the names of the hidden matrices and convolution kernels in the run's `Network`.

    It inspects a separate copy on the CPU, so the answer is the same for every device, and the
    network that trains is not disturbed.
    """
    with on_cpu(run), _without_onednn(), warnings.catch_warnings(action="ignore"):
        network = Network(run)
        survey = _LayerSurvey(network)
        for training in (False, True):  # each may use layers that the other skips
            batch = sample_batch(run)
            with Recorder() as recorder:
                output = network.train(training)(batch)
            survey.add_pass(batch, recorder.operators, output)

    # A standard layer that these few examples did not reach, such as an idle expert, is hidden.
    standard_weights = {
        id(parameter) for layer in network.weighted() for parameter in layer.parameters()
    }
    hidden = set()
    for name, parameter in survey.parameters.items():
        is_idle = id(parameter) in standard_weights and name not in survey.used
        is_in_a_layer = name in survey.in_layers or is_idle
        if is_in_a_layer and name not in survey.not_hidden and _is_trainable_matrix(parameter):
            hidden.add(name)
    return hidden


class _LayerSurvey:
    """Collects how forward passes use each parameter, apart from those of the activation."""

    def __init__(self, network: Network) -> None:
        in_activations = {id(p) for layer in network.activations for p in layer.parameters()}
        self.parameters = {
            name: parameter
            for name, parameter in network.named_parameters()
            if id(parameter) not in in_activations
        }
        self.used: set[str] = set()  # by any operator
        self.in_layers: set[str] = set()
        self.not_hidden: set[str] = set()
        self._origins: dict[Hashable, _Origin] = {}  # by memory, so that views share theirs

    def add_pass(self, batch: Tensor, operators: list[Operator], output: Tensor) -> None:
        self._origins = {memory_of(batch): _Origin(has_input=True)}
        for name, parameter in self.parameters.items():
            self._origins[memory_of(parameter)] = _Origin(weights=frozenset([name]))
        for operator in operators:
            origin = self._origin_of_result(operator)
            for tensor in [*tensors_in(operator.result), *operator.written]:
                self._origins[memory_of(tensor)] = origin
        self.not_hidden |= self._origin_of(output).latest_layers

    def _origin_of_result(self, operator: Operator) -> _Origin:
        """Return the origin of an operator's result, and take note if the operator is a layer."""
        arguments = self._origin_of([operator.args, operator.kwargs])
        self.used |= arguments.weights
        if not arguments.has_input:
            return arguments

        if operator.name in _FACTORS:
            factors = self._origin_of(operator.args[_FACTORS[operator.name]])
            if factors.weights and factors.has_input:
                self.in_layers |= factors.weights
                if not factors.has_passed_a_layer:
                    self.not_hidden |= factors.weights
                # A product may add a skip connection, which does not pass through the layer.
                addend = self._origin_of(operator.args[: _FACTORS[operator.name].start])
                return _after_layer(factors.weights | addend.latest_layers)
        elif operator.name in _LOOKUPS:
            table = self._origin_of(operator.args[0])
            if table.weights:
                self.not_hidden |= table.weights
                return _after_layer(table.weights)
        return replace(arguments, weights=frozenset())  # a bias or a gain makes no layer

    def _origin_of(self, arguments: object) -> _Origin:
        """Return the combined origin of all the tensors in a nest of arguments."""
        origins = []
        for tensor in tensors_in(arguments):
            origin = self._origins.get(memory_of(tensor), _Origin())
            if origin == _Origin() and isinstance(tensor.grad_fn, BackwardCFunction):
                # A custom autograd Function computed it outside PyTorch, as with NumPy.
                origin = _after_layer(frozenset())
            origins.append(origin)
        return _Origin(
            weights=frozenset().union(*(origin.weights for origin in origins)),
            has_input=any(origin.has_input for origin in origins),
            has_passed_a_layer=any(origin.has_passed_a_layer for origin in origins),
            latest_layers=frozenset().union(*(origin.latest_layers for origin in origins)),
        )


def _after_layer(weights: frozenset[str]) -> _Origin:
    return _Origin(has_input=True, has_passed_a_layer=True, latest_layers=weights)


def _is_trainable_matrix(parameter: Tensor) -> bool:
    """Whether it trains, and has several rows and columns once its later axes are flattened."""
    if not parameter.requires_grad or parameter.dim() < 2:
        return False
    return min(parameter.flatten(1).shape) > 1


@contextmanager
def _without_onednn() -> Iterator[None]:
    """oneDNN runs an LSTM layer as one operator, which would hide its matrix products."""
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)
