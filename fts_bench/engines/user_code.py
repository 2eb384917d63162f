"""Try a user's network or activation before any training, and refuse what would mislead."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
import torch._dynamo  # loaded now, so that `uncompiled` also reaches a builder's torch.compile
from torch import Tensor, nn

from fts_bench.activations.activation import Activation
from fts_bench.activations.modules import passes_gradient
from fts_bench.data.dataset import Dataset
from fts_bench.engines.networks import Network, first_batch
from fts_bench.engines.reference import on_cpu
from fts_bench.errors import InputError, summary
from fts_bench.spec import Run
from fts_bench.usercode import where_raised

# Whatever uses this activation's result shows it, even through weights that start at zero.
_TRACER_DYE = Activation("the activation", "x*log(-1)")


def check_network(run: Run, data: Dataset) -> int:
    """Returns the number of weights."""
    name, batch = f"{run.model.label} with {run.activation.family}", first_batch(run, data)
    last = batch[: len(data.train) % len(batch) or None]
    sizes = " or ".join(dict.fromkeys(str(len(inputs)) for inputs in (batch, last)))
    with on_cpu(run), warnings.catch_warnings(action="ignore"):
        with _explained(f"Building {name}"):
            network, twin = _built(run, data), _built(replace(run, seed=run.seed + 1), data)
        optimized = list(network.parameters())  # as the engine lists them, before any pass
        contract = (
            f" A network takes batches of {sizes} examples of shape {list(data.shape)}, and gives "
            f"{data.classes} logits for each."
        )
        with (
            _explained(name, contract if run.model.build else ""),
            _watched(network, run.activation.family) as inputs_seen,
        ):
            for inputs in (last, batch):
                logits = network(inputs)
                if not isinstance(logits, Tensor):
                    raise TypeError(f"it returned {_kind(logits)}, not a tensor")
                if logits.shape != (len(inputs), data.classes):
                    raise ValueError(f"it gave shape {list(logits.shape)}")
                if trained := _trained_through(logits.grad_fn):
                    torch.autograd.grad(logits.sum(), trained, allow_unused=True)
        with _explained(name):
            _require_own_state(network, twin, name)
            _require_optimized(trained, optimized, name)
            if run.model.build:
                _require_logits_of_activation(run, data, network, logits)
            _require_gradient(inputs_seen, run.activation.family)
    if not trained:
        raise InputError(f"No gradient reaches any weight of {name}. Look for detach or no_grad.")
    return sum(parameter.numel() for parameter in network.parameters())


@contextmanager
def _explained(subject: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", []))
        raise InputError(
            f"{subject} fails ({summary(error)}{where_raised(error)}).{notes or advice}"
        ) from error


def _built(run: Run, data: Dataset) -> Network:
    network = Network(run, data)
    if torch.initial_seed() != run.seed:
        raise InputError(
            f"{run.model.name} sets PyTorch's seed, so every run would start from the same weights "
            "and the spread over seeds would be too small. Remove torch.manual_seed: each run is "
            "seeded for you."
        )
    return network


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


def _require_logits_of_activation(
    run: Run, data: Dataset, network: Network, logits: Tensor
) -> None:
    if not network.factory_called:
        raise InputError(
            f"{run.model.name} never calls its activation factory, so every row would be the "
            "same. Call its first argument for each activation layer."
        )
    try:
        dyed = Network(replace(run, activation=_TRACER_DYE), data)
        # Stochastic depth may skip every activation on one pass, but not in evaluation.
        outputs = [dyed.train(mode)(first_batch(run, data)) for mode in (True, False)]
    except Exception:  # it checks for NaN, or relies on this very activation
        outputs = []
    if outputs and not any(output.isnan().any() for output in outputs):
        raise InputError(
            f"{run.model.name} makes an activation that is never used, so every row would be the "
            "same. Pass the hidden values through it in forward, and keep its result."
        )
    sums_to_one = (logits >= 0).all() and ((logits.sum(1) - 1).abs() < 1e-4).all()
    ends_in_sigmoid = outputs and type(outputs[0].grad_fn).__name__.startswith("Sigmoid")
    if sums_to_one or ends_in_sigmoid:
        raise InputError(
            f"{run.model.name} returns probabilities, but the loss takes logits and applies "
            f"softmax itself. Remove the last {'softmax' if sums_to_one else 'sigmoid'}."
        )


def _require_gradient(inputs_seen: dict[nn.Module, Tensor], name: str) -> None:
    if not all(passes_gradient(layer, x.shape) for layer, x in inputs_seen.items()):
        raise InputError(
            f"No gradient reaches the input of {name}, so the layers before it would never learn. "
            "NumPy, .data and detach() cut the gradient, and steps such as sign have none. Use "
            "PyTorch's operations, or give it a backward pass with torch.autograd.Function."
        )


def _trained_through(last_operation: Any) -> list[Tensor]:
    seen, waiting = set(), [last_operation]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]
