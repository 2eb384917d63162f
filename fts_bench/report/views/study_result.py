"""What the results of all studies share: their setting in words, their runs and their caveats."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.core.recipe import Recipe, in_words, optimizers_of
from fts_bench.core.records import RunRecord
from fts_bench.data.named import title_of
from fts_bench.report.blocks import Block, Table, said_once
from fts_bench.report.origin import Origin
from fts_bench.report.page import Section
from fts_bench.report.views import caveats
from fts_bench.report.views.learned import learned_parameters, learned_tables
from fts_bench.report.views.result import Result
from fts_bench.studies.column import Column
from fts_bench.studies.study import Study
from fts_bench.util.phrases import count, listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_LEARNED = 12  # values; more of them wait for --details
_PILOTS = "A row keeps a baseline's rate unless its pilot runs clearly prefer another."


def mean_and_spread(values: Sequence[float], spell: Callable[[float], str]) -> str:
    return spell(fmean(values)) + (f" ± {spell(stdev(values))}" if len(values) > 1 else "")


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
        "data_fingerprint": column.data.fingerprint,
    }


def _examples(column: Column) -> dict[str, int]:
    return {part: len(getattr(column.data, part) or ()) for part in ("train", "validation", "test")}


class StudyResult(Result):
    origin: Origin = Origin()
    _marks_faults = False  # whether its table for print shows what diverged or did not learn
    _divergence_advice = "A lower --lr may keep runs from diverging."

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

    @property
    @abstractmethod
    def conclusion(self) -> str:
        """What the tables show, and how far that holds. Empty in a smoke run."""

    @abstractmethod
    def _tables(self) -> list[Block]:
        """The command's own."""

    @abstractmethod
    def _table_for_print(self) -> Table: ...

    def _verdicts(self, in_full: bool) -> list[Block]:
        return []

    def _further_tables(self) -> list[Block]:
        """What `--details` adds."""
        return [*self._chosen_rates(), *learned_tables(self.study)]

    def _few_learned(self) -> list[Block]:
        return [table for table in learned_tables(self.study) if len(table.rows) <= _FEW_LEARNED]

    def blocks(self) -> list[Block]:
        tables = [*self._tables(), *self._verdicts(self.details)]
        tables += self._further_tables() if self.details else self._few_learned()
        notes = [*self._remarks(self.details), *self._methods() * self.details, *self.ending()]
        return said_once([*self.captioned(tables), *notes, *[self.origin] * self.details])

    def for_print(self) -> list[Block]:
        return self.standing_alone(self._table_for_print())

    def standing_alone(self, table: Table) -> list[Block]:
        study = self.study
        notes = [
            *self._methods(),
            f"Trained at {self._rates()}.{self._rates_by_row()}",
            *caveats.warnings(study, self._marks_faults),
            *(note for column in study.columns for note in column.notes),
        ]
        title = self._marked(f"{table.title}, on {self.data_title}")
        return [replace(table, title=title, caption=self.setting(beside_method=True)), *notes]

    def sections(self) -> list[Section]:
        def titled(blocks: list[Block]) -> list[Block]:
            return said_once(self.captioned(blocks, setting=False))

        verdicts, in_full = self._headline_tables(), self._verdicts(True)
        method: list[Block] = [self.setting() + ".", *self._methods(), self.origin]
        tables = [*self._tables(), *self._further_tables()]
        return [
            Section("Verdict", titled([*self.ending(), *verdicts, *self._remarks(True)])),
            Section("Tables", titled(tables)),
            Section("Every comparison", titled(in_full) * (in_full != verdicts), folded=True),
            Section("Figures", figures=self._figures()),
            Section("Method", method),
        ]

    def _headline_tables(self) -> list[Block]:
        """What the report shows first."""
        return self._verdicts(False)

    def _figures(self) -> list["Figure"]:
        """Of the report."""
        return [self._figure()]

    @property
    def _subject(self) -> str:
        return listing(list(self.labels.values()))

    @property
    def title(self) -> str:
        return self._marked(f"{self._subject} on {self.data_title}")

    def captioned(self, blocks: Sequence[Block], setting: bool = True) -> list[Block]:
        """Any table may be copied alone, so its title says if it is no real result."""
        done = [
            b if isinstance(b, str | Origin) else replace(b, title=self._marked(b.title))
            for b in blocks
        ]
        caption = self.setting() * setting
        return [replace(b, caption=caption) if isinstance(b, Table) else b for b in done]

    def captioned_figure(self, figure: "Figure", title: str) -> "Figure":
        from fts_bench.report.plots import captioned

        return captioned(figure, f"{title} {self.setting()}.", caveats.warnings(self.study))

    def concluded(self, finding: str, when: str = "after") -> str:
        """A finding, with what it depends on. One shared rate can decide a ranking."""
        study = self.study
        budgets = list(dict.fromkeys(str(column.budget) for column in study.columns))
        optimizers = optimizers_of(column.recipe for column in study.columns)
        training = " or ".join(budgets) + f" of {' or '.join(optimizers)}" * (optimizers != ["SGD"])
        if budgets[1:] and optimizers[1:]:  # the caption says which goes with which
            training = "each column's own training"
        scope = f"On {self.data_title} {when} {training} at {self._rates()}"
        return " ".join([f"{scope}, {finding}.", *caveats.limits(study)])

    def _rates(self) -> str:
        study, design = self.study, self.study.design
        if design.tuned:
            tried = listing([f"{rate:g}" for rate in sorted(design.rates)])
            return f"each row's best learning rate of {tried}"
        fixed = [column for column in study.columns if not column.pilot_task]
        rates = sorted({recipe.lr for column in fixed for recipe in design.recipes(column)})
        several = len(study.activations) > 1
        shared = f"a {'shared ' * several}learning rate of {listing([f'{r:g}' for r in rates])}"
        shared, own = shared.replace(" and ", " or "), "each row's tuned learning rate"
        if len(fixed) in (0, len(study.columns)):
            return shared if fixed else own
        return f"{own}, but {shared} on {listing([column.label for column in fixed])}"

    def _rates_by_row(self) -> str:
        """Where they differ, since a table for print has no room for them."""
        study, parts = self.study, []
        for column in study.columns:
            rows: dict[float, list[str]] = {}
            for row in study.activations:
                if rate := study.rate(column, row):
                    rows.setdefault(rate, []).append(row.label)
            each = ", ".join(f"{rate:g} for {listing(labels)}" for rate, labels in rows.items())
            start = f"On {column.label} the" if study.columns[1:] else "The"
            parts += [f" {start} rates are {each}."] * (len(rows) > 1)
        return "".join(parts)

    def _marked(self, title: str) -> str:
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

    def _changes(self, column: Column) -> list[str]:
        """From a built-in network's recipe. A user's network is set against the paper's."""
        model, held_out = column.model, column.data.validation
        usual = Recipe() if model.foreign else model.usual_recipe(column.task)
        changes = self._recipe_words(column, usual)
        return changes + ([f"{count(len(held_out), 'example')} held out"] if held_out else [])

    def setting(self, beside_method: bool = False) -> str:
        """Data, networks, budget, changes to the recipe, seeds, device, and what was read.

        The method names all that is on, so beside it only what was turned off is left to say.
        """
        columns = self.study.columns
        alike: dict[tuple[str, ...], list[str]] = {}
        for column in columns:
            said = self._method(column) if beside_method else ""
            changes = (part for part in self._changes(column) if part not in said)
            training = title_of(column.data), str(column.budget), ", ".join(changes)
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

    def _method(self, column: Column) -> str:
        engines = _distinct((run.engine for run in self.runs if column.holds(run)), " and ")
        used = (part for part in self._recipe_words(column) if not part.endswith(" 0"))
        parts = [*used, *[f"{engines} engine"] * bool(engines)]
        roles = zip(("training", "held-out", "test"), _examples(column).values(), strict=True)
        examples = listing([f"{size:,} {role}" for role, size in roles if size])
        kind = (
            f"windows of {column.data.features} characters"
            if column.task.name == "text"
            else "examples"
        )
        kind += f", with the fingerprint {column.data.fingerprint}" * column.task.own_data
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

    def _explains_faults(self) -> bool:
        """Whether a summary says when runs diverged, and why rows may not have learned."""
        return True

    def _remarks(self, in_full: bool) -> list[str]:
        study = self.study
        failures = {(f.activation, f.model, f.error): 0 for f in study.failures}
        remarks = [f"{row} failed on {model}: {error}." for row, model, error in failures]
        if in_full or self._explains_faults():
            diverged = caveats.divergence_notes(study)
            remarks += [*diverged, *[self._divergence_advice] * bool(diverged)]
            remarks += caveats.learning_notes(study)
        reasons = {(run.engine, run.engine_reason): 0 for run in self.runs if run.engine_reason}
        remarks += [f"The {engine} engine was used, because {why}." for engine, why in reasons]
        return [*remarks, *self._notes]

    def ending(self) -> list[str]:
        """The last lines. A smoke run draws no conclusion."""
        study = self.study
        if study.smoke:
            return [*caveats.partial_notes(study), caveats.smoke_note(study)]
        limits = " ".join(caveats.limits(study))
        return [*caveats.partial_notes(study), self.conclusion or limits]

    def _chosen_rates(self) -> list[Table]:
        study = self.study
        if not (columns := [column for column in study.columns if study.is_tuned(column)]):
            return []

        def spelled(column: Column, row: Activation) -> str:
            rate, edge = study.rate(column, row), study.rate_edge(column, row)
            return f"{rate:g}" + f" ({edge} tried)" * bool(edge) if rate else "failed"

        rows = [[a.label, *(spelled(c, a) for c in columns)] for a in study.activations]
        header = ["Activation", *(column.label for column in columns)]
        title = "Learning rate, chosen on held-out training examples"
        legend = [_PILOTS] * bool(study.tunings and study.design.baselines)
        return [Table(title, header, rows, legend=legend)]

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
            **self.origin.to_json(),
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
            "conclusion": self.conclusion or None,
        }
