"""The result of `runs list`, `runs merge` and `runs delete`: a table of stored runs.

A few runs get a line each. Many are summarised by data set, model and engine.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, fields
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn

from fts_bench.core.metric import ACCURACY, LOSS
from fts_bench.core.recipe import Recipe
from fts_bench.execution.store.stored_run import StoredRun
from fts_bench.report.blocks import Block, Cell, Notes, Table
from fts_bench.report.views.result import Result
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import abridged, count

_MOST_LINES = 25
_DEFAULT_RECIPE = asdict(Recipe())  # fills in fields that an older stored run lacks
_FIELDS = [field.name for field in fields(StoredRun)]


class RunsResult(Result):
    """`runs` are those that were listed, added or deleted."""

    def __init__(
        self,
        store: Path,
        runs: Iterable[StoredRun],
        headline: str,
        details: bool = False,
        whole: bool = False,
        tabled: bool = True,
    ) -> None:
        """`whole` leaves no model or activation out of a summary.

        Without `tabled`, only the headline is shown.
        """
        self.store, self.headline = store, headline
        self.runs = sorted(runs, key=lambda run: (run.dataset, run.model, run.activation, run.seed))
        self.details, self._whole, self._tabled = details, whole, tabled

    def blocks(self) -> list[Block]:
        if not (self.runs and self._tabled):
            return [Notes([self.headline])]
        if self.details or len(self.runs) <= _MOST_LINES:
            header = ["Data", "Model", "Activation", "Recipe", "Engine", "Seed", "Test"]
            rows = [
                [r.dataset, r.model, r.activation, _recipe(r), r.engine, str(r.seed), _score(r)]
                for r in self.runs
            ]
            return [self._table(header, rows)]

        groups = defaultdict(list)
        for run in self.runs:
            groups[run.dataset, run.model, run.engine].append(run)
        shown = sorted(groups) if self._whole else sorted(groups)[:_MOST_LINES]
        header = ["Data", "Model", "Engine", "Activations", "Seeds", "Recipes", "Runs"]
        rows = [[*names, *self._summary(groups[names])] for names in shown]
        hint = "Add a filter or --details to see each run."
        if hidden := len(groups) - len(shown):
            hint = f"And {count(hidden, 'more line')}. {hint}"
        return [self._table(header, rows), Notes([hint])]

    def _table(self, header: list[str], rows: list[list[str]]) -> Table:
        cells = [list(map(Cell, row)) for row in rows]
        return Table(self.headline, header, cells, prose=(0, 1, 2, 3, 4))

    def _summary(self, runs: list[StoredRun]) -> list[str]:
        """Return the cells for these runs' activations, seeds, recipes and number."""
        names = list(dict.fromkeys(run.activation for run in runs))
        judged = [run for run in runs if not run.pilot]
        recipes = {tuple((_DEFAULT_RECIPE | run.protocol).values()) for run in judged}
        activations = ", ".join(names) if self._whole else _families(names)
        total = f"{len(judged):,}"
        if tuning := len(runs) - len(judged):
            total += f" + {tuning:,} tuning"
        return [activations, _seeds(judged), f"{len(recipes):,}", total]

    def _plain(self) -> list[dict[str, Any]]:
        return [
            {name: getattr(run, name) for name in _FIELDS} | {"lr": run.protocol["lr"]}
            for run in self.runs
        ]

    def rows(self) -> list[dict[str, Any]]:
        rows = self._plain()
        for row in rows:
            row |= row.pop("protocol") | {"widths": "-".join(map(str, row["widths"]))}
        return rows

    def to_json(self) -> dict[str, Any]:
        return {"store": str(self.store), "runs": self._plain()}

    def _figure(self) -> NoReturn:
        raise InputError("A list of runs has no figure. Plot the study that trained them.")


def _families(names: list[str]) -> str:
    """Return the names in brief, with nine settings of FTS as `fts ×9`.

    What follows a colon is a setting, except in `file.py:name`.
    """
    families = {name: name if ".py:" in name else name.partition(":")[0] for name in names}
    sizes = Counter(families.values())
    short = []
    for name, family in families.items():
        short.append(f"{family} ×{sizes[family]}" if sizes[family] > 1 else name)
    return abridged(list(dict.fromkeys(short)), 8)


def _recipe(run: StoredRun) -> str:
    recipe = run.protocol
    if run.returned:  # a trainer's or a command's
        return f"lr {recipe['lr']:g}" if recipe["lr"] else ""
    steps = recipe.get("steps")
    budget = count(steps, "step") if steps else count(recipe["epochs"], "epoch")
    return f"{recipe['optimizer']} {recipe['lr']:g}, {budget}"


def _score(run: StoredRun) -> str:
    if run.pilot:
        return "tuning run"
    if run.returned and run.status == "ok":
        values = {
            name: math.nan if value is None else value for name, value in run.returned.items()
        }
        return abridged([f"{name} {value:.4g}" for name, value in values.items()], 2)
    if run.test_accuracy is not None:
        return ACCURACY.with_unit(run.test_accuracy)
    return run.status if run.test_loss is None else f"loss {LOSS.spell(run.test_loss)}"


def _seeds(runs: list[StoredRun]) -> str:
    """Return the seeds as ranges, such as `0–2, 7`, or only their number if they are scattered."""
    seeds = sorted({run.seed for run in runs})
    # Consecutive seeds have the same difference between their value and their position.
    stretches = groupby(enumerate(seeds), lambda pair: pair[1] - pair[0])
    parts = [[seed for _, seed in stretch] for _, stretch in stretches]
    if len(parts) > 4:
        return f"{len(seeds):,} of {seeds[0]}–{seeds[-1]}"
    return ", ".join(f"{part[0]}–{part[-1]}" if len(part) > 1 else str(part[0]) for part in parts)
