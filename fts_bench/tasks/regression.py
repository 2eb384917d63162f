"""One number for each example, learned by squared error."""

from dataclasses import replace
from typing import Any

import numpy as np

from fts_bench.core.metric import SQUARED_ERROR, Metric
from fts_bench.core.task import Task, Trivial
from fts_bench.tasks.sampling import Z_95, standard_error


class Regression(Task):
    """The targets come standardised by the training part."""

    name = "regress"
    metrics = (SQUARED_ERROR,)

    @property
    def outputs(self) -> int:
        return 1

    def score(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        loss = (outputs.reshape(targets.shape) - targets).square().sum()
        return loss, loss.new_zeros(())

    def score_each(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        losses = np.square(outputs[..., 0] - targets)
        return losses, np.zeros_like(losses)

    def trivial(self, metric: Metric) -> Trivial:
        targets = self.data.test.labels.astype(float)
        losses = np.square(targets - targets.mean())
        level, error = float(losses.mean()), standard_error(losses, self.data.test.groups)
        words = "the targets' variance", "always giving the mean"
        trivial = Trivial(metric, level, level - Z_95 * error, *words)
        if trivial.bar > level / 2:
            return trivial
        # The sampling error could exceed the level, and leave nothing to beat.
        if Z_95 * standard_error(losses, groups=None) >= level / 2:
            doubt = "a few extreme targets that make most of the error (take their logarithm)"
        else:
            doubt = "too few groups in the test part (add data from other groups)"
        return replace(trivial, bar=level / 2, doubt=doubt)
