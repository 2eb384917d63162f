"""`judge`: verdicts on a table of runs that were trained elsewhere."""

import hashlib
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import fts_bench
from fts_bench import InputError, Rejected, judge
from fts_bench.cli.commands import app

RELU = [0.52, 0.55, 0.49, 0.58, 0.51]
GELU = [0.41, 0.46, 0.40, 0.45, 0.43]
ROWS = [
    f"{name},{seed},{loss}"
    for name, losses in (("relu", RELU), ("gelu", GELU))
    for seed, loss in enumerate(losses)
]
PAIRED_P = stats.ttest_rel(GELU, RELU).pvalue


def table(rows=ROWS, header="activation,seed,loss"):
    Path("runs.csv").write_text("\n".join([header, *rows]) + "\n", "utf-8")
    return "runs.csv"


def frame():
    return pd.read_csv(table())


def only(result):
    (comparison,) = result.comparisons
    return comparison


def text(result):
    return " ".join(result.to_text().split())


def test_it_agrees_with_scipy_whatever_seeds_are_shared():
    random = np.random.default_rng(0)
    tests_used = set()
    for _ in range(40):
        scores = {}
        for name in ("relu", "mine"):
            seeds = random.choice(12, random.integers(2, 13), replace=False)
            scores[name] = pd.Series(random.normal(0, random.lognormal(), len(seeds)), seeds)
        runs = (
            pd.concat(scores, names=["activation", "seed"])
            .to_frame("psnr")
            .sample(frac=1, random_state=0)
        )
        found = only(judge(runs, goal="max"))
        shared = scores["mine"].index.intersection(scores["relu"].index)
        if found.test == "paired":
            assert 4 * len(shared) > len(runs)
            expected = stats.ttest_rel(scores["mine"][shared], scores["relu"][shared])
        else:
            expected = stats.ttest_ind(scores["mine"], scores["relu"], equal_var=False)
        assert found.p_value == pytest.approx(expected.pvalue)
        assert found.ci == pytest.approx(tuple(expected.confidence_interval()))
        assert found.difference == pytest.approx(np.mean(found.ci))
        tests_used.add(found.test)
    assert tests_used == {"paired", "welch"}


def test_a_missing_hard_seed_does_not_flatter_an_activation():
    rows = [*ROWS[:5], "relu,5,9", *(f"mine,{seed},{loss}" for seed, loss in enumerate(RELU))]
    result = judge(table(rows))
    assert only(result).difference == 0
    assert "uses only the seeds that it shares" in text(result)


def test_without_seeds_it_uses_welch_and_says_so_everywhere():
    result = judge(frame().drop(columns="seed"))
    assert only(result).p_value == pytest.approx(
        stats.ttest_ind(GELU, RELU, equal_var=False).pvalue
    )
    for format in ("table", "markdown", "latex", "html", "json", "csv"):
        assert "welch" in result.to_text(format).lower()
    assert "Welch" in result.methods and "paired" not in result.methods
    document = result.to_json()
    assert document["seeds"] == [] and document["runs"][0]["seed"] is None
    assert document["command"] is None


@pytest.mark.parametrize(
    "content",
    [
        "Results by activation\n\nActivation;Seed;Loss\r\n;;\r\n"
        + "\r\n".join(row.replace(",", ";").replace(".", ",") for row in ROWS),
        "\ufeffactivation\tseed\tloss\n"
        + "\n".join(ROWS).replace(",", "\t").replace("relu", "ReLU", 2),
        "\n".join(["activation,seed,loss", *ROWS[:5], "activation,seed,loss", *ROWS[5:]]),
    ],
    ids=["semicolons", "tabs", "joined"],
)
def test_a_file_as_people_save_it(content):
    Path("runs.txt").write_bytes(content.encode())
    assert only(judge("runs.txt")).p_value == pytest.approx(PAIRED_P)


def test_parquet_and_long_seeds():
    runs = frame()
    runs["seed"] += 2**62  # neighbours there are one and the same float
    runs.to_parquet("runs.parquet")
    assert only(judge("runs.parquet")).p_value == pytest.approx(PAIRED_P)


