"""The commands. Each takes its request's fields as arguments; docs/python.md has more."""

import textwrap
from collections.abc import Callable, Iterable
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from fts_bench.activations.catalogue import CATALOGUE
from fts_bench.api.requests import (
    TABLE_MODEL,
    Catalogue,
    Compare,
    Converge,
    Reproduce,
    Request,
    StudyRequest,
    Suite,
    Sweep,
    Train,
    WithColumns,
    WithRows,
    WithVerdicts,
)
from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Architecture
from fts_bench.core.options import as_list
from fts_bench.core.records import MeasurementPlan
from fts_bench.core.settings import Machine
from fts_bench.models.registry import PAPER_MODELS
from fts_bench.paper.folder import checked_folder, files_in, write_folder
from fts_bench.paper.presets import CONVERGENCE_MODEL, CONVERGENCE_ROWS
from fts_bench.paper.reproduction import ReproduceResult
from fts_bench.report.formats import checked_path
from fts_bench.report.origin import Origin, checksums
from fts_bench.report.progress import Display
from fts_bench.report.views.catalogue import CatalogueResult
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.converge import ConvergeResult
from fts_bench.report.views.result import Result
from fts_bench.report.views.suite import SuiteResult
from fts_bench.report.views.sweep import SweepResult
from fts_bench.report.views.train import TrainResult
from fts_bench.report.wording.conclusion import for_the_gate
from fts_bench.studies import choices as rows
from fts_bench.studies.design import Design
from fts_bench.studies.loading import read_own_data
from fts_bench.studies.running import run_study
from fts_bench.studies.study import Study
from fts_bench.studies.suite import suite_problems
from fts_bench.studies.task import StudyTask, TaskSpec
from fts_bench.user_code.networks.architecture import UsersNetwork
from fts_bench.util.errors import Incomplete, InputError, Interrupted, Rejected, require
from fts_bench.util.files import refuse_to_overwrite
from fts_bench.util.phrases import count

P = ParamSpec("P")
Q = TypeVar("Q", bound=Request)
R = TypeVar("R", bound=Result)
V = TypeVar("V", bound=CompareResult)


def command(request: Callable[P, Q]) -> Callable[[Callable[[Q], R]], Callable[P, R]]:
    """Give a function of a request that request's arguments, for type checkers and for `help`."""
    kind: Any = request

    def decorate(body: Callable[[Q], R]) -> Callable[P, R]:
        @wraps(body)
        def call(*values: P.args, **named: P.kwargs) -> R:
            return body(kind.of(*values, **named))

        entries = (f"{each.name}: {each.explanation}" for each in kind.declared())
        manual = (textwrap.fill(entry, 88, subsequent_indent="    ") for entry in entries)
        call.__doc__ = "\n".join([f"{body.__doc__}\n", *manual])
        returns = signature(body).return_annotation
        vars(call)["__signature__"] = signature(request).replace(return_annotation=returns)
        return call

    return decorate


@command(Train)
def train(request: Train) -> TrainResult:
    """Train FTS, or the activations given, with loss and accuracy by epoch."""
    table, plan = rows.distinct(_rows(request)), MeasurementPlan(1, request.layers)
    design = _design(request, _problems(request), table, watch=lambda *_: plan)
    return _run(request, design, TrainResult, _writer(request))


@command(Compare)
def compare(request: Compare) -> CompareResult:
    """The paper's Tables 2 and 3, with a verdict on each row against the baseline."""
    table, bases = rows.with_baselines(_rows(request), request.baseline)
    rivals = [row for row in table if row in bases or rows.is_rival(row)]

    def conclude(study: Study) -> CompareResult:
        return CompareResult(study, bases, request.margin, rivals)

    return _judge(request, _problems(request, piloted=None), table, bases, conclude)


@command(Suite)
def suite(request: Suite) -> SuiteResult:
    """Five standard tasks, with an overall verdict against each of ReLU, GELU and Swish."""
    table, bases = rows.with_baselines(_rows(request), request.baseline)
    _require_a_candidate("The suite", table, bases)

    def conclude(study: Study) -> SuiteResult:
        return SuiteResult(study, bases, request.margin, bases)

    problems = suite_problems(request.recipe, request.metric)
    return _judge(request, problems, table, bases, conclude, in_turn=True)


