"""What a procedure is: the steps that take one task of a study from no runs to its results."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fts_bench.core.run import RunSpec
from fts_bench.studies.design import Design
from fts_bench.studies.procedures.rounds import Steps
from fts_bench.studies.task import StudyTask
from fts_bench.studies.tuning import Tuning
from fts_bench.util.listener import Listener


@dataclass(eq=False)
class TaskProgress:
    """A procedure's inputs for one task, and what it has decided so far.

    The procedure updates it as it goes, so that an interrupted study can report what it has.
    """

    design: Design  # a procedure that chooses the activations replaces it, as a search does
    task: StudyTask
    listener: Listener  # for notes to the user
    judged_runs: list[RunSpec] = field(default_factory=list)  # the runs that the report is about
    tunings: dict[str, Tuning] = field(default_factory=dict)  # finished ones, by activation's name


# A generator function: it yields each round of runs that it needs, and is sent their results.
Procedure = Callable[[TaskProgress], Steps]
