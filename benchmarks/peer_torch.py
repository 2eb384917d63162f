"""The same training in PyTorch, in the ways that people write it."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import torch
from common import Work
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from fts_bench.data.dataset import Dataset

FUNCTIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "relu": lambda x, t: x.relu(),
    "lrelu": functional.leaky_relu,
    "elu": lambda x, t: functional.elu(x),
    "softplus": lambda x, t: functional.softplus(x),
    "swish": lambda x, t: functional.silu(x),
    "frelu": lambda x, t: x.relu() + t,
    "fts": lambda x, t: functional.silu(torch.where(x < 0, 0, x)) + t,
}


def _function(name: str) -> Callable[[Tensor], Tensor]:
    family, _, value = name.partition(":")
    return lambda x: FUNCTIONS[family](x, float(value or 0))


def _preloaded(data: Dataset, device: str) -> tuple[Tensor, Tensor]:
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


def single(work: Work, data: Dataset, manner: str, device: str = "cpu") -> Callable[[], None]:
    """An epoch of one run: `loader`, `eager` or `compile`."""
    network = Network(work, data).to(device)
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    loss_of = torch.compile(network, dynamic=False) if manner == "compile" else network
    inputs, labels = _preloaded(data, device)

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


def stacked(work: Work, data: Dataset, names: Sequence[str], device: str) -> Callable[[], None]:
    """An epoch of many runs, with `baddbmm`, replayed as a CUDA graph."""
    inputs, labels = _preloaded(data, device)
    runs, stretches = len(names), [(_function(n), len(list(g))) for n, g in groupby(names)]
    weights, biases = [], []
    for down, across in pairwise(work.widths(data)):
        start = nn.init.xavier_uniform_(torch.empty(down, across, device=device))
        weights.append(start.repeat(runs, 1, 1).requires_grad_())
        biases.append(torch.zeros(runs, 1, across, device=device, requires_grad=True))
    rows = torch.zeros(runs, work.batch_size, dtype=torch.long, device=device)

    def step() -> None:
        x = inputs[rows]
        for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
            parts = torch.baddbmm(bias, x, weight).split([size for _, size in stretches])
            x = torch.cat([f(part) for (f, _), part in zip(stretches, parts, strict=True)])
            x = functional.dropout(x, work.dropout)
        logits = torch.baddbmm(biases[-1], x, weights[-1])
        loss = runs * functional.cross_entropy(logits.flatten(0, 1), labels[rows].flatten())
        slopes = torch.autograd.grad(loss, weights + biases)
        with torch.no_grad():
            torch._foreach_add_(weights + biases, slopes, alpha=-0.1)

    replay = _graphed(step) if inputs.is_cuda else step
    orders = torch.rand(runs, len(labels), device=device).argsort()

    def epoch() -> None:
        for batch in orders.split(work.batch_size, 1)[: len(labels) // work.batch_size]:
            rows.copy_(batch)
            replay()
        biases[-1].sum().item()  # waits for the device

    return epoch


def _graphed(step: Callable[[], None]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return partial(torch.cuda.CUDAGraph.replay, graph)
