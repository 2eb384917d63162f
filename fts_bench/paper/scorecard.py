"""The scorecard: each claim of the FTS paper, with what we measured and whether it is reproduced.

The paper is Chieng et al. 2018. It compares Flatten-T Swish (FTS), at several values of its
threshold T, with seven existing activations (the *rivals*), on five MLPs (DFNN-5a to DFNN-8).
`fts:-0.2` names FTS at T = -0.2. The claims are numbered as in docs/paper.md, and `rules.py` has
the rules that judge them.
"""

from dataclasses import dataclass

from fts_bench.core.metric import ACCURACY
from fts_bench.core.recipe import Recipe
from fts_bench.paper import rules
from fts_bench.paper.presets import CONVERGENCE_MODEL, PAPER_FTS, PAPER_RIVALS, PAPER_RUNS
from fts_bench.paper.rules import ClaimOutcome
from fts_bench.stats.paired import Estimate
from fts_bench.studies.analysis.convergence import arrivals
from fts_bench.studies.analysis.differences import estimate_difference, estimate_from_scores
from fts_bench.studies.analysis.selection import mean_over_tasks
from fts_bench.studies.analysis.summaries import score, summarise
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask

# What the paper states that FTS at T = -0.2 gains over ReLU, in points of accuracy.
_STATED_GAINS = {"dfnn-5a": 0.13, "dfnn-5": 0.70, "dfnn-6": 0.67, "dfnn-7": 1.07, "dfnn-8": 1.15}

_DIFFERENCE_FORMAT = "+.2f"
_ACCURACY_FORMAT = ".2f"

# Printed under the scorecard.
RULES_IN_WORDS = (
    "The paper's figures are means of a few runs too. So a figure counts against the paper only "
    "outside the range in which five more of our runs would average. A difference is reproduced "
    "only if its sign is established.",
    "Where one activation must beat several, the pair that decides is shown. The speed-up, in "
    f"epochs, is reproduced if its interval lies above {rules.MIN_SPEEDUP}, and not if it lies "
    "below.",
)


@dataclass(frozen=True)
class Claim:
    """One line of the scorecard. The fields are exported under these names."""

    number: int  # a claim with several parts has several lines
    claim: str
    paper: str  # what the paper states
    measured: str  # what we found
    outcome: ClaimOutcome
    # The numbers in `measured`, where it has them.
    estimate: float | None = None
    ci: tuple[float, float] | None = None  # the 95% confidence interval
    predicted: tuple[float, float] | None = None  # where the mean of five more runs would lie


def why_not_judged(study: Study) -> str | None:
    """Return why this study says nothing about the paper's claims, or None if it does."""
    if study.smoke:
        return "it is a smoke run on a small sample"
    data = study.tasks[0].data
    if data.name != "mnist":
        return "the data is not MNIST"
    if study.metrics != [ACCURACY]:
        return "its claims are about accuracy"
    recipes = {record.protocol for record in study.records}
    papers_recipe = Recipe()
    if data.validation or study.tunings or recipes != {papers_recipe}:
        return "the protocol is not the paper's"
    if len(study.seeds) < PAPER_RUNS:
        return f"it has fewer than {PAPER_RUNS} seeds"
    if study.partial or study.failures:
        return "some runs are missing"
    return None


def scorecard(study: Study) -> list[Claim]:
    """Return every line of the scorecard, for a study that `why_not_judged` accepts."""
    return [
        *_fts_beats_relu(study),
        _fts_beats_every_rival(study),
        _recommended_threshold_is_best(study),
        _every_threshold_beats_relu(study),
        *_results_on_dfnn_5a(study),
        *_results_on_dfnn_5(study),
        _fts_converges_faster(study),
    ]


# The seven claims


def _fts_beats_relu(study: Study) -> list[Claim]:
    differences = {
        f"on {_task(study, model).label}": _difference(study, model, PAPER_FTS, "relu")
        for model in _STATED_GAINS
    }
    text = "FTS (T = -0.20) beats ReLU on all five models"
    claims = [_all_positive_claim(1, text, "yes", differences)]
    for model, stated in _STATED_GAINS.items():
        claims.append(_difference_claim(1, study, model, PAPER_FTS, "relu", stated))
    return claims


