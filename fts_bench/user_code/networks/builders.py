"""Calls a user's builder, with the arguments that it asks for.

A *builder* is a function or class that returns an `nn.Module`. It may take a *factory*, which it
calls to make each activation layer. If it does not, its network is *ready-made*, and its own
activations are swapped for the factory's layers.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
from torch import nn

from fts_bench.core.task import Task
from fts_bench.user_code.isolation import reseed, seeded
from fts_bench.user_code.networks.inputs import as_inputs, as_tensor
from fts_bench.user_code.networks.ready_made import Adaptation, ReadyMade, logits_of
from fts_bench.user_code.networks.signatures import factory_argument, roles_of
from fts_bench.util.errors import InputError


def build_network(
    title: str,
    builder: Callable[..., Any],
    factory: Callable[..., nn.Module],
    task: Task,
    dropout: float,
    seed: int,
    adaptations: dict[Any, Adaptation],
) -> nn.Module:
    """Return the builder's network, with the factory's layers as its hidden activations.

    `adaptations` remembers what was found out about earlier builds with the same structure.
    """
    reseed(torch.device("cpu"), seed)
    network = call_builder(builder, factory, task, dropout)
    if factory_argument(builder):
        return network
    structure = _structure(network)
    key = task.data.fingerprint, task.data.shape, structure
    if key not in adaptations:
        # A second build, the twin, is run to find the activations. It has seed 0, so that no run
        # depends on which seed was built first, unless the builder's structure is random.
        for twin_seed in (0, seed):
            with seeded(twin_seed):
                twin = call_builder(builder, factory, task, dropout)
            if _structure(twin) == structure:
                break
        require_no_shared_state(title, network, twin)
        example = as_inputs(as_tensor(task.data.train.inputs[:2]), task.data.shape)
        try:
            adaptations[key] = Adaptation(network, twin.float(), example, task.outputs)
        except Exception as error:
            error.add_note(f"It is given examples of shape {list(task.data.shape)}.")
            raise
    return ReadyMade(network, adaptations[key], factory)


def _structure(network: nn.Module) -> tuple[object, ...]:
    layers = [(path, type(module).__name__) for path, module in network.named_modules()]
    shapes = [p.shape for p in network.parameters() if not nn.parameter.is_lazy(p)]
    return *layers, *shapes


def call_builder(
    builder: Callable[..., Any], factory: Callable[..., nn.Module], task: Task, dropout: float
) -> nn.Module:
    """Return the network as the builder makes it, before any activation is swapped."""
    shape = task.data.shape
    offered = {"shape": shape, "classes": task.outputs, "context": shape[-1], "dropout": dropout}
    keywords = {name: offered[role] for name, role in roles_of(builder).items() if role in offered}
    argument = factory_argument(builder)
    factory_was_called = False

    def watched_factory(*arguments: Any, **options: Any) -> nn.Module:
        nonlocal factory_was_called
        factory_was_called = True
        return factory(*arguments, **options)

    try:
        if not argument:
            network = builder(**keywords)
        elif argument.kind in (argument.POSITIONAL_ONLY, argument.VAR_POSITIONAL):
            network = builder(watched_factory, **keywords)
        else:
            network = builder(**keywords, **{argument.name: watched_factory})
    except Exception as error:
        if argument and not factory_was_called:
            error.add_note(
                f"Its argument '{argument.name}' is given the activation factory, and "
                f"{argument.name}() makes a layer. Only shape, classes, context and dropout are "
                "passed besides."
            )
        elif not argument and isinstance(error, TypeError):
            error.add_note(
                "It is passed only the arguments called activation, shape, classes, context and "
                "dropout."
            )
        raise
    if not isinstance(network, nn.Module):
        raise TypeError(f"it returned {type(network).__name__}, not a torch.nn.Module")
    _make_transformers_call_their_activation(network)
    if task.name == "text":
        _ask_for_every_position(network, task)
    return network


def require_no_shared_state(title: str, network: nn.Module, twin: nn.Module) -> None:
    """Refuse two builds that have a parameter or a buffer in common."""
    ours, theirs = ({*map(id, m.parameters()), *map(id, m.buffers())} for m in (network, twin))
    if ours & theirs:
        raise InputError(
            f"{title} reuses a layer that was made outside its function, so each run would go on "
            "from the last. Make the layer inside, or use copy.deepcopy on it there."
        )


def _ask_for_every_position(network: nn.Module, task: Task) -> None:
    """nanoGPT and its forks predict only the last position, unless they are given `targets`."""
    if "targets" not in signature(network.forward).parameters:
        return

    def with_targets(module: nn.Module, args: Any, kwargs: Any) -> Any:
        return args, {"targets": torch.zeros_like(args[0]), **kwargs}  # its loss is never used

    with seeded(0), torch.no_grad():
        logits = logits_of(network.eval()(as_tensor(task.data.train.inputs[:2])))
    if logits.shape[:2] == (2, 1):
        network.register_forward_pre_hook(with_targets, with_kwargs=True)
    network.train()


def _make_transformers_call_their_activation(network: nn.Module) -> None:
    for module in network.modules():
        # In evaluation, PyTorch's encoder would run a kernel with ReLU or GELU built in.
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
        # A copied decoder layer gets F.relu as an attribute, which hides its activation module.
        elif isinstance(module, nn.TransformerDecoderLayer) and "activation" in module._modules:
            vars(module).pop("activation", None)
