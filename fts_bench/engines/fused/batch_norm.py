"""`batch_norm` on a CPU, in one operation with any sum and activation that follow it."""

from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import functional

from fts_bench.engines.cpu.simd import LANES
from fts_bench.engines.fused import batch_norm_kernels as kernels
from fts_bench.engines.fused.channels_last import address, arranged, empty
from fts_bench.engines.fused.operation import Foldable, Gradients, ordinary

LEAST_VALUES = 200_000  # for fewer, Python's share outweighs the passes that are saved


class _Term(NamedTuple):
    inputs: tuple[Any, Any, Any]  # x, weight and bias
    x: Tensor  # channels last
    norm: Tensor  # as the kernels describe it
    training: bool
    eps: float | None  # None for a tensor that is added as it is

    def plain(self, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        if self.eps is None:
            return x
        mean, var = (None, None) if self.training else (self.norm[0], self.norm[1] ** -2 - self.eps)
        return functional.batch_norm(x, mean, var, weight, bias, self.training, 0, self.eps)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> "Normalised | None":
    vectors = weight, bias, running_mean, running_var
    if not (ordinary(input, *vectors) and input.dim() in (2, 4) and eps > 0):
        return None
    channels, running = input.shape[1], [x for x in vectors[2:] if x is not None]
    if (
        channels % LANES
        or input.numel() < LEAST_VALUES
        or any(x is not None and (x.shape, x.stride()) != ((channels,), (1,)) for x in vectors)
        or any(x.requires_grad for x in running)
        or len(running) not in ((0, 2) if training else (2,))
        or (training and input.numel() == channels)
    ):
        return None
    x = arranged(input.detach())
    norm = x.new_empty(4, channels)
    where = address(x), x.nbytes, 4 * channels, *map(address, (norm, *vectors))
    kernels.prepare(*where, bool(training), float(momentum), float(eps))
    return Normalised([_Term((input, weight, bias), x, norm, training, eps)])


class Normalised(Foldable):
    """It keeps only its inputs: to compute the rest again costs less than to store and fetch it."""

    def __init__(self, terms: list[_Term], activation: Any = None) -> None:
        self.terms, self.activation = terms, activation
        own = (x for term in terms for x in term.inputs)
        self.inputs = (*own, *(activation.parameters if activation else ()))

    def plus(self, other: Foldable | Tensor) -> Foldable | None:
        if isinstance(other, Tensor):
            x = arranged(other.detach())
            norm = x.new_zeros(4, x.shape[1])
            norm[1:3] = 1
            other = Normalised([_Term((other, None, None), x, norm, False, None)])
        if isinstance(other, Normalised) and len(terms := self.terms + other.terms) == 2:
            return Normalised(terms)
        return None

    def then(self, activation: Any) -> Foldable | None:
        return Normalised(self.terms, activation) if activation.axis in (None, 1) else None

    def empty(self) -> Tensor:
        return empty(self.terms[0].x.shape)

    def _operands(self) -> tuple[int, ...]:
        x = self.terms[0].x
        places = [address(each) for term in self.terms for each in (term.x, term.norm)]
        return *[*places, 0, 0][:4], x.nbytes, 4 * x.shape[1]

    def fill(self, out: Tensor) -> None:
        a = self.activation
        activate = (a.value_address, a.width, a.table) if a else (0, 0, 0)
        kernels.forward(*self._operands(), address(out), *activate)

    def backward(self, gradient: Tensor) -> Gradients:
        a, incoming = self.activation, arranged(gradient)
        channels = incoming.shape[1]
        before = self.empty() if a else incoming
        learned = a.new_sums() if a and a.program.learned else None
        sums = incoming.new_zeros(2 * len(self.terms), channels).unbind()
        slopes = (a.slope_address, a.width, a.table, address(learned)) if a else (0, 0, 0, 0)
        kernels.backward_sums(
            *self._operands(), *map(address, (incoming, before, sums[0])), *slopes
        )
        found: list[Tensor | None] = []
        for term, dw, db in zip(self.terms, sums[::2], sums[1::2], strict=True):
            x, weight, bias = term.inputs
            dx = before if x.requires_grad else None
            if term.eps is not None and x.requires_grad:
                dx = before if a and term is self.terms[-1] else self.empty()
                share = term.training * channels / x.numel()
                where = address(term.x), address(term.norm), x.nbytes, 4 * channels
                kernels.backward_input(*where, address(before), address(dw), share, address(dx))
            found += dx, None if weight is None else dw, None if bias is None else db
        return *found, *(a.gradients(learned) if a else ())

    def plain(self, *inputs: Any) -> Tensor:
        first, *rest = (term.plain(*inputs[3 * n : 3 * n + 3]) for n, term in enumerate(self.terms))
        total = sum(rest, first)
        parameters = inputs[3 * len(self.terms) :]
        return self.activation.plain(total, *parameters) if self.activation else total
