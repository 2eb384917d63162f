"""Real, tiny studies with tuning runs, several baselines and data sets, the gate and the suite."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
from support import QUICK, SMALL, blobs, stored_runs
from typer.testing import CliRunner

import fts_bench
from fts_bench import InputError, Rejected
from fts_bench.cli.commands import app
from fts_bench.core.example_scores import unpack_scores
from fts_bench.data.load import load_dataset
from fts_bench.studies.procedures.standard import new_tunings
from fts_bench.studies.setup.models import distinct_models
from fts_bench.studies.task import TaskSpec

OWN = SMALL | {"model": "12", "dropout": 0, "seeds": 3}


def rings(examples=1500, seed=0):
    """Which no linear network can learn whole."""
    inputs = np.random.RandomState(seed).normal(size=(examples, 2)).astype(np.float32)
    return inputs, np.where(inputs[:, 0] > 1, 2, np.hypot(*inputs.T) > 1)


RINGS = OWN | {"dataset": rings(), "lr": 0.1, "epochs": 6, "seeds": 5}


def cli(line):
    return CliRunner().invoke(app, shlex.split(line))


def save(name, data):
    np.savez(name, x=data[0], y=data[1])


def test_on_own_data_each_activation_gets_its_lr_from_tuning_runs_that_are_never_judged():
    result = fts_bench.compare(["lrelu:0", "steep=20*relu(x)"], **OWN)
    relu, twin, steep = (cell.lr for cell in result.table)
    assert relu == twin > steep
    document, (column,) = result.to_json(), result.study.tasks
    assert not {run["seed"] for run in document["pilots"]} & set(document["seeds"])
    assert len(document["runs"]) == 9 and document["examples"]["validation"] == 0
    pilot_data = column.tuning_objective.data
    assert len(pilot_data.train) + len(pilot_data.test) == len(column.data.train)
    assert "at tuned learning rates" in result.setting()

    before = stored_runs()
    assert fts_bench.compare("lrelu:0", **OWN).table[1].lr == twin and stored_runs() == before


@pytest.mark.parametrize(
    ("command", "options", "tuned"),
    [
        ("compare", {"seeds": 1}, False),
        ("compare", {"dataset": "mnist-5k", "epochs": None, "steps": 2}, False),
        ("train", {}, False),
        ("train", {"lr": "auto", "seeds": 1}, True),
        ("compare", {"lr": [0.1, 0.3]}, True),
        ("compare", {"lr": [0.1, 0.3], "until_decided": True}, True),
    ],
)
def test_when_there_are_tuning_runs(command, options, tuned):
    result = getattr(fts_bench, command)("lrelu:0", **OWN | options)
    assert bool(result.to_json()["pilots"]) == tuned


def test_a_gpt_is_tuned_by_default_on_one_seed_but_not_at_a_given_lr(monkeypatch):
    sample = replace(load_dataset("text-sample"), name="shakespeare")
    monkeypatch.setattr("fts_bench.studies.setup.loading.load_dataset", lambda *_: sample)

    def tunings(**options):
        def see(design, procedure, tasks, *others):
            raise LookupError(new_tunings(design, tasks[0]))

        monkeypatch.setattr("fts_bench.studies.running.train_tasks", see)
        with pytest.raises(LookupError) as seen:
            fts_bench.compare("fts", "gpt", jobs=1, **options)
        return [(each.seeds, each.next_learning_rates()) for each in seen.value.args[0].values()]

    assert tunings() == [(1, [0.001, 0.002, 0.004])] * 2
    assert tunings(lr=0.003) == []


def test_only_tuned_intervals_have_an_allowance():
    tuned, shared = (fts_bench.compare("elu", **OWN | {"lr": lr}) for lr in ("auto", 0.1))
    assert max(tuned.comparisons[0].tuning_allowance) > 0
    assert shared.comparisons[0].tuning_allowance == (0, 0)


def test_a_small_test_set_bars_a_verdict_and_no_more_seeds_are_trained():
    result = fts_bench.compare("relu(-x)", **RINGS | {"dataset": rings(300)}, until_decided=True)
    (test,) = result.comparisons
    assert (test.verdict, test.needs, test.seeds_needed) == ("inconclusive", "test examples", None)
    assert test.seeds < 15 and "needs more test examples" in " ".join(result.to_text().split())


def test_intervals_on_own_data_are_wider_than_those_of_the_seeds_alone():
    result = fts_bench.compare("x", **RINGS)
    ours, theirs = (
        np.stack([unpack_scores(run.outcomes["test_accuracy"]) for run in runs])
        for runs in (result.runs[5:], result.runs[:5])
    )
    (test,), gaps = result.comparisons, ours - theirs
    by_example = gaps.mean(axis=0).std(ddof=1) / np.sqrt(gaps.shape[1])
    by_seed = gaps.mean(axis=1).std(ddof=1) / np.sqrt(5)
    assert test.verdict == "worse" and test.difference == pytest.approx(gaps.mean())
    half = np.hypot(1.968 * by_example, 2.776 * by_seed)
    assert test.ci[1] - test.difference == pytest.approx(half, rel=0.05)


def test_baselines_and_data_sets_repeat_and_the_command_gives_the_result_again():
    save("a.npz", rings(600))
    save("b.npz", blobs())
    done = cli(
        "compare -m 12 -a x -a elu --baseline relu --baseline elu --dataset a.npz --dataset b.npz "
        "--dataset a.npz --lr 0.1 --epochs 3 --seeds 3 -j 1 --format json"
    )
    document = json.loads(done.stdout)
    tests = document["comparisons"]
    assert [(t["dataset"], t["activation"], t["baseline"]) for t in tests] == [
        (name, "x", baseline) for name in ("a.npz", "b.npz") for baseline in ("relu", "elu")
    ]
    least = min(tests[:2], key=lambda test: test["p_value"])
    assert least["p_adjusted"] == pytest.approx(min(2 * least["p_value"], 1))
    assert [row["activation"] for row in document["overall"]] == ["x"]
    again = cli(document["command"].removeprefix("fts-bench") + " --format json")
    assert json.loads(again.stdout)["comparisons"] == tests


@pytest.mark.parametrize(
    ("row", "baseline", "gate", "status", "said"),
    [
        ("x", "relu", "worse", 3, "x is worse"),
        ("relu", "x", "not-better", 0, ""),
        ("relu(-x)", "relu", "worse", 0, "but relu(-x) is inconclusive"),
        ("relu(-x)", "relu", "not-better", 3, "relu(-x) is inconclusive"),
        ("1e-30*x", "2e-30*x", "worse", 3, "did not learn on MLP 12"),
        ("exp(exp(9*x))", "relu", "worse", 3, "diverged on MLP 12"),
    ],
)
def test_the_gate(row, baseline, gate, status, said):
    save("rings.npz", rings())
    done = cli(
        f"compare -m 12 -a '{row}' --baseline {baseline} --dataset rings.npz --lr 0.1 --epochs 6 "
        f"--batch-size 8 --dropout 0 -j 1 -q --fail-on {gate} -o out.json"
    )
    assert done.exit_code == status and "Activation" in done.stdout
    assert said in done.stderr and bool(said) == bool(done.stderr)
    with open("out.json") as file:  # noqa: PTH123
        assert json.load(file)["overall"]


def test_in_python_a_failed_gate_raises_with_the_result():
    with pytest.raises(Rejected) as rejection:
        fts_bench.compare("x", **RINGS, fail_on="worse")
    assert rejection.value.result.overall[0].verdict == "worse"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fail_on": "worse", "seeds": 1}, "2 or more"),
        ({"fail_on": "worse", "dataset": "mnist-5k"}, "a smoke run gives none"),
        ({"fail_on": "worse", "baseline": "elu"}, "every one is a baseline"),
        ({"max_seeds": 10}, "without --until-decided"),
        ({"until_decided": True, "max_seeds": 5}, "under 7 seeds"),
        ({"until_decided": True, "seeds": 50}, "at least --seeds"),
        ({"lr": ["auto", 0.1]}, "one or the other"),
        ({"baseline": []}, "at least one"),
    ],
)
def test_what_can_give_no_verdict_is_refused_before_training(options, message):
    with pytest.raises(InputError, match=message):
        fts_bench.compare("elu", **OWN | options)
    assert not stored_runs()


@pytest.fixture
def small_suite(monkeypatch):
    """Two tiny columns in place of the five, the dearer first."""

    def problems(models, given, metric):
        dear, cheap = distinct_models(["16-16", "12"])
        usual = TaskSpec(cheap, {"epochs": 2, "batch_size": 8, "dropout": 0}, rings(600))
        return [replace(usual, model=dear, tune_by_default=True), usual]

    monkeypatch.setattr("fts_bench.api.commands.suite_tasks", problems)


def test_the_suite_forecasts_goes_cheapest_first_and_reuses_the_baselines(small_suite, capsys):
    first = fts_bench.suite("x", seeds=2, jobs=1)
    progress = capsys.readouterr().err
    assert progress.index("will take about") < progress.index("1 of 2: MLP 12")
    assert [test.baseline for test in first.comparisons] == ["relu", "gelu", "swish"] * 2
    text = " ".join(first.to_text().split())
    assert "as long as with ReLU" in text and "Overall, x is " in text
    assert first.to_json()["relative_time"]["relu"] == 1
    assert len(first.runs) + len(first.to_json()["pilots"]) == stored_runs()  # and no probe

    document = fts_bench.suite("elu", seeds=2, jobs=1).to_json()
    for run in document["runs"]:
        assert run["cached"] == (run["activation"] != "elu")
    capsys.readouterr()
    before = stored_runs()
    stored = fts_bench.suite("x", seeds=2, jobs=1)
    assert stored.comparisons == first.comparisons
    assert set(stored.to_json()["relative_time"].values()) == {None}
    assert stored_runs() == before and "will take" not in capsys.readouterr().err


def test_the_suites_tasks(monkeypatch):
    class Seen(Exception):
        pass

    def see(design, *others, **settings):
        raise Seen(design.tasks)

    monkeypatch.setattr("fts_bench.api.study_steps.run_study", see)
    with pytest.raises(Seen) as seen:
        fts_bench.suite("elu")
    assert [
        (p.model.name, p.default_dataset or p.model.dataset, p.tune_by_default)
        for p in seen.value.args[0]
    ] == [
        ("dfnn-5", "mnist", False),
        ("dfnn-5", "fashion-mnist", True),
        ("resnet-8", "fashion-mnist", True),
        ("gpt", "shakespeare", True),
        ("gpt-glu", "shakespeare", True),
    ]
    with pytest.raises(Seen) as seen:
        fts_bench.suite("elu", model=["GPT", "resnet-8"])
    tasks = [(task.model.name, task.metric) for task in seen.value.args[0]]
    assert tasks == [("resnet-8", "loss"), ("gpt", None)]
    with pytest.raises(InputError, match=r"no task on 'dfnn-8'\. Give -m one of dfnn-5, "):
        fts_bench.suite("elu", model="dfnn-8")


def test_the_gate_fails_if_the_baseline_diverged_and_nothing_was_tested():
    with pytest.raises(fts_bench.Rejected, match="could not be tested, since boom diverged"):
        fts_bench.compare("fts", baseline="boom=exp(exp(9*x))", fail_on="worse", **QUICK)