def _fts_beats_every_rival(study: Study) -> Claim:
    rivals = [study.activation(name) for name in PAPER_RIVALS]
    differences = {}
    summaries = []
    for task in study.tasks:
        summaries += summarise(study, task, rivals)
        for rival in rivals:
            pair = f"against {rival.label} on {task.label}"
            differences[pair] = _difference(study, task.model.name, PAPER_FTS, rival.name)
    # The paper's "score" counts the models on which an activation's mean beats every rival's.
    our_score = score(summaries, PAPER_FTS)
    text = "FTS (T = -0.20) beats the best rival on all five models"
    return _all_positive_claim(2, text, "score 5", differences, prefix=f"score {our_score}; ")


def _recommended_threshold_is_best(study: Study) -> Claim:
    # Each seed's accuracy, averaged over the five models.
    recommended_scores = mean_over_tasks(study, study.tasks, study.activation(PAPER_FTS))
    resolution = study.tasks[0].resolution()
    differences = {}
    for name in _fts_settings(study):
        if name != PAPER_FTS:
            other = study.activation(name)
            other_scores = mean_over_tasks(study, study.tasks, other)
            pair = f"against T = {other.setting}"
            differences[pair] = estimate_from_scores(recommended_scores, other_scores, resolution)
    text = "T = -0.20 is best, averaged over the models"
    return _all_positive_claim(3, text, "yes", differences)


def _every_threshold_beats_relu(study: Study) -> Claim:
    cases = better = worse = diverged = 0
    for task in study.tasks:
        for name in _fts_settings(study):
            cases += 1
            gain = _difference(study, task.model.name, name, "relu")
            if gain is None:
                # Only FTS's own divergence counts against the claim, and not ReLU's.
                if study.values(task, study.activation(name)) is None:
                    diverged += 1
            elif gain.interval[0] > 0:
                better += 1
            elif gain.interval[1] < 0:
                worse += 1
    return Claim(
        number=4,
        claim="Every T from 0.00 to -0.40 beats ReLU",
        paper="almost all cases",
        measured=f"of {cases} cases, {better} above 0, {worse} below and {diverged} diverged",
        outcome=rules.judge_almost_all(cases, better, worse + diverged),
    )


def _results_on_dfnn_5a(study: Study) -> list[Claim]:
    model, best_rival, stated_accuracy = "dfnn-5a", "lrelu:0.01", 98.13

    accuracy_by_seed = study.values(_task(study, model), study.activation("fts:0"))
    accuracy = Estimate.of(list(accuracy_by_seed.values())) if accuracy_by_seed else None
    accuracy_claim = _stated_number_claim(
        number=5,
        text="Accuracy of FTS (T = 0.00), DFNN-5a",
        stated=stated_accuracy,
        estimate=accuracy,
        outcome=rules.judge_level(accuracy, stated_accuracy),
        number_format=_ACCURACY_FORMAT,
    )
    rival_differences = {
        f"against {study.activation(rival).label}": _difference(study, model, best_rival, rival)
        for rival in PAPER_RIVALS
        if rival != best_rival
    }
    best_rival_text = "LReLU (α = 0.01) is the best rival, DFNN-5a"
    return [
        accuracy_claim,
        _difference_claim(5, study, model, "fts:0", "relu", stated=0.07),
        _difference_claim(5, study, model, "fts:0", best_rival, stated=0.02),
        _all_positive_claim(5, best_rival_text, "yes", rival_differences),
    ]


def _results_on_dfnn_5(study: Study) -> list[Claim]:
    return [
        _difference_claim(6, study, "dfnn-5", "fts:0", "relu", stated=0.05),
        _difference_claim(6, study, "dfnn-5", "fts:0", "swish", stated=-0.55),
        _difference_claim(6, study, "dfnn-5", "fts:0", "frelu:-0.398", stated=-0.50),
        _difference_claim(6, study, "dfnn-5", "fts:-0.05", "fts:0", stated=0.29),
    ]


