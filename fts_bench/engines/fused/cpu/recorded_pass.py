"""`RecordedPass`: a forward and backward pass that is recorded once, and replayed on any batch."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from fts_bench.engines.fused.cpu.recording import Recording
from fts_bench.user_code.isolation import seeded

Batch = tuple[Tensor, Tensor]  # inputs and targets
# Takes a batch's inputs and targets, sets each parameter's `grad`, and returns the batch's scores.
Backpropagate = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

_FIRST_TRIAL_SEED = 918_273_645  # not one that the user's code would set itself


class RecordedPass:
    """Records `backpropagate` on one batch. The parameters must stay at their addresses.

    `state` is the network's parameters and buffers. Recording and checking leave their values as
    they were. `max_bytes` is the most memory that the recording may keep.
    """

    def __init__(
        self,
        backpropagate: Backpropagate,
        state: list[Tensor],
        batch: Batch,
        max_bytes: float = math.inf,
    ) -> None:
        self._state = state
        self._trial_seed = _FIRST_TRIAL_SEED
        self._parameters = [tensor for tensor in state if tensor.requires_grad]
        self._inputs, self._targets = (tensor.clone() for tensor in batch)
        self._recording = Recording(max_bytes)
        with self._trial(), self._recording.capture():
            self._loss, self._correct = backpropagate(self._inputs, self._targets)
        self._gradients = [parameter.grad for parameter in self._parameters]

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
        """Whether a replay on another batch gives the same scores, gradients and buffers.

        It must also leave the random generator in the same state. A replay skips code that sets
        the generator, as checkpointing does to repeat a dropout mask in the backward pass.
        """
        if not self._recording.is_repeatable:
            return False
        self._trial_seed += 1  # so that a match by luck does not repeat in every check
        expected = self._results(backpropagate, other_batch)
        replayed = self._results(self.replay, other_batch)
        return len(expected) == len(replayed) and all(map(_are_identical, expected, replayed))

    def _results(self, backpropagate: Backpropagate, batch: Batch) -> list[Tensor]:
        with self._trial():
            scores = backpropagate(*batch)
            gradients = [p.grad for p in self._parameters if p.grad is not None]
            buffers = [tensor.clone() for tensor in self._state if not tensor.requires_grad]
            random_state = torch.get_rng_state()
        return [*scores, *gradients, *buffers, random_state]

    @contextmanager
    def _trial(self) -> Iterator[None]:
        """Draw fixed random numbers, and afterwards undo changes such as batch norm's averages."""
        saved_state = [tensor.detach().clone() for tensor in self._state]
        try:
            with seeded(self._trial_seed):
                yield
        finally:
            for tensor, saved in zip(self._state, saved_state, strict=True):
                tensor.data.copy_(saved)  # through `data`, so that it does not count as a write


def _are_identical(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a, b) or torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)
