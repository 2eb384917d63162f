"""The procedure of `train`, `compare`, `sweep` and `suite`: tune, and then train the seeds."""

import math
from collections.abc import Sequence
from dataclasses import replace

from fts_bench.core.metric import LOSS
from fts_bench.core.records import MeasurementPlan
from fts_bench.core.run import RunSpec
from fts_bench.studies.design import Design
from fts_bench.studies.procedures.progress import TaskProgress
from fts_bench.studies.procedures.rounds import Round, Steps
from fts_bench.studies.procedures.until_decided import add_seeds_until_decided
from fts_bench.studies.task import StudyTask
from fts_bench.studies.tuning import LoopTuning, Tuning

# Runs at each learning rate, where the loss may be a flat or noisy function of it.
_TUNING_SEEDS = 3
_TUNING_PLAN = MeasurementPlan(metric=LOSS.name, pilot=True)


def tune_then_train(progress: TaskProgress) -> Steps:
    """Tune the learning rates if the task calls for it, and then train the judged runs."""
    design, task = progress.design, progress.task
    tunings = new_tunings(design, task)
    if tunings:
        progress.listener.note(f"Tuning each activation's learning rate on {task.label}.")
        yield from tune(list(tunings.values()))
        progress.tunings = tunings

    learning_rates = {name: tuning.learning_rate for name, tuning in tunings.items()}
    failed = {name for name, tuning in tunings.items() if tuning.failure}
    runs = design.runs([task], design.seeds, learning_rates)
    progress.judged_runs = [run for run in runs if run.activation.name not in failed]
    if design.max_seeds:
        yield from add_seeds_until_decided(progress, design.max_seeds)
    else:
        yield Round(progress.judged_runs)


def new_tunings(design: Design, task: StudyTask) -> dict[str, Tuning]:
    """Return a `Tuning` with no runs yet for each activation's name. Empty if none is tuned."""
    objective = task.tuning_objective
    if not objective:
        return {}
    start = replace(task.recipe, lr=design.tuning_start or task.recipe.lr)
    if task.is_external:
        return {
            activation.name: LoopTuning(
                RunSpec(task.model, activation, objective, start, design.seeds[0], _TUNING_PLAN),
                _TUNING_SEEDS,
                trivial_loss=math.inf,  # unknown
                choices=design.learning_rates,
                metric=task.metric,
            )
            for activation in design.activations
        }

    recipe = start.fitted(len(objective.data.train), firm_warmup=False)
    loss = next(metric for metric in objective.metrics if metric.is_loss)
    trivial_loss = objective.trivial(loss).bar
    # For the ResNet and the GPTs on a named data set, one seed already gives a smooth curve.
    curve_is_smooth = task.model.tunes_learning_rate and not task.objective.own_data
    seeds = 1 if curve_is_smooth else _TUNING_SEEDS
    tunings = {}
    for activation in design.activations:
        template = RunSpec(task.model, activation, objective, recipe, design.seeds[0], _TUNING_PLAN)
        # The suite's baselines are tuned once for all users, so they can afford more runs.
        is_fine = design.is_suite and activation in design.baselines
        tunings[activation.name] = Tuning(
            template, seeds, trivial_loss, design.learning_rates, is_fine
        )
    return tunings


def tune(tunings: Sequence[Tuning], may_be_refused: bool = False) -> Steps:
    """Ask for the runs of all these tunings, side by side, until each of them is done."""
    while True:
        trials = [(tuning, rate) for tuning in tunings for rate in tuning.next_learning_rates()]
        if not trials:
            return
        runs = [run for tuning, rate in trials for run in tuning.runs(rate)]
        results = iter((yield Round(runs, "Tuning runs", may_be_refused=may_be_refused)))
        for tuning, rate in trials:
            tuning.take([rate], results)
