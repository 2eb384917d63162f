"""A stack of runs in PyTorch, as an expert would write it short of writing kernels.

The backward pass is by hand, so that `baddbmm_` adds each update into the weights and no gradient
of theirs is ever stored. `torch.compile` fuses all that lies between two products. Runs of one
seed share their batch, which makes their first layers one wide product. A step is a CUDA graph.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from common import Work
from peer_torch import FUNCTIONS, preloaded
from torch import Tensor, nn

from fts_bench.core.dataset import Dataset

RATE = 0.1
fused = torch.compile(dynamic=False, fullgraph=True)
torch._dynamo.config.recompile_limit = 64  # one for each width


@fused
def activate(
    z: Tensor, bias: Tensor, kinds: Tensor, ts: Tensor, dropout: float
) -> tuple[Tensor, Tensor]:
    """Values and slopes, after dropout, as [seed, activation, row, unit]."""

    def chosen(x: Tensor) -> Tensor:
        y = x
        for kind, function in enumerate(FUNCTIONS.values()):
            y = torch.where(kinds == kind, function(x, ts), y)
        return y

    value, pull_back = torch.func.vjp(chosen, z + bias)
    # The runs of a seed share their masks too, which spares most of the random numbers.
    kept = (torch.rand(len(z), 1, *z.shape[2:], device=z.device) >= dropout) / (1 - dropout)
    return (value * kept).contiguous(), pull_back(kept.expand_as(z))[0].contiguous()


@fused
def through(passed: Tensor, slope: Tensor, bias: Tensor, wide: bool) -> Tensor:
    gradient = passed * slope
    bias -= RATE * gradient.sum(2, keepdim=True)
    return gradient.transpose(1, 2).contiguous() if wide else gradient


@fused
def score(logits: Tensor, bias: Tensor, labels: Tensor, loss: Tensor) -> Tensor:
    odds = (logits + bias).log_softmax(-1)
    wanted = labels[:, None, :, None] == torch.arange(logits.shape[-1], device=logits.device)
    loss.copy_(-(odds * wanted).sum(-1).mean(-1))
    gradient = (odds.exp() - wanted.float()) / labels.shape[1]
    bias -= RATE * gradient.sum(2, keepdim=True)
    return gradient


def stacked(
    work: Work, data: Dataset, names: Sequence[str], seeds: int, device: str
) -> Callable[[], float]:
    """An epoch of each activation on each seed, which gives the last step's mean loss."""
    inputs, labels = preloaded(data, device)
    families, _, values = zip(*(name.partition(":") for name in names), strict=True)
    kinds = torch.tensor([list(FUNCTIONS).index(f) for f in families], device=device).view(-1, 1, 1)
    ts = torch.tensor([float(value or 0) for value in values], device=device).view(-1, 1, 1)
    stack, size, widths = (seeds, len(names)), work.batch_size, work.widths(data)
    first, *weights = (
        nn.init.xavier_uniform_(torch.empty(across, down, device=device))
        for down, across in pairwise(widths)
    )
    first = first.repeat(seeds, len(names), 1)  # [seed, (activation, output), input]
    weights = [start.repeat(seeds * len(names), 1, 1) for start in weights]
    biases = [torch.zeros(*stack, 1, width, device=device) for width in widths[1:]]
    rows = torch.zeros(seeds, size, dtype=torch.long, device=device)
    loss = torch.zeros(stack, device=device)

    def step() -> None:
        x, saved = inputs[rows], []
        z = (x @ first.mT).unflatten(2, (len(names), -1)).transpose(1, 2)
        for weight, bias in zip(weights, biases, strict=False):
            saved.append(activate(z, bias, kinds, ts, work.dropout))
            z = (saved[-1][0].flatten(0, 1) @ weight.mT).unflatten(0, stack)
        gradient = score(z, biases[-1], labels[rows], loss)
        for layer in reversed(range(len(weights))):
            (value, slope), weight, flat = saved[layer], weights[layer], gradient.flatten(0, 1)
            passed = (flat @ weight).unflatten(0, stack)
            weight.baddbmm_(flat.mT, value.flatten(0, 1), alpha=-RATE)
            gradient = through(passed, slope, biases[layer], layer == 0)
        first.baddbmm_(gradient.flatten(2).mT, x, alpha=-RATE)

    replay = _graphed(step) if inputs.is_cuda else step
    orders = torch.rand(seeds, len(labels), device=device).argsort()

    def epoch() -> float:
        for batch in orders.split(size, 1)[: len(labels) // size]:
            rows.copy_(batch)
            replay()
        return loss.mean().item()

    return epoch


def _graphed(step: Callable[[], None]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    # The graph holds only addresses: `step` keeps the tensors alive.
    return lambda step=step: graph.replay()
