"""The commands as Python functions. `options` are those of `Options`; docs/python.md has more."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from fts_bench import rows
from fts_bench.activations.activation import Activation, ActivationLike
from fts_bench.activations.catalogue import CATALOGUE, PAPER_FTS, PAPER_RIVALS
from fts_bench.analysis.claims import CONVERGENCE_MODEL
from fts_bench.errors import Incomplete, InputError, Interrupted
from fts_bench.options import USUAL_EVALUATIONS, USUAL_MARGIN, Options, PathLike, as_list, only_one
from fts_bench.phrases import count
from fts_bench.records import Plan
from fts_bench.report.formats import checked_path
from fts_bench.report.progress import Display
from fts_bench.results.base import Result
from fts_bench.results.comparison import CompareResult
from fts_bench.results.convergence import ConvergeResult
from fts_bench.results.folder import checked_folder, write_folder
from fts_bench.results.functions import CatalogueResult
from fts_bench.results.reproduction import CONVERGENCE_ROWS, ReproduceResult
from fts_bench.results.thresholds import SweepResult
from fts_bench.results.training import TrainResult
from fts_bench.runner.studies import run_study
from fts_bench.runner.tasks import Planner
from fts_bench.spec import Model, ModelLike, require, require_count
from fts_bench.study import Study

Models = ModelLike | Iterable[ModelLike]
Paths = PathLike | Iterable[PathLike] | None
R = TypeVar("R", bound=Result)


def train(
    activation: rows.Activations = None,
    model: Models = "dfnn-5a",
    *,
    seeds: int = 1,
    layers: bool = False,
    output: Paths = None,
    plot: Paths = None,
    **options: Any,
) -> TrainResult:
    """Train FTS, or the activations given, with loss and accuracy by epoch."""
    table = rows.distinct(rows.listed(activation, [PAPER_FTS]))
    finish = _file_writer(output, plot)
    plan = Plan(1, bool(layers))
    return _run(model, table, lambda *_: plan, options | {"seeds": seeds}, TrainResult, finish)


def compare(
    activation: rows.Activations = None,
    model: Models = "dfnn-5a",
    *,
    baseline: ActivationLike = "relu",
    margin: float = USUAL_MARGIN,
    output: Paths = None,
    plot: Paths = None,
    **options: Any,
) -> CompareResult:
    """The paper's Tables 2 and 3, with a verdict on each row against the baseline."""
    _require_margin(margin)
    given = rows.listed(activation, [*PAPER_RIVALS, "fts:0", PAPER_FTS])
    table, base = _with_baseline(given, baseline)
    rivals = [row for row in table if row is base or rows.is_rival(row)]

    def conclude(study: Study) -> CompareResult:
        return CompareResult(study, base, margin, rivals)

    return _run(model, table, lambda *_: Plan(), options, conclude, _file_writer(output, plot))


def sweep(
    activation: rows.Activations = None,
    model: Models = "all",
    *,
    t_min: float | None = None,
    t_max: float | None = None,
    step: float | None = None,
    baseline: ActivationLike = "relu",
    margin: float = USUAL_MARGIN,
    output: Paths = None,
    plot: Paths = None,
    **options: Any,
) -> SweepResult:
    """The paper's Table 5: vary an activation's parameter, and find the best setting."""
    _require_margin(margin)
    given = rows.listed(activation, [*PAPER_RIVALS, "fts"])
    free = rows.to_sweep(given)
    swept = [rows.settings(row, t_min, t_max, step) for row in free]
    fixed = [row for row in given if row.pinned or row not in free]
    table, base = _with_baseline([*fixed, *(row for part in swept for row in part)], baseline)

    def conclude(study: Study) -> SweepResult:
        return SweepResult(study, base, margin, swept)

    return _run(model, table, lambda *_: Plan(), options, conclude, _file_writer(output, plot))


