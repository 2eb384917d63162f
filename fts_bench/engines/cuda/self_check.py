"""Hold the very binaries that will train against PyTorch, since Triton has miscompiled some shapes.

Each kernel is checked on the inputs that it really had, so no error builds up from layer to layer.
No rounding can move a unit across a kink either: the products are checked with no activation, and
the activations with no weights. That allows bounds that one lost row of a batch exceeds.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from fts_bench.core.program import PRIMITIVES, Program
from fts_bench.engines.contract import EngineFault
from fts_bench.engines.cuda.stack import Layer, Stack
from fts_bench.kernels.cuda.activation import NO_ACTIVATION, rows_of
from fts_bench.kernels.cuda.dense_step import BY_UNIT
from fts_bench.kernels.update_rules import rules_for
from fts_bench.util import seeding

# Takes step number STEP, in training or not, on that many examples. Gives each run's inputs,
# labels and (loss, correct).
Step = Callable[[bool, int], tuple[Tensor, Tensor, Tensor]]
STEP = 3
_COEFFICIENTS = (1.0, 0.01, 0.5, 0.25, 0.8)  # of no real step, but each one shows
_RULES = rules_for({"abs": torch.abs, "sqrt": torch.sqrt, "where": torch.where}, lambda rule: rule)
_ROUNDING = 2.0**-23
_TF32_ROUNDING = 2.0**-8  # twice what cutting both factors to 10 bits can lose
_FUNCTION_ROUNDING = 1e-3  # exp and division are approximate, and a formula may magnify that


def check(stack: Stack, step: Step, test_rows: int) -> None:
    """Raises EngineFault. It leaves the stack's weights spoilt."""
    one_of_each = {
        (program.body, program.learning): run for run, program in enumerate(stack.programs)
    }
    keenest = max(range(stack.count), key=lambda run: len(stack.programs[run].learned))
    generator = torch.Generator(stack.device).manual_seed(0)
    full, partial = (True, stack.batch_size), (True, max(1, stack.batch_size * 2 // 3))
    for weighted, batches in ((False, [full]), (True, [full, partial])):
        for training, rows in [*batches, (False, test_rows)]:
            _scramble(stack, generator, weighted)
            runs = {0, stack.count - 1, keenest} if weighted else one_of_each.values()
            trials = [_Trial(stack, run, training, rows, weighted) for run in runs]
            inputs, labels, scores = step(training, rows)
            for trial in trials:
                trial.verify(inputs[trial.run], labels[trial.run], scores[trial.run])


def _scramble(stack: Stack, generator: torch.Generator, weighted: bool) -> None:
    stack.clear()
    stack.rates.fill_(1)  # a small update would hide in the weights' rounding
    stack.schedule[0] = torch.tensor(_COEFFICIENTS, device=stack.device)
    if weighted:
        stack.kinds.fill_(NO_ACTIVATION)
    for below, layer in pairwise(stack.layers):
        bound = (3 / below.width / stack.keep_scale) ** 0.5 * weighted
        spread = 0.1 if weighted else 4
        weights, biases = layer.weights[:, :, : below.width], layer.biases
        weights[0, ..., : layer.width].uniform_(-bound, bound, generator=generator)
        biases[0, ..., : layer.width].uniform_(-spread, spread, generator=generator)
        # From moments of 0, Adam would step by the gradient's sign, which has a jump.
        for tensor in (weights, biases, layer.ts):
            tensor[1:2, ..., : layer.width] = 0.01
            tensor[2:3, ..., : layer.width] = 0.5
        # So that a unit which read another's parameter would show.
        by_unit = (stack.manners == BY_UNIT.value)[:, :, None]
        layer.ts[0, :, : stack.learners] += by_unit * torch.linspace(
            0, 0.1, layer.pitch, device=stack.device
        )


class _Trial:
    """One run through one step. It is made before the step, and keeps what that will change."""

    def __init__(self, stack: Stack, run: int, training: bool, rows: int, weighted: bool) -> None:
        self.stack, self.run, self.training, self.rows = stack, run, training, rows
        self.weighted, self.program = weighted, stack.programs[run]
        self.before = [[part.clone() for part in layer] for layer in stack.trained(run)]

    def verify(self, inputs: Tensor, labels: Tensor, scores: Tensor) -> None:
        layers = self.stack.layers[1:]
        self.values = [inputs.double(), *(self._read(layer, layer.values) for layer in layers)]
        self._forward()
        self._score(labels.long(), scores)
        if self.training and self.weighted:
            self._backward()

    def _read(self, layer: Layer, tensor: Tensor) -> Tensor:
        return tensor[self.run, : self.rows, : layer.width].double()

    def _product(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """The exact product, and the most that rounding can do to it."""
        a, b = a.double(), b.double()
        rounding = (len(b) + 8) * _ROUNDING + _TF32_ROUNDING * self.stack.tf32
        return a @ b, rounding * (a.abs() @ b.abs())

    def _kept(self, index: int, layer: Layer) -> Tensor:
        rows, units = (torch.arange(n, device=self.stack.device) for n in (self.rows, layer.width))
        key = seeding.stir(seeding.stir(int(self.stack.keys[self.run]), STEP), index)
        bits = seeding.stir(seeding.stir(key, rows)[:, None], units)
        return (bits >= self.stack.cutoff).double() * self.stack.keep_scale

    def _forward(self) -> None:
        for index, layer in enumerate(self.stack.layers[1:]):
            weights, bias, ts = (part[0] for part in self.before[index])
            x, slack = self._product(self.values[index], weights)
            x, slack = x + bias, slack + 4 * _ROUNDING * (x.abs() + bias.abs())
            if layer is self.stack.layers[-1]:
                return _expect("logits", self.values[-1], x, slack)
            learners = range(len(self.program.learned))
            identity = [x, torch.ones_like(x), *(x for _ in learners)]
            value, *slopes = identity if self.weighted else _apply(self.program, x.float(), ts)
            outputs = [("activations", layer.values, value)]
            if self.training:
                tensors = [layer.slopes, *(layer.t_slopes[:, learner] for learner in learners)]
                outputs += [("slopes", *pair) for pair in zip(tensors, slopes, strict=True)]
            kept = self._kept(index, layer) if self.training else 1
            for name, tensor, right in outputs:
                loose = slack if self.weighted else _FUNCTION_ROUNDING * (1 + right.abs())
                _expect(name, self._read(layer, tensor), right * kept, loose * kept)

    def _score(self, labels: Tensor, scores: Tensor) -> None:
        logits, last = self.values[-1], self.stack.layers[-1]
        if not self.weighted:
            return  # an activation may have given NaN, which has no largest logit
        wanted = torch.nn.functional.one_hot(labels, last.width)
        loss = -(logits.log_softmax(1) * wanted).sum()
        _expect("losses", scores[0], loss, 1e-4 * (loss + 1))
        _expect("accuracies", scores[1], (logits.argmax(1) == labels).sum(), 0)
        if self.training:
            gradient = (logits.softmax(1) - wanted) / self.rows
            _expect("gradients", self._read(last, last.gradient), gradient, 1e-4 / self.rows)

    def _backward(self) -> None:
        after = self.stack.trained(self.run)
        for index, (below, layer) in enumerate(pairwise(self.stack.layers)):
            gradient = self._read(layer, layer.gradient)
            factors = {"weights": self.values[index].T, "biases": gradient.new_ones(self.rows)}
            for place, (name, factor) in enumerate(factors.items()):
                states = self.before[index][place], after[index][place]
                self._expect_step(name, *states, *self._product(factor, gradient))
            if below.slopes is None:
                continue
            passed, slack = self._product(gradient, self.before[index][0][0].T)
            slopes = self._read(below, below.slopes)
            ours = self._read(below, below.gradient)
            _expect("gradients", ours, passed * slopes, slack * slopes.abs())
            for learner, place in enumerate(self.program.learned):
                slopes = self._read(below, below.t_slopes[:, learner])
                over = 0 if self.program.learning[place] == "unit" else (0, 1)
                total, loose = (passed * slopes).sum(over), 2 * (slack * slopes.abs()).sum(over)
                ts = (layers[index - 1][2][:, learner] for layers in (self.before, after))
                self._expect_step("learned parameters", next(ts), next(ts), total, loose)

    def _expect_step(
        self, name: str, before: Tensor, after: Tensor, gradient: Tensor, slack: Tensor
    ) -> None:
        """`before` and `after` hold the weights, and then their moments."""
        rate, decay, *others = _COEFFICIENTS
        decay *= name == "weights" and self.stack.update[0] is not None
        w, m, v = (before[min(place, len(before) - 1)].double() for place in range(3))
        low, right, high = (
            _RULES[self.stack.rule.name](w, gradient + side * slack, m, v, rate, decay, *others)
            for side in (-1, 0, 1)
        )
        for place, ours in enumerate(after):
            spread = torch.maximum(
                (low[place] - right[place]).abs(), (high[place] - right[place]).abs()
            )
            sizes = before[place].abs() + right[place].abs() + 2 * m.abs() * (len(before) > 1)
            _expect(name, ours, right[place], spread + 8 * _ROUNDING * sizes + 1e-16)


def _apply(program: Program, x: Tensor, ts: Tensor) -> list[Tensor]:
    """The value, the slope, and that of each parameter that learns."""
    zero = torch.zeros_like(x)
    names = {name: getattr(torch, name) for name in PRIMITIVES} | {"x": x, "zero": zero}
    names |= {program.names[place]: zero + ts[row] for row, place in enumerate(rows_of(program))}
    exec(program.body, names)
    results = ["value", "slope", *(f"{program.names[place]}_slope" for place in program.learned)]
    return [names[name].double() for name in results]


def _expect(name: str, ours: Tensor, right: Tensor, slack: Tensor | float) -> None:
    # Whether a number at either end of fp32's range survives is no fault of the kernel's.
    close = ((ours - right).abs() <= slack + 1e-30) | ~(right.abs() < 1e30)
    if not close.all():
        raise EngineFault(f"the cuda engine gives wrong {name} on this GPU")
