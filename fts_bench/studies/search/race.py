"""The procedure of `search`: race the candidates in stages, and then confirm the finalists.

The race scores its runs on held-out training examples, and has seeds of its own. Only the finalists
ever meet the test set and the judged seeds, and they do so once. So however many candidates there
were, their verdicts have the error rate of a `compare` of just those few.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from fts_bench.core.activation import Activation
from fts_bench.core.external.record import ExternalRecord
from fts_bench.core.records import Failure, MeasurementPlan, RunRecord, RunResult
from fts_bench.core.run import RunSpec
from fts_bench.studies.design import Design
from fts_bench.studies.procedures.progress import TaskProgress
from fts_bench.studies.procedures.rounds import Round, Steps
from fts_bench.studies.procedures.standard import new_tunings, tune, tune_then_train
from fts_bench.studies.search.ladder import RaceStage, ladder
from fts_bench.studies.search.screening import Screening
from fts_bench.studies.setup.loading import tested_on_held_out_examples
from fts_bench.studies.task import StudyTask
from fts_bench.studies.tuning import unjudged_seed
from fts_bench.user_code.loops.loop import TrainingLoop
from fts_bench.util.phrases import count

_FIRST_SEED_NUMBER = 10  # of the seeds that are never judged; tuning runs take the first few
_SECOND_CHANCE_FACTOR = 4  # by which its learning rate differs


@dataclass(eq=False)
class Entrant:
    """A candidate, and how far it has come."""

    activation: Activation
    learning_rate: float
    stage: int = 0  # the last that it trained in, counted from 1
    # Its held-out scores at its latest length and learning rate. None is a run that diverged.
    scores: list[float | None] = field(default_factory=list)
    first_score: float | None = None  # in the first stage, where all candidates can be compared
    error: str = ""  # why it could not train
    rescaled_from: str = ""  # the name of the user's candidate, if this is a multiple of it

    @property
    def score(self) -> float | None:
        """The mean held-out score, or None if a run diverged or failed."""
        finite = [score for score in self.scores if score is not None]
        return fmean(finite) if finite and len(finite) == len(self.scores) else None


class RaceRuns:
    """Makes the runs of a race on one task, and reads their scores."""

    def __init__(self, design: Design, task: StudyTask) -> None:
        self.design, self.task = design, task
        self.objective = task.objective
        self._trivial = None
        if not task.is_external:
            self.objective = task.tuning_objective or tested_on_held_out_examples(task.objective)
            self._trivial = self.objective.trivial(task.metric)
        self._models_by_length = {1.0: task.model}

    @property
    def can_shorten(self) -> bool:
        return not isinstance(self.task.model, TrainingLoop) or "budget" in self.task.model.inputs

    def run(self, activation: Activation, lr: float, length: float, seed_number: int) -> RunSpec:
        model, recipe = self.task.model, replace(self.task.recipe, lr=lr)
        if isinstance(model, TrainingLoop):
            model = self._models_by_length.setdefault(length, replace(model, budget=length))
        else:
            # A short run has the whole schedule, compressed, and is not the start of a long one.
            examples = len(self.objective.data.train)
            steps = max(round(length * recipe.total_steps(examples)), 1)
            recipe = replace(recipe, steps=steps, warmup=round(length * recipe.warmup))
            recipe = recipe.fitted(examples, firm_warmup=False)
        seed = unjudged_seed(self.design.seeds[0], _FIRST_SEED_NUMBER + seed_number)
        plan = MeasurementPlan(metric=self.task.metric.name, pilot=True)
        return RunSpec(model, activation, self.objective, recipe, seed, plan)

    def score(self, result: RunResult) -> float | None:
        if isinstance(result, ExternalRecord):
            return result.held_out_score
        return self.task.metric.of(result) if isinstance(result, RunRecord) else None

    def length_of(self, run: RunSpec) -> float:
        """Return the share of a full run that this one is."""
        if isinstance(run.model, TrainingLoop):
            return run.model.budget
        return run.steps / self.task.budget.steps

    def has_learned(self, score: float) -> bool:
        """Whether the score beats a predictor that ignores the inputs. For a loop, we assume so."""
        return self._trivial is None or self._trivial.beaten_by(score)


class Race:
    """Holds the state of one search. Pass its `procedure` to `run_study`."""

    def __init__(self, screening: Screening, finalists: int) -> None:
        self.screening = screening
        self.finalist_count = finalists
        self.entrants: list[Entrant] = []
        self.stages: list[RaceStage] = []
        self.learning_rate = 0.0  # that the candidates share in the first stages
        self._lengths: dict[Hashable, float] = {}  # of each run so far, as a share of a full one

    @property
    def cost(self) -> float:
        """All its training in full runs, including reused ones and the confirmation."""
        return sum(self._lengths.values())

    def stages_on(self, runs: RaceRuns) -> list[RaceStage]:
        tunes = bool(runs.task.tuning_objective)
        return ladder(len(self.screening.kept), self.finalist_count, runs.can_shorten, tunes)

    def procedure(self, progress: TaskProgress) -> Steps:
        """Ask for the runs of the whole search, and add up their cost."""
        runs = RaceRuns(progress.design, progress.task)
        self._lengths = {}
        steps = self._race_then_confirm(progress, runs)
        try:
            current = next(steps)
            while True:
                for run in current.runs:
                    run_id = id(run.activation), id(run.model), run.recipe, run.seed
                    self._lengths[run_id] = runs.length_of(run)
                current = steps.send((yield current))
        except StopIteration:
            return

    def _race_then_confirm(self, progress: TaskProgress, runs: RaceRuns) -> Steps:
        design, task = progress.design, progress.task
        self.stages = self.stages_on(runs)
        last_stage = len(self.stages) + 1
        learning_rate = design.recipe(task).lr
        if self.stages and task.tuning_objective:
            # Race at the first baseline's best learning rate. Confirming reuses these runs.
            baseline = design.baselines[0]
            progress.listener.note(f"Tuning the learning rate of {baseline.label}, for the race.")
            tuning = new_tunings(design, task)[baseline.name]
            yield from tune([tuning])
            learning_rate = tuning.learning_rate
        elif self.stages and task.is_external:
            # The first run shows whether the loop works, so it must not be a doubtful candidate's.
            length = self.stages[0].length
            yield Round([runs.run(design.baselines[0], learning_rate, length, 0)], "First run")

        self.learning_rate = learning_rate
        self.entrants = [Entrant(candidate, learning_rate) for candidate in self.screening.kept]
        remaining = list(self.entrants)
        for number, stage in enumerate(self.stages, 1):
            title = f"Stage {number} of {last_stage}"
            progress.listener.note(f"{title}: {_describe(stage, len(remaining))}.")
            if stage.tunes:
                yield from _tune_learning_rates(remaining, progress)
            yield from self._train_stage(remaining, number, runs, title)
            if number == 1:
                yield from self._give_second_chances(runs)
                remaining = list(self.entrants)
                for entrant in remaining:
                    entrant.first_score = entrant.score
            remaining = best_first(remaining, task)[: stage.kept]

        finalists = [entrant.activation for entrant in remaining]
        for entrant in remaining:
            entrant.stage = last_stage
        progress.listener.note(
            f"Stage {last_stage} of {last_stage}: confirming {count(len(finalists), 'finalist')} "
            f"on {count(len(design.seeds), 'fresh seed')}."
        )
        progress.design = replace(design, activations=[*design.baselines, *finalists])
        yield from tune_then_train(progress)

    def _train_stage(
        self, entrants: list[Entrant], number: int, runs: RaceRuns, title: str
    ) -> Steps:
        stage = self.stages[number - 1]
        # Earlier scores stay in the mean if they came from runs just like this stage's.
        keeps_scores = number > 1 and self.stages[number - 2].length == stage.length
        for entrant in entrants:
            entrant.stage = number
            if stage.tunes or not keeps_scores:
                entrant.scores = []
        first_seed = sum(earlier.seeds for earlier in self.stages[: number - 1])
        seed_numbers = range(first_seed, first_seed + stage.seeds)
        yield from _train(entrants, runs, stage.length, seed_numbers, title)

    def _give_second_chances(self, runs: RaceRuns) -> Steps:
        """Retry those that the first stage would drop, if their scale or learning rate may be why.

        A rescaled formula joins `entrants` as a further candidate.
        """
        entrants, stage, task = self.entrants, self.stages[0], runs.task
        safe = set(best_first(entrants, task)[: stage.kept])
        rescaled: list[Entrant] = []
        other_rates: list[tuple[Entrant, Entrant]] = []  # the original, and its retry
        for entrant in entrants:
            name, learning_rate = entrant.activation.name, entrant.learning_rate
            broke_down = entrant.score is None or not runs.has_learned(entrant.score)
            if entrant.error or (entrant in safe and not broke_down):
                continue
            if multiple := self.screening.rescaled.get(name):
                rescaled.append(Entrant(multiple, learning_rate, stage=1, rescaled_from=name))
            elif broke_down and task.tuning_objective:
                for factor in _learning_rate_factors(diverged=entrant.score is None):
                    retry = Entrant(entrant.activation, learning_rate * factor)
                    other_rates.append((entrant, retry))

        retries = [*rescaled, *(retry for _, retry in other_rates)]
        yield from _train(retries, runs, stage.length, range(stage.seeds), "Second chances")
        for entrant, retry in other_rates:
            if best_first([entrant, retry], task)[:1] == [retry]:
                entrant.learning_rate, entrant.scores = retry.learning_rate, retry.scores
        self.entrants += rescaled


def best_first(entrants: Sequence[Entrant], task: StudyTask) -> list[Entrant]:
    """Return those that have a score, from the best down. Ties keep their order."""
    scores = {entrant: entrant.score for entrant in entrants if entrant.score is not None}
    return sorted(scores, key=lambda entrant: -task.metric.merit(scores[entrant]))


def _learning_rate_factors(diverged: bool) -> list[float]:
    if diverged:
        return [1 / _SECOND_CHANCE_FACTOR]
    # A network that learns nothing may be too slow, or its units may have died of large steps.
    return [1 / _SECOND_CHANCE_FACTOR, _SECOND_CHANCE_FACTOR]


def _train(
    entrants: Sequence[Entrant], runs: RaceRuns, length: float, seed_numbers: range, title: str
) -> Steps:
    """Ask for a run of each entrant on each seed, and add the scores to theirs."""
    trials = [(entrant, number) for number in seed_numbers for entrant in entrants]
    specs = [
        runs.run(entrant.activation, entrant.learning_rate, length, number)
        for entrant, number in trials
    ]
    results = yield Round(specs, title, may_be_refused=True)
    for (entrant, _), result in zip(trials, results, strict=True):
        entrant.scores.append(runs.score(result))
        if isinstance(result, Failure):
            entrant.error = result.error


def _tune_learning_rates(entrants: Sequence[Entrant], progress: TaskProgress) -> Steps:
    """Tune on one seed. The finalists' own tuning later reuses these runs."""
    design = replace(progress.design, activations=[entrant.activation for entrant in entrants])
    tunings = [replace(tuning, seeds=1) for tuning in new_tunings(design, progress.task).values()]
    yield from tune(tunings, may_be_refused=True)
    for entrant, tuning in zip(entrants, tunings, strict=True):
        entrant.learning_rate = tuning.learning_rate


def _describe(stage: RaceStage, entrants: int) -> str:
    runs = count(stage.seeds, "full run")
    if stage.length < 1:
        runs = f"1/{round(1 / stage.length)} of a run"
    if stage.tunes:
        runs = f"tuning and {runs}"
    return f"{count(entrants, 'candidate')}, with {runs} each. The best {stage.kept:,} go on"
