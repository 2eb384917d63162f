"""Try a user's network or activation before any training, and refuse what would mislead."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
import torch._dynamo  # loaded now, so that `uncompiled` also reaches a builder's torch.compile
from torch import Tensor, nn

from fts_bench.activations.modules import passes_gradient
from fts_bench.activations.state import seeded
from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Size
from fts_bench.core.run import RunSpec
from fts_bench.core.task import Task
from fts_bench.engines.torch_settings import on_cpu
from fts_bench.models.dataflow import reached
from fts_bench.models.lookups import looks_up_inputs
from fts_bench.models.network import Network, first_batch
from fts_bench.util.errors import InputError, summary
from fts_bench.util.loading import where_raised

# Whatever uses this activation's result shows it, even through weights that start at zero.
_TRACER_DYE = Activation("the activation", "x*log(-1)")
# The last is none that a person would choose, so that code which sets its own seed shows.
_PROBE_SEEDS = (0, 1_590_317)
_REARRANGES = re.compile(r"(Unsafe)?View|Reshape|Squeeze|Unsqueeze|Clone|Alias|Select|Slice|ToCopy")


def check_network(run: RunSpec) -> Size:
    data = run.data
    name, batch = f"{run.model.label} with {run.activation.family}", first_batch(run)
    last = batch[: len(run.task.order(0, 0, len(batch))) % len(batch) or None]
    sizes = " or ".join(dict.fromkeys(str(len(inputs)) for inputs in (batch, last)))
    with on_cpu(run), warnings.catch_warnings(action="ignore"):
        with _explained(f"Building {name}"):
            twin, network = (_built(replace(run, seed=seed)) for seed in _PROBE_SEEDS)
        _require_own_state(network, twin, name)
        _require_own_start(network, twin, run)
        optimized = list(network.parameters())  # as the engine lists them, before any pass
        contract = (
            f" A network takes batches of {sizes} examples of shape {list(data.shape)}, and gives "
            f"{_wanted(run.task)} for each."
        )
        with (
            _explained(name, contract if run.model.foreign else ""),
            _watched(network, run.activation.family) as inputs_seen,
        ):
            for inputs in (last, batch):
                with _kept_tensors(network) as kept:
                    logits = _logits(network, inputs, run.task)
                trained = _trained_through(logits.grad_fn)
                _require_optimized(trained, optimized, name)
                if trained:
                    logits.sum().backward()
        with (
            _explained(f"Evaluating {name}", contract if run.model.foreign else ""),
            torch.no_grad(),
        ):
            tested = _logits(network.eval(), batch, run.task)
        network.train()
        _require_seed(_PROBE_SEEDS[-1], name)
        with _explained(name):
            if run.model.foreign:
                _require_logits_of_activation(run, network, [logits, tested])
            if run.model.foreign and run.task.name == "text":
                _require_causal(run, network, batch)
            _require_gradient(inputs_seen, run.activation.family)
    if not trained:
        raise InputError(f"No gradient reaches any weight of {name}. Look for detach or no_grad.")
    sizes_kept = [-(-values // len(batch)) for values in kept.values()]
    return Size(
        sum(p.numel() for p in network.parameters()), sum(sizes_kept), max(sizes_kept, default=0)
    )


def takes_ids(run: RunSpec) -> bool:
    """Whether the network looks its inputs up. One that cannot be built is refused later."""
    shape = run.data.given_shape
    run = replace(run, task=replace(run.task, data=replace(run.data, shape=shape)))
    with on_cpu(run), suppress(Exception, SystemExit):
        return looks_up_inputs(Network(run).body.eval(), shape)
    return False


def predicts_text(run: RunSpec) -> bool:
    """Whether the network, given windows of ids, gives outputs for each position."""
    with on_cpu(run), suppress(Exception, SystemExit), torch.no_grad():
        network, batch = Network(run).eval(), first_batch(run)
        gives = network(batch).shape[:-1] == batch.shape
        return gives and looks_up_inputs(network.body, run.data.shape)
    return False


def changes_to(run: RunSpec) -> tuple[str, ...]:
    """What was done to a ready-made network, in words."""
    with (
        on_cpu(run),
        warnings.catch_warnings(action="ignore"),
        _explained(f"Building {run.model.label} with {run.activation.family}"),
    ):
        return tuple(Network(run).body.changes)


@contextmanager
def _kept_tensors(network: Network) -> Iterator[dict[int, int]]:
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


def _wanted(task: Task) -> str:
    if task.name == "regress":
        return "one number"
    return f"{task.outputs} logits" + " at each position" * (task.name == "text")


def _built(run: RunSpec) -> Network:
    network = Network(run)
    _require_seed(run.seed, run.model.name)
    return network


def _logits(network: Network, inputs: Tensor, task: Task) -> Tensor:
    logits = network(inputs)
    if not isinstance(logits, Tensor):
        raise TypeError(f"it returned {_kind(logits)}, not a tensor")
    bare = task.outputs == 1 and logits.shape == (len(inputs),)
    if logits.shape != (len(inputs), *task.output_shape) and not bare:
        raise ValueError(f"it gave shape {list(logits.shape)}")
    return logits


def _require_seed(seed: int, name: str) -> None:
    if torch.initial_seed() != seed:
        raise InputError(
            f"{name} sets PyTorch's seed, so every run would draw the same random numbers and the "
            "spread over seeds would be too small. Remove torch.manual_seed: each run is seeded "
            "for you."
        )


def _require_own_start(network: Network, twin: Network, run: RunSpec) -> None:
    ours, theirs = list(network.parameters()), list(twin.parameters())
    if len(ours) != len(theirs) or any(map(nn.parameter.is_lazy, ours)):
        return
    if ours and all(map(torch.equal, ours, theirs)):
        raise InputError(
            f"{run.model.name} starts from the same weights on every seed, so the spread over "
            "seeds would be too small. Make its layers inside the function, with no generator or "
            "seed of their own, or redraw the weights with --init. A pretrained network needs a "
            "new last layer."
        )


@contextmanager
def _watched(network: Network, name: str) -> Iterator[dict[nn.Module, Tensor]]:
    """Yields an input of each activation. If the network fails, says whether that was the cause."""
    inputs: dict[nn.Module, Tensor] = {}
    notes: list[str] = []
    running = f"The error came from inside {name}."

    def before(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        notes.append(running)
        if given:
            inputs[layer] = given[0].detach()

    def after(layer: nn.Module, given: tuple[Tensor, ...], value: object) -> None:
        notes.remove(running)
        if not isinstance(value, Tensor):
            raise InputError(f"{name} returned {_kind(value)}. It must return one tensor.")
        if given and (value.shape, value.dtype) != (given[0].shape, given[0].dtype):
            was, now = (f"{x.dtype} of shape {list(x.shape)}" for x in (given[0], value))
            notes.append(
                f"{name} turns {was} into {now}. An activation keeps its input's shape and type."
            )

    with ExitStack() as hooks:
        for layer in network.activations:
            if isinstance(layer, torch.jit.ScriptModule):  # which takes no hooks
                continue
            hooks.enter_context(layer.register_forward_pre_hook(before))
            hooks.enter_context(layer.register_forward_hook(after))
        try:
            yield inputs
        except Exception as error:
            if notes:
                error.add_note(notes[0])
            raise


def _kind(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"


def _require_own_state(network: Network, twin: Network, name: str) -> None:
    if set(map(id, network.state())) & set(map(id, twin.state())):
        raise InputError(
            f"{name} reuses a layer that was made outside its function, so each run would go on "
            "from the last. Make the layer inside, or use copy.deepcopy on it there."
        )


def _require_optimized(trained: list[Tensor], optimized: Iterable[Tensor], name: str) -> None:
    if set(map(id, trained)) - set(map(id, optimized)):
        raise InputError(
            f"{name} uses a trainable tensor that is no parameter of its module once built, "
            "so it would never be trained. Make it in an nn.Module's __init__, or freeze it with "
            "requires_grad_(False)."
        )


def _require_logits_of_activation(run: RunSpec, network: Network, logits: list[Tensor]) -> None:
    if not network.factory_called:
        raise InputError(
            f"{run.model.name} never calls its activation factory, so every row would be the "
            "same. Call that argument for each activation layer."
        )
    try:
        dyed = Network(replace(run, activation=_TRACER_DYE))
        # Stochastic depth may skip every activation on one pass, but not in evaluation.
        outputs = [dyed.train(mode)(first_batch(run)) for mode in (True, False)]
    except Exception:  # it checks for NaN, or relies on this very activation
        outputs = []
    if outputs and not any(output.isnan().any() for output in outputs):
        raise InputError(
            f"{run.model.name} makes an activation that is never used, so every row would be the "
            "same. Pass the hidden values through it in forward, and keep its result."
        )
    # The dyed network's, since a sigmoid that is the row's own activation is no fault of the model.
    endings = {_last_operation(output) for output in outputs}
    if run.task.name == "regress":
        if bounded := endings & {"softmax", "logsoftmax", "sigmoid", "tanh", "relu", "softplus"}:
            raise InputError(
                f"{run.model.name} has a bounded output, but the targets are standardised, and lie "
                f"on both sides of 0 at any distance. Remove the last {min(bounded)}."
            )
        return
    if any((y >= 0).all() and ((y.sum(-1) - 1).abs() < 1e-4).all() for y in logits):
        endings.add("softmax")
    if squashed := endings & {"softmax", "sigmoid"}:
        raise InputError(
            f"{run.model.name} returns probabilities, but the loss takes logits and applies "
            f"softmax itself, in evaluation too. Remove the last {min(squashed)}."
        )


def _require_causal(run: RunSpec, network: Network, batch: Tensor) -> None:
    """A network that sees the next character has a loss that says nothing of its activation."""
    for parameter in network.parameters():
        if not parameter.any():  # a branch that starts at zero would hide what it sees
            nn.init.normal_(parameter, std=0.1)
    half = batch.shape[1] // 2
    other = torch.cat([batch[:, :half], (batch[:, half:] + 1) % run.task.outputs], 1)
    for training in (True, False):
        outputs = []
        for inputs in (batch, other):
            with seeded(0), torch.no_grad():
                outputs.append(network.train(training)(inputs)[:, :half])
        # Batch statistics carry a trace of later characters, but too faint to learn from.
        if training and any(
            isinstance(m, nn.modules.batchnorm._BatchNorm) for m in network.modules()
        ):
            continue
        if (outputs[0] - outputs[1]).abs().max() > 1e-5 * outputs[0].abs().max():
            raise InputError(
                f"{run.model.name} with {run.activation.family} lets a position's output depend on "
                "later characters, so it could copy the answers. Give its attention a causal mask, "
                "and pad convolutions on the left only."
            )


def _last_operation(output: Tensor) -> str:
    node = output.grad_fn
    while node and _REARRANGES.match(node.name()):
        node = node.next_functions[0][0]
    return node.name().partition("Backward")[0].lower() if node else ""


def _require_gradient(inputs_seen: dict[nn.Module, Tensor], name: str) -> None:
    if not all(passes_gradient(layer, x.shape) for layer, x in inputs_seen.items()):
        raise InputError(
            f"No gradient reaches the input of {name}, so the layers before it would never learn. "
            "NumPy, .data and detach() cut the gradient, and steps such as sign have none. Use "
            "PyTorch's operations, or give it a backward pass with torch.autograd.Function."
        )


def _trained_through(last_operation: Any) -> list[Tensor]:
    return [node.variable for node in reached(last_operation) if hasattr(node, "variable")]
