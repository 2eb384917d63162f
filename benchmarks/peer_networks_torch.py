"""A run's network trained by PyTorch alone: channels last, with a fused optimizer."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from fts_bench.core.run import RunSpec


class FTS(nn.Module):
    """The fewest passes that PyTorch's own operators allow."""

    def __init__(self, width: int | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(x.relu()).sub_(0.2)


def trainer(
    run: RunSpec, inputs, labels, compiled: bool, device: str = "cpu"
) -> Callable[[], None]:
    """A pass over batches that are ready as [step, example, ...]."""
    torch.set_num_threads(1)
    recipe = run.recipe
    network = run.model.build(FTS, run.task, recipe, 0).to(
        device, memory_format=torch.channels_last
    )
    parameters = list(network.parameters())
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, recipe.lr, recipe.momentum, fused=True)
    else:
        optimizer = torch.optim.AdamW(groups, recipe.lr, (0.9, recipe.beta2), fused=True)

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(network(x).flatten(0, -2), y.flatten())

    mode = None if device == "cpu" else "reduce-overhead"
    loss_of = torch.compile(loss_of, dynamic=False, mode=mode) if compiled else loss_of
    batches = [
        (x.to(memory_format=torch.channels_last) if x.ndim == 4 else x, y.long())
        for x, y in zip(*(torch.tensor(a, device=device) for a in (inputs, labels)), strict=True)
    ]

    def steps() -> None:
        for step, (x, y) in enumerate(batches):
            optimizer.zero_grad()
            loss = loss_of(x, y)
            loss.backward()
            if recipe.clip:
                nn.utils.clip_grad_norm_(parameters, recipe.clip, foreach=True)
            for group in optimizer.param_groups:
                group["lr"] = recipe.lr * recipe.lr_factor(step, run.steps)
            optimizer.step()
        assert loss.isfinite()

    return steps
