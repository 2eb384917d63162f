"""The paper's claims, each with what was measured and the outcome under its rule."""

from dataclasses import dataclass, replace

from fts_bench.core.metric import ACCURACY
from fts_bench.core.recipe import Recipe
from fts_bench.paper.presets import CONVERGENCE_MODEL, PAPER_FTS, PAPER_RIVALS, PAPER_RUNS
from fts_bench.paper.rules import (
    TWICE_AS_FAST,
    deciding,
    judge_all_positive,
    judge_almost_all,
    judge_level,
    judge_size,
    judge_speedup,
)
from fts_bench.stats.paired import Estimate
from fts_bench.studies.analysis.convergence import arrivals
from fts_bench.studies.analysis.differences import estimate_difference, estimate_from_scores
from fts_bench.studies.analysis.selection import mean_over_tasks
from fts_bench.studies.analysis.summaries import score, summarise
from fts_bench.studies.study import Study

_GAINS = {"dfnn-5a": 0.13, "dfnn-5": 0.70, "dfnn-6": 0.67, "dfnn-7": 1.07, "dfnn-8": 1.15}
RULES = (
    "The paper's figures are means of a few runs too. So a figure counts against the paper only "
    "outside the range in which five more of our runs would average. A difference is reproduced "
    "only if its sign is established.",
    "Where one row must beat several, the pair that decides is shown. The speed-up, in epochs, "
    f"is reproduced if its interval lies above {TWICE_AS_FAST}, and not if it lies below.",
)


@dataclass(frozen=True)
class Claim:
    number: int
    claim: str
    paper: str
    measured: str
    outcome: str
    # The numbers in `measured`, where it has them.
    estimate: float | None = None
    ci: tuple[float, float] | None = None
    predicted: tuple[float, float] | None = None


def why_not_judged(study: Study) -> str | None:
    if study.smoke:
        return "it is a smoke run on a small sample"
    data = study.tasks[0].data
    if data.name != "mnist":
        return "the data is not MNIST"
    if study.metrics != [ACCURACY]:
        return "its claims are about accuracy"
    recipes = {record.protocol for record in study.records}
    if data.validation or study.tunings or recipes != {Recipe()}:
        return "the protocol is not the paper's"
    if len(study.seeds) < PAPER_RUNS:
        return f"it has fewer than {PAPER_RUNS} seeds"
    if study.partial or study.failures:
        return "some runs are missing"
    return None


def _measured(claim: Claim, estimate: Estimate | None, style: str = "+.2f") -> Claim:
    """Put the estimate where the claim's `measured` has `{}`."""
    if not estimate:
        return replace(claim, measured=claim.measured.format("a run diverged"))
    low, high = estimate.interval
    text = f"{estimate.mean:{style}} [{low:{style}}, {high:{style}}]"
    return replace(
        claim, measured=claim.measured.format(text), estimate=estimate.mean, ci=(low, high)
    )


def _figure(
    number: int, text: str, stated: float, estimate: Estimate | None, result: str, style: str
) -> Claim:
    """A claim of one number, which is held against the predicted range."""
    claim = _measured(Claim(number, text, f"{stated:{style}}", "{}", result), estimate, style)
    if not estimate:
        return claim
    least, most = estimate.prediction(PAPER_RUNS)
    measured = f"{claim.measured}; range {least:{style}} to {most:{style}}"
    return replace(claim, measured=measured, predicted=(least, most))


def scorecard(study: Study) -> list[Claim]:
    """For the paper's whole study, once `why_not_judged` has nothing against it."""
    card = _Scorecard(study)
    card.gains_over_relu()
    card.best_rival()
    card.thresholds()
    card.small_gaps()
    card.convergence()
    return card.claims


