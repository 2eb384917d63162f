"""Prints two tables of docs/results.md from the reference runs. It trains nothing.

The first is the leaderboard. The second says how well the suite's small tasks order activations as
large published studies do. A task or a study is left out until all of its runs exist.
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
    "DFNN-5, MNIST": ("mnist", "dfnn-5", ACCURACY),
    "DFNN-5, Fashion-MNIST": ("fashion-mnist", "dfnn-5", ACCURACY),
    "ResNet-8": ("fashion-mnist", "resnet-8", LOSS),
    "GPT": ("shakespeare", "gpt", LOSS),
    "GPT-GLU": ("shakespeare", "gpt-glu", LOSS),
}


def markdown(rows: list[list[str]], header: list[str]) -> str:
    alignment = ["left", *["right"] * (len(header) - 1)]
    return tabulate(rows, header, "pipe", disable_numparse=True, colalign=alignment)


def leaderboard(records: list[RunRecord]) -> str:
    """Return each known activation's mean and range of ranks on each task, best first."""
    cells, boards = {}, {}
    for title, (dataset, model, metric) in TASKS.items():
        on_task = [run for run in records if (run.dataset, run.model) == (dataset, model)]
        if scores := known_scores(on_task, metric):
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
    rows = list(table.errors)
    ours = {row: fmean(losses[row]) for row in rows}
    alike = []
    for first, second in combinations(rows, 2):
        gap = table.errors[first] - table.errors[second]
        if abs(gap) > table.clear_gap(first, second):
            alike.append(gap * (ours[first] - ours[second]) > 0)
    correlation = correlation_with_interval(list(ours.values()), list(table.errors.values()))
    return [table.title, str(len(rows)), correlation, f"{sum(alike)} of {len(alike)}"]


def predictions(records: list[RunRecord]) -> str:
    losses = {}
    for model in ("resnet-8", "gpt", "gpt-glu"):
        on_task = [run for run in records if run.model == model]
        for name, scores in scores_by_activation(on_task, LOSS).items():
            losses[model, name] = scores or [math.inf]  # what diverged ranks last
    rows = [agreement(table, losses) for table in TABLES if table.errors.keys() <= losses.keys()]
    header = ["Published study", "Rows", "Rank correlation [95% interval]", "Clear pairs alike"]
    return markdown(rows, header) if rows else ""


if __name__ == "__main__":
    judged = ReferenceRuns(FILE).judged
    print(leaderboard(judged), predictions(judged), sep="\n\n")
