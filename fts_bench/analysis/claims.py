"""The paper's claims, and the fixed rules that judge them. docs/paper.md gives both in words."""

import math
from dataclasses import dataclass

from fts_bench.activations.catalogue import PAPER_FTS, PAPER_RIVALS
from fts_bench.analysis.accuracy import accuracies, difference, score, summarise
from fts_bench.analysis.convergence import arrivals
from fts_bench.analysis.selection import over_models
from fts_bench.analysis.statistics import ALPHA, Estimate, holm
from fts_bench.spec import Protocol
from fts_bench.study import Study

PAPER_RUNS = 5
CONVERGENCE_MODEL = "dfnn-8"
_GAINS = {"dfnn-5a": 0.13, "dfnn-5": 0.70, "dfnn-6": 0.67, "dfnn-7": 1.07, "dfnn-8": 1.15}
_ALMOST_ALL = 0.9
_TWICE_AS_FAST = 1.5
_SHARP_ENOUGH = 0.5  # points, for the whole interval of an accuracy


@dataclass(frozen=True)
class Claim:
    number: int
    claim: str
    paper: str
    measured: str
    outcome: str


def why_not_judged(study: Study) -> str | None:
    if study.data.name != "mnist":
        return "the data is not MNIST"
    if study.data.validation or any(record.protocol != Protocol() for record in study.records):
        return "the protocol is not the paper's"
    if len(study.seeds) < PAPER_RUNS:
        return f"it has fewer than {PAPER_RUNS} seeds"
    if study.partial or study.failures:
        return "some runs are missing"
    return None


def outcome(holds: bool, fails: bool) -> str:
    return "not reproduced" if fails else "reproduced" if holds else "inconclusive"


def judge_size(estimate: Estimate | None, stated: float) -> str:
    """The paper's figure is a mean of five runs too, so it need only be one that ours predict."""
    if not estimate:
        return "inconclusive"
    low, high = estimate.prediction(PAPER_RUNS)
    same_sign = estimate.p_value < ALPHA and estimate.mean * stated > 0
    opposite_sign = estimate.p_value < ALPHA and not same_sign
    return outcome(same_sign, opposite_sign or not low <= stated <= high)


def judge_all_positive(estimates: list[Estimate | None]) -> str:
    """All must pass, so holding needs no correction. One loss refutes, so failing needs Holm's."""
    adjusted = holm([estimate.p_value if estimate else 1.0 for estimate in estimates])
    fails = any(e and e.mean < 0 and p < ALPHA for e, p in zip(estimates, adjusted, strict=True))
    return outcome(all(e and e.interval[0] > 0 for e in estimates), fails)


def judge_speedup(interval: tuple[float, float] | None) -> str:
    low, high = interval or (0, float("inf"))
    return outcome(low > _TWICE_AS_FAST, high < _TWICE_AS_FAST)


