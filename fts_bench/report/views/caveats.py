"""What limits a study's answer, in words: no learning, a rate at the edge, or a short run."""

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Architecture
from fts_bench.studies.selection import rate_edge
from fts_bench.studies.study import Study
from fts_bench.util.phrases import count, listing

Cell = tuple[Architecture, Activation]
_MOST_NAMED = 6
_FEW_TO_TEST = 100


def not_learned(study: Study) -> list[Cell]:
    return [(m, a) for m, a, runs in study.cells() if study.has_learned(runs) is False]


def at_edge(study: Study) -> list[Cell]:
    return [(m, a) for m, a, runs in study.cells() if rate_edge(study.design.rates, runs)]


def named(study: Study, cells: list[Cell]) -> str:
    several = len(study.models) > 1
    names = [row.label + f" on {model.label}" * several for model, row in cells]
    more = [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)
    return listing([*names[:_MOST_NAMED], *more])


def learning_rule(study: Study) -> str:
    trivial, metric = study.trivial, study.metric
    return (
        f"{trivial.doing} scores {metric.with_unit(trivial.level)}, and "
        f"{'up' if metric.direction > 0 else 'down'} to {metric.with_unit(trivial.bar)} is within "
        "the test set's sampling error of that"
    )


def learning_notes(study: Study) -> list[str]:
    """Which rows have not learned, and the likely causes."""
    if not (cells := not_learned(study)):
        return []
    budget = "--steps" if "steps" in study.design.given else "--epochs"
    short = any(budget.short for budget in study.budgets)
    causes = [f"too few steps (leave out {budget})"] * short
    # If any row has learned, the data is not at fault.
    if not any(study.has_learned(runs) for _, _, runs in study.cells()):
        test = study.data.test
        causes += filter(None, [study.trivial.doubt])
        if len(test) < _FEW_TO_TEST:
            causes.append(f"only {count(len(test), 'test example')} (add data)")
        causes += [
            "inputs that do not predict the label (check what was read)"
        ] * study.task.own_data
    causes += [
        "a learning rate that does not suit (repeat --lr to try several)",
        "a network too deep, or with too much dropout, for the activation (--model, --dropout)",
        *[f"a slow start (raise {budget})"] * (not short),
    ]
    return [
        f"Not learned: {named(study, cells)}. Here {learning_rule(study)}. "
        f"Likely causes: {'; '.join(causes)}."
    ]


def edge_notes(study: Study) -> list[str]:
    if not (cells := at_edge(study)):
        return []
    return [
        f"The rate chosen for {named(study, cells)} is at the edge of those tried, so a better "
        "one may lie beyond: add another --lr there."
    ]


def budget_notes(study: Study) -> list[str]:
    return [
        "That is short of the recipe: "
        + f"{budget.epochs:,} of its {budget.recipe_epochs:,} epochs, or " * (not budget.in_steps)
        + f"{budget.steps:,} of {budget.recipe_steps:,} steps. A full run may come out otherwise."
        for budget in study.budgets
        if budget.short and not study.smoke
    ]


def smoke_note(study: Study) -> str:
    steps = study.budgets[-1].steps
    return (
        f"This is a smoke run: {count(steps, 'step')} on the sample "
        f"show{'s' * (steps == 1)} only that everything runs, and rankings do not carry "
        "over. To get MNIST, run with --dataset mnist while online, or give --data-dir a folder "
        "that holds its four IDX files."
    )
