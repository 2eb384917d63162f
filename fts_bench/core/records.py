"""What to measure during a training run (`MeasurementPlan`), and the result (`RunRecord`).

Plans and records are stored as JSON, under the names of their fields. So no field can be renamed,
and a new one needs a default. docs/store.md describes the format.
"""

import math
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, Literal

from fts_bench.core.metric import ACCURACY
from fts_bench.core.recipe import Recipe

_MAX_MILESTONES = 20
_MIN_EPOCHS_FOR_A_CURVE = 10
_EVALUATIONS_BEFORE_THINNING = 256
# Scoring an example takes about a third as long as training on it. So if a curve scores one example
# for every four that the run trains on, it adds about a twelfth to the run's time.
_TRAINED_PER_SCORED = 4

# A slope is negligible below this share of the activation's steepest slope.
NEGLIGIBLE_SLOPE = 0.01
_STEPS_PER_PROBE = 100
_FEWEST_PROBES, _MOST_PROBES = 4, 20  # besides the one before training


def milestones(epochs: int) -> range:
    """Return the epochs to list in a table: at most 20, evenly spaced, ending with the last."""
    stride = math.ceil(epochs / _MAX_MILESTONES)
    return range(epochs, 0, -stride)[::-1]


@dataclass(frozen=True)
class MeasurementPlan:
    """What to measure during a run. Measuring never changes how the run trains.

    A stored run is reused only if it has everything that the plan asks for.
    """

    evaluations_per_epoch: int = 0  # with 0, the only evaluation is at the end of the run
    layers: bool = False  # measure `LayerStatistics` at the end
    timed: bool = False  # its time will be compared with other runs', so it must use one core
    metric: str = ACCURACY.name  # the name of the metric that the study needs
    by_example: bool = False  # the study needs the score on each test example
    pilot: bool = False  # a tuning or timing run, whose scores must not be read as test results
    layer_history: bool = False  # take a `LayerProbe` at the start, and through training
    rough_curve: bool = False  # evaluations before the last may score only part of the test set

    def steps(self, recipe: Recipe, steps_per_epoch: int) -> list[int]:
        """Return the training steps after which to evaluate, in order, including the last."""
        last_step = _last_step(recipe, steps_per_epoch)
        if self.evaluations_per_epoch == 0:
            return [last_step]

        if recipe.steps and recipe.epochs < _MIN_EPOCHS_FOR_A_CURVE:
            # A run with a budget in steps may not even finish an epoch. So that it still has a
            # curve, each tenth of it counts as one.
            total = _MIN_EPOCHS_FOR_A_CURVE * self.evaluations_per_epoch
            return sorted({math.ceil(n * last_step / total) for n in range(1, total + 1)})

        per_epoch = min(self.evaluations_per_epoch, steps_per_epoch)
        evaluations = _thinned_evaluations(recipe.epochs * per_epoch)
        evaluations |= {epoch * per_epoch for epoch in milestones(recipe.epochs)}
        return sorted({min(n * steps_per_epoch // per_epoch, last_step) for n in evaluations})

    def probe_steps(self, recipe: Recipe, steps_per_epoch: int) -> list[int]:
        """Return the steps after which to probe the layers, evenly spaced from 0 to the last."""
        if not self.layer_history:
            return []
        last_step = _last_step(recipe, steps_per_epoch)
        probes = min(max(last_step // _STEPS_PER_PROBE, _FEWEST_PROBES), _MOST_PROBES)
        return sorted({n * last_step // probes for n in range(probes + 1)})

    def test_subset(self, recipe: Recipe, train_examples: int, test_examples: int) -> int | None:
        """Return how many test examples each evaluation before the last scores, or None for all.

        It depends only on counts and never on a timing, so a run's curve can be repeated.
        """
        *earlier_steps, last_step = self.steps(recipe, recipe.steps_per_epoch(train_examples))
        if not self.rough_curve or not earlier_steps:
            return None
        batch_size = min(recipe.batch_size, train_examples)
        affordable = last_step * batch_size // (_TRAINED_PER_SCORED * len(earlier_steps))
        examples = max(affordable, batch_size)
        return examples if examples < test_examples else None


def _last_step(recipe: Recipe, steps_per_epoch: int) -> int:
    return recipe.steps or recipe.epochs * steps_per_epoch


def _thinned_evaluations(total: int) -> set[int]:
    """Return which of `total` evenly spaced evaluations to make, counted from 1.

    These are all up to the 256th, every second up to the 512th, every fourth up to the 1,024th, and
    so on. Thousands of epochs then leave a small record, which still gives any time to within 1%.
    """
    kept = set()
    number, stride = 1, 1
    while number < total:
        kept.add(number)
        if number == stride * _EVALUATIONS_BEFORE_THINNING:
            stride *= 2
        number += stride
    return kept


@dataclass(frozen=True)
class Checkpoint:
    """The measurements after one step of a run, as they are stored. It holds no weights.

    The training values are totals since the start. So checkpoints can be dropped from a record, and
    the averages between the remaining ones are still exact.
    """

    step: int = 0
    examples: int = 0  # trained on so far
    loss: float = 0.0  # summed over those examples
    correct: float = 0  # how many were right; a window of text counts as a fraction
    seconds: float = 0.0  # spent training, without evaluation
    test_accuracy: float | None = None  # None if the task has no accuracy, as in regression
    test_loss: float | None = None  # None in a run from a store of format 1


@dataclass(frozen=True)
class Evaluation:
    """One point of a learning curve, as users see it. It is computed from two checkpoints."""

    epoch: float
    test_accuracy: float | None
    train_loss: float  # averaged over the examples since the previous evaluation
    train_accuracy: float | None  # likewise
    seconds: float  # spent training since the start, without evaluation
    test_loss: float | None
    test_subset: int | None = None  # how many test examples were scored, or None for all of them


@dataclass(frozen=True)
class LayerStatistics:
    """How one activation layer behaves on the test set, after training."""

    mean_activation: float
    dead_units: float  # percent of units whose slope is 0 on every test example
    zero_gradients: float  # percent of (example, unit) pairs whose slope is 0


@dataclass(frozen=True)
class LayerState:
    """How one activation layer behaves on the probe batch. A value that is not finite is None."""

    flat_units: float | None  # percent of units whose slope is negligible on every example
    flat_pairs: float | None  # percent of (example, unit) pairs whose slope is negligible
    output_mean: float | None
    output_std: float | None  # over all examples and units
    # The norm of the gradient of one example's loss with respect to the layer's input, as a root
    # mean square over the examples. Also None if no gradient can be traced back to the layer.
    gradient_norm: float | None


@dataclass(frozen=True)
class LayerProbe:
    """Every activation layer's state after one step. All of a run's probes use the same batch."""

    step: int  # 0 before training
    examples: int  # in the probe batch
    layers: list[LayerState]  # one for each call of the activation in a forward pass, in order


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """The settings and measurements of a run that trained to its end, or diverged."""

    dataset: str
    data_fingerprint: str  # a hash of the data's contents
    model: str
    widths: list[int]  # of an MLP's hidden layers; empty for any other network
    activation: str
    seed: int
    protocol: Recipe  # the optimizer, learning rate, epochs and so on
    engine: str
    precision: str
    device: str
    versions: dict[str, str]  # of the libraries; newer runs also name the `processor` here
    steps_per_epoch: int
    checkpoints: list[Checkpoint]
    diverged_at: float | None = None  # the epoch at which the loss stopped being finite
    validation_accuracy: float | None = None
    validation_loss: float | None = None
    # Each example's score, under names such as `test_loss` and packed by `example_scores.py`.
    # Kept only for a user's own data.
    outcomes: dict[str, str] = field(default_factory=dict, repr=False)
    # The final values of the activation's trainable parameters, layer by layer.
    learned: list[list[float]] = field(default_factory=list)
    layers: list[LayerStatistics] | None = None
    layer_history: list[LayerProbe] = field(default_factory=list)  # up to any divergence
    # How many test examples the checkpoints before the run's last step scored, or None for all.
    test_subset: int | None = None
    engine_reason: str = ""  # why a faster engine was not used
    cores: int = 1  # how many worked on this run
    cached: bool = False  # whether it came from the store
    weights: int | None = None  # the network's parameters, including the activation's
    reference: ClassVar[bool] = False  # whether it is a published run that ships with the package

    @property
    def status(self) -> Literal["ok", "diverged"]:
        return "ok" if self.diverged_at is None else "diverged"

    @property
    def test_accuracy(self) -> float | None:
        """The final test accuracy, or None if the run diverged."""
        return self.checkpoints[-1].test_accuracy if self.status == "ok" else None

    @property
    def test_loss(self) -> float | None:
        """The final test loss, or None if the run diverged."""
        return self.checkpoints[-1].test_loss if self.status == "ok" else None

    @property
    def seconds(self) -> float:
        """The training time up to the last checkpoint."""
        return self.checkpoints[-1].seconds if self.checkpoints else 0.0

    @property
    def settings(self) -> dict[str, Any]:
        """The recipe's fields, for exports."""
        return asdict(self.protocol)

    @property
    def history(self) -> list[Evaluation]:
        """The learning curve, with a point for each checkpoint."""
        last_step = _last_step(self.protocol, self.steps_per_epoch)
        history = []
        for previous, current in pairwise([Checkpoint(), *self.checkpoints]):
            examples = current.examples - previous.examples
            train_accuracy = None
            if current.test_accuracy is not None:
                train_accuracy = 100 * (current.correct - previous.correct) / examples
            evaluation = Evaluation(
                epoch=current.step / self.steps_per_epoch,
                test_accuracy=current.test_accuracy,
                train_loss=(current.loss - previous.loss) / examples,
                train_accuracy=train_accuracy,
                seconds=current.seconds,
                test_loss=finite_or_none(current.test_loss),
                test_subset=self.test_subset if current.step < last_step else None,
            )
            history.append(evaluation)
        return history

    def repeats(self, other: "RunRecord") -> bool:
        """Return whether the two runs have identical curves, as `relu` and `lrelu:0` do."""
        our_curve = [(point.loss, point.test_accuracy) for point in self.checkpoints]
        their_curve = [(point.loss, point.test_accuracy) for point in other.checkpoints]
        return our_curve == their_curve

    def under(self, plan: MeasurementPlan) -> "RunRecord | None":
        """Return the record that this run would have left under another plan.

        Measurements that `plan` does not ask for are dropped. Returns None if any that it does ask
        for are missing, in which case the run has to be trained again.
        """
        steps = set(plan.steps(self.protocol, self.steps_per_epoch))
        if self.diverged_at is not None:  # nothing is measured from then on, under any plan
            steps = {step for step in steps if step / self.steps_per_epoch < self.diverged_at}
        checkpoints = [point for point in self.checkpoints if point.step in steps]

        if len(checkpoints) < len(steps):
            return None
        if any(getattr(point, f"test_{plan.metric}") is None for point in checkpoints):
            return None
        last_step = _last_step(self.protocol, self.steps_per_epoch)
        test_subset = self.test_subset if steps - {last_step} else None
        if test_subset and not plan.rough_curve:
            return None
        if plan.layer_history and not self.layer_history:
            return None
        if plan.layers and self.status == "ok" and not self.layers:
            return None
        if plan.by_example and self.status == "ok" and not self.outcomes:
            return None
        if plan.timed and self.cores > 1:
            return None
        return replace(
            self,
            checkpoints=checkpoints,
            test_subset=test_subset,
            layers=self.layers if plan.layers else None,
            layer_history=self.layer_history if plan.layer_history else [],
        )

    def to_json(self) -> dict[str, Any]:
        """Return the record as it is exported for users, with `history` for the checkpoints."""
        fields = asdict(replace(self, checkpoints=[]))  # `asdict` would be slow to copy them
        del fields["checkpoints"], fields["outcomes"]
        return fields | {
            "lr": self.protocol.lr,
            "status": self.status,
            "reference": self.reference,
            "test_accuracy": self.test_accuracy,
            "test_loss": self.test_loss,
            "validation_loss": finite_or_none(self.validation_loss),
            "history": [vars(evaluation) for evaluation in self.history],
        }

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "RunRecord":
        """Rebuild a record from its stored form, which is what `dataclasses.asdict` gives."""
        fields = dict(fields)
        fields["protocol"] = Recipe.from_stored(fields["protocol"])
        fields["checkpoints"] = [Checkpoint(**point) for point in fields["checkpoints"]]
        if fields["layers"]:
            fields["layers"] = [LayerStatistics(**layer) for layer in fields["layers"]]
        fields["layer_history"] = [
            LayerProbe(**probe | {"layers": [LayerState(**layer) for layer in probe["layers"]]})
            for probe in fields.get("layer_history", ())
        ]
        return cls(**fields)


@dataclass(frozen=True)
class Failure:
    """A run that raised an error. Unlike a run that diverged, it is never stored."""

    dataset: str
    model: str
    activation: str
    seed: int
    error: str  # in one line
    details: str = ""  # for a user's training loop, the last lines that it printed


RunResult = RunRecord | Failure


def finite_or_none(loss: float | None) -> float | None:
    """Return a loss as JSON can hold it. A test loss can be infinite even if training goes on."""
    if loss is None or not math.isfinite(loss):
        return None
    return loss
