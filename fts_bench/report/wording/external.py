"""The caption and the methods of a study whose runs the user's own code trained.

We never see that code's network, data or recipe, so these sentences say only what we do know.
"""

from fts_bench.core.external.task import ExternalModel
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.util.phrases import listing

GATING = (
    "A gated activation splits its input into halves a and b, and returns f(a) * b. "
    "The numbers of weights are matched only if the trainer matches them."
)


def model_of(task: StudyTask) -> ExternalModel:
    assert isinstance(task.model, ExternalModel)
    return task.model


def source(task: StudyTask) -> str:
    """Return where the scores came from, for a caption: `Trainer: pinn.py:solve`."""
    model = model_of(task)
    return f"{model.kind.capitalize()}: {model.description}"


def given_as_text(study: Study) -> str:
    """Return the methods' sentence on activations whose definitions only the user's code knows."""
    names = listing([activation.label for activation in study.activations])
    return f"We compared the activations {names}, as the training code defines them."


def training(study: Study, learning_rate: str) -> list[str]:
    """Return the methods' sentences on how the runs were trained and scored."""
    task = study.tasks[0]
    model, metric = model_of(task), task.metric
    sentence = f"Each run was trained by the {model.kind} {model.description}"
    if learning_rate:
        sentence += f", at {learning_rate}"
    better = "lower" if metric.lower_is_better else "higher"
    return [f"{sentence}.", f"The measure was the {metric.name} that it gave; {better} is better."]


def tuning_criterion(study: Study) -> str:
    """Return what chose the learning rates: `its validation loss`, or the score itself."""
    task = study.tasks[0]
    if study.has_validation_scores(task):
        return f"its {task.metric.phrase('validation')}"
    return f"its {task.metric.name}"
