"""`TrainingLoop`: what a trainer and a command have in common."""

import uuid
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fts_bench.core.external.task import ExternalModel


@dataclass(frozen=True, kw_only=True)
class TrainingLoop(ExternalModel):
    """The user's code that trains one run, given an activation and a seed, and returns a score."""

    inputs: frozenset[str]  # which it asks for of activation, name, seed, lr and budget
    # The checksum of each file that the loop names, and of the local modules that those import.
    checksums: Mapping[str, str] = field(compare=False)
    log_folder: Path
    runs_at_once: int = 1  # on one machine: the user's --jobs
    resume: bool = False  # whether stored runs may be reused
    budget: float = 1.0  # the share of a full run to train
    working_folder: Path = field(default_factory=Path.cwd)
    # Tells this study's loop from any other's, also after it was sent to a worker.
    study_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def takes_learning_rate(self) -> bool:
        return "lr" in self.inputs

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Return all that we know of the code. A stored run is resumed only if this is the same."""