def converge(
    activation: rows.Activations = None,
    model: Models = CONVERGENCE_MODEL,
    *,
    baseline: ActivationLike = "relu",
    target: float | Sequence[float] | None = None,
    evals_per_epoch: int = USUAL_EVALUATIONS,
    output: Paths = None,
    plot: Paths = None,
    **options: Any,
) -> ConvergeResult:
    """The paper's Fig. 7: the epochs that each row needs to reach common test accuracies."""
    require_count("evals-per-epoch", evals_per_epoch, 1, 1000)
    targets = [float(value) for value in as_list(target)]
    for value in targets:
        require(1 < value <= 100, "target", value, "a percentage above 1, such as 96.5")
    table, base = _with_baseline(rows.listed(activation, [PAPER_FTS]), baseline)
    plan = Plan(int(evals_per_epoch), timed=True)

    def conclude(study: Study) -> ConvergeResult:
        return ConvergeResult(study, base, targets)

    return _run(model, table, lambda *_: plan, options, conclude, _file_writer(output, plot))


def reproduce(
    output: PathLike = "reproduction", *, plot: Paths = None, **options: Any
) -> ReproduceResult:
    """Run the paper's whole study, and write its tables, figures and a report into a folder."""
    *rivals, fts = rows.listed(None, [*PAPER_RIVALS, "fts"])
    swept = rows.settings(fts, None, None, None)

    def planner(model: Model, row: Activation) -> Plan:
        watched = model.name == CONVERGENCE_MODEL and row.name in CONVERGENCE_ROWS
        return Plan(USUAL_EVALUATIONS, timed=True) if watched else Plan()

    with checked_folder(output) as folder:
        draw = _file_writer(None, plot)

        def finish(result: ReproduceResult) -> None:
            write_folder(result, folder)
            draw(result)
            Display(result.study.options.quiet).note(f"The report is {folder / 'report.html'}.")

        table = [*rivals, *swept]
        return _run("all", table, planner, options, lambda s: ReproduceResult(s, swept), finish)


def catalogue(
    activation: rows.Activations = None, *, output: Paths = None, plot: Paths = None
) -> CatalogueResult:
    """The built-in activations, or those given, with their formulas, sources and shapes."""
    result = CatalogueResult(rows.distinct(rows.listed(activation, CATALOGUE)))
    _file_writer(output, plot)(result)
    return result


def _with_baseline(
    table: list[Activation], baseline: ActivationLike
) -> tuple[list[Activation], Activation]:
    return rows.with_baseline(table, only_one("baseline", baseline))


def _require_margin(margin: float) -> None:
    require(0 < margin <= 100, "margin", margin, "above 0 and at most 100 points")


def _file_writer(output: Paths, plot: Paths) -> Callable[[Result], None]:
    """Checks the paths at once, and gives the function that writes them."""
    texts = [checked_path(path, "output") for path in as_list(output)]
    pictures = [checked_path(path, "plot") for path in as_list(plot)]

    def write(result: Result) -> None:
        for path in texts:
            result.save(path)
        for path in pictures:
            result.plot(path)

    return write


def _run(
    model: Models,
    table: list[Activation],
    planner: Planner,
    given: dict[str, Any],
    conclude: Callable[[Study], R],
    finish: Callable[[R], None],
) -> R:
    options = Options.of(given)
    try:
        study = run_study(rows.columns(model), table, planner, options, Display(options.quiet))
    except (Interrupted, Incomplete) as stop:
        stop.result = stop.result and conclude(stop.result)
        raise
    result = conclude(study) if study.records else None
    if result:
        try:
            finish(result)
        except (OSError, InputError) as error:
            raise Incomplete(f"A file could not be written: {error}", result) from error
        except KeyboardInterrupt:
            raise Interrupted("Stopped while writing files. Run it again.", result) from None
    if study.failures or not result:
        first = study.failures[0]
        raise Incomplete(
            f"{count(len(study.failures), 'run')} failed, first {first.activation} on "
            f"{first.model} with seed {first.seed}: {first.error}. "
            "Finished runs need not be trained again.",
            result,
        )
    return result
