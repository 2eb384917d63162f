"""Prints two tables of docs/results.md from the reference runs. It trains nothing.

The first is the leaderboard. The second says how well the suite's small tasks order activations as
published studies do.
"""

import math
from itertools import combinations
from statistics import fmean

from published_tables import TABLES, PublishedTable, Row
from scipy.stats import spearmanr
from tabulate import tabulate

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.metric import ACCURACY, LOSS
from fts_bench.core.records import RunRecord
from fts_bench.execution.reference_runs import FILE, ReferenceRuns
from fts_bench.report.tables.leaderboard import rank_range
from fts_bench.studies.analysis.leaderboard import (
    known_scores,
    mean_ranks,
    places,
    scores_by_activation,
)

TASKS = {
    "DFNN-5, MNIST ↑": ("mnist", "dfnn-5", ACCURACY),
    "DFNN-5, Fashion-MNIST ↑": ("fashion-mnist", "dfnn-5", ACCURACY),
    "ResNet-8 ↓": ("fashion-mnist", "resnet-8", LOSS),
    "GPT ↓": ("shakespeare", "gpt", LOSS),
    "GPT-GLU ↓": ("shakespeare", "gpt-glu", LOSS),
}


def markdown(rows: list[list[str]], header: list[str]) -> str:
    alignment = ["left", *["right"] * (len(header) - 1)]
    return tabulate(rows, header, "pipe", disable_numparse=True, colalign=alignment)


def runs_on(dataset: str, model: str, records: list[RunRecord]) -> list[RunRecord]:
    return [run for run in records if (run.dataset, run.model) == (dataset, model)]


def leaderboard(records: list[RunRecord]) -> str:
    """Return each known activation's mean and range of ranks on each task, best first."""
    cells, boards = {}, {}
    for title, (dataset, model, metric) in TASKS.items():
        scores = known_scores(runs_on(dataset, model, records), metric)
        boards[title] = places(scores, metric)
        for name, place in boards[title].items():
            mean = metric.spell(fmean(scores[name])) if scores[name] else "diverged"
            cells[title, name] = f"{mean} ({rank_range(place)})"
    means = mean_ranks(list(boards.values()))
    rows = []
    for name in sorted(means, key=means.get):
        by_task = [cells[title, name] for title in boards]
        rows.append([parse_activation(name).label, f"{means[name]:.1f}", *by_task])
    return markdown(rows, ["Activation", "Mean rank", *boards])


def correlation_with_interval(ours: list[float], theirs: list[float]) -> str:
    """Return Spearman's correlation, and its 95% interval by the method of Bonett and Wright."""
    correlation, rows = spearmanr(ours, theirs).statistic, len(ours)
    # Fisher's transform is infinite at 1. So for the interval, a perfect order counts as the next
    # best, in which one pair of neighbours is swapped.
    next_best = 1 - 12 / (rows * (rows**2 - 1))
    centre = min(max(correlation, -next_best), next_best)
    half_width = 1.96 * math.sqrt((1 + centre**2 / 2) / (rows - 3))
    low, high = (math.tanh(math.atanh(centre) + shift) for shift in (-half_width, half_width))
    return f"{correlation:+.2f} [{min(low, correlation):+.2f}, {max(high, correlation):+.2f}]"


def agreement(table: PublishedTable, losses: dict[Row, list[float]]) -> list[str]:
    """Return the cells that compare our test losses with one published table."""
    ours = places({row: losses[row] for row in table.errors}, LOSS)
    # For each pair that one side separates clearly, whether both sides order it alike.
    their_pairs, our_pairs = [], []
    for first, second in combinations(table.errors, 2):
        gap = table.errors[first] - table.errors[second]
        same_order = gap * (ours[first].rank - ours[second].rank) > 0
        if abs(gap) > table.clear_gap(first, second):
            their_pairs.append(same_order)
        if second not in ours[first].near_ties:
            our_pairs.append(same_order)
    ranks = [ours[row].rank for row in table.errors]
    correlation = correlation_with_interval(ranks, list(table.errors.values()))
    counts = [f"{sum(pairs)} of {len(pairs)}" for pairs in (their_pairs, our_pairs)]
    return [table.title, str(len(ranks)), correlation, *counts]


def predictions(records: list[RunRecord]) -> str:
    """Return how well our order agrees with each published table's."""
    losses = {}
    for dataset, model, metric in TASKS.values():
        if metric != LOSS:
            continue  # the dense tasks, which no published table is compared with
        runs = runs_on(dataset, model, records)
        for name, scores in scores_by_activation(runs, LOSS).items():
            losses[model, name] = scores
    header = [
        "Published study",
        "Activations",
        "Rank correlation [95% interval]",
        "Their clear pairs",
        "Our clear pairs",
    ]
    return markdown([agreement(table, losses) for table in TABLES], header)


if __name__ == "__main__":
    judged = ReferenceRuns(FILE).judged
    print(leaderboard(judged), predictions(judged), sep="\n\n")
