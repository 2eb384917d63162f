"""What the results of all studies share: their setting in words, their runs and their caveats."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Architecture
from fts_bench.core.recipe import Recipe, in_words
from fts_bench.core.records import RunRecord
from fts_bench.data.named import NAMED_SETS
from fts_bench.report.blocks import Block, Table
from fts_bench.report.views import caveats
from fts_bench.report.views.learned import learned_tables
from fts_bench.report.views.result import Result
from fts_bench.studies.selection import rate_edge
from fts_bench.studies.study import Budget, Study
from fts_bench.util.phrases import count, listing
from fts_bench.util.versions import __version__


def mean_and_spread(values: Sequence[float], digits: int = 2) -> str:
    spread = f" ± {stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{fmean(values):.{digits}f}{spread}"


def _distinct(values: Iterable[object], joint: str = ", ") -> str:
    return joint.join(dict.fromkeys(map(str, values)))


def _keys(cells: list[caveats.Cell]) -> list[dict[str, str]]:
    return [{"model": model.name, "activation": row.name} for model, row in cells]


class StudyResult(Result):
    _divergence_advice = " A lower --lr may help."

    def __init__(self, study: Study) -> None:
        self.study, self.metric = study, study.metric
        self.labels = {row.name: row.label for row in study.activations}
        self.model_labels = {model.name: model.label for model in study.models}

    @property
    def runs(self) -> list[RunRecord]:
        return self.study.records

    def cells(self) -> list[tuple[Architecture, Activation, list[RunRecord]]]:
        return self.study.cells()

    @property
    def data_title(self) -> str:
        name = self.study.data.name
        return NAMED_SETS[name].title if name in NAMED_SETS else name

    def concluded(self, finding: str, when: str = "after") -> str:
        """A finding, with what it depends on. One shared rate can decide a ranking."""
        study = self.study
        tried = {r.lr for model in study.models for r in study.design.recipes(model, study.task)}
        rates = [f"{rate:g}" for rate in sorted(tried)]
        rate = "each row's best learning rate" if study.design.tuned else "a shared learning rate"
        scope = f"On {self.data_title} {when} {_distinct(study.budgets, ' or ')}"
        limits = [*caveats.edge_notes(study), *caveats.budget_notes(study)]
        return " ".join([f"{scope} at {rate} of {listing(rates)}, {finding}.", *limits])

    def titled(self, title: str) -> str:
        marks = ["Smoke run"] * self.study.smoke + ["Partial result"] * self.study.partial
        return ": ".join([*marks, title])

    @property
    def _seeds(self) -> str:
        seeds = self.study.seeds
        if len(seeds) > 1 and seeds[-1] - seeds[0] == len(seeds) - 1:
            return f"{len(seeds)} seeds ({seeds[0]} to {seeds[-1]})"
        return f"{count(len(seeds), 'seed')} ({_distinct(seeds)})"

    @cached_property
    def _recipes(self) -> dict[str, dict[Recipe, None]]:
        """Those that were trained, by model."""
        recipes: dict[str, dict[Recipe, None]] = {model.name: {} for model in self.study.models}
        for run in self.runs:
            recipes[run.model][run.protocol] = None
        return recipes

    def _recipe_words(self, models: Sequence[Architecture]) -> list[str]:
        return in_words(
            recipe
            for model in models
            for recipe in self._recipes[model.name]
            or self.study.design.recipes(model, self.study.task)
        )

    def setting(self, models: Sequence[Architecture] | None = None) -> str:
        """Data, widths, epochs, departures from the paper, seeds, device, and what was read."""
        study, usual, models = self.study, in_words([Recipe()]), models or self.study.models
        changes = [part for part in self._recipe_words(models) if part not in usual]
        if study.data.validation:
            changes.append(f"{count(len(study.data.validation), 'example')} held out")
        parts = [
            self.data_title,
            ", ".join(f"{m.label} ({m.layout(study.task)})" for m in models),
            _distinct(map(study.budget, models), " or "),
            ", ".join(changes),
            self._seeds,
            _distinct(f"{run.device} ({run.precision})" for run in self.runs),
            study.data.reading,
        ]
        return " · ".join(filter(None, parts))

    def figure_caption(self, title: str) -> str:
        """A figure travels alone, so it names its setting and the rows not to take as drawn."""
        study = self.study
        doubts = {
            "Diverged or failed": [
                (m, a) for m, a, runs in self.cells() if {r.status for r in runs} != {"ok"}
            ],
            "Not learned": caveats.not_learned(study),
            "Learning rate at the edge of those tried": caveats.at_edge(study),
        }
        lines = [f"{doubt}: {caveats.named(study, c)}" for doubt, c in doubts.items() if c]
        return "\n".join([self.titled(title), self.setting(), *lines])

    def _method(self) -> str:
        data = self.study.data
        parts = [
            *self._recipe_words(self.study.models),
            f"{_distinct((run.engine for run in self.runs), ' and ')} engine",
        ]
        sizes = {"training": data.train, "held-out": data.validation, "test": data.test}
        examples = listing([f"{len(split):,} {role}" for role, split in sizes.items() if split])
        steps = _distinct((count(budget.steps, "step") for budget in self.study.budgets), " or ")
        return f"Method: {', '.join(parts)}; {steps}; {examples} examples."

    def details(self) -> list[Block]:
        """Tables and notes that any study may need."""
        title = self.titled("Learned parameters of the activation")
        blocks: list[Block] = [
            *self._chosen_rates(),
            *learned_tables(self.study, title, self.setting()),
        ]
        for model, activation, runs in self.cells():
            if broken := [run for run in runs if run.diverged_at is not None]:
                when = listing([f"{run.seed} (epoch {run.diverged_at:.3g})" for run in broken[:5]])
                blocks.append(
                    f"{activation.label} diverged on {model.label} in {len(broken)} of "
                    f"{count(len(runs), 'run')}, {'first ' * (len(broken) > 5)}with seed {when}."
                    + self._divergence_advice
                )
        failures = {(f.activation, f.model, f.error): 0 for f in self.study.failures}
        blocks += [f"{row} failed on {model}: {error}." for row, model, error in failures]
        reasons = {(run.engine, run.engine_reason): 0 for run in self.runs if run.engine_reason}
        blocks += [f"The {engine} engine was used, because {why}." for engine, why in reasons]
        blocks += caveats.learning_notes(self.study)
        return [*blocks, *self.study.data.notes, self._method()]

    def ending(self, conclusion: str = "") -> list[Block]:
        """The last lines. A smoke run draws no conclusion."""
        study, lines = self.study, list[Block]()
        if study.partial:
            lines.append(
                f"Partial result: {len(study.seeds)} of {len(study.design.seeds)} seeds are "
                "complete."
            )
        if study.smoke:
            return [*lines, caveats.smoke_note(study)]
        return [*lines, *([conclusion] if conclusion else caveats.edge_notes(study))]

    def _chosen_rates(self) -> list[Table]:
        study = self.study
        if not study.design.tuned:
            return []

        def rate(model: Architecture, activation: Activation) -> str:
            runs = study.runs(model, activation)
            edge = rate_edge(study.design.rates, runs)
            flag = f" ({edge} tried)" * bool(edge)
            return f"{runs[0].protocol.lr:g}{flag}" if runs else "failed"

        rows = [[a.label, *(rate(m, a) for m in study.models)] for a in study.activations]
        header = ["Activation", *(model.label for model in study.models)]
        title = "Learning rate, chosen on held-out training examples"
        return [Table(self.titled(title), header, rows, self.setting())]

    def row_start(self, model: Architecture, activation: Activation) -> dict[str, Any]:
        """The columns that say what a row of CSV is about."""
        study, runs = self.study, self.study.runs(model, activation)
        protocol = asdict(runs[0].protocol) if runs else {}
        return {
            "dataset": study.data.name,
            "model": model.name,
            "widths": model.layout(study.task),
            "activation": activation.name,
            **protocol,
            "seeds": len(runs or study.seeds),
            "first_seed": study.seeds[0],
            "device": _distinct(run.device for run in runs),
            "engine": _distinct(run.engine for run in runs),
            "precision": _distinct(run.precision for run in runs),
            "smoke_run": study.smoke,
            "partial": study.partial,
            "has_learned": study.has_learned(runs),
            "lr_edge": rate_edge(study.design.rates, runs),
            **self._contexts[model.name],
        }

    @cached_property
    def _contexts(self) -> dict[str, dict[str, Any]]:
        return {model.name: self._context(self.study.budget(model)) for model in self.study.models}

    def _context(self, budget: Budget) -> dict[str, Any]:
        """What JSON and each CSV say of the whole study, so that a figure can be judged there."""
        return {
            "steps": budget.steps,
            "recipe_steps": budget.recipe_steps,
            f"trivial_{self.metric.name}": self.study.trivial.level,
            "learned_above": self.study.trivial.bar,
            "reading": self.study.data.reading,
        }

    def run_rows(self) -> list[dict[str, Any]]:
        """One flat record for each run, at every learning rate."""
        names = """dataset model activation seed status test_accuracy validation_accuracy
        diverged_at engine precision device cached"""
        return [
            {name: getattr(run, name) for name in names.split()}
            | asdict(run.protocol)
            | self._contexts[run.model]
            | {"test_loss": run.test_loss}
            for run in self.runs
        ]

    def to_json(self) -> dict[str, Any]:
        study, data = self.study, self.study.data
        shown = {id(run) for _, _, runs in self.cells() for run in runs}
        return {
            "fts_bench": __version__,
            "dataset": data.name,
            **self._context(study.budgets[-1]),
            "examples": {
                "train": len(data.train),
                "validation": len(data.validation or ()),
                "test": len(data.test),
            },
            "models": {model.name: model.layout(study.task) for model in study.models},
            "activations": {row.name: row.argument or None for row in study.activations},
            "seeds": study.seeds,
            "smoke_run": study.smoke,
            "partial": study.partial,
            "reused": sum(run.cached for run in self.runs),
            "notes": list(data.notes),
            "not_learned": _keys(caveats.not_learned(study)),
            "lr_at_edge": _keys(caveats.at_edge(study)),
            "failures": [asdict(failure) for failure in study.failures],
            "runs": [run.to_json() | {"selected": id(run) in shown} for run in self.runs],
            "comparisons": [],
        }
