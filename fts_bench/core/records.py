"""What a finished run leaves behind."""

import math
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal

from fts_bench.core.metric import ACCURACY
from fts_bench.core.recipe import Recipe

_MILESTONES = 20
_LEAST_PERIODS = 10
_FINEST_SHARE = 128  # evaluations need be no closer than the time so far, divided by this


def milestones(epochs: int) -> range:
    """At most 20 evenly spaced epochs, which end with the last."""
    return range(epochs, 0, epochs // -_MILESTONES)[::-1]


@dataclass(frozen=True)
class MeasurementPlan:
    """What to measure along a run. It never changes the run's result."""

    evaluations_per_epoch: int = 0  # 0: only after the last epoch
    layers: bool = False
    timed: bool = False  # its seconds will be set against other runs', so each gets one core
    metric: str = ACCURACY.name  # which a stored run must have, or be trained again
    by_example: bool = False  # likewise, its score on each example
    pilot: bool = False  # it only picks a rate or times steps, so its scores are no test's

    def steps(self, recipe: Recipe, steps_per_epoch: int) -> list[int]:
        """The steps after which to evaluate.

        From the 256th on, ever more are skipped, so that thousands of epochs leave a small record.
        Times are compared as ratios, and each is still known to about 1%.
        """
        epochs, last = recipe.epochs, recipe.steps or recipe.epochs * steps_per_epoch
        if not self.evaluations_per_epoch:
            return [last]
        if recipe.steps and epochs < _LEAST_PERIODS:  # too few for a curve: tenths stand for them
            parts = _LEAST_PERIODS * self.evaluations_per_epoch
            return sorted({-(-part * last // parts) for part in range(1, parts + 1)})
        parts = min(self.evaluations_per_epoch, steps_per_epoch)
        kept, part = {epoch * parts for epoch in milestones(epochs)}, 1
        while part < epochs * parts:
            kept.add(part)
            part += 1 << (part // (2 * _FINEST_SHARE)).bit_length()
        return sorted({min(part * steps_per_epoch // parts, last) for part in kept})


@dataclass(frozen=True)
class Checkpoint:
    """Totals since the start, so that a curve can be thinned without any rounding."""

    step: int = 0
    examples: int = 0
    loss: float = 0.0
    correct: float = 0  # a window of text counts by the share of its characters
    seconds: float = 0.0
    test_accuracy: float | None = None  # None in a task that has no right answers to count
    test_loss: float | None = None  # None in a run from a store of format 1


@dataclass(frozen=True)
class Evaluation:
    epoch: float
    test_accuracy: float | None
    train_loss: float  # averaged over the batches since the last evaluation
    train_accuracy: float | None
    seconds: float  # of training since the start, without evaluation
    test_loss: float | None


@dataclass(frozen=True)
class LayerStatistics:
    mean_activation: float
    dead_units: float  # percent of units whose slope is 0 on every test example
    zero_gradients: float  # percent of (example, unit) pairs whose slope is 0


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    dataset: str
    data_fingerprint: str
    model: str
    widths: list[int]
    activation: str
    seed: int
    protocol: Recipe
    engine: str
    precision: str
    device: str
    versions: dict[str, str]  # of the libraries; in newer runs, also the `processor`
    steps_per_epoch: int
    checkpoints: list[Checkpoint]
    diverged_at: float | None = None  # the epoch
    validation_accuracy: float | None = None
    validation_loss: float | None = None
    # On a user's own data, each example's score, packed. By names such as `test_loss`.
    outcomes: dict[str, str] = field(default_factory=dict, repr=False)
    learned: list[list[float]] = field(default_factory=list)
    layers: list[LayerStatistics] | None = None
    engine_reason: str = ""  # why the fast engine was not used
    cores: int = 1  # that shared the run
    cached: bool = False

    @property
    def status(self) -> Literal["ok", "diverged"]:
        return "ok" if self.diverged_at is None else "diverged"

    @property
    def test_accuracy(self) -> float | None:
        return self.checkpoints[-1].test_accuracy if self.diverged_at is None else None

    @property
    def test_loss(self) -> float | None:
        return self.checkpoints[-1].test_loss if self.diverged_at is None else None

    @property
    def seconds(self) -> float:
        return self.checkpoints[-1].seconds if self.checkpoints else 0.0

    @property
    def history(self) -> list[Evaluation]:
        return [
            Evaluation(
                now.step / self.steps_per_epoch,
                now.test_accuracy,
                (now.loss - before.loss) / (now.examples - before.examples),
                None
                if now.test_accuracy is None
                else 100 * (now.correct - before.correct) / (now.examples - before.examples),
                now.seconds,
                _finite(now.test_loss),
            )
            for before, now in pairwise([Checkpoint(), *self.checkpoints])
        ]

    def repeats(self, other: "RunRecord") -> bool:
        """Whether the two trained alike, as `relu` and `lrelu:0` do."""
        ours, theirs = ([(c.loss, c.test_accuracy) for c in r.checkpoints] for r in (self, other))
        return ours == theirs

    def under(self, plan: MeasurementPlan) -> "RunRecord | None":
        """The record as `plan` would have left it, or None if it measured too little."""
        steps = set(plan.steps(self.protocol, self.steps_per_epoch))
        if self.diverged_at is not None:
            steps = {step for step in steps if step / self.steps_per_epoch < self.diverged_at}
        kept = [checkpoint for checkpoint in self.checkpoints if checkpoint.step in steps]
        if len(kept) < len(steps) or (plan.layers and self.status == "ok" and not self.layers):
            return None
        if any(getattr(checkpoint, f"test_{plan.metric}") is None for checkpoint in kept):
            return None
        if plan.by_example and self.status == "ok" and not self.outcomes:
            return None
        if plan.timed and self.cores > 1:
            return None
        return replace(self, checkpoints=kept, layers=self.layers if plan.layers else None)

    def to_json(self) -> dict[str, Any]:
        fields = asdict(replace(self, checkpoints=[]))
        del fields["checkpoints"], fields["outcomes"]
        history = [vars(evaluation) for evaluation in self.history]
        return fields | {
            "lr": self.protocol.lr,
            "status": self.status,
            "test_accuracy": self.test_accuracy,
            "test_loss": self.test_loss,
            "validation_loss": _finite(self.validation_loss),
            "history": history,
        }

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "RunRecord":
        """The inverse of `dataclasses.asdict`."""
        nested: dict[str, Any] = {
            "protocol": Recipe.from_stored(fields["protocol"]),
            "checkpoints": [Checkpoint(**point) for point in fields["checkpoints"]],
            "layers": fields["layers"] and [LayerStatistics(**row) for row in fields["layers"]],
        }
        return cls(**fields | nested)


def _finite(loss: float | None) -> float | None:
    """A run can pass through an infinite loss on examples that it does not train on."""
    return loss if loss is not None and math.isfinite(loss) else None


@dataclass(frozen=True)
class Failure:
    dataset: str
    model: str
    activation: str
    seed: int
    error: str


RunResult = RunRecord | Failure
