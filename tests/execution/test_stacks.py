"""How a study is cut into stacks for a GPU."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, make_run, random_data

from fts_bench.engines.contract import Backend
from fts_bench.engines.registry import CUDA
from fts_bench.execution.planning import PlannedRun
from fts_bench.execution.stacks import group_into_stacks
from fts_bench.models.registry import PAPER_WIDTHS
from fts_bench.tasks.classification import Classification

DATA = random_data(1, 784, 10)
MNIST = Classification(replace(DATA, train=replace(DATA.train, labels=range(60_000))))
T4_STEP_SECONDS = 12 / 300e9  # for each weight: the bytes that a step moves, over its bandwidth


def study(multiprocessors, seeds, models=PAPER_WIDTHS, rows=16, **recipe):
    card = Backend(CUDA, "cuda:0", "", multiprocessors=multiprocessors)
    runs = [make_run(model=model, task=MNIST, **recipe) for model in models]
    runs = [replace(run, seed=seed) for seed in range(seeds) for run in runs for _ in range(rows)]
    planned = (PlannedRun(run, card, run.model.size(MNIST), "") for run in runs)
    return dict(enumerate(planned))


def test_on_a_small_gpu_a_stop_costs_minutes_and_a_table_comes_early():
    planned = study(40, seeds=20)
    stacks = group_into_stacks(planned, 1)
    seconds = [
        sum(planned[n].size.weights for n in stack) * 18_760 * T4_STEP_SECONDS for stack in stacks
    ]
    assert sum(seconds) > 1200 and max(seconds) < 180
    first_seed = {number for number, each in planned.items() if each.run.seed == 0}
    assert first_seed <= set().union(*stacks[:5]) and sum(seconds[:5]) < 240


def test_a_quick_study_or_one_bound_by_launches_is_not_split():
    assert len(group_into_stacks(study(132, seeds=5), 1)) == 5
    assert len(group_into_stacks(study(132, 5, ["32"], epochs=10_000), 1)) == 1


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 150), st.integers(1, 9), st.integers(1, 300), st.integers(1, 5))
def test_each_run_is_in_one_stack_of_one_model(multiprocessors, seeds, epochs, devices):
    planned = study(multiprocessors, seeds, rows=3, epochs=epochs)
    planned[4] = replace(planned[4], backend=CPU)
    stacks = group_into_stacks(planned, devices)
    assert sorted(number for stack in stacks for number in stack) == list(planned)
    assert [4] in stacks and len(stacks) >= devices
    assert all(len({planned[number].run.model for number in stack}) == 1 for stack in stacks)
