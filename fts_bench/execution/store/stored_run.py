"""A summary of one row of the store."""

import json
import math
from dataclasses import dataclass
from typing import Any, Literal

from fts_bench.execution.store.run_store import Row


@dataclass(frozen=True, slots=True)
class StoredRun:
    """A record without its curves, read several times faster than a `RunRecord`."""

    dataset: str
    model: str
    widths: list[int]
    activation: str
    seed: int
    engine: str
    precision: str
    device: str
    status: Literal["ok", "diverged"]
    test_accuracy: float | None
    test_loss: float | None
    pilot: bool
    protocol: dict[str, Any]
    key: str

    @classmethod
    def of(cls, row: Row) -> "StoredRun":
        record = json.loads(row.record)
        finished = record["diverged_at"] is None
        last = record["checkpoints"][-1] if finished else {}
        loss = last.get("test_loss")
        names = "dataset", "model", "widths", "activation", "seed", "engine", "precision", "device"
        return cls(
            **{name: record[name] for name in names},
            status="ok" if finished else "diverged",
            test_accuracy=last.get("test_accuracy"),
            test_loss=loss if loss is not None and math.isfinite(loss) else None,
            pilot=json.loads(row.plan).get("pilot", False),
            protocol=record["protocol"],
            key=row.key,
        )

    @property
    def identity(self) -> tuple[str, str, str, str]:
        """Shared by its rows under several plans. Names are no part of a key, but of a filter."""
        return self.dataset, self.model, self.activation, self.key

    def contradicts(self, other: "StoredRun") -> bool:
        if self.test_accuracy is None:  # otherwise one may be of format 1, which has no loss
            return (other.test_accuracy, other.test_loss) != (None, self.test_loss)
        return self.test_accuracy != other.test_accuracy
