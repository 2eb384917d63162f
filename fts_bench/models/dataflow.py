"""What autograd's graph of one pass says of a tensor: where it came from, and where it goes."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor

Node = Any
_MIXES_LAST_AXIS = re.compile(r"(Addmm|Mm|Bmm|Baddbmm|Mv|Linear|Embedding|NativeLayerNorm)Backward")
_MIXES_CHANNELS = re.compile(r".*(Convolution|BatchNorm|GroupNorm).*")
_WEIGHTED = re.compile(r"(Add|Badd)?([Bb]?[Mm]m|[Mm]v)Backward|.*(Linear|Convolution|Rnn|Dot)")
_REORDERS = re.compile(r"(Permute|Transpose|T)Backward")


def earlier(node: Node) -> list[Node]:
    return [each for each, _ in node.next_functions if each is not None]


def reached(
    start: Node,
    onward: Callable[[Node], Iterable[Node]] = earlier,
    stop: Callable[[Node], object] = lambda node: False,
) -> Iterator[Node]:
    """The nearest first. A node that `stop` picks is given, but not passed."""
    waiting = deque([start] if start else [])
    seen = set(waiting)
    while waiting:
        yield (node := waiting.popleft())
        if not stop(node):
            fresh = [each for each in dict.fromkeys(onward(node)) if each not in seen]
            seen.update(fresh)
            waiting += fresh


def unit_axis(x: Tensor) -> int | None:
    """1 after a convolution and -1 after a linear layer. None if the graph leaves that open."""
    if x.dim() <= 2:
        return -1
    for node in reached(x.grad_fn):
        if _MIXES_LAST_AXIS.match(node.name()):
            return -1
        if _MIXES_CHANNELS.match(node.name()):
            return 1
        if _REORDERS.match(node.name()):
            return _moved_axis(node, x.dim())
    return None


def likely_unit_axis(x: Tensor) -> int:
    return unit_axis(x) or (1 if x.dim() > 3 else -1)


def _moved_axis(node: Node, rank: int) -> int | None:
    """As from a convolution to a sequence, or back."""
    order = list(getattr(node, "_saved_dims", range(rank)))
    if len(order) != rank:
        return None
    if hasattr(node, "_saved_dim0"):
        # Autograd shows a negative axis as an unsigned number.
        a, b = (_signed(axis) % rank for axis in (node._saved_dim0, node._saved_dim1))
        order[a], order[b] = order[b], order[a]
    for source in reached(
        node, stop=lambda each: each is not node and _REORDERS.match(each.name())
    ):
        for pattern, axis in ((_MIXES_LAST_AXIS, rank - 1), (_MIXES_CHANNELS, 1)):
            if pattern.match(source.name()):
                place = [_signed(each) % rank for each in order].index(axis)
                return {1: 1, rank - 1: -1}.get(place)
    return None


def _signed(axis: int) -> int:
    return axis - 2**64 if axis >= 2**63 else axis


class Uses:
    """What becomes of the values on the way to an output."""

    def __init__(self, output: Tensor) -> None:
        self._later: dict[Node, list[Node]] = defaultdict(list)
        for node in reached(output.grad_fn):
            for source in earlier(node):
                self._later[source].append(node)

    def _up_to_weights(self, node: Node) -> list[str]:
        nodes = reached(node, self._later.__getitem__, lambda each: _WEIGHTED.match(each.name()))
        return [each.name() for each in nodes]

    def readers(self, node: Node) -> set[Node]:
        return set(self._later[node])

    def feeds_weights(self, node: Node) -> bool:
        return any(map(_WEIGHTED.match, self._up_to_weights(node)))

    def is_multiplied(self, node: Node) -> bool:
        return "MulBackward0" in self._up_to_weights(node)
