"""Each next character of a text. An example is a window, and scores the mean of its positions."""

from typing import Any

import numpy as np

from fts_bench.core.metric import ACCURACY, LOSS
from fts_bench.tasks.classification import Classification
from fts_bench.util import seeding


class Text(Classification):
    name = "text"
    metrics = (LOSS, ACCURACY)
    _label, _labels = "character", "characters"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*self.data.shape, self.outputs)

    def order(self, seed: int, epoch: int, batch_size: int) -> np.ndarray:
        """Where each window starts: at any character, and in whole batches."""
        train = self.data.train
        windows = -(-len(train) // batch_size) * batch_size
        return seeding.window_starts(seed, epoch, train.inputs[1:].size + 1, windows)

    def batch(self, inputs: Any, targets: Any, rows: Any) -> tuple[Any, Any]:
        context = self.data.features
        inputs, targets = (text.view(-1).unfold(0, context, 1) for text in (inputs, targets))
        return inputs[rows], targets[rows]

    def score(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        loss, correct = super().score(outputs.flatten(0, 1), targets.flatten())
        return loss / self.data.features, correct / self.data.features
