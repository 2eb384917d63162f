"""Tries a network that has user-supplied code on a few batches, before any training.

It turns errors in that code into short messages, and refuses mistakes that would give misleading
scores, such as a fixed seed or a softmax before the loss. `check_network` lists the checks in
order.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
import torch._dynamo  # loaded now, so that `uncompiled` also reaches a builder's torch.compile
from torch import Tensor, nn

from fts_bench.activations.modules import passes_gradient
from fts_bench.core.architecture import Size
from fts_bench.core.run import RunSpec
from fts_bench.core.task import Task
from fts_bench.user_code.analysis.roles import Survey
from fts_bench.user_code.analysis.units import earlier_nodes
from fts_bench.user_code.checks import independence
from fts_bench.user_code.checks.activation_count import require_tested_activations, surveys_of
from fts_bench.user_code.isolation import on_cpu
from fts_bench.user_code.networks.builders import require_no_shared_state
from fts_bench.user_code.networks.inputs import (
    USER_CODE_EVALUATION_ROWS,
    evaluation_batches,
    sample_batch,
)
from fts_bench.user_code.networks.network import Network
from fts_bench.user_code.networks.ready_made import kind_of
from fts_bench.util.errors import InputError, summary
from fts_bench.util.loading import where_raised

# Nobody would choose the second seed, so we can tell if the user's code sets a seed of its own.
_SEEDS = (0, 1_590_317)
_REARRANGING_OPERATORS = {
    *("view", "_unsafe_view", "squeeze", "unsqueeze", "select", "slice"),
    *("clone", "alias", "_to_copy"),
}
# The operators that a network must not end in, each with the name that a message gives it.
_PROBABILITIES = {"_softmax": "softmax", "sigmoid": "sigmoid"}
_BOUNDED = _PROBABILITIES | {
    "_log_softmax": "logsoftmax",
    "tanh": "tanh",
    "relu": "relu",
    "softplus": "softplus",
}


def check_network(run: RunSpec) -> Size:
    """Return the network's size, or raise `InputError` with the cause and the remedy."""
    name = f"{run.model.label} with {run.activation.family}"
    with on_cpu(run), warnings.catch_warnings(action="ignore"):
        with _explained(f"Building {name}"):
            twin, network = (_built(replace(run, seed=seed)) for seed in _SEEDS)
        require_no_shared_state(name, network, twin)
        _require_random_start(network, twin, run)

        contract = _contract(run)
        with _explained(name, contract), _watched(network, run.activation.family) as layer_inputs:
            size = _try_training(run, network, name)
        with _explained(f"Evaluating {name}", contract):
            _try_evaluation(run, network)
        _require_seed(_SEEDS[-1], name)

        with _explained(name):
            _require_gradient(layer_inputs, run.activation.family)
            if run.model.user_supplied:
                surveys = surveys_of(network, run)
                require_tested_activations(run, network, surveys)
                _require_unbounded_output(run, surveys)
            independence.wake_faint_parameters(network)
            independence.require_repeatable_evaluation(run, network, name)
            independence.require_separate_examples(run, network, name)
            if run.model.user_supplied and run.task.name == "text":
                independence.require_causal(run, network, name)
    return size


def _training_batch_sizes(run: RunSpec) -> list[int]:
    """Return the size of an epoch's last batch if it is smaller, and then the full size."""
    left_over = len(run.task.order(0, 0, run.batch_size)) % run.batch_size
    return [left_over, run.batch_size] if left_over else [run.batch_size]


def _contract(run: RunSpec) -> str:
    """Return the sentences on what a network must take and give, for when it fails on a batch."""
    if not run.model.user_supplied:
        return ""
    if run.task.name == "regress":
        wanted = "one number for each"
    elif run.task.name == "text":
        wanted = f"{run.task.outputs} logits at every position, and not only at the last"
    else:
        wanted = f"{run.task.outputs} logits for each"
    contract = (
        f" A network takes batches of any number of examples of shape {list(run.data.shape)}, and "
        f"gives {wanted}."
    )
    if _training_batch_sizes(run)[0] == 1:
        contract += " Another --batch-size would leave no last batch of one."
    return contract


def _try_training(run: RunSpec, network: Network, name: str) -> Size:
    """Run a forward and a backward pass on each size of batch, and return the network's size."""
    optimized = set(map(id, network.parameters()))  # as the engine lists them, before any pass
    earlier_leaves: list[Tensor] = []
    for rows in (_training_batch_sizes(run)[0], run.batch_size):  # always two passes
        with _saved_for_backward(network) as saved_sizes:
            logits = network(sample_batch(run, rows=rows))
        _require_shape(logits, rows, run.task)
        leaves = [node.variable for node in earlier_nodes(logits) if hasattr(node, "variable")]
        if not leaves:
            raise InputError(
                f"No gradient reaches any weight of {name}. Look for detach or no_grad."
            )
        # A tensor that lives for one pass, such as the input of a PINN, is not meant to learn.
        lasting = set(map(id, earlier_leaves))
        for leaf in leaves:
            if id(leaf) not in optimized and (id(leaf) in lasting or type(leaf) is nn.Parameter):
                raise InputError(
                    f"{name} uses a trainable tensor that is no parameter of its module once "
                    "built, so it would never be trained. Make it in an nn.Module's __init__, or "
                    "freeze it with requires_grad_(False)."
                )
        earlier_leaves = leaves
        logits.sum().backward()
    for_each_example = [math.ceil(values / run.batch_size) for values in saved_sizes.values()]
    weights = sum(parameter.numel() for parameter in network.parameters())
    return Size(weights, sum(for_each_example), max(for_each_example, default=0))