def test_an_export_from_weights_and_biases():
    header = '"Name","State","Notes","Runtime","name","activation","lr","seed","_step","val/loss"'
    rows = []
    for number, row in enumerate(ROWS):
        name, seed, loss = row.split(",")
        rows.append(
            f'"run-{number}","finished","-","6{number}","x","{name}","0.1","{seed}","9","{loss}"'
        )
    rows += [
        '"early","crashed","-","3","x","gelu","0.1","0","1","2.3"',
        '"late","running","-","3","x","gelu","0.1","5","1","2.1"',
        '"plots","finished","-","3","x","-","","","",""',
    ]
    with pytest.raises(InputError, match="--goal"):
        judge(table(rows, header))
    result = judge("runs.csv", goal="min")
    assert only(result).p_value == pytest.approx(PAIRED_P)
    assert "1 crashed run, 1 running run and 1 row with no activation" in result.conclusion
    assert "look too good" not in result.conclusion  # the crashed seed was run again
    assert [run["line"] for run in result.to_json()["left_out"]] == [12, 13, 14]


def test_exports_from_mlflow():
    runs = frame().set_axis(["params.activation", "params.seed", "metrics.loss"], axis=1)
    runs = runs.assign(status="FINISHED", **{"params.loss": "mse", "params.width": "64"})
    runs.loc[10] = ["gelu", 5, np.nan, "FAILED", "mse", "64"]
    for options in ({}, {"score": "loss"}, {"score": "metrics.loss"}):
        assert only(judge(runs, **options)).p_value == pytest.approx(PAIRED_P)

    # The web page's CSV has no prefixes, and puts a quote before a minus sign.
    rows = ["1.2min,FINISHED,mse," + row.replace(",0.", ",'-0.") for row in ROWS]
    result = judge(table(rows, "Duration,Status,loss,activation,seed,loss"), score="loss")
    assert only(result).verdict == "worse"


@pytest.mark.parametrize("cell", ["nan", "NaN", "-inf", "Infinity", "1.7976931348623157e308"])
def test_a_score_that_is_not_finite_has_diverged(cell):
    assert only(judge(table([*ROWS, f"gelu,7,{cell}"]))).verdict == "diverged"


def test_an_empty_score_is_left_out_and_many_leave_no_verdict():
    result = judge(table([*ROWS, "gelu,5,"]))
    assert only(result).verdict == "better"
    assert "Some runs of gelu ended without a score" in result.to_text("latex")
    assert "Left out line 12 (gelu, no score)" in text(result)
    with pytest.raises(Rejected, match="runs are missing") as rejection:
        judge(table([*ROWS, "gelu,5,", "gelu,6,-"]), fail_on="worse")
    assert only(rejection.value.result).verdict == "runs missing"


def test_a_row_of_means_is_not_a_run():
    result = judge(table([*ROWS, "gelu,,0.43", "Total,,4.8"]))
    assert only(result).p_value == pytest.approx(PAIRED_P)


def test_several_tasks_and_baselines_with_an_activation_missing_on_one():
    mine = frame().query("activation == 'gelu'").assign(activation="mine", loss=np.array(RELU) / 2)
    runs = pd.concat([frame().assign(dataset="a"), mine.assign(dataset="a")])
    runs = pd.concat([runs, frame().assign(dataset="b", seed=range(10))])
    result = judge(runs, details=True, output=["out.html", "out.tex", "out.csv"], plot="out.svg")
    verdicts = {candidate.activation: candidate.verdict for candidate in result.overall}
    assert verdicts == {"gelu": "better", "mine": "inconclusive"}
    assert "No run of mine can be judged on b" in result.conclusion
    assert "better on a, but runs are missing to test it on b" in result.conclusion
    assert "failed" not in text(result)
    picked = judge(runs, "MINE", baseline=["ReLU", "gelu"], margin=0.01)
    assert [against.baseline for against in picked.overall[0].against] == ["relu", "gelu"]


