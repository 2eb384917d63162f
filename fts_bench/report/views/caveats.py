"""What limits a study's answer, in words: no learning, a rate at the edge, a short or long run."""

from statistics import fmean

from fts_bench.core.activation import Activation
from fts_bench.data.named import NAMED_SETS, USUAL_TEXT
from fts_bench.report.blocks import NOT_LEARNED_MARK
from fts_bench.studies.column import Column
from fts_bench.studies.study import Study
from fts_bench.util.phrases import by_places, count, listing

Cell = tuple[Column, Activation]
_MOST_NAMED = 6
_FEW_TO_TEST = 100


def not_learned(study: Study) -> list[Cell]:
    return [(c, a) for c, a, _ in study.cells() if study.has_learned(c, a) is False]


def at_edge(study: Study) -> list[Cell]:
    return [(c, a) for c, a, _ in study.cells() if study.rate_edge(c, a)]


def named(study: Study, cells: list[Cell]) -> str:
    several = len(study.columns) > 1
    alike = by_places((row.label, column.label) for column, row in cells[:_MOST_NAMED])
    names = [listing(rows) + f" on {where}" * several for where, rows in alike.items()]
    return ", and ".join(names + [f"{len(cells) - _MOST_NAMED} more"] * (len(cells) > _MOST_NAMED))


def not_learned_key(study: Study) -> list[str]:
    """For a legend."""
    levels = dict.fromkeys(column.trivial.name for column, _ in not_learned(study))
    key = f" {NOT_LEARNED_MARK} is not learned: no better than {' or '.join(levels)}."
    return [key] * bool(levels)


def warnings(study: Study, marked: bool = False) -> list[str]:
    """For a figure or a table that travels alone. `marked` cells show their own faults."""
    broken = [(c, a) for c, a, runs in study.cells() if {run.status for run in runs} != {"ok"}]
    doubts = {} if marked else {"Diverged or failed": broken, "Not learned": not_learned(study)}
    doubts["Learning rate at the edge of those tried"] = at_edge(study)
    return [
        *["Smoke run on a small sample: rankings do not carry over."] * study.smoke,
        *partial_notes(study),
        *(f"{doubt}: {named(study, cells)}." for doubt, cells in doubts.items() if cells),
        *budget_notes(study),
        *overfitting_notes(study),
    ]


def partial_notes(study: Study) -> list[str]:
    design = study.design
    planned = design.most_seeds and f"at most {design.most_seeds}"
    done = f"{len(study.seeds)} of {planned or len(design.seeds)} seeds are complete"
    begun = f"{len(study.columns)} of {len(design.problems)} columns have runs"
    whole = len(study.columns) == len(design.problems) and not design.in_turn
    return [f"Partial result: {done if whole else begun}."] * study.partial


def divergence_notes(study: Study) -> list[str]:
    notes = []
    for column, activation, runs in study.cells():
        if broken := [run for run in runs if run.diverged_at is not None]:
            when = listing([f"{run.seed} (epoch {run.diverged_at:.3g})" for run in broken[:5]])
            notes.append(
                f"{activation.label} diverged on {column.label} in {len(broken)} of "
                f"{count(len(runs), 'run')}, {'first ' * (len(broken) > 5)}with seed {when}."
            )
    return notes


def _learning_rule(column: Column) -> str:
    trivial, metric = column.trivial, column.metric
    return (
        f"{trivial.doing} scores {metric.with_unit(trivial.level)}, and "
        f"{'up' if metric.direction > 0 else 'down'} to {metric.with_unit(trivial.bar)} is within "
        "the test set's sampling error of that"
    )


def learning_notes(study: Study) -> list[str]:
    """For each data set, which rows have not learned, and the likely causes."""
    by_task: dict[object, list[Cell]] = {}
    for column, row in not_learned(study):
        by_task.setdefault(column.task, []).append((column, row))
    return [
        f"Not learned: {named(study, cells)}. Here {_learning_rule(cells[0][0])}. "
        f"Likely causes: {'; '.join(_causes(study, cells))}."
        for cells in by_task.values()
    ]


