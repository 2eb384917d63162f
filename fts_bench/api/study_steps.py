"""The steps that all training commands share: design the study, run it, and write its result."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from fts_bench.activations.parsing import parse_activation
from fts_bench.api.outputs import OutputFiles, code_files, origin_of
from fts_bench.api.requests.shared import (
    TABLE_MODEL,
    StudyRequest,
    WithActivations,
    WithModels,
    WithVerdicts,
)
from fts_bench.core.activation import Activation
from fts_bench.core.records import MeasurementPlan
from fts_bench.core.settings import Machine
from fts_bench.report.progress import Display
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.dry_run import DryRunResult
from fts_bench.report.views.result import Result
from fts_bench.report.wording.conclusion import for_the_gate, on_finished_task
from fts_bench.studies.design import Design
from fts_bench.studies.dry_run import forecast_study
from fts_bench.studies.procedures.forecast import EstimateWorkload, standard_workload
from fts_bench.studies.procedures.progress import Procedure
from fts_bench.studies.procedures.standard import tune_then_train
from fts_bench.studies.running import run_study
from fts_bench.studies.setup.activations import ActivationParser, parse_activations
from fts_bench.studies.setup.loading import read_own_data
from fts_bench.studies.setup.models import distinct_models
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask, TaskSpec
from fts_bench.util.errors import Incomplete, InputError, Interrupted, Rejected, require
from fts_bench.util.files import refuse_to_overwrite
from fts_bench.util.phrases import count

AnyResult = TypeVar("AnyResult", bound=Result)
ResultWithVerdicts = TypeVar("ResultWithVerdicts", bound=CompareResult)


def requested_activations(
    request: WithActivations, parse: ActivationParser = parse_activation
) -> list[Activation]:
    """Return the activations given to -a. An empty list means the command's defaults."""
    defaults = type(request).activation
    return parse_activations(request.activation, parse) or parse_activations(defaults, parse)


def requested_tasks(request: WithModels, tune_by_default: bool | None = False) -> list[TaskSpec]:
    """Return a task for each model on each data set."""
    requested_models = distinct_models(request.model)
    tasks = []
    for dataset in request.datasets:
        models = requested_models
        # The default model depends on the kind of data, so the data has to be read first.
        if "model" not in request.given and (data := read_own_data(dataset, request)):
            dataset = data
            if data.is_table:
                models = distinct_models(TABLE_MODEL)
        for model in models:
            overrides, metric = request.recipe_overrides, request.metric
            tasks.append(
                TaskSpec(model, overrides, dataset, metric, tune_by_default=tune_by_default)
            )
    return tasks


def design_study(
    request: StudyRequest, tasks: list[TaskSpec], activations: list[Activation], **settings: Any
) -> Design:
    """Return a design with the request's seeds and learning rates. `settings` are its fields."""
    return Design(
        tasks,
        activations,
        request.seed_range,
        request.learning_rates,
        request.auto_learning_rate,
        request.tuning_start,
        **settings,
    )


def require_a_candidate(
    who: str, activations: list[Activation], baselines: list[Activation]
) -> None:
    """Refuse a study in which every activation is a baseline. `who` starts the message."""
    if len(activations) == len(baselines):
        raise InputError(
            f"{who} needs an activation to judge, and every one is a baseline. Give another -a or "
            "--baseline."
        )


def design_with_verdicts(
    request: WithVerdicts,
    tasks: list[TaskSpec],
    activations: list[Activation],
    baselines: list[Activation],
    is_suite: bool = False,
    layers: bool = False,
) -> Design:
    """Return the design of a study that tests activations against baselines."""
    plan = MeasurementPlan(by_example=True, layer_history=layers)
    return design_study(
        request,
        tasks,
        activations,
        measurements=lambda model, activation: plan,
        baselines=baselines,
        margin=request.margin,
        max_seeds=request.seed_limit,
        is_suite=is_suite,
    )


def run_with_verdicts(
    request: WithVerdicts,
    tasks: list[TaskSpec],
    activations: list[Activation],
    baselines: list[Activation],
    make_result: Callable[[Study], ResultWithVerdicts],
    is_suite: bool = False,
    layers: bool = False,
) -> ResultWithVerdicts:
    """Run a study that tests activations against baselines, and apply --fail-on to its result."""
    design = design_with_verdicts(request, tasks, activations, baselines, is_suite, layers)
    if request.fail_on:
        require_a_candidate("--fail-on", activations, baselines)
        wanted = "2 or more to give --fail-on a verdict"
        require(len(design.seeds) > 1, "seeds", request.seeds, wanted)
    result = run_and_write(request, design, make_result, OutputFiles(request.output, request.plot))
    if request.fail_on and not request.dry_run:
        apply_fail_on(request.fail_on, result, request.quiet)
    return result