def test_a_setting_that_differs_is_named():
    runs = frame().assign(lr=[0.1] * 5 + [0.01] * 5, batch_size=[32, 64] * 5)
    conclusion = judge(runs).conclusion
    assert "lr (0.1 for relu, 0.01 for gelu)" in conclusion
    assert "one activation differ in batch_size" in conclusion


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("data", ["easy", "easy", "hard", "hard", "hard"] + ["easy"] * 5),
        ("noise", [0.1] * 4 + [0.2] * 5 + [0.1]),
        ("n_embd", [128] * 5 + [256] * 5),
        ("Group", ["small"] * 5 + ["big"] * 5),
        ("_step", [*range(1000, 1005), *range(5000, 5005)]),
        ("n_params", [1e6] * 5 + [2e6] * 5),
    ],
)
def test_unequal_training_is_refused_until_the_user_answers(heading, values):
    runs = frame().assign(**{heading: values})
    with pytest.raises(InputError, match=f"differ in {heading} .*--ignore-column {heading}"):
        judge(runs)
    result = judge(runs, ignore_column=heading)
    assert only(result).p_value == pytest.approx(PAIRED_P)
    assert f"{heading} were declared irrelevant" in result.conclusion


def test_results_and_bookkeeping_may_differ():
    runs = frame().assign(
        Group=["gpt_relu"] * 5 + ["gpt_gelu"] * 5,
        hostname=["a"] * 5 + ["b"] * 5,
        train_acc=[0.99] * 5 + [1.0] * 5,
        best_epoch=[3] * 5 + [9] * 5,
        epoch=[11, 14, 12, 12, 11, 12, 15, 15, 12, 13],
        n_params=[1000] * 5 + [1004] * 5,
        sharpness=np.arange(10) / 7,
        beta=[""] * 5 + ["1"] * 5,
    )
    assert only(judge(runs, score="loss")).p_value == pytest.approx(PAIRED_P)


def test_a_column_can_be_made_a_task():
    hard = frame().query("activation == 'relu'").assign(data="hard", seed=range(5, 10), loss=RELU)
    pd.concat([frame().assign(data="easy"), hard]).to_csv("runs.csv", index=False)
    with pytest.raises(InputError, match="--task-column data"):
        judge("runs.csv")
    result = judge("runs.csv", task_column="data")
    assert [task.label for task in result.study.tasks] == ["data=easy", "data=hard"]
    assert result.overall[0].verdict == "inconclusive"
    assert "--task-column data" in result.to_json()["command"]


def test_without_seeds_a_run_counts_once():
    runs = frame().rename(columns={"seed": "ID"}).assign(Name="same")
    assert "variation between runs" in text(judge(runs))
    for repeated, message in [
        (pd.concat([runs, runs]), "The run '0' is twice"),
        (runs.drop(columns="ID"), "The run 'same' is twice.*--ignore-column Name"),
        (pd.concat([runs, runs])[["activation", "loss"]], "the same row twice"),
        (frame().rename(columns={"seed": "iter"}), "one run's log"),
    ]:
        with pytest.raises(InputError, match=message):
            judge(repeated)


def test_fractions_beside_percentages_are_refused():
    runs = frame().assign(loss=[*RELU, *(100 * value for value in GELU)])
    assert only(judge(runs)).verdict == "worse"
    for name in ("accuracy", "quality"):
        with pytest.raises(InputError, match="mix fractions with percentages"):
            judge(runs.rename(columns={"loss": name}), goal="max")


@pytest.mark.parametrize("name", ["silu", "SwiGLU", "nn.GELU()", "Leaky ReLU", "gated(silu)"])
def test_an_existing_activation_is_known_by_any_of_its_names(name):
    assert "†" not in text(judge(frame().replace("gelu", name))).partition("* best")[0]
    assert "†" in text(judge(frame().replace("gelu", "mine"))).partition("* best")[0]


def test_our_own_rows_round_trip():
    first = judge(table([*ROWS, "gelu,5,", "mish,0,nan"], "activation,seed,psnr"), goal="max")
    trained = fts_bench.compare(
        "gelu", "8", seeds=2, epochs=1, engine="reference", jobs=1, quiet=True
    )
    for original in (first, trained):
        pd.DataFrame(original.run_rows()).to_csv("again.csv")
        again = judge("again.csv")
        differences = [[test.difference for test in one.comparisons] for one in (again, original)]
        assert differences[0] == pytest.approx(differences[1])
        assert again.study.metrics[0].direction == 1
        assert len(again.run_rows()) == len(original.run_rows())


