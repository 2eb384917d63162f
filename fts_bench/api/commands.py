"""The Python function for each command. The command line calls these too.

Each is written as a function of one request, and `takes_options_of` gives it that request's options
as its parameters. docs/python.md shows how to use them.
"""

from pathlib import Path
from typing import Any

from fts_bench.activations.catalogue import CATALOGUE, NAMED_GATED
from fts_bench.api.loops import activation_parser, requested_loop
from fts_bench.api.outputs import OutputFiles, origin_of
from fts_bench.api.requests.base import takes_options_of
from fts_bench.api.requests.commands import (
    Catalogue,
    Compare,
    Converge,
    Reproduce,
    Suite,
    Sweep,
    Train,
)
from fts_bench.api.study_steps import (
    design_study,
    requested_activations,
    requested_tasks,
    require_a_candidate,
    run_and_write,
    run_with_verdicts,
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
from fts_bench.report.progress import Display
from fts_bench.report.views.catalogue import CatalogueResult
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.converge import ConvergeResult
from fts_bench.report.views.suite import SuiteResult
from fts_bench.report.views.sweep import SweepResult
from fts_bench.report.views.train import TrainResult
from fts_bench.studies.setup.activations import (
    distinct_activations,
    is_rival,
    parse_activations,
    with_baselines,
)
from fts_bench.studies.setup.suite import suite_tasks
from fts_bench.studies.setup.sweeps import activations_to_sweep, sweep_settings
from fts_bench.studies.study import Study
from fts_bench.studies.task import TaskSpec
from fts_bench.util.errors import require


@takes_options_of(Train)
def train(request: Train) -> TrainResult:
    """Train FTS, or the activations given, and report loss and accuracy by epoch."""
    activations = distinct_activations(requested_activations(request))
    plan = MeasurementPlan(
        evaluations_per_epoch=1,
        rough_curve=True,
        layers=request.layers,
        layer_history=request.layers,
    )
    tasks = requested_tasks(request)
    design = design_study(request, tasks, activations, measurements=lambda *_: plan)
    return run_and_write(request, design, TrainResult, OutputFiles(request.output, request.plot))


@takes_options_of(Compare)
def compare(request: Compare) -> CompareResult:
    """Train each activation and test it against the baseline: the paper's Tables 2 and 3."""
    loop = requested_loop(request)
    parse = activation_parser(loop)
    requested = requested_activations(request, parse)
    activations, baselines = with_baselines(requested, request.baseline, parse)
    rivals = [other for other in activations if other in baselines or is_rival(other)]

    def make_result(study: Study) -> CompareResult:
        return CompareResult(study, baselines, request.margin, rivals)

    tasks = [TaskSpec(loop)] if loop else requested_tasks(request, tune_by_default=None)
    return run_with_verdicts(
        request, tasks, activations, baselines, make_result, layers=request.layers
    )


@takes_options_of(Suite)
def suite(request: Suite) -> SuiteResult:
    """Train on five standard tasks, and give overall verdicts against ReLU, GELU and Swish."""
    activations, baselines = with_baselines(requested_activations(request), request.baseline)
    require_a_candidate("The suite", activations, baselines)

    def make_result(study: Study) -> SuiteResult:
        return SuiteResult(study, baselines, request.margin)

    tasks = suite_tasks(request.model, request.recipe_overrides, request.metric)
    return run_with_verdicts(request, tasks, activations, baselines, make_result, is_suite=True)


@takes_options_of(Sweep)
def sweep(request: Sweep) -> SweepResult:
    """Vary an activation's parameter, and find its best setting: the paper's Table 5."""
    loop = requested_loop(request)
    requested = requested_activations(request, activation_parser(loop, sweeping=True))
    to_sweep = activations_to_sweep(requested)
    fixed = [other for other in requested if other.pinned or other not in to_sweep]
    sweeps = [
        sweep_settings(activation, request.t_min, request.t_max, request.step)
        for activation in to_sweep
    ]
    all_settings = [setting for settings in sweeps for setting in settings]
    activations, baselines = with_baselines(
        [*fixed, *all_settings], request.baseline, activation_parser(loop)
    )

    def make_result(study: Study) -> SweepResult:
        return SweepResult(study, baselines, request.margin, sweeps)

    tasks = [TaskSpec(loop)] if loop else requested_tasks(request, tune_by_default=None)
    return run_with_verdicts(request, tasks, activations, baselines, make_result)


@takes_options_of(Converge)
def converge(request: Converge) -> ConvergeResult:
    """Measure the epochs that each activation needs to reach a test score: the paper's Figure 7."""
    activations, (baseline,) = with_baselines(requested_activations(request), request.baseline)
    plan = MeasurementPlan(request.evals_per_epoch, timed=True)

    def make_result(study: Study) -> ConvergeResult:
        return ConvergeResult(study, baseline, as_list(request.target))

    tasks = requested_tasks(request)
    design = design_study(
        request, tasks, activations, measurements=lambda *_: plan, baselines=[baseline]
    )
    return run_and_write(request, design, make_result, OutputFiles(request.output, request.plot))


@takes_options_of(Reproduce)
def reproduce(request: Reproduce) -> ReproduceResult:
    """Run the paper's whole study, and write its tables, figures and a report into a folder."""
    require(len(request.datasets) == 1, "dataset", "repeated", "given once for the paper's tables")
    *rivals, fts = parse_activations(Sweep.activation)
    thresholds = sweep_settings(fts, t_min=None, t_max=None, step=None)
    relu = rivals[0]
    tasks = [
        TaskSpec(model, request.recipe_overrides, request.datasets[0], request.metric)
        for model in PAPER_MODELS
    ]

    def make_result(study: Study) -> ReproduceResult:
        return ReproduceResult(study, thresholds)

    with checked_folder(request.output) as folder:
        outputs = _ReproductionFolder(folder, request)
        activations = [*rivals, *thresholds]
        design = design_study(
            request, tasks, activations, measurements=_paper_measurements, baselines=[relu]
        )
        return run_and_write(request, design, make_result, outputs)


def _paper_measurements(model: Architecture, activation: Activation) -> MeasurementPlan:
    """Only the runs of the paper's Figure 7 need a learning curve."""
    if model.name == CONVERGENCE_MODEL and activation.name in CONVERGENCE_ROWS:
        return MeasurementPlan(Converge.evals_per_epoch, timed=True, by_example=True)
    return MeasurementPlan(by_example=True)


class _ReproductionFolder(OutputFiles):
    """The outputs of `reproduce`: its folder, and any --plot."""

    def __init__(self, folder: Path, request: Reproduce) -> None:
        super().__init__(documents=None, plots=request.plot)
        self.folder = folder
        self.display = Display(request.quiet)

    @property
    def paths(self) -> list[Path]:
        return [*super().paths, *files_in(self.folder)]

    def write(self, result: Any) -> None:
        write_folder(result, self.folder)
        super().write(result)
        self.display.note(f"The report is {self.folder / 'report.html'}.")


@takes_options_of(Catalogue)
def catalogue(request: Catalogue) -> CatalogueResult:
    """List the built-in activations, or those given, with their formulas, sources and shapes."""
    activations = requested_activations(request) or parse_activations([*CATALOGUE, *NAMED_GATED])
    result = CatalogueResult(distinct_activations(activations))
    result.origin = origin_of(request, result.activations)
    outputs = OutputFiles(request.output, request.plot)
    outputs.protect_code_and_store(result.origin, Machine().store_path)
    outputs.write(result)
    return result
