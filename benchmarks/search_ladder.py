"""How well short runs predict full ones, and how often `search` finds the best of 40 formulas.

    python benchmarks/search_ladder.py --data-dir DIR --store FILE

It trains DFNN-5 on MNIST by the paper's protocol: about 900 runs, which resume.
"""

import argparse
from contextlib import closing

import numpy as np
from scipy import stats
from tabulate import tabulate

import fts_bench
from fts_bench.activations.parsing import parse_activation
from fts_bench.core.records import MeasurementPlan
from fts_bench.core.run import RunSpec
from fts_bench.core.settings import DataSource, Machine
from fts_bench.execution.runner import Runner
from fts_bench.studies.design import Design
from fts_bench.studies.model_names import parse_models
from fts_bench.studies.setup.loading import load_tasks
from fts_bench.studies.task import TaskSpec
from fts_bench.util.listener import Listener

FORMULAS = """
    relu(x) gelu(x) silu(x) mish(x) elu(x) selu(x) softplus(x) tanh(x) sigmoid(x) hardswish(x)
    fts(x,-0.2) fts(x,0) relu(x)-0.4 max(x,0.25*x) abs(x) sin(x) relu(x)**2 x*tanh(exp(x))
    max(x,tanh(x)) max(x,sigmoid(x)) x*sigmoid(2*x) x*sigmoid(0.5*x) x*sigmoid(4*x)-0.2
    silu(x)-0.2 gelu(x)-0.1 min(relu(x),1) tanh(relu(x)) log1p(relu(x)) x+sin(x) x*tanh(x)
    softplus(x)-0.7 atan(x) cos(x)-x exp(-x**2) x/(1+abs(x)) tanh(x)+relu(x) sigmoid(x)*tanh(x)
    0.5*relu(x) 1.5*silu(x) gelu(x)*sigmoid(x)
"""
SEEDS = range(100, 106)  # none of which the searches use
EVALUATIONS = 40  # in a run
LENGTHS = (1 / 40, 1 / 20, 1 / 8, 1 / 4, 1 / 2, 1)
SEARCHES = 10


def held_out_curves(formulas, data_dir, store):
    """Return the held-out accuracy as [formula, seed, evaluation]. It is 0 after a divergence.

    The paper's learning rate is constant, so a short run is the start of a full one.
    """
    activations = [parse_activation(formula) for formula in formulas]
    (model,) = parse_models("dfnn-5")
    design = Design([TaskSpec(model, tune_by_default=True)], activations, SEEDS)
    (task,) = load_tasks(design, DataSource(data_dir=data_dir), Listener())
    plan = MeasurementPlan(EVALUATIONS // task.recipe.epochs)
    curves = np.zeros((len(formulas), len(SEEDS), EVALUATIONS))
    with closing(Runner(Machine(device="cpu", store=store), Listener())) as runner:
        for seed_index, seed in enumerate(SEEDS):
            runs = [
                RunSpec(model, activation, task.tuning_objective, task.recipe, seed, plan)
                for activation in activations
            ]
            for index, record in enumerate(runner.run(runs).records):
                accuracies = [checkpoint.test_accuracy for checkpoint in record.checkpoints]
                curves[index, seed_index, : len(accuracies)] = accuracies
    return curves


def predictions(curves):
    """Compare one seed's short run with the mean of the other seeds' full runs."""
    rows = []
    for length in LENGTHS:
        correlations, among_better_half, ranks_of_best = [], [], []
        for seed_index in range(len(SEEDS)):
            short = curves[:, seed_index, round(length * EVALUATIONS) - 1]
            full = np.delete(curves[:, :, -1], seed_index, axis=1).mean(axis=1)
            better_half = full > np.median(full)
            correlations.append(stats.spearmanr(short, full).statistic)
            among_better_half.append(stats.spearmanr(short[better_half], full[better_half])[0])
            ranks_of_best.append(1 + int((short > short[full.argmax()]).sum()))
        rows.append(
            {
                "Length": f"1/{round(1 / length)}",
                "Rank correlation": f"{np.mean(correlations):.2f}",
                "In the better half": f"{np.mean(among_better_half):.2f}",
                "Lowest rank of the best": max(ranks_of_best),
            }
        )
    return rows


def searches(formulas, data_dir, store):
    """Return the result of a search for each first seed."""
    options = {"lr": 0.1, "device": "cpu", "data_dir": data_dir, "store": store, "quiet": True}
    return [fts_bench.search(formulas, "dfnn-5", seed=seed, **options) for seed in range(SEARCHES)]


def winners(formulas, curves, results):
    """Test each search's winner against the best formula, on the seeds of the curves."""
    final = dict(zip(formulas, curves[:, :, -1], strict=True))
    best = max(final, key=lambda formula: final[formula].mean())
    rows = []
    for result in results:
        row = {"Winner": result.winner, "Full runs": result.cost, "Behind the best": 0, "p": None}
        if result.winner not in (best, None):
            row["Behind the best"] = round(final[best].mean() - final[result.winner].mean(), 3)
            row["p"] = round(stats.ttest_rel(final[best], final[result.winner]).pvalue, 3)
        rows.append(row)
    return best, rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--store", required=True)
    options = parser.parse_args()
    formulas = FORMULAS.split()
    results = searches(formulas, options.data_dir, options.store)
    curves = held_out_curves(formulas, options.data_dir, options.store)
    print(tabulate(predictions(curves), "keys", "pipe"))
    best, rows = winners(formulas, curves, results)
    print(f"\nThe best is {best}.\n\n{tabulate(rows, 'keys', 'pipe')}")


if __name__ == "__main__":
    main()
