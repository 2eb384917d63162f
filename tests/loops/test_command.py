"""--command: what the program is given, how its score is read, and what is refused."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from loop_support import COMMAND, PYTHON, calls, verdicts, write_script
from scipy import stats
from support import LOOPBACK, ROOT

import fts_bench
from fts_bench import Incomplete, InputError, Rejected
from fts_bench.engines.external.slots import Slot
from fts_bench.user_code.loops.output import last_match


def compare(activation="good", command=COMMAND, **options):
    return fts_bench.compare(activation, command=command, **{"seeds": 3, "quiet": True} | options)


def test_verdicts_follow_the_scores_and_agree_with_scipy():
    write_script()
    result = compare(["good", "bad", "same"], margin=0.1)
    assert verdicts(result) == {"good": "better", "bad": "worse", "same": "equivalent"}
    scores = {
        name: [run.score for run in result.runs if run.activation == name]
        for name in ("same", "relu")
    }
    expected = stats.ttest_rel(scores["same"], scores["relu"])
    assert result.comparisons[2].p_value == pytest.approx(expected.pvalue)
    assert result.comparisons[2].ci == pytest.approx(tuple(expected.confidence_interval()))
    assert len(calls()) == 12  # the early checks train nothing twice


@pytest.mark.parametrize(("goal", "verdict"), [("min", "better"), ("max", "worse")])
@pytest.mark.parametrize("scale", [1e-14, -1, 1e9])
def test_a_score_may_have_any_scale_and_sign(goal, verdict, scale):
    write_script(f"print(loss * {scale})")
    if scale < 0:
        verdict = {"better": "worse", "worse": "better"}[verdict]
    result = compare(goal=goal)
    assert verdicts(result) == {"good": verdict}
    assert result.comparisons[0].difference == pytest.approx(-scale, rel=0.02)


def test_without_a_margin_nothing_is_called_equivalent():
    write_script()
    result = compare("same")
    assert verdicts(result) == {"same": "inconclusive"}
    assert "give --margin" in " ".join(str(result).split())


def test_an_activation_is_one_argument_as_typed_and_never_meets_a_shell():
    write_script()
    texts = ["x; touch hacked", "$(touch hacked) `id` 'a\" {seed} *", "SiLU", "silu", "a=b [red]"]
    result = compare(texts, seeds=2)
    assert {call[0] for call in calls()} == {*texts, "relu"}
    assert not Path("hacked").exists()
    assert "a=b [red]" in str(result)


def test_every_export_works_and_claims_no_recipe_of_ours():
    write_script()
    result = compare(["good", "bad"], baseline=["relu", "other"], details=True)
    for format in ("table", "markdown", "latex", "html", "csv", "json"):
        text = result.to_text(format).replace("\n", " ")
        assert "train.py" in text
        assert not any(word in text for word in ("epochs", "SGD", "dropout", "nats", "test set"))
    run = json.loads(result.to_text("json"))["runs"][0]
    assert run["score"] == run["returned"]["loss"] and run["lr"] is None
    assert json.loads(Path(run["log"]).read_text()) == {"loss": run["score"]}
    assert result.run_rows()[0]["returned_loss"] == run["score"]
    assert result.plot().axes
    assert "loss " in str(fts_bench.list_runs(model="train.py", activation="good"))


def test_until_decided_and_fail_on():
    write_script()
    with pytest.raises(Rejected, match="bad is worse than relu") as rejected:
        compare(["good", "bad"], until_decided=True, fail_on="worse")
    assert {test.seeds for test in rejected.value.result.comparisons} <= {7, 8, 9}


def test_a_sweep_passes_each_setting_and_picks_on_the_validation_score():
    write_script(
        "t = float(activation.partition(':')[2] or 9)\n"
        "print(json.dumps({'loss': loss + abs(t + 0.1), 'validation_loss': loss + abs(t + 0.2)}))"
    )
    options = {"t_min": -0.2, "t_max": 0, "step": 0.1, "seeds": 2, "quiet": True}
    result = fts_bench.sweep("fts", command=COMMAND, **options)
    assert {call[0] for call in calls()} == {"relu", "fts:0", "fts:-0.1", "fts:-0.2"}
    assert [(best.activation, best.picked_on) for best in result.best] == [
        ("fts:-0.2", "validation")
    ]
    assert "validation loss" in result.conclusion and result.plot().axes


@pytest.mark.parametrize(("lr", "start"), [(None, 0.001), ("auto", 0.001), ("auto:3e-3", 0.003)])
@pytest.mark.parametrize("name", ["loss", "accuracy"])
def test_each_activation_is_tuned_on_other_seeds_by_its_validation_score(lr, start, name):
    sign = "+" if name == "loss" else "-"
    write_script(
        "best = 0.005 if activation == 'good' else 0.002\n"
        f"validation = 5 + noise {sign} 0.05 * math.log2(lr / best) ** 2\n"
        f"print(json.dumps({{'{name}': loss + lr, 'validation_{name}': validation}}))"
    )
    result = compare(command=COMMAND + " {lr}", lr=lr, seeds=2)
    chosen = {summary.activation: summary.lr for summary in result.table}
    assert chosen == pytest.approx({"relu": 0.002, "good": 0.005}, rel=0.1)
    tuning_calls = [call for call in calls() if int(call[1]) > 1]
    assert {float(call[2]) for call in tuning_calls[:18]} == {start / 2, start, start * 2}
    assert len(calls()) - len(tuning_calls) == 4


def test_nan_is_a_divergence():
    write_script(
        "print('nan' if (activation, seed) == ('good', 1) else json.dumps({'loss': loss}))"
    )
    result = compare()
    assert verdicts(result) == {"good": "diverged"}
    assert "That was with seed 1" in " ".join(str(result).split())


@pytest.mark.parametrize(
    ("lines", "score"),
    [
        (["loss 2.5", "step 2", "loss 1.25, time 9"], 1.25),
        (["loss 2.5", "loss 1.5e-05"], 1.5e-5),
        (["loss 2.5 loss 2.", "done"], 2),
        (["loss 2.5", "loss nan"], math.nan),
        (["loss nan", "loss 2.5"], 2.5),
        (["loss 2.5", "gradient norm inf"], 2.5),
        (["nothing"], None),
    ],
)
def test_a_pattern_takes_the_whole_last_number(lines, score):
    assert last_match(r"loss ([\d.]+)", lines) == pytest.approx(score, nan_ok=True)


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_pattern_finds_the_score_in_either_stream(stream):
    write_script(f"print(f'val 9\\r\\x1b[32mval {{loss}}\\x1b[0m\\nsaved', file=sys.{stream})")
    result = compare(score_pattern=r"val (\S+)", score="val", goal="min")
    assert verdicts(result) == {"good": "better"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 3, "dataset": "mnist"}, "would ignore --epochs and --dataset"),
        ({"model": "gpt"}, "would ignore --model"),
        ({"lr": 0.1}, "would ignore --lr"),
        ({"lr": "auto:zero"}, "--lr is 'zero'"),
        ({"command": f"{PYTHON} train.py {{activation}}"}, "has no {seed}"),
        ({"command": f"{PYTHON} train.py {{seed}}"}, "has no {activation}"),
        ({"command": COMMAND + " {seeds}"}, "Did you mean 'seed'"),
        ({"command": COMMAND + " | tail -1"}, "does not run in a shell"),
        ({"command": "A=1 " + COMMAND}, "Put 'env' before"),
        ({"command": "sh -c 'python train.py {activation} {seed}'"}, "as code"),
        ({"command": COMMAND + " 'open"}, "Check its quotes"),
        ({"command": "no-such-program {activation} {seed}"}, "no such program"),
        ({"score": "psnr"}, "lower or a higher psnr"),
        ({"score": "loss", "goal": "max"}, "--goal is max"),
        ({"score_pattern": "val (.*)"}, "Add --goal"),
        ({"score_pattern": "val .*", "goal": "min"}, "exactly one"),
        ({"trainer": "train.py:main"}, "Give only one"),
        ({"resume": True, "no_cache": True}, "--resume needs the store"),
        ({"command": None, "goal": "min"}, "--goal works only with"),
        ({"activation": abs}, "as text"),
        ({"activation": None}, "Give -a the activations"),
    ],
)
def test_bad_options_are_refused_before_any_run(options, message):
    write_script()
    with pytest.raises(InputError, match=message):
        compare(**options)
    assert not calls()


@pytest.mark.parametrize(
    ("printed", "message"),
    [
        ("loss", "Add --goal min or --goal max"),
        ("json.dumps({'loss': loss, 'val_loss': loss})", "--score val_loss"),
        ("json.dumps({'loss': loss, 'accuracy': loss})", "Say which one"),
    ],
)
def test_what_only_a_run_can_show_is_asked_after_one(printed, message):
    write_script(f"print({printed})")
    with pytest.raises(InputError, match=message):
        compare()
    assert len(calls()) == 1
    compare(score="loss", resume=True)
    assert len(calls()) == 6


@pytest.mark.parametrize(
    ("score", "message", "most_runs"),
    [
        ("math.sqrt(ord(activation[0]))", "ignore the seed", 6),
        (
            "ord(activation[0])",
            "ignore the seed",
            15,
        ),  # an early tie of whole numbers may be luck
        ("random.Random(seed).random()", "same scores for every activation", 6),
        ("loss if activation == 'good' else math.sqrt(seed + 2)", "relu and typo", 6),
        ("0.5", "Every run of train.py scored 0.5", 15),
    ],
)
def test_a_loop_that_ignores_its_inputs_is_stopped(score, message, most_runs):
    write_script(f"print({score})")
    with pytest.raises(InputError, match=message):
        compare(["good", "typo"], goal="min", seeds=5)
    assert len(calls()) == most_runs


def test_a_loop_that_ignores_the_learning_rate_is_stopped():
    write_script()
    with pytest.raises(InputError, match="seems to ignore lr"):
        compare(command=COMMAND + " {lr}")


def test_activations_that_learn_nothing_may_tie():
    write_script("print(0.1135 if activation.startswith('dead') else loss)")
    assert verdicts(compare(["dead1", "dead2"], goal="max")) == {"dead1": "worse", "dead2": "worse"}


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("raise ValueError('no such layer')", r"(?s)status 1.*ValueError: no such layer"),
        ("print(loss); print('Done!')", r"(?s)neither a number.*Done!"),
    ],
)
def test_a_first_run_that_fails_stops_the_study_and_shows_its_last_lines(ending, message):
    write_script(ending)
    with pytest.raises(Incomplete, match=message):
        compare()
    assert len(calls()) == 1


def test_a_later_failure_leaves_the_other_verdicts():
    write_script("assert activation != 'bad', 'unknown'\nprint(json.dumps({'loss': loss}))")
    with pytest.raises(Incomplete, match="AssertionError: unknown") as failure:
        compare(["good", "bad"])
    assert verdicts(failure.value.result) == {"good": "better", "bad": None}


def test_an_edit_during_the_study_is_not_mixed_into_it():
    write_script("print(loss)\nif seed == 1: open('train.py', 'a').write('# edited')")
    with pytest.raises(Incomplete, match=r"train\.py is missing or has changed"):
        compare(goal="min")
    assert len(calls()) == 3


def test_jobs_run_side_by_side_each_with_its_own_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7,8")
    write_script(
        "start = time.time(); time.sleep(0.1)\n"
        "gpus = os.environ['CUDA_VISIBLE_DEVICES'].replace(',', '')\n"
        "print(json.dumps({'loss': loss, 'gpus': int(gpus), 'start': start, 'end': time.time()}))"
    )

    def most_at_once(result):
        spans = [(run.returned["start"], run.returned["end"]) for run in result.runs]
        return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)

    alone, shared = compare(seeds=2), compare(seeds=2, jobs=2)
    assert most_at_once(alone) == 1 and {run.returned["gpus"] for run in alone.runs} == {45678}
    assert most_at_once(shared) <= 2 and {run.returned["gpus"] for run in shared.runs} == {45, 67}


def test_slots_share_the_cores_and_take_turns_on_too_few_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("fts_bench.engines.external.slots.usable_cores", lambda: 16)
    shares = [Slot(index, 3).environment() for index in range(3)]
    assert [share["CUDA_VISIBLE_DEVICES"] for share in shares] == ["0", "1", "0"]
    assert {share["OMP_NUM_THREADS"] for share in shares} == {"5"}


def test_dask_gives_the_same_scores():
    from distributed import Client, LocalCluster

    write_script()
    with LocalCluster(n_workers=1, **LOOPBACK) as cluster, Client(cluster) as dask:
        remote = compare(scheduler=dask)
    assert [run.score for run in remote.runs] == [run.score for run in compare().runs]


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_ends_the_children_and_keeps_only_finished_runs():
    write_script(
        "if seed == 2 and not os.path.exists('pids'):\n"
        "    import subprocess\n"
        "    child = subprocess.Popen(['sleep', '60'])\n"
        "    open('pids.tmp', 'w').write(f'{os.getpid()} {child.pid}')\n"
        "    os.rename('pids.tmp', 'pids')\n"
        "    try: time.sleep(60)\n"
        "    except KeyboardInterrupt: loss = 99\n"
        "print(json.dumps({'loss': loss}))"
    )
    line = [sys.executable, "-m", "fts_bench", "compare", "-a", "good", "--command", COMMAND]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    study = subprocess.Popen(
        line, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    while not Path("pids").exists():
        assert study.poll() is None
        time.sleep(0.02)
    children = [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]
    os.killpg(study.pid, signal.SIGINT)  # as a terminal does
    assert "again with --resume" in study.communicate(timeout=30)[1]
    assert study.returncode == 130
    assert not [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE]
    resumed = compare(resume=True)
    assert sum(run.cached for run in resumed.runs) == 4
    assert max(run.score for run in resumed.runs) < 3


def test_tuning_crosses_a_plateau_on_which_nothing_learns():
    write_script(
        "best = 0.2 if activation == 'good' else 0.1\n"
        "gain = max(0, 1 - abs(math.log2(lr / best)) / 3) * (3 if activation == 'good' else 2)\n"
        "print(5 + noise - gain + 1e-4 * math.log2(lr))"
    )
    result = compare(command=COMMAND + " {lr}", goal="min", seeds=2)
    assert [summary.lr for summary in result.table] == pytest.approx([0.1, 0.2], rel=0.3)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        ("-math.log2(lr)", "Start there, with --lr auto:16"),
        ("1e-9 * lr", "about the same at every"),
    ],
)
def test_tuning_that_finds_no_best_learning_rate_gives_no_verdict(score, message, monkeypatch):
    monkeypatch.setattr("fts_bench.studies.tuning.LoopTuning.max_doublings", 2)
    write_script(f"print(loss + {score})")
    with pytest.raises(InputError, match=message):
        compare(command=COMMAND + " {lr}", goal="min", lr="auto:4")


def test_a_sweep_whose_settings_the_script_does_not_know_is_stopped():
    write_script("print(loss if activation == 'relu' else random.Random(seed).random())")
    with pytest.raises(InputError, match="same scores for FTS"):
        fts_bench.sweep("fts", command=COMMAND, goal="min", step=0.2, quiet=True)


def test_a_number_with_a_comma_is_not_guessed():
    write_script("print('perplexity 1,200.5')")
    with pytest.raises(Incomplete, match=r"1,200\.5 has a comma"):
        compare(score_pattern=r"perplexity (\S+)", goal="min")


def test_an_interval_allows_for_scores_that_are_rounded_too_coarsely():
    write_script("print(round((90.43 if activation == 'good' else 89.53) + 0.02 * seed))")
    low, high = compare(goal="max", seeds=5).comparisons[0].ci
    assert low < 0.9 < high
