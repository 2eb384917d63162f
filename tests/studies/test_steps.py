"""A budget in steps, and the options of a schedule, through the commands."""

import pytest
from support import SMALL, outcome

import fts_bench

BY_STEPS = {name: value for name, value in SMALL.items() if name != "epochs"}  # 12 steps an epoch


def test_whole_epochs_of_steps_train_as_epochs_do():
    cosine = {"optimizer": "adamw", "lr_schedule": "cosine", "warmup": 4}
    by_steps = fts_bench.train(steps=120, **cosine, **BY_STEPS)
    assert outcome(by_steps) == outcome(fts_bench.train(epochs=10, **cosine, **BY_STEPS))


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge"])
def test_every_command_stops_inside_an_epoch_and_says_so(command):
    options = BY_STEPS | {"steps": 29, "optimizer": "adamw", "lr_schedule": "cosine", "warmup": 4}
    result, again = (getattr(fts_bench, command)("fts", lr=0.001, **options) for _ in range(2))
    assert {run.checkpoints[-1].step for run in result.runs} == {29}
    assert {run.engine for run in result.runs} == {"cpu"} and all(r.cached for r in again.runs)
    caption = "learning rate of 0.001, batch 8, weight decay 0.01, cosine schedule, 4 warm-up steps"
    assert caption in " ".join(result.to_text().split())
    assert "29 steps of AdamW" in result.setting()
    if command in ("train", "converge"):
        assert "Step" in result.to_text() and "Epoch" not in result.to_text()
        assert {ax.get_xlabel() for ax in result.plot().axes} == {"Step"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 10, "epochs": 2}, "both set the budget"),
        ({"steps": 10, "warmup": 10}, "under a run's 10 steps"),
        ({"final_lr": 0.1}, "--lr-schedule cosine"),
        ({"beta2": 0.99}, "--optimizer adam"),
        ({"optimizer": "adamw", "momentum": 0.9}, "no effect with AdamW"),
        ({"steps": 10**6}, "at most 120,000"),
        ({"clip": 0}, "above 0"),
    ],
)
def test_options_that_cannot_work_are_refused(options, cause):
    with pytest.raises(fts_bench.InputError, match=cause):
        fts_bench.train(**BY_STEPS | options)


def test_a_budget_of_few_epochs_still_gives_a_curve():
    run = fts_bench.train(steps=20, **BY_STEPS).runs[0]
    assert [point.step for point in run.checkpoints] == list(range(2, 21, 2))


def test_the_caption_names_the_optimizer_and_its_decay():
    result = fts_bench.compare("fts", optimizer="adamw", weight_decay=0, lr=0.03, **SMALL)
    assert "2 epochs of AdamW at a shared learning rate of 0.03" in result.setting()
    assert "weight decay 0 " in result.to_text("markdown")


def test_a_sweeps_step_is_not_taken_for_the_budget():
    with pytest.raises(fts_bench.InputError, match="The budget is --steps"):
        fts_bench.sweep("fts", step=2000, **SMALL)
