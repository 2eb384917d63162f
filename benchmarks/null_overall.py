"""How often is an overall verdict false, and how often is a real gain found? Simulated.

Shared seeds can make the tasks' differences correlate. A study is false if any of its candidates
gets `better`, `worse` or `mixed` against any baseline.
"""

import argparse
from itertools import product

import numpy as np

from fts_bench.stats.overall import TaskResult, overall_verdicts
from fts_bench.stats.paired import Estimate
from fts_bench.stats.verdicts import judge

NO_MARGIN = 1e-9


def study(gains: list[float], correlation: float, seeds: int, baselines: int, random) -> set[str]:
    """One candidate's verdicts. `gains` are by task, in standard deviations of a difference."""
    shared = random.normal(size=(1 + baselines, seeds)) * correlation**0.5
    pairs: list[list[TaskResult]] = [[] for _ in range(baselines)]
    for gain in gains:
        scores = shared + random.normal(size=shared.shape) * (1 - correlation) ** 0.5
        differences = (scores[0] - scores[1:]) / 2**0.5 + gain
        estimates = [Estimate.of(by_seed) for by_seed in differences]
        judgements = judge(estimates, [NO_MARGIN] * baselines)
        for place, results in enumerate(pairs):
            verdict, p_value = judgements[place].verdict, estimates[place].p_value
            results.append(TaskResult(verdict, p_value, differences[place].tolist()))
    return set(overall_verdicts(pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4000)
    studies, random = range(parser.parse_args().studies), np.random.default_rng(0)
    for tasks, seeds, baselines in [(5, 5, 1), (5, 10, 3), (2, 5, 1)]:
        shares = []
        for correlation in (0, 0.3, 0.6, 0.9):
            found = [study([0] * tasks, correlation, seeds, baselines, random) for _ in studies]
            false = np.mean([verdicts != {"inconclusive"} for verdicts in found])
            shares.append(f"{false:.1%} at a correlation of {correlation}")
        print(
            f"False with {tasks} tasks, {seeds} seeds, {baselines} baselines: {', '.join(shares)}"
        )
    for gains, seeds in product(([1] * 5, [4, 0, 0, 0, 0]), (5, 10)):
        found = [study(gains, 0, seeds, 1, random) for _ in studies]
        better = np.mean([verdicts == {"better"} for verdicts in found])
        print(f"Better, with gains of {gains} deviations and {seeds} seeds: {better:.1%}")


if __name__ == "__main__":
    main()
