"""`RecordedPass`: a forward and backward pass that is recorded once, and replayed on any batch."""

from collections.abc import Callable

import torch
from torch import Tensor

from fts_bench.engines.fused.cpu.recording import Recording

Batch = tuple[Tensor, Tensor]  # inputs and targets
# Takes a batch's inputs and targets, sets each parameter's `grad`, and returns the batch's scores.
Backpropagate = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class RecordedPass:
    """Records `backpropagate` on one batch. The parameters must stay at their addresses."""

    def __init__(
        self, backpropagate: Backpropagate, parameters: list[Tensor], batch: Batch
    ) -> None:
        self._parameters = parameters
        self._inputs, self._targets = (tensor.clone() for tensor in batch)
        self._recording = Recording()
        with self._recording.capture():
            self._loss, self._correct = backpropagate(self._inputs, self._targets)
        self._gradients = [parameter.grad for parameter in parameters]

    def fits(self, inputs: Tensor) -> bool:
        """Whether this batch has the size of the recorded one."""
        return inputs.shape == self._inputs.shape

    def replay(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Do what `backpropagate` would do for this batch."""
        self._inputs.copy_(inputs)
        self._targets.copy_(targets)
        self._recording.replay()
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient
        return self._loss.clone(), self._correct.clone()

    def matches(self, backpropagate: Backpropagate, other_batch: Batch) -> bool:
        """Whether a replay gives the same scores and gradients, to the bit, on another batch."""
        if not self._recording.is_repeatable:
            return False
        expected = self._results(backpropagate, other_batch)
        replayed = self._results(self.replay, other_batch)
        return len(expected) == len(replayed) and all(map(torch.equal, expected, replayed))

    def _results(self, backpropagate: Backpropagate, batch: Batch) -> list[Tensor]:
        scores = backpropagate(*batch)
        return [*scores, *(p.grad for p in self._parameters if p.grad is not None)]
