"""The files that a command writes with -o and --plot, and the inputs that they must not replace."""

from collections.abc import Iterable
from pathlib import Path

from fts_bench.api.requests.base import Request
from fts_bench.core.activation import Activation
from fts_bench.core.options import as_list
from fts_bench.report.formats import checked_path
from fts_bench.report.origin import Origin, checksums
from fts_bench.report.views.result import Result
from fts_bench.studies.task import TaskSpec
from fts_bench.user_code.loops.loop import TrainingLoop
from fts_bench.user_code.loops.named_files import source_files
from fts_bench.user_code.networks.architecture import UsersNetwork
from fts_bench.util.files import PathLike, refuse_to_overwrite

Paths = PathLike | Iterable[PathLike] | None


class OutputFiles:
    """Checks the paths when it is created, so that a mistake shows before any training."""

    def __init__(self, documents: Paths, plots: Paths) -> None:
        self.documents = [checked_path(path, "output") for path in as_list(documents)]
        self.plots = [checked_path(path, "plot") for path in as_list(plots)]

    @property
    def paths(self) -> list[Path]:
        """Every file that `write` will create or replace."""
        return [*self.plots, *self.documents]

    def write(self, result: Result) -> None:
        for path in self.documents:
            result.save(path)
        for path in self.plots:
            result.plot(path)

    def protect_code_and_store(self, origin: Origin, store: Path) -> None:
        """Refuse outputs that would replace the user's code or the store of runs."""
        refuse_to_overwrite(self.paths, code_files(origin), "your code")
        refuse_to_overwrite(self.paths, [store], "the store of runs")


def origin_of(
    request: Request, activations: Iterable[Activation], tasks: Iterable[TaskSpec] = ()
) -> Origin:
    """Return the command that gives the result again, with checksums of the user's code."""
    code = []
    for activation in activations:
        if not activation.is_formula:
            code.append((activation.definition_source, activation.definition))
    for model in (task.model for task in tasks):
        if isinstance(model, UsersNetwork):
            code.append((model.source or model.name, model.builder))
    file_checksums = checksums(code)
    for loop in (task.model for task in tasks if isinstance(task.model, TrainingLoop)):
        file_checksums |= source_files(loop.checksums)
    return Origin(request.rerun_command, file_checksums)


def code_files(origin: Origin) -> list[Path]:
    return [Path(name).expanduser() for name in origin.checksums]
