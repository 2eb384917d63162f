"""How runs are grouped into stacks: the runs that a GPU trains together, as one job."""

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
# As many examples as MNIST has. Nothing is trained, so only their number matters.
MNIST = Classification(replace(DATA, train=replace(DATA.train, labels=range(60_000))))
STEPS_PER_RUN = 18_760  # 20 epochs of MNIST, in batches of 64
T4_MULTIPROCESSORS = 40
H100_MULTIPROCESSORS = 132
T4_STEP_SECONDS = 12 / 300e9  # for each weight: the bytes that a step moves, over its bandwidth


def planned_runs(multiprocessors, seeds, models=PAPER_WIDTHS, activations=16, **recipe):
    """Return a study's runs on a GPU of this size, by index, seed after seed."""
    gpu = Backend(CUDA, "cuda:0", "", multiprocessors=multiprocessors)
    runs = [make_run(model=model, task=MNIST, **recipe) for model in models]
    planned = []
    for seed in range(seeds):
        for run in runs:
            one = PlannedRun(replace(run, seed=seed), gpu, run.model.size(MNIST), key=None)
            planned += [one] * activations
    return dict(enumerate(planned))


def test_on_a_small_gpu_each_stack_takes_minutes_and_the_first_seed_ends_early():
    planned = planned_runs(T4_MULTIPROCESSORS, seeds=20)
    stacks = group_into_stacks(planned, devices=1)
    seconds = []
    for stack in stacks:
        weights = sum(planned[index].size.weights for index in stack)
        seconds.append(weights * STEPS_PER_RUN * T4_STEP_SECONDS)
    assert sum(seconds) > 1200 and max(seconds) < 180

    # The first five stacks, one for each model, hold every run of the first seed.
    first_seed = {index for index in planned if planned[index].run.seed == 0}
    assert first_seed <= set().union(*stacks[:5])
    assert sum(seconds[:5]) < 240


def test_a_quick_study_has_one_stack_for_each_model():
    planned = planned_runs(H100_MULTIPROCESSORS, seeds=5)
    assert len(group_into_stacks(planned, devices=1)) == 5


def test_a_long_stack_is_not_split_if_its_time_goes_to_kernel_launches():
    planned = planned_runs(H100_MULTIPROCESSORS, seeds=5, models=["32"], epochs=10_000)
    assert len(group_into_stacks(planned, devices=1)) == 1


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 150), st.integers(1, 9), st.integers(1, 300), st.integers(1, 5))
def test_each_run_is_in_one_stack_of_one_model(multiprocessors, seeds, epochs, devices):
    planned = planned_runs(multiprocessors, seeds, activations=3, epochs=epochs)
    planned[4] = replace(planned[4], backend=CPU)  # which stacks nothing
    stacks = group_into_stacks(planned, devices)
    assert sorted(number for stack in stacks for number in stack) == list(planned)
    assert [4] in stacks and len(stacks) >= devices
    assert all(len({planned[number].run.model for number in stack}) == 1 for stack in stacks)