class _Scorecard:
    def __init__(self, study: Study) -> None:
        self.study, self.claims = study, list[Claim]()
        self.models = {column.model.name: column for column in study.tasks}
        self.rows = {activation.name: activation for activation in study.activations}
        self.swept = [name for name in self.rows if name not in PAPER_RIVALS]

    def lead_on(self, model: str, row: str, other: str) -> Estimate | None:
        """None if a run diverged."""
        return estimate_difference(self.study, self.models[model], self.rows[row], self.rows[other])

    def size(self, number: int, model: str, row: str, other: str, stated: float) -> None:
        found = self.lead_on(model, row, other)
        text = f"{self.rows[row].label} minus {self.rows[other].label}, {self.models[model].label}"
        self.claims.append(_figure(number, text, stated, found, judge_size(found, stated), "+.2f"))

    def beats_all(
        self, number: int, text: str, paper: str, gaps: dict[str, Estimate | None], lead: str = ""
    ) -> None:
        estimates = list(gaps.values())
        pair, untested = list(gaps)[deciding(estimates)], estimates.count(None)
        measured = f"{lead}{{}} {pair}"
        if untested:
            measured += f"; {untested} untested, as runs diverged"
        claim = Claim(number, text, paper, measured, judge_all_positive(estimates))
        self.claims.append(_measured(claim, gaps[pair]))

    def gains_over_relu(self) -> None:
        gaps = {f"on {self.models[m].label}": self.lead_on(m, PAPER_FTS, "relu") for m in _GAINS}
        self.beats_all(1, "FTS (T = -0.20) beats ReLU on all five models", "yes", gaps)
        for model, gain in _GAINS.items():
            self.size(1, model, PAPER_FTS, "relu", gain)

    def best_rival(self) -> None:
        rivals = [self.rows[name] for name in PAPER_RIVALS]
        cells = [cell for m in self.study.tasks for cell in summarise(self.study, m, rivals)]
        gaps = {
            f"against {rival.label} on {column.label}": self.lead_on(model, PAPER_FTS, rival.name)
            for model, column in self.models.items()
            for rival in rivals
        }
        text = "FTS (T = -0.20) beats the best rival on all five models"
        self.beats_all(2, text, "score 5", gaps, f"score {score(cells, PAPER_FTS)}; ")

    def thresholds(self) -> None:
        def lead(name: str) -> Estimate | None:
            study = self.study
            ours, theirs = (
                mean_over_tasks(study, study.tasks, self.rows[n]) for n in (PAPER_FTS, name)
            )
            return estimate_from_scores(ours, theirs, study.tasks[0].resolution())

        others = [name for name in self.swept if name != PAPER_FTS]
        gaps = {f"against T = {self.rows[name].setting}": lead(name) for name in others}
        self.beats_all(3, "T = -0.20 is best, averaged over the models", "yes", gaps)
        cases = [(model, name) for model in self.models for name in self.swept]
        intervals = [found.interval for case in cases if (found := self.lead_on(*case, "relu"))]
        wins, below = sum(low > 0 for low, _ in intervals), sum(high < 0 for _, high in intervals)
        diverged = sum(not self.study.values(self.models[m], self.rows[name]) for m, name in cases)
        self.claims.append(
            Claim(
                4,
                "Every T from 0.00 to -0.40 beats ReLU",
                "almost all cases",
                f"of {len(cases)} cases, {wins} above 0, {below} below and {diverged} diverged",
                judge_almost_all(len(cases), wins, below + diverged),
            )
        )

    def small_gaps(self) -> None:
        stated = 98.13
        values = self.study.values(self.models["dfnn-5a"], self.rows["fts:0"])
        level = Estimate.of(list(values.values())) if values else None
        text = "Accuracy of FTS (T = 0.00), DFNN-5a"
        self.claims.append(_figure(5, text, stated, level, judge_level(level, stated), ".2f"))
        self.size(5, "dfnn-5a", "fts:0", "relu", 0.07)
        self.size(5, "dfnn-5a", "fts:0", "lrelu:0.01", 0.02)
        gaps = {
            f"against {self.rows[name].label}": self.lead_on("dfnn-5a", "lrelu:0.01", name)
            for name in PAPER_RIVALS
            if name != "lrelu:0.01"
        }
        self.beats_all(5, "LReLU (α = 0.01) is the best rival, DFNN-5a", "yes", gaps)
        for other, stated in {"relu": 0.05, "swish": -0.55, "frelu:-0.398": -0.50}.items():
            self.size(6, "dfnn-5", "fts:0", other, stated)
        self.size(6, "dfnn-5", "fts:-0.05", "fts:0", 0.29)

    def convergence(self) -> None:
        model, rows = self.models[CONVERGENCE_MODEL], [self.rows["relu"], self.rows[PAPER_FTS]]
        found = arrivals(self.study.narrowed([model], rows), model, rows[0])
        row = next((row for row in found if row.headline and row.activation == PAPER_FTS), None)
        measured, interval = "no speed-up, as a run diverged or could not be timed", None
        if row and (interval := row.ci):
            measured = (
                f"{row.speedup:.2f}× in epochs [{interval[0]:.2f}, {interval[1]:.2f}] "
                f"to {row.target:.2f}%"
            )
        text = "FTS (T = -0.20) converges faster than ReLU, DFNN-8"
        result, speedup = judge_speedup(interval), row.speedup if row else None
        self.claims.append(Claim(7, text, "about 2×", measured, result, speedup, interval))