@pytest.mark.parametrize(
    ("header", "rows", "options", "message"),
    [
        ("activation,seed,psnr", ROWS, {}, "Add --goal min or --goal max"),
        ("activation,seed,loss", ROWS[5:], {}, "which has gelu.*--baseline gelu"),
        ("activation,seed,loss", ROWS, {"activation": "mish"}, "no runs of mish"),
        ("activation,seed,loss", ROWS[:5], {}, "needs an activation to judge"),
        ("activation,seed,loss", ROWS, {"score": "acc"}, "Give one of 'loss'"),
        ("activation,seed,loss", ROWS, {"task_column": "data"}, "no such column"),
        ("activation,seed,loss", ROWS, {"ignore_column": "seed"}, "already gives each run's seed"),
        ("act_fn,seed,loss", ROWS, {}, "--activation-column act_fn"),
        ("activation,random_seed,loss", ROWS, {}, "--seed-column random_seed"),
        ("activation,seed,loss,acc", [f"{row},1" for row in ROWS], {}, "--score acc"),
        ("activation,seed,loss", [*ROWS, "ReLU,1,0.5"], {}, "seed 1 twice.*lines 3 and 12"),
        ("activation,seed,loss,lr", ["relu,0,1,0.1", "relu,0,2,0.3"], {}, r"lr \(0.1 and 0.3\)"),
        ("activation,seed,loss", [*ROWS, "relu,7,o.5"], {}, "line 12.*'o.5' is not a number"),
        ("activation,seed,loss", [*ROWS, "relu,mean,1"], {}, "'mean' is not a whole number"),
        ("activation,seed,loss", [*ROWS, "relu,7"], {}, "line 12 should have 3 cells"),
        ("activation,seed,loss,state", ["relu,0,1,odd"], {}, "'odd' is not a known state"),
        ("activation,seed,loss", [], {}, "no runs in"),
        ("activation,seed,loss", ["relu,0,1", "gelu,1,2"], {"fail_on": "worse"}, "one run of each"),
        ("activation,seed,loss", ROWS, {"output": "./runs.csv"}, "would overwrite the table"),
        ("activation,seed,loss", ["relu,0,1"] * 100_001, {}, "more than 100,000 rows"),
    ],
)
def test_bad_input_names_the_cause(header, rows, options, message):
    with pytest.raises(InputError, match=message):
        judge(table(rows, header), **options)


def test_columns_with_other_names():
    result = judge(table(header="fn,trial,loss"), activation_column="fn", seed_column="Trial")
    assert only(result).p_value == pytest.approx(PAIRED_P)
    with pytest.raises(InputError, match="would overwrite"):
        result.save("runs.csv")


def test_the_command_reruns_and_needs_neither_torch_nor_a_store():
    code = (
        "import sys, fts_bench\n"
        f"print(fts_bench.judge({table()!r}, 'gelu', margin=0.5).to_text('json'))\n"
        "assert 'torch' not in sys.modules"
    )
    document = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    checksum = hashlib.sha256(Path("runs.csv").read_bytes()).hexdigest()
    assert document["code_sha256"] == {"runs.csv": checksum}
    rerun = CliRunner().invoke(app, [*shlex.split(document["command"])[1:], "--format", "json"])
    assert json.loads(rerun.stdout) == document
    assert [path.name for path in Path().iterdir()] == ["runs.csv"]


def test_a_gain_that_fades_with_size_is_said_to():
    faded = frame().assign(loss=RELU + [value + 1e-3 * (-1) ** i for i, value in enumerate(RELU)])
    sizes = [faded.assign(model="gpt-1B"), faded.assign(model="gpt-100M")]
    runs = pd.concat([*sizes, frame().assign(model="gpt-10M")])
    conclusion = judge(runs, margin=0.01).conclusion
    assert "It is equivalent on gpt-1B and gpt-100M." in conclusion
    assert "On the largest size, gpt-1B, it is equivalent to relu." in conclusion
