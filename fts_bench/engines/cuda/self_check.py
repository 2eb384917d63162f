"""Compares the cuda engine's compiled kernels with PyTorch in float64, before they train anything.

Triton has miscompiled some shapes, so the check uses the very binaries, graphs and stack (the
batched tensors of all runs) that will train. Each value must lie within a bound on its rounding
error. Two things keep those bounds tight enough to notice one lost row of a batch:

- Each kernel is checked on the inputs that it really had, so errors do not build up over layers.
- Activations are checked with zero weights, and matrix products with no activation. Rounding can
  therefore never move a value across a kink, such as ReLU's at 0.

A "slope" is a derivative of the activation, by its input or by one of its learned parameters.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise

import torch
from torch import Tensor

from fts_bench.core.program import PRIMITIVES, Program
from fts_bench.engines.contract import EngineFault
from fts_bench.engines.cuda.stack import Stack, StackLayer, TrainedTensors
from fts_bench.kernels.cuda.dense.activation_parameters import PER_UNIT
from fts_bench.kernels.cuda.dispatcher import NO_ACTIVATION, parameter_order
from fts_bench.kernels.update_rules import rules_for
from fts_bench.util import seeding

# Called with (training, rows), it takes one step on a batch of that many examples, as step number
# STEP_NUMBER. It returns each run's inputs, labels and (summed loss, number correct).
TakeStep = Callable[[bool, int], tuple[Tensor, Tensor, Tensor]]
STEP_NUMBER = 3

# The optimizer's coefficients. They are unrealistic, so that each has a visible effect.
_COEFFICIENTS = (1.0, 0.01, 0.5, 0.25, 0.8)
_TORCH_RULES = rules_for(
    {"abs": torch.abs, "sqrt": torch.sqrt, "where": torch.where}, lambda rule: rule
)

# Relative errors.
_FP32_ROUNDING = 2.0**-23
_TF32_ROUNDING = 2.0**-8  # twice what cutting both factors to 10 bits can lose
_ACTIVATION_ROUNDING = 1e-3  # exp and division are approximate, and a formula may magnify that


def check(stack: Stack, take_step: TakeStep, test_batch_size: int) -> None:
    """Raise EngineFault if a kernel gives wrong results. This overwrites the stack's weights."""
    generator = torch.Generator(stack.device).manual_seed(0)

    def check_step(runs: Iterable[int], training: bool, rows: int, products: bool) -> None:
        _fill_with_test_values(stack, generator, products)
        checks = [_StepCheck(stack, run, training, rows, products) for run in runs]
        inputs, labels, scores = take_step(training, rows)
        for run_check in checks:
            run = run_check.run
            run_check.verify(inputs[run], labels[run], scores[run])

    # The activations, on one run for each distinct activation.
    run_by_activation = {
        (program.body, program.learning): run for run, program in enumerate(stack.programs)
    }
    check_step(run_by_activation.values(), training=True, rows=stack.batch_size, products=False)
    check_step(run_by_activation.values(), training=False, rows=test_batch_size, products=False)

    # Everything else, on the first run, the last, and the one with the most learned parameters.
    learns_most = max(range(stack.run_count), key=lambda run: len(stack.programs[run].learned))
    runs = {0, stack.run_count - 1, learns_most}
    partial_batch_size = max(1, stack.batch_size * 2 // 3)
    check_step(runs, training=True, rows=stack.batch_size, products=True)
    check_step(runs, training=True, rows=partial_batch_size, products=True)
    check_step(runs, training=False, rows=test_batch_size, products=True)


def _fill_with_test_values(stack: Stack, generator: torch.Generator, products: bool) -> None:
    """Set the stack up to check either the matrix products or, if not `products`, activations."""
    stack.reset()
    stack.learning_rates.fill_(1)  # a small update would hide in the weights' rounding
    stack.schedule[0] = torch.tensor(_COEFFICIENTS, device=stack.device)
    if products:
        stack.activation_ids.fill_(NO_ACTIVATION)

    for previous, layer in pairwise(stack.layers):
        if products:
            weight_bound = (3 / previous.width / stack.dropout_scale) ** 0.5  # keeps the variance
            bias_bound = 0.1
        else:  # the biases alone are the activation's inputs
            weight_bound = 0.0
            bias_bound = 4.0
        weights = layer.weights[:, :, : previous.width]
        weights[0, ..., : layer.width].uniform_(-weight_bound, weight_bound, generator=generator)
        layer.biases[0, ..., : layer.width].uniform_(-bias_bound, bias_bound, generator=generator)

        # From moments of 0, Adam would step by the gradient's sign, which rounding can flip.
        # These slices are empty for a moment that the optimizer does not keep.
        for tensor in (weights, layer.biases, layer.parameters):
            tensor[1:2, ..., : layer.width] = 0.01
            tensor[2:3, ..., : layer.width] = 0.5

        # Per-unit parameters must differ, or we could not tell if a unit read another's.
        is_per_unit = (stack.learning_modes == PER_UNIT.value)[:, :, None]
        ramp = torch.linspace(0, 0.1, layer.pitch, device=stack.device)
        layer.parameters[0, :, : stack.learned_count] += torch.where(is_per_unit, ramp, 0.0)


class _StepCheck:
    """Checks one run through one step. Create it before the step, and call `verify` afterwards."""

    def __init__(self, stack: Stack, run: int, training: bool, rows: int, products: bool) -> None:
        self.stack = stack
        self.run = run
        self.training = training
        self.rows = rows
        self.products = products
        self.program = stack.programs[run]
        self.before = [
            TrainedTensors(*(tensor.clone() for tensor in layer))
            for layer in stack.trained_tensors(run)
        ]

    def verify(self, inputs: Tensor, labels: Tensor, scores: Tensor) -> None:
        """Raise EngineFault unless the step did what it should have on this batch."""
        values = [inputs.double()]
        values += [self._read(layer, layer.values) for layer in self.stack.layers[1:]]
        self._verify_forward(values)
        # An activation may have returned NaN, so the rest is checked only without activations.
        if self.products:
            self._verify_loss(values[-1], labels.long(), scores)
            if self.training:
                self._verify_backward(values)

    def _verify_forward(self, values: list[Tensor]) -> None:
        for index, layer in enumerate(self.stack.layers[1:]):
            biases = self.before[index].biases[0]
            product, tolerance = self._product(values[index], self.before[index].weights[0])
            x = product + biases
            tolerance = tolerance + 4 * _FP32_ROUNDING * (product.abs() + biases.abs())
            if layer is self.stack.layers[-1]:
                _expect("logits", values[-1], x, tolerance)
            else:
                self._verify_activation(index, layer, x, tolerance)

    def _verify_activation(
        self, index: int, layer: StackLayer, x: Tensor, x_tolerance: Tensor
    ) -> None:
        """Check a hidden layer's values and slopes, given the activation's exact input `x`."""
        learned_count = len(self.program.learned)
        if self.products:  # what the kernel computes for NO_ACTIVATION
            value, slope, parameter_slopes = x, torch.ones_like(x), [x] * learned_count
        else:
            parameters = self.before[index].parameters[0]
            value, slope, *parameter_slopes = _run_program(self.program, x.float(), parameters)

        comparisons = [("activations", layer.values, value)]
        if self.training:
            comparisons.append(("slopes", layer.slopes, slope))
            for row, parameter_slope in enumerate(parameter_slopes):
                comparisons.append(("slopes", layer.parameter_slopes[:, row], parameter_slope))

        dropout = self._dropout_factors(index, layer) if self.training else 1
        for name, tensor, expected in comparisons:
            if self.products:
                tolerance = x_tolerance
            else:
                tolerance = _ACTIVATION_ROUNDING * (1 + expected.abs())
            _expect(name, self._read(layer, tensor), expected * dropout, tolerance * dropout)

    def _verify_loss(self, logits: Tensor, labels: Tensor, scores: Tensor) -> None:
        layer = self.stack.layers[-1]
        one_hot = torch.nn.functional.one_hot(labels, layer.width)
        loss = -(logits.log_softmax(1) * one_hot).sum()
        _expect("losses", scores[0], loss, 1e-4 * (loss + 1))
        _expect("accuracies", scores[1], (logits.argmax(1) == labels).sum(), 0)
        if self.training:
            gradient = (logits.softmax(1) - one_hot) / self.rows
            _expect("gradients", self._read(layer, layer.gradient), gradient, 1e-4 / self.rows)

    def _verify_backward(self, values: list[Tensor]) -> None:
        trained = self.stack.trained_tensors(self.run)
        for index, layer in enumerate(self.stack.layers[1:]):
            before, after = self.before[index], trained[index]
            gradient = self._read(layer, layer.gradient)

            weight_gradient, tolerance = self._product(values[index].T, gradient)
            self._verify_update(
                "weights", before.weights, after.weights, weight_gradient, tolerance
            )
            bias_gradient, tolerance = self._product(gradient.new_ones(self.rows), gradient)
            self._verify_update("biases", before.biases, after.biases, bias_gradient, tolerance)

            if index > 0:
                input_gradient, tolerance = self._product(gradient, before.weights[0].T)
                self._verify_activation_backward(index - 1, input_gradient, tolerance)

    def _verify_activation_backward(
        self, index: int, output_gradient: Tensor, output_tolerance: Tensor
    ) -> None:
        """Check hidden layer `index`'s gradient, and the update of its activation's parameters."""
        layer = self.stack.layers[index + 1]
        slopes = self._read(layer, layer.slopes)
        actual = self._read(layer, layer.gradient)
        _expect("gradients", actual, output_gradient * slopes, output_tolerance * slopes.abs())

        before = self.before[index].parameters
        after = self.stack.trained_tensors(self.run)[index].parameters
        for row, parameter in enumerate(self.program.learned):
            slopes = self._read(layer, layer.parameter_slopes[:, row])
            axes = 0 if self.program.learning[parameter] == "unit" else (0, 1)
            gradient = (output_gradient * slopes).sum(axes)
            tolerance = 2 * (output_tolerance * slopes.abs()).sum(axes)
            self._verify_update(
                "learned parameters", before[:, row], after[:, row], gradient, tolerance
            )

    def _verify_update(
        self, name: str, before: Tensor, after: Tensor, gradient: Tensor, gradient_tolerance: Tensor
    ) -> None:
        """Check the optimizer's step. `before` and `after` hold the values, then their moments."""
        learning_rate, weight_decay, *other_coefficients = _COEFFICIENTS
        if name != "weights" or self.stack.compiled_rule is None:
            weight_decay = 0.0
        # A rule ignores a moment that it does not keep, so any tensor can stand in for it.
        moments = self.stack.rule.moments
        weights = before[0].double()
        m = before[1].double() if moments > 0 else weights
        v = before[2].double() if moments > 1 else weights

        def updated(gradient: Tensor) -> tuple[Tensor, ...]:
            rule = _TORCH_RULES[self.stack.rule.name]
            return rule(weights, gradient, m, v, learning_rate, weight_decay, *other_coefficients)

        expected = updated(gradient)
        low = updated(gradient - gradient_tolerance)
        high = updated(gradient + gradient_tolerance)
        for state, actual in enumerate(after):
            # The tolerance covers the gradient's error, and then the rounding of the rule itself.
            from_gradient = torch.maximum(
                (low[state] - expected[state]).abs(), (high[state] - expected[state]).abs()
            )
            magnitude = before[state].abs() + expected[state].abs()
            if moments > 0:
                magnitude = magnitude + 2 * m.abs()
            tolerance = from_gradient + 8 * _FP32_ROUNDING * magnitude + 1e-16
            _expect(name, actual, expected[state], tolerance)

    def _read(self, layer: StackLayer, tensor: Tensor) -> Tensor:
        """Return this run's part of a [run, row, unit] tensor, without padding, in float64."""
        return tensor[self.run, : self.rows, : layer.width].double()

    def _product(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """Return a @ b in float64, and a bound on the kernel's rounding error in each entry."""
        a, b = a.double(), b.double()
        rounding = (len(b) + 8) * _FP32_ROUNDING
        if self.stack.tf32:
            rounding += _TF32_ROUNDING
        return a @ b, rounding * (a.abs() @ b.abs())

    def _dropout_factors(self, index: int, layer: StackLayer) -> Tensor:
        """Return what dropout multiplies hidden layer `index` by, as [row, unit]."""
        rows = torch.arange(self.rows, device=self.stack.device)
        units = torch.arange(layer.width, device=self.stack.device)
        run_key = int(self.stack.dropout_keys[self.run])
        layer_key = seeding.stir(seeding.stir(run_key, STEP_NUMBER), index)
        hashes = seeding.stir(seeding.stir(layer_key, rows)[:, None], units)
        return (hashes >= self.stack.dropout_cutoff).double() * self.stack.dropout_scale


def _run_program(program: Program, x: Tensor, parameters: Tensor) -> list[Tensor]:
    """Run an activation's traced source in PyTorch. Return its value and then its slopes."""
    zero = torch.zeros_like(x)
    variables = {name: getattr(torch, name) for name in PRIMITIVES} | {"x": x, "zero": zero}
    for row, index in enumerate(parameter_order(program)):
        variables[program.names[index]] = zero + parameters[row]
    exec(program.body, variables)
    parameter_slopes = [f"{program.names[index]}_slope" for index in program.learned]
    return [variables[name].double() for name in ["value", "slope", *parameter_slopes]]


def _expect(name: str, actual: Tensor, expected: Tensor, tolerance: Tensor | float) -> None:
    """Raise EngineFault unless `actual` is within the tolerance of `expected` everywhere."""
    # Underflow and overflow at the ends of fp32's range are no fault of the kernel's.
    is_close = (actual - expected).abs() <= tolerance + 1e-30
    is_huge_or_nan = ~(expected.abs() < 1e30)
    if not (is_close | is_huge_or_nan).all():
        raise EngineFault(f"the cuda engine gives wrong {name} on this GPU")
