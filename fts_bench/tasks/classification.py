"""Classification: predict one class for each example, trained with softmax cross-entropy."""

from typing import Any

import numpy as np

from fts_bench.core.metric import ACCURACY, LOSS, Metric
from fts_bench.core.task import Task, Trivial
from fts_bench.tasks.sampling_error import Z_95, effective_count, standard_error, wilson_upper

# If one class has this share of the test set, accuracy says little about the other classes.
_IMBALANCED_SHARE = 0.8


class Classification(Task):
    """Networks output one logit for each class. `Task` documents the methods."""

    name = "classify"
    metrics = (ACCURACY, LOSS)
    # What reports call a class. The text task, a subclass, says "character".
    _class_noun = "class"
    _class_noun_plural = "classes"

    @property
    def outputs(self) -> int:
        return self.data.classes

    def score(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        from torch.nn.functional import cross_entropy  # reading stored runs must not import torch

        labels = targets.long()
        loss = cross_entropy(outputs, labels, reduction="sum")
        correct = (outputs.argmax(1) == labels).sum()
        return loss, correct

    def score_each(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Subtracting the largest logit keeps exp from overflowing.
        logits = outputs - outputs.max(axis=2, keepdims=True)  # [run, example, class]
        target_logits = logits[:, np.arange(len(targets)), targets]  # [run, example]
        losses = np.log(np.exp(logits).sum(axis=2)) - target_logits
        return losses, outputs.argmax(axis=2) == targets

    def trivial(self, metric: Metric) -> Trivial:
        labels = self.data.test.labels
        class_shares = np.bincount(labels.ravel()) / labels.size
        if metric.is_loss:
            return self._trivial_loss(class_shares)
        return self._trivial_accuracy(class_shares)

    def _trivial_loss(self, class_shares: np.ndarray) -> Trivial:
        """Score a predictor that always outputs the class frequencies as its probabilities."""
        test = self.data.test
        losses = -np.log(class_shares[test.labels])
        entropy = float(losses.mean())
        return Trivial(
            LOSS,
            level=entropy,
            bar=entropy - Z_95 * standard_error(losses, test.groups),
            name=f"the {self._class_noun_plural}' entropy",
            doing=f"always giving each {self._class_noun}'s share",
        )

    def _trivial_accuracy(self, class_shares: np.ndarray) -> Trivial:
        """Score a predictor that always outputs the most common class."""
        test = self.data.test
        largest_share = float(class_shares.max())
        is_correct = (test.labels == class_shares.argmax()).astype(float)
        doubt = ""
        if largest_share >= _IMBALANCED_SHARE:
            doubt = "classes so uneven that accuracy hides the rare ones (use --metric loss)"
        return Trivial(
            ACCURACY,
            level=round(100 * largest_share, 10),  # in percent, without floating-point noise
            bar=100 * wilson_upper(largest_share, effective_count(is_correct, test.groups)),
            name=f"the commonest {self._class_noun}'s share",
            doing=f"always naming the commonest {self._class_noun}",
            doubt=doubt,
        )
