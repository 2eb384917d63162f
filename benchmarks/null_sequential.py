"""How often is --until-decided wrong, and how many seeds does it take? Simulated.

The real differences are FTS's from Swish on DFNN-6, centred on 0 and resampled. They have a rare
bad seed, as the exponential ones do.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

import fts_bench
from fts_bench.stats.anytime import Anytime
from fts_bench.stats.verdicts import judge

STORE = Path(__file__).parents[1] / "docs/results/until-decided.sqlite"
FIRST_SEEDS, MOST_SEEDS = 5, 40
NO_MARGIN = 1e-9


def real_differences() -> np.ndarray:
    runs = fts_bench.list_runs(model="dfnn-6", store=STORE).runs
    accuracy = {(run.activation, run.seed): run.test_accuracy for run in runs}
    differences = np.array([accuracy["fts:-0.2", s] - accuracy["swish", s] for s in range(20)])
    return differences - differences.mean()


def until_decided(differences: np.ndarray, margin: float) -> tuple[str, int]:
    """The verdict on one comparison, and the seeds that it took."""
    for seeds in range(FIRST_SEEDS, MOST_SEEDS + 1):
        estimate = Anytime.of(differences[:seeds], first=FIRST_SEEDS)
        (judgement,) = judge([estimate], [margin], most_seeds=MOST_SEEDS)
        if judgement.verdict != "inconclusive" or judgement.out_of_reach:
            break
    return judgement.verdict, seeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4000)
    random, shape = np.random.default_rng(0), (parser.parse_args().studies, MOST_SEEDS)
    normal, skewed = random.normal(size=shape), 1 - random.exponential(size=shape)
    cases = {
        "normal, no gap": (normal, NO_MARGIN),
        "exponential, no gap": (skewed, NO_MARGIN),
        "real, no gap": (random.choice(real_differences(), shape), NO_MARGIN),
        "exponential, a deficit at the margin": (skewed - 1, 1),
        "normal, a gap of half a deviation": (normal + 0.5, NO_MARGIN),
        "normal, a gap of 1 deviation": (normal + 1, NO_MARGIN),
        "normal, a gap of 4 deviations": (normal + 4, NO_MARGIN),
    }
    for name, (studies, margin) in cases.items():
        verdicts, seeds = zip(*(until_decided(study, margin) for study in studies), strict=True)
        shares = (f"{word} {n / len(studies):.1%}" for word, n in sorted(Counter(verdicts).items()))
        print(f"{name}: {', '.join(shares)}; {np.mean(seeds):.1f} seeds", flush=True)


if __name__ == "__main__":
    main()
