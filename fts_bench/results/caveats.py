"""What limits a study's answer, in words: no learning, a rate at the edge, or a short run."""

from fts_bench.activations.activation import Activation
from fts_bench.analysis.learning import Trivial, has_learned
from fts_bench.analysis.selection import rate_edge
from fts_bench.phrases import count, listing
from fts_bench.spec import Model
from fts_bench.study import Study

Cell = tuple[Model, Activation]
_MOST_NAMED = 6
_LOPSIDED = 80  # percent of the test set in one class
_FEW_TO_TEST = 100


def not_learned(study: Study) -> list[Cell]:
    return [(m, a) for m, a, runs in study.cells() if has_learned(study, runs) is False]


def at_edge(study: Study) -> list[Cell]:
    return [(m, a) for m, a, runs in study.cells() if rate_edge(study.options.rates, runs)]


def named(study: Study, cells: list[Cell]) -> str:
    several = len(study.models) > 1
    names = [row.label + f" on {model.label}" * several for model, row in cells]
    more = [f"{len(names) - _MOST_NAMED} more"] * (len(names) > _MOST_NAMED)
    return listing([*names[:_MOST_NAMED], *more])


def learning_rule(study: Study) -> str:
    trivial = Trivial.of(study.data.test.labels)
    return (
        f"always naming the commonest class scores {trivial.accuracy:.2f}%, and up to "
        f"{trivial.bar:.2f}% is within the test set's sampling error of that"
    )


def learning_notes(study: Study) -> list[str]:
    """Which rows have not learned, and the likely causes."""
    if not (cells := not_learned(study)):
        return []
    short = study.steps < study.recipe_steps
    causes = ["too few steps (leave out --epochs)"] * short
    # If any row has learned, the data is not at fault.
    if not any(has_learned(study, runs) for _, _, runs in study.cells()):
        test = study.data.test
        if Trivial.of(test.labels).accuracy >= _LOPSIDED:
            causes.append("classes so uneven that accuracy hides the rare ones (balance them)")
        if len(test) < _FEW_TO_TEST:
            causes.append(f"only {count(len(test), 'test example')} (add data)")
        causes += ["inputs that do not predict the label (check what was read)"] * study.own_data
    causes += [
        "a learning rate that does not suit (repeat --lr to try several)",
        "a network too deep, or with too much dropout, for the activation (--model, --dropout)",
        *["a slow start (raise --epochs)"] * (not short),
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
    if study.smoke or study.steps >= study.recipe_steps:
        return []
    return [
        f"That is short of the recipe: {study.epochs:,} of its {study.recipe_epochs:,} epochs, or "
        f"{study.steps:,} of {study.recipe_steps:,} steps. A full run may come out otherwise."
    ]


def smoke_note(study: Study) -> str:
    return (
        f"This is a smoke run: {count(study.steps, 'step')} on the sample "
        f"show{'s' * (study.steps == 1)} only that everything runs, and rankings do not carry "
        "over. To get MNIST, run with --dataset mnist while online, or give --data-dir a folder "
        "that holds its four IDX files."
    )
