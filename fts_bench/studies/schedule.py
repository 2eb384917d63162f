"""One task, from its tuning runs to its last seed."""

from collections.abc import Iterator
from dataclasses import replace

from fts_bench.core.metric import LOSS
from fts_bench.core.records import MeasurementPlan
from fts_bench.core.run import RunSpec
from fts_bench.studies.comparison import Comparison, against_baselines
from fts_bench.studies.design import Design
from fts_bench.studies.rounds import Procedure, Round
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.studies.tuning import Tuning, tune
from fts_bench.util.listener import Listener
from fts_bench.util.phrases import abridged

_MOST_NAMED = 4
# One seed gives a smooth curve for the ResNet and the transformers on a named data set. Elsewhere
# the curve may be flat, noisy or end in divergence.
_TUNING_SEEDS = 3


class Course:
    """`asked` lists the runs to be judged, as far as the course has come."""

    def __init__(self, design: Design, column: StudyTask, listener: Listener) -> None:
        self.design, self.column, self.listener = design, column, listener
        self.asked: list[RunSpec] = []
        self.tunings: dict[str, Tuning] = {}  # by row, once they are all done

    def planned_tunings(self) -> dict[str, Tuning]:
        """By activation, with no runs yet. Empty if all share one learning rate."""
        design, column, task = self.design, self.column, self.column.tuning_objective
        if not task:
            return {}
        recipe = column.recipe.fitted(len(task.data.train), firm_warmup=False)
        plan = MeasurementPlan(metric=LOSS.name, pilot=True)
        loss = next(metric for metric in task.metrics if metric.is_loss)
        trivial_loss = task.trivial(loss).bar
        smooth = column.model.tunes_learning_rate and not column.objective.own_data
        seeds = 1 if smooth else _TUNING_SEEDS
        tunings = {}
        for activation in design.activations:
            template = RunSpec(column.model, activation, task, recipe, design.seeds[0], plan)
            tunings[activation.name] = Tuning(template, seeds, trivial_loss, design.rates)
        return tunings

    def procedure(self) -> Procedure[None]:
        design, column = self.design, self.column
        if tunings := self.planned_tunings():
            self.listener.note(f"Tuning each activation's learning rate on {column.label}.")
            yield from tune(list(tunings.values()))
            self.tunings = tunings
        rates = {name: tuning.rate for name, tuning in tunings.items()}
        failed = {name for name, tuning in tunings.items() if tuning.failure}
        runs = design.runs([column], design.seeds, rates)
        self.asked = [run for run in runs if run.activation.name not in failed]
        if design.most_seeds:
            yield from self._until_decided(design.most_seeds)
        else:
            yield Round(self.asked)

    def _until_decided(self, most: int) -> Procedure[None]:
        """One seed at a time, whatever else has been trained or stored."""
        design, column = self.design, self.column
        firsts = {run.activation.name: run for run in self.asked if run.seed == design.seeds[0]}
        tunings = {(column, name): tuning for name, tuning in self.tunings.items()}
        counts = dict.fromkeys(firsts, len(design.seeds))

        def run(row: str, count: int) -> RunSpec:
            return replace(firsts[row], seed=design.seeds[0] + count - 1)

        def ahead(rows: list[str]) -> Iterator[RunSpec]:
            for more in range(1, most):
                yield from (run(row, n) for row in rows if (n := counts[row] + more) <= most)

        results, said = list((yield Round(self.asked, "First seeds"))), ""
        while True:
            study = replace(Study.of(design, [column], results), tunings=tunings)
            tests = against_baselines(study, column, design.baselines, design.margin)
            undecided = [test for test in tests if test.seeds < most and _wants_a_seed(test)]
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
            if said != (names := abridged(labels, _MOST_NAMED)):
                said = names
                self.listener.note(f"Undecided on {column.label} after {seeds} seeds: {names}.")
            self.asked += runs
            status = f"Seed {seeds + 1} of at most {most}"
            results += yield Round(runs, status, ahead(list({row: None for row, _ in wanted})))


def _wants_a_seed(test: Comparison) -> bool:
    if not test.across_columns:  # there is no test, as after a divergence
        return False
    if not test.ci:  # too few seeds for an interval, so no deficit could have shown yet
        return True
    return test.across_columns == "inconclusive" and not test.out_of_reach
