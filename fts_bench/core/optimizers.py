"""The table of optimizers that `--optimizer` chooses from.

To add one, add an entry to `OPTIMIZERS`. Its help, validation, caption and training all follow
from that entry. This layer may not import torch, so an entry names its PyTorch class as text, and
`engines/torch_optimizer.py` builds it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

ADAM_BETA1 = 0.9


@dataclass(frozen=True, kw_only=True)
class OptimizerSpec:
    """Everything that is known about one optimizer."""

    label: str  # its name in captions and messages
    # Choosing this optimizer brings these two values, unless the user gives others.
    default_lr: float
    default_weight_decay: float = 0.0
    # The fields of `Recipe` that only some optimizers take, and that this one does.
    options: tuple[str, ...] = ()
    # The import path of a `torch.optim.Optimizer` class, or of a function that returns one. It is
    # called as `factory(parameter_groups, lr=..., **arguments)`. Each group has its `weight_decay`.
    factory: str
    # Takes `options` by keyword, and returns the factory's arguments. `dict` passes them unchanged.
    arguments: Callable[..., dict[str, Any]] = dict
    # Whether the factory also gets `network=...`, so that it can treat layers differently.
    needs_network: bool = False
    # The function in `kernels/update_rules.py` with which our own kernels take the same step.
    # It is optional: without it, every engine that can calls the factory's optimizer, more slowly.
    fused_rule: str | None = None


def _adam_arguments(beta2: float) -> dict[str, Any]:
    return {"betas": (ADAM_BETA1, beta2), "fused": True}


OPTIMIZERS = {
    "sgd": OptimizerSpec(
        label="SGD",
        default_lr=0.1,
        options=("momentum",),
        factory="torch.optim.SGD",
        fused_rule="sgd",
    ),
    "adam": OptimizerSpec(
        label="Adam",
        default_lr=0.001,
        options=("beta2",),
        factory="torch.optim.Adam",
        arguments=_adam_arguments,
        fused_rule="adam",
    ),
    "adamw": OptimizerSpec(
        label="AdamW",
        default_lr=0.001,
        default_weight_decay=0.01,
        options=("beta2",),
        factory="torch.optim.AdamW",
        arguments=_adam_arguments,
        fused_rule="adamw",
    ),
}


def optimizers_taking(option: str) -> list[str]:
    """Return the names of the optimizers that list this field of `Recipe` in their `options`."""
    return [name for name, spec in OPTIMIZERS.items() if option in spec.options]
