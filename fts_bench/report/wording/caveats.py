"""Sentences on what limits a study's answer, such as diverged runs or too little training.

A *task* is a network with its data, and a `Place` is one activation on one task. An activation has
*learned* if it clearly beats a trivial predictor, such as always guessing the commonest class. A
*smoke run* is a study on a small bundled sample.
"""

from statistics import fmean

from fts_bench.core.activation import Activation
from fts_bench.core.records import RunRecord
from fts_bench.data.named import DEFAULT_TEXT_DATASET, NAMED_SETS
from fts_bench.report.numbers import counts_steps
from fts_bench.report.wording import external, table
from fts_bench.report.wording.names import Place, about, briefly, capitalised
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.util.phrases import abridged, count

_FEW_TO_TEST = 100
_MOST_SEEDS_NAMED = 3


def not_learned(study: Study) -> list[Place]:
    """Return where an activation did not clearly beat the trivial predictor."""
    return [
        (task, activation)
        for task, activation, _ in study.cells()
        if study.has_learned(task, activation) is False
    ]


def at_edge(study: Study) -> list[Place]:
    """Return where the best learning rate was the lowest or the highest that was tried."""
    return [
        (task, activation)
        for task, activation, _ in study.cells()
        if study.learning_rate_edge(task, activation)
    ]


def faults(study: Study) -> list[str]:
    """Return sentences on which activations diverged, failed or did not learn."""
    cells = study.cells()
    diverged = [
        (task, activation)
        for task, activation, runs in cells
        if any(run.status != "ok" for run in runs)
    ]
    failed = [(task, activation) for task, activation, runs in cells if not runs]
    without_runs = (
        "No run of {who} can be judged{where}." if study.table else "{who} failed{where}."
    )
    return [
        *about(study, diverged, "{who} diverged{where}."),
        *about(study, failed, without_runs, negative=bool(study.table)),
        *about(study, not_learned(study), "{who} did not learn{where}.", negative=True),
    ]


def limits(study: Study) -> list[str]:
    """Return warnings of a learning rate at the edge, of short training and of overfitting."""
    if study.table:
        return table.limits(study, study.table)
    notes = [*_edge_notes(study), *_budget_notes(study), *_overfitting_notes(study)]
    if study.has_gated_activations and any(task.is_external for task in study.tasks):
        notes.append(external.GATING)
    return notes


def warnings(study: Study) -> list[str]:
    """Return all the caveats, for a figure or a table that may be copied out of its report."""
    notes = [*partial_notes(study), *faults(study), *limits(study)]
    if study.smoke:
        notes.insert(0, "Smoke run on a small sample: rankings do not carry over.")
    return notes


def partial_notes(study: Study) -> list[str]:
    """Return a sentence on how much is complete, if the study was stopped early."""
    if not study.partial:
        return []
    design = study.design
    if design.is_suite or len(study.tasks) < len(design.tasks):
        return [f"Partial result: {len(study.tasks)} of {len(design.tasks)} tasks have runs."]
    planned = f"at most {design.max_seeds}" if design.max_seeds else len(design.seeds)
    return [f"Partial result: {len(study.seeds)} of {planned} seeds are complete."]


def _edge_notes(study: Study) -> list[str]:
    notes = []
    for edge, beyond in (("lowest", "lower"), ("highest", "higher")):
        places = [place for place in at_edge(study) if study.learning_rate_edge(*place) == edge]
        template = f"The best learning rate was the {edge} tried for {{who}}{{where}}."
        if sentences := about(study, places, template):
            remedy = (
                f"Add a {beyond} --lr"
                if study.design.learning_rates
                else f"Give {beyond} --lr values"
            )
            notes.append(" ".join([*sentences, f"{remedy}, which may be better still."]))
    return notes


def _budget_notes(study: Study) -> list[str]:
    shares = []
    for budget in (task.budget for task in study.tasks if task.budget.short):
        if budget.in_steps:
            shares.append(f"{budget.steps:,} of {budget.recipe_steps:,} steps")
        else:
            shares.append(f"{budget.epochs:,} of {budget.recipe_epochs:,} epochs")
    if not shares or study.smoke:
        return []
    short = f"Training was short of the recipe: {briefly(shares, 18)}."
    return [f"{short} A full run may come out otherwise."]


def _overfits(study: Study, task: StudyTask, activation: Activation) -> bool:
    """Whether the task is judged by its loss, and the test loss is over twice the training loss."""
    if not task.metric.is_loss or not (losses := study.values(task, activation)):
        return False
    training = fmean(run.history[-1].train_loss for run in study.runs(task, activation))
    return fmean(losses.values()) > 2 * training + task.metric.margin