def _try_evaluation(run: RunSpec, network: Network) -> None:
    rows = len(evaluation_batches(len(run.data.test), USER_CODE_EVALUATION_ROWS)[-1])
    _require_shape(network.eval().predict(sample_batch(run, rows=rows)), rows, run.task)
    network.train()


@contextmanager
def _saved_for_backward(network: Network) -> Iterator[dict[int, int]]:
    """Yields the size of each tensor that autograd keeps, but for the weights, by its address."""
    sizes: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout is torch.strided:
            sizes[tensor.data_ptr()] = tensor.numel()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield sizes
    for weights in network.state():
        sizes.pop(weights.data_ptr(), None)


@contextmanager
def _explained(subject: str, advice: str = "") -> Iterator[None]:
    """Turn an error in the user's code into a short message."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", []))
        if isinstance(error, ModuleNotFoundError):
            notes = " Install that module or, if it lies beside your file, import it at the top."
        raise InputError(
            f"{subject} fails ({summary(error)}{where_raised(error)}).{notes or advice}"
        ) from error


def _built(run: RunSpec) -> Network:
    network = Network(run)
    _require_seed(run.seed, run.model.name)
    return network


def _require_shape(logits: Tensor, rows: int, task: Task) -> None:
    is_bare_number = task.outputs == 1 and logits.shape == (rows,)
    if logits.shape != (rows, *task.output_shape) and not is_bare_number:
        raise ValueError(f"it gave shape {list(logits.shape)} for a batch of {rows}")


def _require_seed(seed: int, name: str) -> None:
    if torch.initial_seed() != seed:
        raise InputError(
            f"{name} sets PyTorch's seed, so every run would draw the same random numbers and the "
            "spread over seeds would be too small. Remove torch.manual_seed: each run is seeded "
            "for you."
        )


def _require_random_start(network: Network, twin: Network, run: RunSpec) -> None:
    """Raise if `network` and `twin`, which were built on two seeds, have the same weights."""
    ours, theirs = list(network.parameters()), list(twin.parameters())
    if ours and len(ours) == len(theirs) and all(map(torch.equal, ours, theirs)):
        raise InputError(
            f"{run.model.name} starts from the same weights on every seed, so the spread over "
            "seeds would be too small. Make its layers inside the function, with no generator or "
            "seed of their own, or redraw the weights with --init. A pretrained network needs a "
            "new last layer."
        )


@contextmanager
def _watched(network: Network, name: str) -> Iterator[dict[nn.Module, Tensor]]:
    """Yield a dictionary that fills with each activation layer's latest input.

    If the network fails, a note on the error says whether an activation was the cause.
    """
    inputs: dict[nn.Module, Tensor] = {}
    notes: list[str] = []
    running = f"The error came from inside {name}."

    def before(layer: nn.Module, args: tuple[Tensor, ...]) -> None:
        notes.append(running)
        if args:
            inputs[layer] = args[0].detach()

    def after(layer: nn.Module, args: tuple[Tensor, ...], value: object) -> None:
        notes.remove(running)
        if not isinstance(value, Tensor):
            raise InputError(f"{name} returned {kind_of(value)}. It must return one tensor.")
        if args and (value.shape, value.dtype) != (args[0].shape, args[0].dtype):
            was, now = (f"{x.dtype} of shape {list(x.shape)}" for x in (args[0], value))
            notes.append(
                f"{name} turns {was} into {now}. An activation keeps its input's shape and type."
            )

    with ExitStack() as hooks:
        for layer in network.activations:
            hooks.enter_context(layer.register_forward_pre_hook(before))
            hooks.enter_context(layer.register_forward_hook(after))
        try:
            yield inputs
        except Exception as error:
            if notes:
                error.add_note(notes[0])
            raise


def _require_unbounded_output(run: RunSpec, surveys: list[Survey]) -> None:
    """Raise if the network ends in a function such as softmax, where the loss needs raw outputs."""
    results = {operator for survey in surveys for operator in _last_operators(survey)}
    if run.task.name == "regress":
        if bounded := results & _BOUNDED.keys():
            raise InputError(
                f"{run.model.name} has a bounded output, but the targets are standardised, and lie "
                f"on both sides of 0 at any distance. Remove the last {_BOUNDED[min(bounded)]}."
            )
        return
    for output in filter(None, (survey.flow.output for survey in surveys)):
        y = output.tensor
        if (y >= 0).all() and ((y.sum(-1) - 1).abs() < 1e-4).all():  # a softmax written by hand
            results.add("_softmax")
    if squashed := results & _PROBABILITIES.keys():
        raise InputError(
            f"{run.model.name} returns probabilities, but the loss takes logits and applies "
            f"softmax itself, in evaluation too. Remove the last {_PROBABILITIES[min(squashed)]}."
        )


def _last_operators(survey: Survey) -> set[str]:
    """The last operator that computes anything, unless it belongs to the activation under test."""
    step = survey.flow.output and survey.flow.output.producer
    while step and step not in survey.tested:
        computing = step.operators - _REARRANGING_OPERATORS - {"detach"}
        if computing:
            return computing if len(computing) == 1 else set()
        step = next(iter(step.inputs.values())).producer
    return set()


def _require_gradient(layer_inputs: dict[nn.Module, Tensor], name: str) -> None:
    if not all(passes_gradient(layer, x.shape) for layer, x in layer_inputs.items()):
        raise InputError(
            f"No gradient reaches the input of {name}, so the layers before it would never learn. "
            "NumPy, .data and detach() cut the gradient, and steps such as sign have none. Use "
            "PyTorch's operations, or give it a backward pass with torch.autograd.Function."
        )
