"""Trains the suite's reference runs, and writes the file that ships with the package.

The runs are kept in a store, so the command resumes. The file gets every activation that is
complete on a task, whichever -m and -a chose what to train this time.
"""

import argparse
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from fts_bench.api.requests.commands import Suite
from fts_bench.core.run import RunSpec
from fts_bench.core.settings import DataSource, Machine
from fts_bench.execution import reference_runs
from fts_bench.execution.runner import Runner
from fts_bench.report.progress import Display
from fts_bench.studies.analysis.leaderboard import KNOWN_ACTIVATIONS
from fts_bench.studies.design import Design
from fts_bench.studies.procedures.forecast import finish_from_store
from fts_bench.studies.procedures.progress import TaskProgress
from fts_bench.studies.procedures.rounds import Round, RoundTrainer
from fts_bench.studies.procedures.standard import new_tunings, tune_then_train
from fts_bench.studies.reference import replay_of
from fts_bench.studies.setup.activations import parse_activations
from fts_bench.studies.setup.loading import load_tasks
from fts_bench.studies.setup.suite import suite_tasks
from fts_bench.studies.task import StudyTask, TaskSpec
from fts_bench.util.listener import Listener

STORE = Path(__file__).parents[1] / "docs/results/suite.sqlite"
LEADERBOARD_SEEDS = 3
IDENTITY = "identity=x"  # in a gated block, it is the "bilinear" row of the published tables


def designs_on(task: StudyTask) -> Iterator[Design]:
    """Yield a design for each activation that has reference runs on the task."""
    texts = list(KNOWN_ACTIVATIONS)
    if task.model.name == "gpt-glu":
        texts.append(IDENTITY)
    for activation in parse_activations(texts):
        if activation.name in Suite.baseline:
            yield Design(
                [], [activation], range(Suite.seeds), baselines=[activation], is_suite=True
            )
        else:
            yield Design([], [activation], range(LEADERBOARD_SEEDS), is_suite=True)


def loaded(specs: list[TaskSpec], source: DataSource) -> list[StudyTask]:
    return load_tasks(Design(specs, parse_activations(["relu"]), range(2)), source, Listener())


def sample_tasks() -> list[StudyTask]:
    """Return the tasks on the bundled samples, which the tests can replay without any download."""
    specs = [
        replace(spec, dataset="text-sample" if spec.model.tasks == ("text",) else "mnist-5k")
        for spec in suite_tasks("all", overrides={}, metric=None)
    ]
    return loaded(specs, DataSource())


def stored_runs(design: Design, task: StudyTask, runner: Runner) -> list[RunSpec]:
    """Return the design's tuning runs and judged runs, or [] unless the store has them all."""
    runs, learning_rates = [], {}
    for name, tuning in new_tunings(design, task).items():
        if not finish_from_store(tuning, runner):
            return []
        runs += [run for rate in tuning.results for run in tuning.runs(rate)]
        learning_rates[name] = tuning.learning_rate
    runs += design.runs([task], design.seeds, learning_rates)
    return runs if all(runner.are_stored(runs)) else []


def make(
    tasks: list[StudyTask], machine: Machine, file: Path, models: list[str], names: list[str]
) -> None:
    """Train these activations on these models' tasks, and write the file. [] means all."""
    display = Display(quiet=False)
    work = [(design, task) for task in tasks for design in designs_on(task)]
    with closing(Runner(machine, display)) as runner:
        trainer = RoundTrainer(runner)
        # Replays come from the store too, so that they are as old as the runs that they vouch for.
        runs = [replay_of(task) for task in [*tasks, *sample_tasks()]]
        trainer.train(Round(runs, "Replays"))

        chosen = [
            TaskProgress(design, task, Listener())
            for design, task in work
            if (not models or task.model.name in models)
            and (not names or design.activations[0].name in names)
        ]
        trainer.run_to_the_end([tune_then_train(progress) for progress in chosen])

        for design, task in work:
            runs += stored_runs(design, task, runner)
        records = [replace(record, cached=False) for record in runner.run(runs).records]
        planned = runner.planner.plan(runs)
    reference_runs.write_reference_runs(file, list(zip(planned, records, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="a folder with MNIST, Fashion-MNIST and Shakespeare")
    parser.add_argument("--store", default=STORE, help="a new file trains everything again")
    parser.add_argument("-m", "--model", action="append", default=[], help="train only on this")
    parser.add_argument("-a", "--activation", action="append", default=[], help="train only this")
    parser.add_argument("-j", "--jobs", type=int)
    options = parser.parse_args()
    tasks = loaded(
        suite_tasks("all", overrides={}, metric=None), DataSource(data_dir=options.data_dir)
    )
    if any(task.smoke for task in tasks):
        parser.error("some of the data is missing: go online, or give --data-dir")
    machine = Machine(device="cpu", store=options.store, jobs=options.jobs)
    make(tasks, machine, reference_runs.FILE, options.model, options.activation)


if __name__ == "__main__":
    main()