@command(Sweep)
def sweep(request: Sweep) -> SweepResult:
    """The paper's Table 5: vary an activation's parameter, and find the best setting."""
    given = _rows(request)
    free = rows.to_sweep(given)
    swept = [rows.settings(row, request.t_min, request.t_max, request.step) for row in free]
    fixed = [row for row in given if row.pinned or row not in free]
    varied = [row for part in swept for row in part]
    table, bases = rows.with_baselines([*fixed, *varied], request.baseline)

    def conclude(study: Study) -> SweepResult:
        return SweepResult(study, bases, request.margin, swept)

    return _judge(request, _problems(request, piloted=None), table, bases, conclude)


@command(Converge)
def converge(request: Converge) -> ConvergeResult:
    """The paper's Fig. 7: the epochs that each row needs to reach common test accuracies."""
    table, (base,) = rows.with_baselines(_rows(request), request.baseline)
    plan = MeasurementPlan(request.evals_per_epoch, timed=True)

    def conclude(study: Study) -> ConvergeResult:
        return ConvergeResult(study, base, as_list(request.target))

    problems = _problems(request)
    design = _design(request, problems, table, watch=lambda *_: plan, baselines=[base])
    return _run(request, design, conclude, _writer(request))


@command(Reproduce)
def reproduce(request: Reproduce) -> ReproduceResult:
    """Run the paper's whole study, and write its tables, figures and a report into a folder."""
    *rivals, fts = rows.listed(Sweep.activation)
    swept = rows.settings(fts, None, None, None)

    def watch(model: Architecture, row: Activation) -> MeasurementPlan:
        watched = model.name == CONVERGENCE_MODEL and row.name in CONVERGENCE_ROWS
        return MeasurementPlan(Converge.evals_per_epoch * watched, timed=watched, by_example=True)

    def conclude(study: Study) -> ReproduceResult:
        return ReproduceResult(study, swept)

    require(len(request.datasets) == 1, "dataset", "repeated", "given once for the paper's tables")
    with checked_folder(request.output) as folder:
        draw = _writer(Catalogue(plot=request.plot))

        def finish(result: ReproduceResult) -> None:
            write_folder(result, folder)
            draw(result)
            Display(request.quiet).note(f"The report is {folder / 'report.html'}.")

        problems = [
            TaskSpec(model, request.recipe, request.datasets[0], request.metric)
            for model in PAPER_MODELS
        ]
        table = [*rivals, *swept]
        design = _design(request, problems, table, watch=watch, baselines=rivals[:1])
        return _run(request, design, conclude, finish)


@command(Catalogue)
def catalogue(request: Catalogue) -> CatalogueResult:
    """The built-in activations, or those given, with their formulas, sources and shapes."""
    result = CatalogueResult(rows.distinct(_rows(request) or rows.listed(list(CATALOGUE))))
    result.origin = _origin(request, result.activations)
    _protect_code_and_store(request, result.origin)
    _writer(request)(result)
    return result


def _rows(request: WithRows) -> list[Activation]:
    return rows.listed(request.activation) or rows.listed(type(request).activation)


def _origin(
    request: Request, table: Iterable[Activation], problems: Iterable[TaskSpec] = ()
) -> Origin:
    code = [(row.source, row.definition) for row in table if not row.is_formula]
    networks = (each.model for each in problems if isinstance(each.model, UsersNetwork))
    code += [(network.source or network.name, network.builder) for network in networks]
    return Origin(request.command, checksums(code))


def _writer(request: WithRows) -> Callable[[Result], None]:
    """Checks the paths at once, and gives the function that writes them."""
    texts = [checked_path(path, "output") for path in as_list(request.output)]
    pictures = [checked_path(path, "plot") for path in as_list(request.plot)]

    def write(result: Result) -> None:
        for path in texts:
            result.save(path)
        for path in pictures:
            result.plot(path)

    return write


