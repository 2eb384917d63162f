"""Language modelling: predict each next character of a text.

The data set holds the text cut into windows of equal length, as [window, position]. One window is
one example. Its loss and accuracy are means over its positions.
"""

import math
from typing import Any

import numpy as np

from fts_bench.core.metric import ACCURACY, LOSS
from fts_bench.tasks.classification import Classification
from fts_bench.util import seeding


class Text(Classification):
    """Classification at every position, with the characters as classes."""

    name = "text"
    metrics = (LOSS, ACCURACY)
    _class_noun = "character"
    _class_noun_plural = "characters"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*self.data.shape, self.outputs)  # (position, character)

    def order(self, seed: int, epoch: int, batch_size: int) -> np.ndarray:
        """Return the random offsets in the training text at which an epoch's windows start.

        A training window may start at any character, not only where the data set cut the text. An
        epoch has as many windows as the data set, rounded up to whole batches.
        """
        train = self.data.train
        possible_starts = train.inputs.size - self.data.features + 1
        window_count = math.ceil(len(train) / batch_size) * batch_size
        return seeding.window_starts(seed, epoch, possible_starts, window_count)

    def batch(self, inputs: Any, targets: Any, indices: Any) -> tuple[Any, Any]:
        """Return the windows that start at the offsets in `indices`, as [batch, position]."""
        window_length = self.data.features
        # Join the text up again, and view it as [offset, position] without copying.
        input_windows = inputs.view(-1).unfold(0, window_length, 1)
        target_windows = targets.view(-1).unfold(0, window_length, 1)
        return input_windows[indices], target_windows[indices]

    def score(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        window_length = self.data.features
        loss, correct = super().score(outputs.flatten(0, 1), targets.flatten())
        return loss / window_length, correct / window_length
