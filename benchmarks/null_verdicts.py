"""Does `compare` give a verdict where there is no difference? All on real runs of a small network.

`seeds`: `relu(-x)` is ReLU's equal, since the initial weights are symmetric about 0. Each study
adds fresh seeds until it is decided.

`tuning`: `relu(-x)` trains at 1.5 times every learning rate that the tuner asks for. That makes it
ReLU's equal with another best rate.

`examples`: two activations that are equal over a pool of digits, judged on small test sets from it.
"""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np

import fts_bench
from fts_bench.core.example_scores import unpack_scores
from fts_bench.core.metric import ACCURACY, LOSS, Metric
from fts_bench.core.run import RunSpec
from fts_bench.data.load import load_dataset
from fts_bench.execution.runner import Runner
from fts_bench.execution.submission import FinishedRuns
from fts_bench.stats.anytime import Anytime
from fts_bench.stats.examples import Sampling
from fts_bench.stats.paired import Estimate
from fts_bench.studies.analysis.comparison import against_baselines
from fts_bench.studies.study import Study

SMALL = {"model": "32-16", "steps": 400, "device": "cpu", "no_cache": True, "quiet": True}
MOST_SEEDS, POOL_SEEDS, TEST_SETS, TEST_SIZE = 40, 120, 2000, 100
MIRROR, SHIFT, FIXED_SEEDS = "mirror=relu(-x)", 1.5, (5, 10, 20)


def sequential(args: argparse.Namespace) -> None:
    verdicts = Counter[str | None]()
    for study in range(args.studies):
        result = fts_bench.compare(
            MIRROR,
            dataset="mnist",
            data_dir=args.data_dir,
            seed=study * MOST_SEEDS,
            until_decided=True,
            max_seeds=MOST_SEEDS,
            jobs=args.jobs,
            **SMALL,
        )
        verdicts[result.comparisons[0].verdict] += 1
    print(f"--until-decided: {dict(verdicts)}")


@contextmanager
def mirror_at_higher_rates() -> Iterator[None]:
    real_run = Runner.run

    def shifted(run: RunSpec) -> RunSpec:
        if run.activation.name != "mirror":
            return run
        return replace(run, recipe=replace(run.recipe, lr=SHIFT * run.recipe.lr))

    def run(runner: Runner, runs: Sequence[RunSpec], title: str = "") -> FinishedRuns:
        return real_run(runner, list(map(shifted, runs)), title)

    with patch.object(Runner, "run", run):
        yield


def tuning(args: argparse.Namespace) -> None:
    false, ratios, most = Counter[tuple[str, int]](), [], max(FIXED_SEEDS)
    options = {"dataset": "mnist", "data_dir": args.data_dir, "jobs": args.jobs, "lr": "auto"}
    for number in range(args.studies):
        with mirror_at_higher_rates():
            result = fts_bench.compare(MIRROR, seed=number * most, seeds=most, **options | SMALL)
        ratios.append(result.table[1].lr / result.table[0].lr)
        for metric, seeds in product((ACCURACY, LOSS), FIXED_SEEDS):
            study = first_seeds(result.study, seeds, metric)
            (test,) = against_baselines(study, study.tasks[0], result.baselines, None)
            false[metric.name, seeds] += test.verdict in ("better", "worse")
    for (metric, seeds), count in false.items():
        print(f"--lr auto, by {metric} with {seeds} seeds: {count} of {args.studies} are false")
    print(f"The mirror trained at a median of {np.median(ratios):.2f} times ReLU's learning rate.")


def first_seeds(study: Study, seeds: int, metric: Metric) -> Study:
    """The study as it would be with fewer seeds, judged by this metric."""
    task = replace(study.tasks[0], metric=metric)
    tunings = {(task, name): tuning for (_, name), tuning in study.tunings.items()}
    records = [run for run in study.records if run.seed in study.seeds[:seeds]]
    return replace(study, tasks=[task], records=records, tunings=tunings)


def balanced(gaps: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Without as many of the examples that favour the winner as bring the mean to about 0."""
    leads = gaps.mean(axis=0) * np.sign(gaps.mean())
    order = random.permutation(np.flatnonzero(leads > 0))
    dropped = order[: np.abs(np.cumsum(leads[order]) - leads.sum()).argmin() + 1]
    return np.delete(gaps, dropped, axis=1)


def is_false(estimate: Estimate) -> bool:
    low, high = estimate.interval
    return low > 0 or high < 0


def examples(args: argparse.Namespace) -> None:
    mnist, random = load_dataset("mnist", args.data_dir), np.random.default_rng(0)
    parts = [(part.inputs, part.labels) for part in (mnist.train[:10_000], mnist.test)]
    options = SMALL | {"steps": 3000, "seeds": POOL_SEEDS, "jobs": args.jobs}
    runs = fts_bench.train(["elu", "fts"], dataset=parts, **options).runs
    for metric in (ACCURACY, LOSS):
        scores = np.stack([unpack_scores(run.outcomes[metric.key()]) for run in runs])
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
    parts = {"seeds": sequential, "tuning": tuning, "examples": examples}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    for name in [args.only] if args.only else parts:
        parts[name](args)


if __name__ == "__main__":
    main()
