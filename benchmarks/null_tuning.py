"""Does tuning the learning rates give verdicts between equals? Simulated, with the real tuner.

Two activations have the same loss at their own best learning rates. For twins those rates are the
same, and for equals they lie up to twice apart. The first three curves have the depth and noise of
the suite's stored runs. The others stand for a user's data.
"""

import argparse
import math
from typing import NamedTuple

import numpy as np

from fts_bench.core.metric import LOSS
from fts_bench.core.recipe import Recipe
from fts_bench.core.records import Checkpoint, RunRecord
from fts_bench.core.run import RunSpec
from fts_bench.stats.paired import ALPHA, Allowance, Estimate
from fts_bench.studies.tuning import Tuning

START, TRIVIAL_LOSS = 0.01, 4.0
SEEDS = (5, 10, 20)


class Curve(NamedTuple):
    best_loss: float
    rise_below: float  # of the loss, at half the best learning rate
    rise_above: float  # and at twice
    noise: float  # the standard deviation between seeds
    tuning_seeds: int
    diverges_after: float = math.inf  # so many doublings above the best learning rate

    def loss(self, lr: float, best_lr: float) -> float | None:
        """The mean over seeds, or None where runs diverge."""
        doublings = math.log2(lr / best_lr)
        if doublings > self.diverges_after:
            return None
        rise = self.rise_above if doublings > 0 else self.rise_below
        return self.best_loss + rise * doublings**2


CURVES = {
    "GPT": Curve(1.7, 0.02, 0.05, 0.006, 1),
    "ResNet-8": Curve(0.19, 0.005, 0.005, 0.0025, 1),
    "DFNN-5": Curve(0.33, 0.012, 0.022, 0.006, 3),
    "flat": Curve(0.33, 0.001, 0.001, 0.006, 3),
    "diverging": Curve(0.33, 0.01, 0.01, 0.006, 3, diverges_after=0.3),
}


def record(loss: float | None) -> RunRecord:
    names = dict.fromkeys(["dataset", "data_fingerprint", "model", "activation", "engine"], "")
    return RunRecord(
        **names,
        widths=[],
        seed=0,
        protocol=Recipe(),
        precision="fp32",
        device="cpu",
        versions={},
        steps_per_epoch=1,
        checkpoints=[Checkpoint(test_loss=loss)],
        diverged_at=1.0 if loss is None else None,
    )


class Case(NamedTuple):
    apart: float  # the most doublings between the two activations' best learning rates
    lrs_to_try: tuple[float, ...] = ()  # as given to --lr; none for auto
    fine_baseline: bool = False  # as in the suite


def tuned(curve: Curve, best_lr: float, lrs_to_try: tuple[float, ...], is_fine: bool, random):
    template = RunSpec(None, None, None, Recipe(lr=START), 0)
    tuning = Tuning(template, curve.tuning_seeds, TRIVIAL_LOSS, lrs_to_try, is_fine)
    while lrs := tuning.next_learning_rates():
        for lr in lrs:
            mean = curve.loss(lr, best_lr)
            noise = random.normal(0, curve.noise, curve.tuning_seeds)
            tuning.take([lr], [record(mean and mean + error) for error in noise])
    return tuning


def simulate(curve: Curve, case: Case, studies: int, random):
    """The share of false verdicts at each number of seeds, and the mean number of tuning runs."""
    false, runs = np.zeros(len(SEEDS)), 0
    for _ in range(studies):
        first = START * 2 ** random.uniform(-0.5, 0.5)
        second = first * 2 ** random.uniform(-case.apart, case.apart)
        losses, avoidable = [], []
        for best_lr, is_fine in ((first, False), (second, case.fine_baseline)):
            tuning = tuned(curve, best_lr, case.lrs_to_try, is_fine, random)
            runs += sum(map(len, tuning.results.values()))
            losses.append(curve.loss(tuning.learning_rate, best_lr))
            avoidable.append(tuning.avoidable_share(LOSS) * losses[-1])
        differences = random.normal(losses[0] - losses[1], curve.noise * 2**0.5, max(SEEDS))
        for place, seeds in enumerate(SEEDS):
            estimate = Estimate.of(differences[:seeds], allowance=Allowance(*avoidable))
            false[place] += estimate.p_value < ALPHA
    return false / studies, runs / studies / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4000)
    studies, random = parser.parse_args().studies, np.random.default_rng(0)
    grid = tuple(START * 2.0**step for step in range(-3, 4))
    cases = {
        "twins, auto": Case(0),
        "equals, auto": Case(1),
        "equals, repeated --lr": Case(1, grid),
        "equals, fine baseline": Case(1, fine_baseline=True),
    }
    print(f"False verdicts at {', '.join(map(str, SEEDS))} seeds")
    for name, curve in CURVES.items():
        for title, case in cases.items():
            false, runs = simulate(curve, case, studies, random)
            shares = ", ".join(f"{share:.1%}" for share in false)
            print(f"{name}, {title}: {shares}; {runs:.1f} tuning runs each")


if __name__ == "__main__":
    main()
