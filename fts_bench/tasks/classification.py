"""One class for each example, learned by softmax cross-entropy."""

import math
from typing import Any

import numpy as np

from fts_bench.core.metric import ACCURACY, LOSS, Metric
from fts_bench.core.task import Task, Trivial

Z_95 = 1.959963984540054  # the normal quantile of a 95% interval
_LOPSIDED = 0.8  # of the test set in one class


class Classification(Task):
    name = "classify"
    metrics = (ACCURACY, LOSS)
    _label, _labels = "class", "classes"

    @property
    def outputs(self) -> int:
        return self.data.classes

    def score(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        from torch.nn.functional import cross_entropy

        labels = targets.long()
        return cross_entropy(outputs, labels, reduction="sum"), (outputs.argmax(1) == labels).sum()

    def score_each(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shifted = outputs - outputs.max(axis=2, keepdims=True)
        chosen = shifted[:, np.arange(len(targets)), targets]
        return np.log(np.exp(shifted).sum(axis=2)) - chosen, outputs.argmax(axis=2) == targets

    def trivial(self, metric: Metric) -> Trivial:
        labels = self.data.test.labels.ravel()
        shares = np.bincount(labels) / len(labels)
        if metric == LOSS:
            losses = -np.log(shares[labels])
            level, error = float(losses.mean()), float(losses.std()) / math.sqrt(len(labels))
            words = f"the {self._labels}' entropy", f"always giving each {self._label}'s share"
            return Trivial(metric, level, level - Z_95 * error, *words)
        share = float(shares.max())
        return Trivial(
            metric,
            round(100 * share, 10),
            100 * wilson_upper(share, len(labels)),
            f"the commonest {self._label}'s share",
            f"always naming the commonest {self._label}",
            "classes so uneven that accuracy hides the rare ones (use --metric loss)"
            * (share >= _LOPSIDED),
        )


def wilson_upper(share: float, count: int) -> float:
    """The top of Wilson's 95% interval. Unlike share + 1.96 errors, a perfect score can pass it."""
    pull = Z_95**2 / count
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return min((share + pull / 2 + half) / (1 + pull), 1.0)
