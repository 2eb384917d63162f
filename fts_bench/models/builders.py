"""Call the user's function that builds a network, with the arguments that it asks for."""

from collections.abc import Callable
from typing import Any

from torch import nn

from fts_bench.activations.state import seeded
from fts_bench.core.task import Task
from fts_bench.models.network import as_inputs, as_tensor
from fts_bench.models.ready_made import ReadyMade, without_shortcuts
from fts_bench.models.signatures import factory_argument, roles_of
from fts_bench.util.errors import InputError


def call_builder(
    title: str,
    build: Callable[..., Any],
    factory: Callable[..., nn.Module],
    task: Task,
    dropout: float,
) -> nn.Module:
    shape = task.data.shape
    offered = {"shape": shape, "classes": task.outputs, "context": shape[-1], "dropout": dropout}
    given = {name: offered[role] for name, role in roles_of(build).items() if role in offered}
    taker, called = factory_argument(build), False

    def watched(*arguments: Any, **options: Any) -> nn.Module:
        nonlocal called
        called = True
        return factory(*arguments, **options)

    try:
        if not taker:
            body = build(**given)
        elif taker.kind in (taker.POSITIONAL_ONLY, taker.VAR_POSITIONAL):
            body = build(watched, **given)
        else:
            body = build(**given, **{taker.name: watched})
    except Exception as error:
        if taker and not called:
            error.add_note(
                f"Its argument '{taker.name}' is given the activation factory, and {taker.name}() "
                "makes a layer. Only shape, classes, context and dropout are passed besides."
            )
        elif not taker and isinstance(error, TypeError):
            error.add_note(
                "It is passed only the arguments called activation, shape, classes, context and "
                "dropout."
            )
        raise
    if not isinstance(body, nn.Module):
        raise TypeError(f"it returned {type(body).__name__}, not a torch.nn.Module")
    without_shortcuts(body)
    if taker:
        return body
    with seeded(0):
        if set(map(id, body.parameters())) & set(map(id, build(**given).parameters())):
            raise InputError(  # before the swap, which would change the user's own object
                f"{title} reuses a layer that was made outside its function, so each run would go "
                "on from the last. Make the network inside, or use copy.deepcopy on it there."
            )
    example = as_inputs(as_tensor(task.data.train.inputs[:2]), shape)
    try:
        return ReadyMade(title, body.float(), factory, example, task.outputs)
    except Exception as error:
        error.add_note(f"It is given examples of shape {list(shape)}.")
        raise