def _causes(study: Study, cells: list[Cell]) -> list[str]:
    column = cells[0][0]
    budget = "--steps" if column.budget.in_steps else "--epochs"
    if all(_overfits(study, *cell) for cell in cells):
        return [f"overfitting, since the training loss is far lower (lower {budget}, or add data)"]
    short = any(each.budget.short for each, _ in cells)
    causes = [f"too few steps (leave out {budget})"] * short
    # If any row has learned, the data is not at fault.
    if not any(study.has_learned(c, a) for c, a, _ in study.cells() if c.task is column.task):
        tested = column.data.test.labels.size
        causes += filter(None, [column.trivial.doubt])
        if tested < _FEW_TO_TEST:
            causes.append(f"only {count(tested, 'test example')} (add data)")
        if column.task.own_data and column.task.name != "text":
            causes.append("inputs that do not predict the label (check what was read)")
    return [
        *causes,
        *["a learning rate that does not suit (--lr auto)"] * (not column.pilot_task),
        "a network too deep, or with too much dropout, for the activation (--model, --dropout)"
        if column.recipe.dropout
        else "a network that does not suit the activation (--model)",
        *[f"a slow start (raise {budget})"] * (not short),
    ]


def _overfits(study: Study, column: Column, row: Activation) -> bool:
    """Unlike accuracy, a loss can get far worse than doing nothing while a network memorises."""
    if column.metric.direction > 0 or not (losses := study.values(column, row)):
        return False
    training = fmean(run.history[-1].train_loss for run in study.runs(column, row))
    return fmean(losses.values()) > 2 * training + column.metric.margin


def overfitting_notes(study: Study) -> list[str]:
    """A tuned rate has been weighed against this, on held-out examples. A given one has not."""
    cells = [
        (column, row)
        for column, row, _ in study.cells()
        if not (study.is_tuned(column) or study.smoke) and _overfits(study, column, row)
    ]
    shorter = " a shorter run, or" * (not budget_notes(study))  # which asks for a longer one
    note = (
        f"The test loss of {named(study, cells)} is over twice the training loss, so overfitting "
        f"may decide this: try{shorter} --lr auto."
    )
    return [note] * bool(cells)


def limits(study: Study) -> list[str]:
    """What goes with any conclusion."""
    return [*edge_notes(study), *budget_notes(study), *overfitting_notes(study)]


def edge_notes(study: Study) -> list[str]:
    if not (cells := at_edge(study)):
        return []
    remedy = "add another --lr there" if study.design.rates else "repeat --lr with rates around it"
    return [
        f"The rate chosen for {named(study, cells)} is at the edge of those tried, so a better "
        f"one may lie beyond: {remedy}."
    ]


def budget_notes(study: Study) -> list[str]:
    shortfalls = dict.fromkeys(
        f"{budget.epochs:,} of its {budget.recipe_epochs:,} epochs, or " * (not budget.in_steps)
        + f"{budget.steps:,} of {budget.recipe_steps:,} steps"
        for column in study.columns
        if (budget := column.budget).short and not study.smoke
    )
    note = f"Training was short of the recipe: {'; '.join(shortfalls)}."
    note += " A full run may come out otherwise."
    return [note] * bool(shortfalls)


def smoke_note(study: Study) -> str:
    columns = [column for column in study.columns if column.smoke]
    steps = max(column.budget.steps for column in columns)
    wanted = dict.fromkeys(
        USUAL_TEXT if c.task.name == "text" else c.model.dataset for c in columns
    )
    choice = "run" if study.design.in_turn else "run with --dataset {}"
    remedies = (
        f"To get {known.title}, {choice.format(known.name)} while online, or give --data-dir "
        f"a folder that holds its {known.files[0] if known.is_text else 'four IDX files'}."
        for known in map(NAMED_SETS.__getitem__, wanted)
    )
    return (
        f"This is a smoke run: {count(steps, 'step')} on the sample "
        f"show{'s' * (steps == 1)} only that everything runs, and rankings do not carry "
        f"over. {' '.join(remedies)}"
    )
