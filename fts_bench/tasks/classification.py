"""One class for each example, learned by softmax cross-entropy."""

from typing import Any

import numpy as np

from fts_bench.core.metric import ACCURACY, LOSS, Metric
from fts_bench.core.task import Task, Trivial
from fts_bench.tasks.sampling import Z_95, effective_count, standard_error, wilson_upper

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
        labels, groups = self.data.test.labels, self.data.test.groups
        shares = np.bincount(labels.ravel()) / labels.size
        if metric == LOSS:
            losses = -np.log(shares[labels])
            level, error = float(losses.mean()), standard_error(losses, groups)
            words = f"the {self._labels}' entropy", f"always giving each {self._label}'s share"
            return Trivial(metric, level, level - Z_95 * error, *words)
        share = float(shares.max())
        is_right = (labels == shares.argmax()).astype(float)
        doubt = ""
        if share >= _LOPSIDED:
            doubt = "classes so uneven that accuracy hides the rare ones (use --metric loss)"
        return Trivial(
            metric,
            round(100 * share, 10),
            100 * wilson_upper(share, effective_count(is_right, groups)),
            f"the commonest {self._label}'s share",
            f"always naming the commonest {self._label}",
            doubt,
        )
