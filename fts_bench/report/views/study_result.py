"""What the results of all studies share: their setting in words, their runs and their caveats."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import fmean, stdev
from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.core.recipe import Recipe, in_words, optimizers_of
from fts_bench.core.records import RunRecord
from fts_bench.data.named import title_of
from fts_bench.report.blocks import Block, Table
from fts_bench.report.views import caveats
from fts_bench.report.views.learned import learned_parameters, learned_tables
from fts_bench.report.views.result import Result
from fts_bench.studies.column import Column
from fts_bench.studies.study import Study
from fts_bench.util.phrases import count, listing
from fts_bench.util.versions import __version__

_PILOTS = "A row keeps a baseline's rate unless its pilot runs clearly prefer another."


def mean_and_spread(values: Sequence[float], digits: int = 2) -> str:
    spread = f" ± {stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{fmean(values):.{digits}f}{spread}"


def _distinct(values: Iterable[object], joint: str = ", ") -> str:
    return joint.join(dict.fromkeys(map(str, values)))


def _keys(cells: list[caveats.Cell]) -> list[dict[str, str]]:
    return [column.names | {"activation": row.name} for column, row in cells]


def shared(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each key with the value that all the records have, or else None."""
    return {
        key: value if all(other.get(key) == value for other in records) else None
        for record in records
        for key, value in record.items()
    }


def _context(column: Column) -> dict[str, Any]:
    """What JSON and each CSV say of a column, so that a figure can be judged there."""
    metric = column.metric
    return {
        "task": column.task.name,
        "metric": metric.name,
        "steps": column.budget.steps,
        "recipe_steps": column.budget.recipe_steps,
        f"trivial_{metric.name}": column.trivial.level,
        f"learned_{'above' if metric.direction > 0 else 'below'}": column.trivial.bar,
        "reading": column.data.reading,
    }


def _examples(column: Column) -> dict[str, int]:
    return {part: len(getattr(column.data, part) or ()) for part in ("train", "validation", "test")}