def _overfitting_notes(study: Study) -> list[str]:
    """Warn of overfitting, except at a tuned learning rate, which was picked on held-out data."""
    if study.smoke:
        return []
    untuned = [
        (task, activation) for task, activation, _ in study.cells() if not task.tuning_objective
    ]
    places = [place for place in untuned if _overfits(study, *place)]
    template = "Test loss is over twice training loss for {who}{where}."
    if not (notes := about(study, places, template)):
        return []
    remedy = "--lr auto" if _budget_notes(study) else "a shorter run, or --lr auto"
    return [" ".join([*notes, f"So overfitting may decide this: try {remedy}."])]


def divergence_notes(study: Study) -> list[str]:
    """On which seeds runs diverged, and when."""
    notes = []
    for task, activation, runs in study.cells():
        if broken := [_when_diverged(study, task, run) for run in runs if run.status != "ok"]:
            notes.append(
                f"{activation.label} diverged on {task.label} in {len(broken)} of "
                f"{count(len(runs), 'run')}. That was with {abridged(broken, _MOST_SEEDS_NAMED)}."
            )
    return notes


def _when_diverged(study: Study, task: StudyTask, run: RunRecord) -> str:
    if study.table and not study.table.has_seeds:
        return f"{study.table.line_word} {run.seed}"
    if task.is_external:
        return f"seed {run.seed}"
    epoch = run.diverged_at or 0
    if counts_steps(task, within_epochs=True):
        return f"seed {run.seed} at step {round(epoch * run.steps_per_epoch):,}"
    return f"seed {run.seed} at epoch {epoch:.3g}"


def learning_notes(study: Study) -> list[str]:
    """For each data set on which something did not learn: what that means, and likely causes."""
    by_data: dict[object, list[Place]] = {}
    for task, activation in not_learned(study):
        by_data.setdefault(task.objective, []).append((task, activation))
    notes = []
    for places in by_data.values():
        trivial = places[0][0].trivial
        level, bar = map(trivial.metric.with_unit, (trivial.level, trivial.bar))
        causes = " ".join(f"{capitalised(cause)}." for cause in _causes(study, places))
        notes.append(
            f"To count as having learned, an activation must beat {bar}. "
            f"{capitalised(trivial.doing)} already scores {level}."
        )
        notes.append(f"Likely causes of not learning: {causes}")
    return notes


def _causes(study: Study, places: list[Place]) -> list[str]:
    """Return likely reasons why these activations did not learn, each with its remedy."""
    task = places[0][0]
    budget = "--steps" if task.budget.in_steps else "--epochs"
    if all(_overfits(study, *place) for place in places):
        return [f"overfitting, since the training loss is far lower (lower {budget}, or add data)"]

    causes = []
    short = any(other.budget.short for other, _ in places)
    if short:
        causes.append(f"too few steps (leave out {budget})")
    on_same_data = [
        (other, activation)
        for other, activation, _ in study.cells()
        if other.objective is task.objective
    ]
    if not any(study.has_learned(*place) for place in on_same_data):
        causes += _causes_in_the_data(task)
    if not task.tuning_objective:
        causes.append("a learning rate that does not suit (try --lr auto)")
    if task.recipe.dropout:
        causes.append("too much depth or dropout for the activation (change --model or --dropout)")
    else:
        causes.append("a network that does not suit the activation (change --model)")
    if not short:
        causes.append(f"a slow start (raise {budget})")
    return causes


def _causes_in_the_data(task: StudyTask) -> list[str]:
    causes = [task.trivial.doubt] if task.trivial.doubt else []
    if (tested := task.data.test.labels.size) < _FEW_TO_TEST:
        causes.append(f"only {count(tested, 'test example')} (add data)")
    if task.objective.own_data and task.objective.name != "text":
        causes.append("inputs that do not predict the label (check what was read)")
    return causes


def smoke_note(study: Study) -> str:
    """Return the warning that ends a smoke run, with how to get the real data."""
    tasks = [task for task in study.tasks if task.smoke]
    steps = max(task.budget.steps for task in tasks)
    sentences = [
        f"This is a smoke run of {count(steps, 'step')} on a small sample.",
        "It shows only that everything runs, and its rankings do not carry over.",
    ]
    wanted = (
        DEFAULT_TEXT_DATASET if task.objective.name == "text" else task.model.dataset
        for task in tasks
    )
    for name in dict.fromkeys(wanted):
        named_set = NAMED_SETS[name]
        run = "run" if study.design.is_suite else f"run with --dataset {name}"
        files = named_set.files[0] if named_set.is_text else "four IDX files"
        sentences.append(
            f"To get {named_set.title}, {run} while online, or give --data-dir a folder that holds "
            f"its {files}."
        )
    return " ".join(sentences)
