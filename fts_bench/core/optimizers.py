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
    # For one that needs explaining: a few words for captions, and sentences for the methods.
    caption_note: str = ""
    methods_note: str = ""
    # Choosing this optimizer brings these values, unless the user gives others.
    default_lr: float
    default_weight_decay: float = 0.0
    default_momentum: float = 0.0
    # A higher default for networks whose recipes warm up and then decay: the ResNets and GPTs.
    lr_with_warmup: float | None = None
    # The fields of `Recipe` that only some optimizers take, and that this one does.
    options: tuple[str, ...] = ()
    # The import path of a `torch.optim.Optimizer` class, or of a function that returns one. It is
    # called as `factory(parameter_groups, lr=..., **arguments)`. Each group has its `weight_decay`.
    factory: str
    # Takes `options` by keyword, and returns the factory's arguments. `dict` passes them unchanged.
    arguments: Callable[..., dict[str, Any]] = dict
    # Whether the factory also gets `hidden=...`, a list of the network's hidden matrices.
    needs_hidden_matrices: bool = False
    # The function in `kernels/update_rules.py` with which our own kernels take the same step.
    # It is optional: without it, every engine that can calls the factory's optimizer, more slowly.
    fused_rule: str | None = None
    # Whether a CUDA graph can record its step: it takes `lr` as a tensor, and never waits for the
    # GPU.
    capturable: bool = False
    # Whether it computes its update in bf16 on a GPU, where the gradient's last bit can change it.
    uses_bf16: bool = False

    @property
    def defaults(self) -> dict[str, Any]:
        """The values that it brings, by the names of `Recipe`'s fields."""
        return {
            "lr": self.default_lr,
            "weight_decay": self.default_weight_decay,
            "momentum": self.default_momentum,
        }


def _adam_arguments(beta2: float) -> dict[str, Any]:
    return {"betas": (ADAM_BETA1, beta2), "fused": True}


OPTIMIZERS = {
    "sgd": OptimizerSpec(
        label="SGD",
        default_lr=0.1,
        options=("momentum",),
        factory="torch.optim.SGD",
        fused_rule="sgd",
        capturable=True,
    ),
    "adam": OptimizerSpec(
        label="Adam",
        default_lr=0.001,
        options=("beta2",),
        factory="torch.optim.Adam",
        arguments=_adam_arguments,
        fused_rule="adam",
        capturable=True,
    ),
    "adamw": OptimizerSpec(
        label="AdamW",
        default_lr=0.001,
        default_weight_decay=0.01,
        options=("beta2",),
        factory="torch.optim.AdamW",
        arguments=_adam_arguments,
        fused_rule="adamw",
        capturable=True,
    ),
    "muon": OptimizerSpec(
        label="Muon",
        caption_note="hidden matrices only; AdamW for the rest",
        methods_note=(
            "Muon (Jordan et al. 2024) trained any hidden weight matrices and flattened hidden "
            "convolution kernels, with Nesterov momentum and five Newton-Schulz iterations. AdamW "
            "trained the input and output layers, embeddings, biases, normalisation layers and "
            "the activation's parameters. Both had the same learning rate, with Muon's update "
            "multiplied by 0.2 times the square root of the matrix's longer side (Liu et al. 2025)."
        ),
        default_lr=0.001,
        lr_with_warmup=0.01,
        default_weight_decay=0.1,
        default_momentum=0.95,
        options=("momentum", "beta2"),
        factory="fts_bench.engines.muon.Muon",
        needs_hidden_matrices=True,
        capturable=True,
        uses_bf16=True,
    ),
}


def optimizers_taking(option: str) -> list[str]:
    """Return the names of the optimizers that list this field of `Recipe` in their `options`."""
    return [name for name, spec in OPTIMIZERS.items() if option in spec.options]