def apply_fail_on(fail_on: str, result: CompareResult, quiet: bool) -> None:
    """Raise `Rejected` if a candidate fails. Warn if one passes only for lack of evidence."""
    failing = [candidate for candidate in result.overall if candidate.fails(fail_on)]
    if failing:
        reason = for_the_gate(result.study, failing)
        raise Rejected(f"Failed --fail-on {fail_on}: {reason}.", result)
    unproven = [candidate for candidate in result.overall if candidate.verdict == "inconclusive"]
    if unproven:
        Display(quiet).warn(
            f"Passed --fail-on {fail_on}, but {for_the_gate(result.study, unproven)}. "
            "More seeds could still show it to be worse."
        )


def run_and_write(
    request: StudyRequest,
    design: Design,
    make_result: Callable[[Study], AnyResult],
    outputs: OutputFiles,
    procedure: Procedure = tune_then_train,
    announced_workload: EstimateWorkload | None = None,
    other_activations: Sequence[Activation] = (),
) -> AnyResult:
    """Run the study, write its output files, and return its result.

    Raises `Incomplete` if a run failed, and `Interrupted` on Ctrl-C. Both hold any partial result.
    With --dry-run it returns a `DryRunResult` instead, and writes nothing.
    A search passes its own `procedure` and workload. Its candidates are not in the design, so it
    passes them as `other_activations`.
    """
    # The checksums are taken now, because the user may edit the code while it trains.
    origin = origin_of(request, [*design.activations, *other_activations], design.tasks)
    outputs.protect_code_and_store(origin, request.store_path)

    def check_tasks(tasks: list[StudyTask]) -> None:
        request.check_tasks(tasks)
        for task in tasks:
            refuse_to_overwrite(outputs.paths, task.data.files, "the data")

    def result_of(study: Study) -> AnyResult:
        result = make_result(study)
        result.origin = origin
        result.details = request.details
        data_files = [file for task in study.tasks for file in task.data.files]
        result.inputs = [*data_files, *code_files(origin), request.store_path]
        return result

    machine, listener = _machine_for(design, request), Display(request.quiet)

    def show_verdicts(study_of_one_task: Study) -> None:
        result = make_result(study_of_one_task)
        if isinstance(result, CompareResult) and result.findings.has_verdicts:
            for line in on_finished_task(result.findings):
                listener.note(line)

    if request.dry_run:
        workload = announced_workload or standard_workload
        forecasts = forecast_study(
            design, procedure, workload, request, machine, listener, check_tasks
        )
        dry_run = DryRunResult(design, forecasts)
        dry_run.origin = origin
        return cast(AnyResult, dry_run)  # so that every other call keeps its precise type

    try:
        study = run_study(
            design,
            procedure,
            source=request,
            machine=machine,
            listener=listener,
            check_tasks=check_tasks,
            announced_workload=announced_workload,
            on_task_end=show_verdicts,
        )
    except (Interrupted, Incomplete) as stop:
        if stop.result:
            stop.result = result_of(stop.result)
        raise
    if not study.records:
        raise Incomplete(_describe_failures(study), None)
    result = result_of(study)
    write_outputs(outputs, result)
    if study.failures:
        raise Incomplete(_describe_failures(study), result)
    return result


def _machine_for(design: Design, machine: Machine) -> Machine:
    """A user's training loop picks its own device. It may fill the machine, so it runs alone."""
    if not design.tasks[0].model.is_external:
        return machine
    return Machine(
        device="cpu",
        jobs=machine.jobs or 1,
        scheduler=machine.scheduler,
        store=machine.store,
        no_cache=machine.no_cache,
    )


def write_outputs(outputs: OutputFiles, result: Result) -> None:
    """Write the files. If that fails, the exception still carries the result."""
    try:
        outputs.write(result)
    except (OSError, InputError) as error:
        raise Incomplete(f"A file could not be written: {error}", result) from error
    except KeyboardInterrupt:
        raise Interrupted("Stopped while writing files. Run it again.", result) from None


def _describe_failures(study: Study) -> str:
    first = study.failures[0]
    rerun = "Finished runs need not be trained again"
    if study.design.tasks[0].model.is_external:
        rerun += ": add --resume"
    return (
        f"{count(len(study.failures), 'run')} failed, first {first.activation} on "
        f"{first.model} with seed {first.seed}: {first.error}. {rerun}.\n{first.details}".rstrip()
    )
