"""Does `compare` give a verdict where there is no difference? All on real runs of a small network.

`seeds` and `pilots`: `relu(-x)` is ReLU's equal, since the initial weights are symmetric about 0.
Each study adds fresh seeds until it is decided, at one rate or with `--lr auto`.

`examples`: two activations that are equal over a pool of digits, judged on small test sets from it.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

import fts_bench
from fts_bench.core.metric import ACCURACY, LOSS
from fts_bench.core.outcomes import unpacked
from fts_bench.data.load import load_dataset
from fts_bench.stats.anytime import Anytime
from fts_bench.stats.examples import Sampling
from fts_bench.stats.paired import Estimate

SMALL = {"model": "32-16", "steps": 400, "device": "cpu", "no_cache": True, "quiet": True}
MOST_SEEDS, POOL_SEEDS, TEST_SETS, TEST_SIZE = 40, 120, 2000, 100


def mirrored(given: argparse.Namespace, rate: float | str) -> None:
    verdicts, other_rate = Counter[str | None](), 0
    for study in range(given.studies):
        result = fts_bench.compare(
            "mirror=relu(-x)",
            dataset="mnist",
            data_dir=given.data_dir,
            lr=rate,
            seed=study * MOST_SEEDS,
            until_decided=True,
            max_seeds=MOST_SEEDS,
            jobs=given.jobs,
            **SMALL,
        )
        verdicts[result.comparisons[0].verdict] += 1
        other_rate += result.table[0].lr != result.table[1].lr
    print(f"--lr {rate}: {dict(verdicts)}; the mirror got another rate in {other_rate}.")


def balanced(gaps: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Without as many of the examples that favour the winner as bring the mean to about 0."""
    leads = gaps.mean(axis=0) * np.sign(gaps.mean())
    order = random.permutation(np.flatnonzero(leads > 0))
    dropped = order[: np.abs(np.cumsum(leads[order]) - leads.sum()).argmin() + 1]
    return np.delete(gaps, dropped, axis=1)


def is_false(estimate: Estimate) -> bool:
    low, high = estimate.interval
    return low > 0 or high < 0


def examples(given: argparse.Namespace) -> None:
    mnist, random = load_dataset("mnist", given.data_dir), np.random.default_rng(0)
    parts = [(part.inputs, part.labels) for part in (mnist.train[:10_000], mnist.test)]
    options = SMALL | {"steps": 3000, "seeds": POOL_SEEDS, "jobs": given.jobs}
    runs = fts_bench.train(["elu", "fts"], dataset=parts, **options).runs
    for metric in (ACCURACY, LOSS):
        scores = np.stack([unpacked(run.outcomes[metric.key()]) for run in runs])
        pool = balanced(scores[:POOL_SEEDS] - scores[POOL_SEEDS:], random)
        print(f"{metric.name}: a difference of {pool.mean():.5f} on {pool.shape[1]:,} digits")
        for seeds in (5, 60):
            false = Counter[str]()
            for _ in range(TEST_SETS):
                picks = random.integers(POOL_SEEDS, size=(seeds, 1))
                gaps = pool[picks, random.integers(pool.shape[1], size=TEST_SIZE)]
                means, step = gaps.mean(axis=1), metric.resolution / TEST_SIZE
                sampling = Sampling.of(gaps, metric.resolution)
                false["seeds alone"] += is_false(Estimate.of(means, step))
                false["with the examples"] += is_false(Estimate.of(means, step, sampling=sampling))
                false["until decided"] += any(
                    is_false(
                        Anytime.of(
                            means[:n], step, sampling=Sampling.of(gaps[:n], metric.resolution)
                        )
                    )
                    for n in range(5, seeds + 1)
                )
            shares = ", ".join(f"{name} {n / TEST_SETS:.1%}" for name, n in false.items())
            print(f"  false verdicts with {seeds} seeds: {shares}")


def main() -> None:
    parts = {
        "seeds": lambda given: mirrored(given, 0.1),
        "pilots": lambda given: mirrored(given, "auto"),
        "examples": examples,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--jobs", type=int)
    given = parser.parse_args()
    for name in [given.only] if given.only else parts:
        parts[name](given)


if __name__ == "__main__":
    main()