def _fts_converges_faster(study: Study) -> Claim:
    task = _task(study, CONVERGENCE_MODEL)
    relu, fts = study.activation("relu"), study.activation(PAPER_FTS)
    speedup, interval = None, None
    measured = "no speed-up, as a run diverged or could not be timed"
    for arrival in arrivals(study.narrowed([task], [relu, fts]), task, relu):
        # The headline target is the best accuracy that every run of both reaches.
        if arrival.activation == PAPER_FTS and arrival.headline and arrival.ci:
            speedup, interval = arrival.speedup, arrival.ci
            low, high = interval
            measured = f"{speedup:.2f}× in epochs [{low:.2f}, {high:.2f}] to {arrival.target:.2f}%"
    return Claim(
        number=7,
        claim="FTS (T = -0.20) converges faster than ReLU, DFNN-8",
        paper="about 2×",
        measured=measured,
        outcome=rules.judge_speedup(interval),
        estimate=speedup,
        ci=interval,
    )


# Making lines of the scorecard


def _difference_claim(
    number: int, study: Study, model: str, first: str, second: str, stated: float
) -> Claim:
    """Return the line for a claim that, on one model, `first` minus `second` is `stated`."""
    estimate = _difference(study, model, first, second)
    pair = f"{study.activation(first).label} minus {study.activation(second).label}"
    text = f"{pair}, {_task(study, model).label}"
    outcome = rules.judge_size(estimate, stated)
    return _stated_number_claim(number, text, stated, estimate, outcome, _DIFFERENCE_FORMAT)


def _stated_number_claim(
    number: int,
    text: str,
    stated: float,
    estimate: Estimate | None,
    outcome: ClaimOutcome,
    number_format: str,
) -> Claim:
    """Return the line for a number that the paper states, with the range that our runs predict."""
    paper = format(stated, number_format)
    measured = _format_estimate(estimate, number_format)
    if estimate is None:
        return Claim(number, text, paper, measured, outcome)
    low, high = estimate.prediction(PAPER_RUNS)
    measured += f"; range {low:{number_format}} to {high:{number_format}}"
    return Claim(
        number, text, paper, measured, outcome, estimate.mean, estimate.interval, (low, high)
    )


def _all_positive_claim(
    number: int, text: str, paper: str, differences: dict[str, Estimate | None], prefix: str = ""
) -> Claim:
    """Return the line for a claim that all the differences are above 0.

    The line shows only the deciding difference, followed by its key in `differences`.
    """
    pairs, estimates = list(differences), list(differences.values())
    outcome = rules.judge_all_positive(estimates)
    index = rules.deciding_index(estimates)
    deciding = estimates[index]

    measured = f"{prefix}{_format_estimate(deciding, _DIFFERENCE_FORMAT)} {pairs[index]}"
    if None in estimates:
        measured += f"; {estimates.count(None)} untested, as runs diverged"
    if deciding is None:
        return Claim(number, text, paper, measured, outcome)
    return Claim(number, text, paper, measured, outcome, deciding.mean, deciding.interval)


def _format_estimate(estimate: Estimate | None, number_format: str) -> str:
    if estimate is None:
        return "a run diverged"
    low, high = estimate.interval
    return f"{estimate.mean:{number_format}} [{low:{number_format}}, {high:{number_format}}]"


# Reading the study


def _task(study: Study, model: str) -> StudyTask:
    """Return the task of training this model. The paper's study has one for each model."""
    return next(task for task in study.tasks if task.model.name == model)


def _fts_settings(study: Study) -> list[str]:
    """Return the name of FTS at each threshold in the study."""
    names = [activation.name for activation in study.activations]
    return [name for name in names if name not in PAPER_RIVALS]


def _difference(study: Study, model: str, first: str, second: str) -> Estimate | None:
    """Return the first activation's accuracy minus the second's, or None if a run diverged."""
    task = _task(study, model)
    return estimate_difference(study, task, study.activation(first), study.activation(second))
