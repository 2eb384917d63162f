"""One column, from its pilots to its last seed."""

from collections.abc import Iterator
from dataclasses import replace

from fts_bench.core.metric import LOSS
from fts_bench.core.records import Plan
from fts_bench.core.run import RunSpec
from fts_bench.studies.column import Column
from fts_bench.studies.comparison import against_baselines
from fts_bench.studies.design import Design
from fts_bench.studies.rounds import Procedure, Round
from fts_bench.studies.study import Study
from fts_bench.studies.tuning import Tuning, tune
from fts_bench.util.listener import Listener
from fts_bench.util.phrases import listing

_MOST_NAMED = 4


class Course:
    """`asked` lists the runs to be judged, as far as the course has come."""

    def __init__(self, design: Design, column: Column, listener: Listener) -> None:
        self.design, self.column, self.listener = design, column, listener
        self.asked: list[RunSpec] = []
        self.tunings: dict[str, Tuning] = {}  # by row, once they are all done

    def pilots(self) -> dict[str, Tuning]:
        if not (task := self.column.pilot_task):
            return {}
        design, model, plan = self.design, self.column.model, Plan(metric=LOSS.name, pilot=True)
        recipe = self.column.recipe.fitted(len(task.data.train), firm_warmup=False)
        runs = (
            RunSpec(model, row, task, recipe, design.seeds[0], plan) for row in design.activations
        )
        return {run.activation.name: Tuning.of(run, design.rates) for run in runs}

    def procedure(self) -> Procedure[None]:
        yield from self._tune()
        design, column = self.design, self.column
        rates = {name: tuning.rate for name, tuning in self.tunings.items()}
        lost = {name for name, tuning in self.tunings.items() if tuning.failure}
        runs = design.runs([column], design.seeds, rates)
        self.asked = [run for run in runs if run.activation.name not in lost]
        if design.most_seeds:
            yield from self._until_decided(design.most_seeds)
        else:
            yield Round(self.asked)

    def _tune(self) -> Procedure[None]:
        if not (task := self.column.pilot_task):
            return
        self.listener.note(f"Choosing each row's learning rate on {self.column.label}.")
        tunings = self.pilots()
        baselines = [tunings[row.name] for row in self.design.baselines]
        others = [tuning for tuning in tunings.values() if tuning not in baselines]
        loss = next(metric for metric in task.metrics if metric.name == LOSS.name)
        trivial = None if self.design.rates else task.trivial(loss).bar
        yield from tune(baselines, others, trivial, "Pilot runs")
        self.tunings = tunings

    def _until_decided(self, most: int) -> Procedure[None]:
        """One seed at a time, whatever else has been trained or stored."""
        design, column = self.design, self.column
        firsts = {run.activation.name: run for run in self.asked if run.seed == design.seeds[0]}
        counts = dict.fromkeys(firsts, len(design.seeds))

        def run(row: str, count: int) -> RunSpec:
            return replace(firsts[row], seed=design.seeds[0] + count - 1)

        def ahead(rows: list[str]) -> Iterator[RunSpec]:
            for more in range(1, most):
                yield from (run(row, n) for row in rows if (n := counts[row] + more) <= most)

        endings, said = list((yield Round(self.asked, "First seeds"))), ""
        while True:
            study = Study.of(design, [column], endings)
            tests = against_baselines(study, column, design.baselines, design.margin)
            # Every test gets seeds enough for an interval. Before that, no loss could show.
            undecided = [t for t in tests if t.needs == "seeds" or (t.across_columns and not t.ci)]
            undecided = [test for test in undecided if test.seeds < most]
            if not undecided:
                return
            wanted = {
                (row, test.seeds + 1): None
                for test in undecided
                for row in (test.baseline, test.activation)
            }
            runs = [run(row, count) for row, count in wanted if count > counts[row]]
            for row, count in wanted:
                counts[row] = max(counts[row], count)
            labels = list({firsts[test.activation].activation.label: None for test in undecided})
            seeds = max(test.seeds for test in undecided)
            if said != (names := _some(labels)):
                said = names
                self.listener.note(f"Open on {column.label} after {seeds} seeds: {names}.")
            self.asked += runs
            status = f"Seed {seeds + 1} of at most {most}"
            endings += yield Round(runs, status, ahead(list({row: None for row, _ in wanted})))


def _some(labels: list[str]) -> str:
    more = len(labels) - _MOST_NAMED
    return listing(labels[:_MOST_NAMED] + [f"{more} more"] * (more > 0))
