"""How a study is cut into stacks for a GPU."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, make_run, random_data

from fts_bench.engines.backend import Backend
from fts_bench.records import Plan
from fts_bench.runner.stacks import stacks_of
from fts_bench.runner.tasks import Task
from fts_bench.spec import PAPER_MODELS

DATA = random_data(1, 784, 10)
MNIST = replace(DATA, train=replace(DATA.train, labels=range(60_000)))
T4_STEP_SECONDS = 12 / 300e9  # for each weight: the bytes that a step moves, over its bandwidth


def study(multiprocessors, seeds, models=PAPER_MODELS, rows=16, **protocol):
    card = Backend("cuda", "cuda:0", "", multiprocessors=multiprocessors)
    runs = [make_run(model=model, **protocol) for model in models]
    runs = [replace(run, seed=seed) for seed in range(seeds) for run in runs for _ in range(rows)]
    tasks = (Task(run, card, Plan(), "", run.model.weight_count(MNIST)) for run in runs)
    return dict(enumerate(tasks))


def test_on_a_small_card_a_stop_costs_minutes_and_a_table_comes_early():
    tasks = study(40, seeds=20)
    stacks = stacks_of(tasks, MNIST, 1)
    seconds = [sum(tasks[n].weights for n in stack) * 18_760 * T4_STEP_SECONDS for stack in stacks]
    assert sum(seconds) > 1200 and max(seconds) < 180
    first_seed = {number for number, task in tasks.items() if task.run.seed == 0}
    assert first_seed <= set().union(*stacks[:5]) and sum(seconds[:5]) < 240


def test_a_quick_study_or_one_bound_by_launches_is_not_split():
    assert len(stacks_of(study(132, seeds=5), MNIST, 1)) == 5
    assert len(stacks_of(study(132, 5, ["32"], epochs=10_000), MNIST, 1)) == 1


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 150), st.integers(1, 9), st.integers(1, 300), st.integers(1, 5))
def test_each_run_is_in_one_stack_of_one_model(multiprocessors, seeds, epochs, devices):
    tasks = study(multiprocessors, seeds, rows=3, epochs=epochs)
    tasks[4] = replace(tasks[4], backend=CPU)
    stacks = stacks_of(tasks, MNIST, devices)
    assert sorted(number for stack in stacks for number in stack) == list(tasks)
    assert [4] in stacks and len(stacks) >= devices
    assert all(len({tasks[number].run.model for number in stack}) == 1 for stack in stacks)
