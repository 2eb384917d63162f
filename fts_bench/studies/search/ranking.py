"""The outcome of a search: every candidate's place, and the winner if there is one."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from fts_bench.studies.analysis.overall import Overall
from fts_bench.studies.search.race import Entrant, Race
from fts_bench.studies.study import Study


@dataclass(frozen=True)
class Ranked:
    """One candidate. Its fields are JSON's `ranking[]`."""

    activation: str  # as `-a` takes it
    stage: int  # the last that it reached; 0 if it was dropped without training
    # Its held-out score in the last stage of the race that it ran. Runs differ in length between
    # stages, so these scores can be compared only within one.
    validation: float | None = None
    lr: float | None = None  # of those runs
    # "ok", "diverged", "failed", "duplicate", "constant", "not finite" or "no gradient"
    status: str = "ok"
    note: str = ""  # the error, what it duplicates, or what it was rescaled from


def ranking(race: Race, study: Study) -> list[Ranked]:
    """Return all candidates, best first: by stage, and then by their score in it."""
    (task,) = study.tasks
    finalists = {activation.name for activation in study.activations}

    def merit(entrant: Entrant) -> tuple[int, bool, float]:
        score = entrant.score
        if entrant.activation.name in finalists:  # their test scores have far more seeds
            scores = study.values(task, entrant.activation)
            score = fmean(scores.values()) if scores else None
        return entrant.stage, score is not None, task.metric.merit(score or 0)

    ranked = []
    for entrant in sorted(race.entrants, key=merit, reverse=True):
        activation = entrant.activation
        score = None if entrant.score is None else task.metric.rounded(entrant.score)
        learning_rate = entrant.learning_rate if task.has_learning_rate else None
        text = activation.argument or activation.name
        ranked.append(Ranked(text, entrant.stage, score, learning_rate, *_status_and_note(entrant)))
    for name, original in race.screening.same_as.items():
        ranked.append(Ranked(name, stage=0, status="duplicate", note=f"same as {original}"))
    for name, fault in race.screening.faults.items():
        ranked.append(Ranked(name, stage=0, status=fault))
    return ranked


def _status_and_note(entrant: Entrant) -> tuple[str, str]:
    if entrant.error:
        return "failed", entrant.error
    note = f"rescaled from {entrant.rescaled_from}" if entrant.rescaled_from else ""
    has_diverged = bool(entrant.scores) and entrant.score is None
    return "diverged" if has_diverged else "ok", note


def winner(ranked: Sequence[Ranked], study: Study, overall: Sequence[Overall]) -> str | None:
    """Return the best finalist that is better than every baseline, as `-a` takes it.

    To beat a baseline that did not learn shows nothing, so there is no winner then.
    """
    (task,) = study.tasks
    if not all(study.can_be_ranked(task, baseline) for baseline in study.design.baselines):
        return None
    confirmed = set()
    for finalist in overall:
        if not finalist.fails("not-better"):
            activation = study.activation(finalist.activation)
            confirmed.add(activation.argument or activation.name)
    return next((place.activation for place in ranked if place.activation in confirmed), None)