class StudyResult(Result):
    _divergence_advice = " A lower --lr may help."

    def __init__(self, study: Study) -> None:
        self.study = study
        self.labels = {row.name: row.label for row in study.activations}

    @property
    def runs(self) -> list[RunRecord]:
        return self.study.records

    def cells(self) -> list[tuple[Column, Activation, list[RunRecord]]]:
        return self.study.cells()

    @property
    def data_title(self) -> str:
        return listing(list(dict.fromkeys(title_of(c.data) for c in self.study.columns)))

    def concluded(self, finding: str, when: str = "after") -> str:
        """A finding, with what it depends on. One shared rate can decide a ranking."""
        study = self.study
        budgets = _distinct((column.budget for column in study.columns), " or ")
        scope = f"On {self.data_title} {when} {budgets}"
        if (optimizers := optimizers_of(column.recipe for column in study.columns)) != ["SGD"]:
            scope += f" of {' or '.join(optimizers)}"
        limits = [*caveats.edge_notes(study), *caveats.budget_notes(study)]
        return " ".join([f"{scope} at {self._rates()}, {finding}.", *limits])

    def _rates(self) -> str:
        study, design = self.study, self.study.design
        if design.tuned:
            tried = listing([f"{rate:g}" for rate in sorted(design.rates)])
            return f"each row's best learning rate of {tried}"
        fixed = [column for column in study.columns if not column.pilot_task]
        rates = sorted({recipe.lr for column in fixed for recipe in design.recipes(column)})
        shared = f"a shared learning rate of {listing([f'{r:g}' for r in rates])}"
        shared, own = shared.replace(" and ", " or "), "each row's tuned learning rate"
        if len(fixed) in (0, len(study.columns)):
            return shared if fixed else own
        return f"{own} ({shared} on {listing([column.label for column in fixed])})"

    def titled(self, title: str) -> str:
        marks = ["Smoke run"] * self.study.smoke + ["Partial result"] * self.study.partial
        return ": ".join([*marks, title])

    @property
    def _seeds(self) -> str:
        seeds, counts = self.study.seeds, {len(runs) for _, _, runs in self.cells() if runs}
        if self.study.design.most_seeds and len(counts) > 1:
            return f"{min(counts)} to {max(counts)} seeds (from {seeds[0]}), added until decided"
        if len(seeds) > 1 and seeds[-1] - seeds[0] == len(seeds) - 1:
            return f"{len(seeds)} seeds ({seeds[0]} to {seeds[-1]})"
        return f"{count(len(seeds), 'seed')} ({_distinct(seeds)})"

    def _recipe_words(self, column: Column, usual: Recipe | None = None) -> list[str]:
        trained = [run.protocol for run in self.runs if column.holds(run)]
        return in_words(trained or self.study.design.recipes(column), usual)

    def _changes(self, column: Column) -> str:
        """From a built-in network's recipe. A user's network is set against the paper's."""
        model, held_out = column.model, column.data.validation
        usual = Recipe() if model.foreign else model.usual_recipe(column.task)
        changes = self._recipe_words(column, usual)
        return ", ".join(
            changes + ([f"{count(len(held_out), 'example')} held out"] if held_out else [])
        )

    def setting(self, columns: Sequence[Column] | None = None) -> str:
        """Data, networks, budget, changes to the recipe, seeds, device, and what was read."""
        columns = columns or self.study.columns
        alike: dict[tuple[str, ...], list[str]] = {}
        for column in columns:
            training = title_of(column.data), str(column.budget), self._changes(column)
            network = f"{column.model.label} ({column.model.layout(column.task)})"
            alike.setdefault(training, []).append(network)
        groups = (
            " · ".join(filter(None, [data, ", ".join(networks), *training]))
            for (data, *training), networks in alike.items()
        )
        parts = [
            "; ".join(groups),
            self._seeds,
            _distinct(f"{run.device} ({run.precision})" for run in self.runs),
            _distinct((column.data.reading for column in columns), " ").strip(),
        ]
        return " · ".join(filter(None, parts))

    def figure_caption(self, title: str) -> str:
        """A figure travels alone, so it names its setting and the rows not to take as drawn."""
        study = self.study
        doubts = {
            "Diverged or failed": [
                (c, a) for c, a, runs in self.cells() if {r.status for r in runs} != {"ok"}
            ],
            "Not learned": caveats.not_learned(study),
            "Learning rate at the edge of those tried": caveats.at_edge(study),
        }
        lines = [f"{doubt}: {caveats.named(study, c)}" for doubt, c in doubts.items() if c]
        return "\n".join([self.titled(title), self.setting(), *lines])

    def _method(self, column: Column) -> str:
        engines = _distinct((run.engine for run in self.runs if column.holds(run)), " and ")
        parts = [*self._recipe_words(column), *[f"{engines} engine"] * bool(engines)]
        roles = zip(("training", "held-out", "test"), _examples(column).values(), strict=True)
        examples = listing([f"{size:,} {role}" for role, size in roles if size])
        kind = (
            f"windows of {column.data.features} characters"
            if column.task.name == "text"
            else "examples"
        )
        return f"{', '.join(parts)}; {count(column.budget.steps, 'step')}; {examples} {kind}."

    def _methods(self) -> list[str]:
        users: dict[str, list[str]] = {}
        for column in self.study.columns:
            users.setdefault(self._method(column), []).append(column.label)
        return [
            f"Method{f' for {listing(labels)}' * (len(users) > 1)}: {method}"
            for method, labels in users.items()
        ]

    @property
    def _notes(self) -> list[str]:
        columns = self.study.columns
        return list(dict.fromkeys(note for c in columns for note in (*c.data.notes, *c.notes)))

    def details(self) -> list[Block]:
        """Tables and notes that any study may need."""
        title = self.titled("Learned parameters of the activation")
        blocks: list[Block] = [
            *self._chosen_rates(),
            *learned_tables(self.study, title, self.setting()),
        ]
        for column, activation, runs in self.cells():
            if broken := [run for run in runs if run.diverged_at is not None]:
                when = listing([f"{run.seed} (epoch {run.diverged_at:.3g})" for run in broken[:5]])
                blocks.append(
                    f"{activation.label} diverged on {column.label} in {len(broken)} of "
                    f"{count(len(runs), 'run')}, {'first ' * (len(broken) > 5)}with seed {when}."
                    + self._divergence_advice
                )
        failures = {(f.activation, f.model, f.error): 0 for f in self.study.failures}
        blocks += [f"{row} failed on {model}: {error}." for row, model, error in failures]
        reasons = {(run.engine, run.engine_reason): 0 for run in self.runs if run.engine_reason}
        blocks += [f"The {engine} engine was used, because {why}." for engine, why in reasons]
        blocks += caveats.learning_notes(self.study)
        return [*blocks, *self._notes, *self._methods()]

    def ending(self, conclusion: str = "") -> list[Block]:
        """The last lines. A smoke run draws no conclusion."""
        study, lines = self.study, list[Block]()
        if study.partial:
            design = study.design
            planned = design.most_seeds and f"at most {design.most_seeds}"
            done = f"{len(study.seeds)} of {planned or len(design.seeds)} seeds are complete"
            begun = f"{len(study.columns)} of {len(design.problems)} columns have runs"
            whole = len(study.columns) == len(design.problems) and not design.in_turn
            lines.append(f"Partial result: {done if whole else begun}.")
        if study.smoke:
            return [*lines, caveats.smoke_note(study)]
        return [*lines, *([conclusion] if conclusion else caveats.edge_notes(study))]

    def _chosen_rates(self) -> list[Table]:
        study = self.study
        if not (columns := [column for column in study.columns if study.is_tuned(column)]):
            return []

        def rate(column: Column, activation: Activation) -> str:
            runs = study.runs(column, activation)
            edge = study.rate_edge(column, activation)
            flag = f" ({edge} tried)" * bool(edge)
            return f"{runs[0].protocol.lr:g}{flag}" if runs else "failed"

        rows = [[a.label, *(rate(c, a) for c in columns)] for a in study.activations]
        header = ["Activation", *(column.label for column in columns)]
        title = "Learning rate, chosen on held-out training examples"
        legend = [_PILOTS] * bool(study.tunings and study.design.baselines)
        return [Table(self.titled(title), header, rows, self.setting(columns), legend=legend)]

    def row_start(self, column: Column, activation: Activation) -> dict[str, Any]:
        """The columns that say what a row of CSV is about."""
        study, runs = self.study, self.study.runs(column, activation)
        protocol = asdict(runs[0].protocol) if runs else {}
        return {
            **column.names,
            "widths": column.model.layout(column.task),
            "activation": activation.name,
            **protocol,
            "seeds": len(runs or study.seeds),
            "first_seed": study.seeds[0],
            "device": _distinct(run.device for run in runs),
            "engine": _distinct(run.engine for run in runs),
            "precision": _distinct(run.precision for run in runs),
            "smoke_run": study.smoke,
            "partial": study.partial,
            "has_learned": study.has_learned(column, activation),
            "lr_edge": study.rate_edge(column, activation),
            **_context(column),
        }

    def run_rows(self) -> list[dict[str, Any]]:
        """One flat record for each run, at every learning rate."""
        names = """dataset model activation seed status test_accuracy validation_accuracy
        diverged_at engine precision device cached"""
        return [
            {name: getattr(run, name) for name in names.split()}
            | asdict(run.protocol)
            | _context(self.study.column_of(run))
            | {"test_loss": run.test_loss, "validation_loss": run.validation_loss}
            for run in self.runs
        ]

    def _about(self, column: Column) -> dict[str, Any]:
        """JSON has each of these at the top too, where all the columns agree."""
        return column.names | _context(column) | {"examples": _examples(column)}

    def to_json(self) -> dict[str, Any]:
        study, columns = self.study, [self._about(column) for column in self.study.columns]
        shown = {id(run) for _, _, runs in self.cells() for run in runs}
        return {
            "fts_bench": __version__,
            "command": study.design.command,
            **{key: value for key, value in shared(columns).items() if key != "model"},
            "columns": columns,
            "models": {c.model.name: c.model.layout(c.task) for c in study.columns},
            "activations": {row.name: row.argument or None for row in study.activations},
            "seeds": study.seeds,
            "smoke_run": study.smoke,
            "partial": study.partial,
            "reused": sum(run.cached for run in self.runs),
            "notes": self._notes,
            "not_learned": _keys(caveats.not_learned(study)),
            "lr_at_edge": _keys(caveats.at_edge(study)),
            "failures": [asdict(failure) for failure in study.failures],
            "runs": [
                run.to_json()
                | {"selected": id(run) in shown, "parameters": learned_parameters(study, run)}
                for run in self.runs
            ],
            "pilots": [
                column.names
                | {
                    "activation": row,
                    "lr": rate,
                    "seed": run.seed,
                    "held_out_loss": run.test_loss,
                    "cached": run.cached,
                }
                for (column, row), tuning in study.tunings.items()
                for (rate, _), run in tuning.endings.items()
                if isinstance(run, RunRecord)
            ],
            "comparisons": [],
        }