def _outputs(request: Request) -> list[Path]:
    """Every file that the command will write."""
    paths = as_list(request.plot)
    if isinstance(request, Reproduce):
        paths += files_in(Path(request.output))
    elif isinstance(request, WithRows):
        paths += as_list(request.output)
    return [Path(path).expanduser() for path in paths]


def _code_files(origin: Origin) -> list[Path]:
    return [Path(name).expanduser() for name in origin.checksums]


def _protect_code_and_store(request: Request, origin: Origin) -> None:
    machine = request if isinstance(request, Machine) else Machine()
    refuse_to_overwrite(_outputs(request), _code_files(origin), "your code")
    refuse_to_overwrite(_outputs(request), [machine.store_path], "the store of runs")


def _problems(request: WithColumns, piloted: bool | None = False) -> list[TaskSpec]:
    """Each model on each data set."""
    usual_models = rows.models(request.model)
    problems = []
    for dataset in request.datasets:
        models = usual_models
        # The default model depends on the kind of data, so that has to be read first.
        if "model" not in request.given and (data := read_own_data(dataset, request)):
            dataset = data
            if data.is_table:
                models = rows.models(TABLE_MODEL)
        for model in models:
            problems.append(
                TaskSpec(model, request.recipe, dataset, request.metric, piloted=piloted)
            )
    return problems


def _design(
    request: StudyRequest, problems: list[TaskSpec], table: list[Activation], **more: Any
) -> Design:
    more["auto_rate"] = request.auto_rate
    return Design(problems, table, request.seed_range, request.rates, **more)


def _require_a_candidate(who: str, table: list[Activation], baselines: list[Activation]) -> None:
    if len(table) == len(baselines):
        raise InputError(
            f"{who} needs a row to judge, and every row is a baseline. Give another -a or "
            "--baseline."
        )


def _judge(
    request: WithVerdicts,
    problems: list[TaskSpec],
    table: list[Activation],
    baselines: list[Activation],
    conclude: Callable[[Study], V],
    in_turn: bool = False,
) -> V:
    design = _design(
        request,
        problems,
        table,
        watch=lambda *_: MeasurementPlan(by_example=True),
        baselines=baselines,
        margin=request.margin,
        most_seeds=request.most_seeds,
        in_turn=in_turn,
    )
    if not (gate := request.fail_on):
        return _run(request, design, conclude, _writer(request))
    _require_a_candidate("--fail-on", table, baselines)
    require(len(design.seeds) > 1, "seeds", request.seeds, "2 or more to give --fail-on a verdict")
    result = _run(request, design, conclude, _writer(request))
    if failing := [each for each in result.overall if each.fails(gate)]:
        raise Rejected(f"Failed --fail-on {gate}: {for_the_gate(result.study, failing)}.", result)
    if unproven := [each for each in result.overall if each.verdict == "inconclusive"]:
        Display(request.quiet).warn(
            f"Passed --fail-on {gate}, but {for_the_gate(result.study, unproven)}. "
            "More seeds could still show it to be worse."
        )
    return result


def _run(
    request: StudyRequest,
    design: Design,
    conclude: Callable[[Study], R],
    finish: Callable[[R], None],
) -> R:
    def check(columns: list[StudyTask]) -> None:
        request.check({c.metric for c in columns}, {c.smoke for c in columns})
        for column in columns:
            refuse_to_overwrite(_outputs(request), column.data.files, "the data")

    # Now, since the user may edit the code while it trains.
    origin = _origin(request, design.activations, design.tasks)
    _protect_code_and_store(request, origin)

    def shown(study: Study) -> R:
        result = conclude(study)
        result.origin, result.details = origin, request.details
        data_files = [file for column in study.tasks for file in column.data.files]
        result.inputs = [*data_files, *_code_files(origin), request.store_path]
        return result

    try:
        study = run_study(design, request, request, Display(request.quiet), check)
    except (Interrupted, Incomplete) as stop:
        stop.result = stop.result and shown(stop.result)
        raise
    result = shown(study) if study.records else None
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
