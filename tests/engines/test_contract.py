"""Which runs may share a job."""

from dataclasses import replace

import pytest
from support import CPU, REFERENCE, TASK, make_run, random_data

from fts_bench.core.records import MeasurementPlan
from fts_bench.engines.contract import Backend, Job
from fts_bench.engines.registry import CUDA
from fts_bench.tasks.classification import Classification

GPU = Backend(CUDA, "cuda:0", "")


def job(backend, *runs):
    return Job(runs, backend, runs[0].model.size(TASK))


def test_a_stack_may_mix_activations_seeds_and_learning_rates():
    runs = make_run(), make_run("elu"), make_run(seed=1), make_run(lr=0.5)
    assert [half.runs for half in job(GPU, *runs).halves()] == [runs[:2], runs[2:]]


@pytest.mark.parametrize(
    "change",
    [
        {"model": "33-18"},
        {"task": Classification(random_data(seed=1))},
        {"epochs": 3},
        {"batch_size": 9},
        {"dropout": 0.1},
        {"init": "he"},
        {"plan": MeasurementPlan(1)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_any_other_difference_is_refused(change):
    other = replace(make_run(), **change) if "plan" in change else make_run(**change)
    with pytest.raises(ValueError, match="the cuda engine cannot stack"):
        job(GPU, make_run(), make_run(seed=1), other)


@pytest.mark.parametrize("backend", [CPU, REFERENCE], ids=["cpu", "reference"])
def test_the_other_engines_take_one_run(backend):
    with pytest.raises(ValueError, match=f"the {backend.engine.name} engine cannot stack"):
        job(backend, make_run(), make_run(seed=1))
