"""The same training in PyTorch, in the ways that people write it."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from common import Work
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from fts_bench.core.dataset import Dataset
from fts_bench.core.recipe import Recipe

FUNCTIONS: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "relu": lambda x, t: x.relu(),
    "lrelu": lambda x, t: torch.where(x > 0, x, t * x),
    "elu": lambda x, t: functional.elu(x),
    "softplus": lambda x, t: functional.softplus(x),
    "swish": lambda x, t: functional.silu(x),
    "frelu": lambda x, t: x.relu() + t,
    "fts": lambda x, t: functional.silu(torch.where(x < 0, 0, x)) + t,
}


def _function(name: str) -> Callable[[Tensor], Tensor]:
    family, _, value = name.partition(":")
    return lambda x: FUNCTIONS[family](x, float(value or 0))


def preloaded(data: Dataset, device: str) -> tuple[Tensor, Tensor]:
    inputs, labels = (
        torch.tensor(a, device=device) for a in (data.train.inputs, data.train.labels)
    )
    return inputs / 255, labels.long()


class Network(nn.Module):
    def __init__(self, work: Work, data: Dataset) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(work.widths(data)))
        self.activate, self.dropout = _function(work.activation), work.dropout
        for layer in self.layers:
            nn.init.xavier_uniform_(layer.weight)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = functional.dropout(self.activate(layer(x)), self.dropout)
        return functional.cross_entropy(self.layers[-1](x), y)


class Images(torch.utils.data.Dataset):
    """What torchvision's MNIST does for each example."""

    def __init__(self, data: Dataset) -> None:
        from PIL import Image
        from torchvision.transforms import ToTensor

        self.part, self.picture, self.tensor = data.train, Image.fromarray, ToTensor()

    def __len__(self) -> int:
        return len(self.part)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        picture = self.picture(self.part.inputs[row].reshape(28, 28))
        return self.tensor(picture).flatten(), int(self.part.labels[row])


def _optimizer(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    if recipe.optimizer == "sgd":
        fused = recipe.momentum > 0  # without momentum there is nothing to fuse
        return torch.optim.SGD(network.parameters(), recipe.lr, recipe.momentum, fused=fused)
    optimizer_class = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    return optimizer_class(
        network.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True
    )


def single(work: Work, data: Dataset, manner: str, device: str = "cpu") -> Callable[[], None]:
    """An epoch of one run: `loader`, `eager` or `compile`."""
    network = Network(work, data).to(device)
    optimizer = _optimizer(network, work.recipe)
    loss_of = torch.compile(network, dynamic=False) if manner == "compile" else network
    inputs, labels = preloaded(data, device)

    def batches() -> Any:
        if manner == "loader":
            return DataLoader(Images(data), work.batch_size, shuffle=True)
        order = torch.randperm(len(labels), device=device)
        return ((inputs[rows], labels[rows]) for rows in order.split(work.batch_size))

    def epoch() -> None:
        for x, y in batches():
            optimizer.zero_grad()
            loss = loss_of(x, y)
            loss.backward()
            optimizer.step()
        assert loss.isfinite()

    return epoch
