"""`StoredRun`: the summary of a stored run that `runs list`, `merge` and `delete` work with."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from fts_bench.core.records import finite_or_none
from fts_bench.execution.store.database import StoreRow


@dataclass(frozen=True, slots=True)
class StoredRun:
    """A run's settings and final scores. It is several times faster to read than a `RunRecord`.

    The fields are exported under these names, as JSON and CSV.
    """

    dataset: str
    model: str
    widths: list[int]  # of a dense network's hidden layers; empty for any other network
    activation: str
    seed: int
    engine: str
    precision: str
    device: str
    status: Literal["ok", "diverged"]
    test_accuracy: float | None  # None if the run diverged, or its task has no accuracy
    test_loss: float | None  # None if the run diverged, or was stored in format 1
    pilot: bool  # whether it is a tuning run, whose scores are not on the test set
    protocol: dict[str, Any]  # the training recipe: optimizer, learning rate, epochs and so on
    key: str  # the hash under which it is stored
    returned: dict[str, float | None] | None = None  # by a trainer or a command; None for NaN

    @classmethod
    def from_row(cls, row: StoreRow) -> "StoredRun":
        record = json.loads(row.record)
        returned, protocol = record.get("returned"), record["protocol"]
        diverged = record["diverged_at"] is not None
        if returned:  # of the recipe, a training loop gets at most the learning rate
            protocol = {"lr": protocol["lr"] if record["has_learning_rate"] else None}
            diverged = all(value is None for value in returned.values())
        final_scores = {} if diverged or returned else record["checkpoints"][-1]
        return cls(
            dataset=record["dataset"],
            model=record["model"],
            widths=record["widths"],
            activation=record["activation"],
            seed=record["seed"],
            engine=record["engine"],
            precision=record["precision"],
            device=record["device"],
            status="diverged" if diverged else "ok",
            test_accuracy=final_scores.get("test_accuracy"),
            test_loss=finite_or_none(final_scores.get("test_loss")),
            pilot=json.loads(row.plan).get("pilot", False),
            protocol=protocol,
            key=row.key,
            returned=returned,
        )

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """Equal for rows that count as one run, as when a run was measured in two ways.

        The key leaves out the names. They are included here, because users filter by name.
        """
        return self.dataset, self.model, self.activation, self.key

    def contradicts(self, other: "StoredRun") -> bool:
        """Return whether another copy of this run has a different result."""
        if self.test_accuracy != other.test_accuracy:
            return True
        # Compare losses only if there is no accuracy, since a copy in format 1 has no loss.
        return self.test_accuracy is None and self.test_loss != other.test_loss