def _spell(estimate: Estimate | None, style: str = "+.2f") -> str:
    if not estimate:
        return "a run diverged"
    low, high = estimate.interval
    return f"{estimate.mean:{style}} [{low:{style}}, {high:{style}}]"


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
        self.models = {model.name: model for model in study.models}
        self.rows = {activation.name: activation for activation in study.activations}
        self.swept = [name for name in self.rows if name not in PAPER_RIVALS]

    def gap(self, model: str, row: str, other: str) -> Estimate | None:
        """None if a run diverged."""
        return difference(self.study, self.models[model], self.rows[row], self.rows[other])

    def size(self, number: int, model: str, row: str, other: str, stated: float) -> None:
        gap = self.gap(model, row, other)
        text = f"{self.rows[row].label} minus {self.rows[other].label}, {self.models[model].label}"
        self.claims.append(
            Claim(number, text, f"{stated:+.2f}", _spell(gap), judge_size(gap, stated))
        )

    def beats_all(
        self, number: int, text: str, paper: str, gaps: dict[str, Estimate | None], lead: str = ""
    ) -> None:
        means = {name: gap.mean for name, gap in gaps.items() if gap}
        weakest = min(gaps, key=lambda name: means.get(name, math.inf))
        measured = f"{lead}least: {_spell(gaps[weakest])} {weakest}"
        measured += f"; {len(gaps) - len(means)} untested, as runs diverged" * (
            means.keys() != gaps.keys()
        )
        self.claims.append(
            Claim(number, text, paper, measured, judge_all_positive(list(gaps.values())))
        )

    def gains_over_relu(self) -> None:
        gaps = {f"on {self.models[m].label}": self.gap(m, PAPER_FTS, "relu") for m in _GAINS}
        self.beats_all(1, "FTS (T = -0.20) beats ReLU on all five models", "yes", gaps)
        for model, gain in _GAINS.items():
            self.size(1, model, PAPER_FTS, "relu", gain)

    def best_rival(self) -> None:
        rivals = [self.rows[name] for name in PAPER_RIVALS]
        cells = [cell for m in self.study.models for cell in summarise(self.study, m, rivals)]
        gaps = {
            f"against {rival.label} on {model.label}": self.gap(model.name, PAPER_FTS, rival.name)
            for model in self.study.models
            for rival in rivals
        }
        text = "FTS (T = -0.20) beats the best rival on all five models"
        self.beats_all(2, text, "score 5", gaps, f"score {score(cells, PAPER_FTS)}; ")

    def thresholds(self) -> None:
        def lead(name: str) -> Estimate | None:
            study = self.study
            ours, theirs = (
                over_models(study, study.models, self.rows[n]) for n in (PAPER_FTS, name)
            )
            return None if ours is None or theirs is None else Estimate.of(ours - theirs)

        others = [name for name in self.swept if name != PAPER_FTS]
        gaps = {f"against T = {self.rows[name].setting}": lead(name) for name in others}
        self.beats_all(3, "T = -0.20 is best, averaged over the models", "yes", gaps)
        cases = [(model, name) for model in self.models for name in self.swept]
        intervals = [gap.interval for case in cases if (gap := self.gap(*case, "relu"))]
        wins, below = sum(low > 0 for low, _ in intervals), sum(high < 0 for _, high in intervals)
        runs = (self.study.runs(self.models[model], self.rows[name]) for model, name in cases)
        diverged = sum(accuracies(seeds) is None for seeds in runs)
        needed = _ALMOST_ALL * len(cases)
        self.claims.append(
            Claim(
                4,
                "Every T from 0.00 to -0.40 beats ReLU",
                "almost all cases",
                f"of {len(cases)} cases, {wins} above 0, {below} below and {diverged} diverged",
                outcome(wins >= needed, len(cases) - below - diverged < needed),
            )
        )

    def small_gaps(self) -> None:
        stated = 98.13
        values = accuracies(self.study.runs(self.models["dfnn-5a"], self.rows["fts:0"]))
        level, result = None if values is None else Estimate.of(values), "inconclusive"
        if level:
            (low, high), (least, most) = level.interval, level.prediction(PAPER_RUNS)
            result = outcome(high - low < _SHARP_ENOUGH, not least <= stated <= most)
        text = "Accuracy of FTS (T = 0.00), DFNN-5a"
        self.claims.append(Claim(5, text, f"{stated}", _spell(level, ".2f"), result))
        self.size(5, "dfnn-5a", "fts:0", "relu", 0.07)
        self.size(5, "dfnn-5a", "fts:0", "lrelu:0.01", 0.02)
        gaps = {
            f"against {self.rows[name].label}": self.gap("dfnn-5a", "lrelu:0.01", name)
            for name in PAPER_RIVALS
            if name != "lrelu:0.01"
        }
        self.beats_all(5, "LReLU (α = 0.01) is the best rival, DFNN-5a", "yes", gaps)
        for other, gap in {"relu": 0.05, "swish": -0.55, "frelu:-0.398": -0.50}.items():
            self.size(6, "dfnn-5", "fts:0", other, gap)
        self.size(6, "dfnn-5", "fts:-0.05", "fts:0", 0.29)

    def convergence(self) -> None:
        model, rows = self.models[CONVERGENCE_MODEL], [self.rows["relu"], self.rows[PAPER_FTS]]
        found = arrivals(self.study.narrowed([model], rows), model, rows[0])
        row = next((row for row in found if row.headline and row.activation == PAPER_FTS), None)
        measured, interval = "ReLU diverged", row.ci if row else None
        if row and row.ci:
            measured = f"{row.speedup:.2f}× [{row.ci[0]:.2f}, {row.ci[1]:.2f}] to {row.target:.2f}%"
        elif row:
            measured = f"{row.reached} of {row.runs} runs reach {row.target:.2f}%"
        text = "FTS (T = -0.20) converges faster than ReLU, DFNN-8"
        self.claims.append(Claim(7, text, "about 2×", measured, judge_speedup(interval)))
