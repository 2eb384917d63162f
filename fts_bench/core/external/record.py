"""The record of one run of external training: the values that it returned, and little else."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from fts_bench.core.external.score import VALIDATION_PREFIX, choose_score
from fts_bench.core.external.task import ExternalModel
from fts_bench.core.records import MeasurementPlan, RunRecord
from fts_bench.core.run import RunSpec


@dataclass(frozen=True, kw_only=True)
class ExternalRecord(RunRecord):
    """It has no checkpoints, and of its `protocol` only the learning rate means anything."""

    returned: dict[str, float | None]  # by name; None stands for NaN or infinity
    # The --score of the study that reads this record. Any other returned value can be judged
    # later, without training again.
    requested_score: str | None = None
    has_learning_rate: bool = False  # whether we gave the run one
    wall_seconds: float = 0.0
    log: str = ""  # the file that holds what the run printed

    @classmethod
    def of(cls, run: RunSpec, returned: dict[str, float | None], **details: Any) -> Self:
        model = run.model
        assert isinstance(model, ExternalModel)
        return cls(
            dataset=run.data.name,
            data_fingerprint="",
            model=model.name,
            widths=[],
            activation=run.activation.name,
            seed=run.seed,
            protocol=run.recipe,
            engine=model.kind,
            precision="",
            device="",
            versions={},
            steps_per_epoch=0,
            checkpoints=[],
            returned=returned,
            requested_score=model.score,
            has_learning_rate=model.takes_learning_rate,
            **details,
        )

    @property
    def score_name(self) -> str:
        """The name of the judged value. Raises `InputError` if the user has to choose it."""
        return choose_score(self.returned, self.requested_score)

    @property
    def score(self) -> float | None:
        """The judged value, or None if the run diverged."""
        return self.returned[self.score_name]

    @property
    def validation_score(self) -> float | None:
        """The judged value's `validation_` twin, if the run returned one and did not diverge."""
        if self.score is None:
            return None
        return self.returned.get(VALIDATION_PREFIX + self.score_name)

    @property
    def held_out_score(self) -> float | None:
        """What picks learning rates and candidates: the validation score, or else the score."""
        has_validation = VALIDATION_PREFIX + self.score_name in self.returned
        return self.validation_score if has_validation else self.score

    @property
    def status(self) -> Literal["ok", "diverged"]:
        return "diverged" if self.score is None else "ok"

    @property
    def test_accuracy(self) -> None:
        return None

    @property
    def test_loss(self) -> None:
        return None

    @property
    def seconds(self) -> float:
        return self.wall_seconds

    @property
    def settings(self) -> dict[str, Any]:
        return {"lr": self.protocol.lr if self.has_learning_rate else None}

    def repeats(self, other: RunRecord) -> bool:
        """Return False: equal final scores do not show that two runs trained alike."""
        return False

    def under(self, plan: MeasurementPlan) -> "ExternalRecord":
        return self

    def to_json(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset,
            "model": self.model,
            "activation": self.activation,
            "seed": self.seed,
            **self.settings,
            "status": self.status,
            "score": self.score,
            "validation_score": self.validation_score,
            "returned": self.returned,
            "seconds": self.wall_seconds or None,
            "log": self.log or None,
            "engine": self.engine,
            "cached": self.cached,
            "reference": self.reference,
        }
