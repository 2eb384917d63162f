"""Regression: predict one number for each example, trained with squared error."""

from typing import Any

import numpy as np

from fts_bench.core.metric import SQUARED_ERROR, Metric
from fts_bench.core.task import Task, Trivial
from fts_bench.tasks.sampling_error import Z_95, standard_error


class Regression(Task):
    """The targets are already standardised with the training set's mean and standard deviation."""

    name = "regress"
    metrics = (SQUARED_ERROR,)

    @property
    def outputs(self) -> int:
        return 1

    # Regression has no accuracy, so both scoring methods count zero correct predictions.

    def score(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        loss = (outputs.reshape(targets.shape) - targets).square().sum()
        return loss, loss.new_zeros(())

    def score_each(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses = np.square(outputs[..., 0] - targets)  # [run, example]
        return losses, np.zeros_like(losses)

    def trivial(self, metric: Metric) -> Trivial:
        """Score a predictor that always outputs the mean. Its error is the targets' variance."""
        targets = self.data.test.labels.astype(float)
        losses = np.square(targets - targets.mean())
        variance = float(losses.mean())

        # To count as having learned, a run must beat that by more than the sampling error.
        bar = variance - Z_95 * standard_error(losses, self.data.test.groups)
        doubt = ""
        # A large sampling error could push the bar below zero, where no run could beat it.
        # Explaining half of the variance is therefore always enough.
        if bar <= variance / 2:
            bar = variance / 2
            large_even_without_groups = Z_95 * standard_error(losses, groups=None) >= variance / 2
            if large_even_without_groups:
                doubt = "a few extreme targets that make most of the error (take their logarithm)"
            else:
                doubt = "too few groups in the test part (add data from other groups)"

        return Trivial(
            metric,
            level=variance,
            bar=bar,
            name="the targets' variance",
            doing="always giving the mean",
            doubt=doubt,
        )
