"""Where a table is ambiguous or spoiled, one message asks about everything."""

import shlex

import numpy as np
import pandas as pd
import pytest
from support import TESTS
from typer.testing import CliRunner

import fts_bench
from fts_bench import InputError
from fts_bench.cli.commands import app
from fts_bench.data.choices import Choices
from fts_bench.data.load import load_dataset
from fts_bench.data.prepare import with_validation

CASES = TESTS / "cases/tables"


def load(data, **choices):
    return load_dataset(data, choices=Choices(**choices))


def message(data, **choices):
    with pytest.raises(InputError) as caught:
        load(data, **choices)
    return str(caught.value)


def answers(text):
    """For each question, the options of each answer."""
    questions = text.split("\n\n")[1:]
    return [[line.split("add: ")[1] for line in each.splitlines()[1:]] for each in questions]


def measurements(rows=300, seed=0, names="abc"):
    random = np.random.RandomState(seed)
    table = pd.DataFrame({name: random.randn(rows).round(3) for name in names})
    return table.assign(target=(np.sin(table[names[0]]) + 0.3 * random.randn(rows)).round(3))


def visits(patients=40, each=8, seed=0):
    """The target is only the patient's own level."""
    random = np.random.RandomState(seed)
    patient = np.repeat(np.arange(patients), each)
    table = measurements(len(patient), seed).assign(patient=patient)
    return table.assign(target=random.randn(patients)[patient] + 0.1 * random.randn(len(patient)))


@pytest.mark.parametrize(
    ("case", "choices", "offered"),
    [
        ("guessed_label.csv", {}, "--label-column sale_price --task regress"),
        ("input_named_class.csv", {}, "--label-column survived"),
        ("text_input_taken_as_label.csv", {}, "--label-column sold"),
        ("even_steps.csv", {}, "--keep-column dose_mg"),
        ("even_steps.csv", {}, "--drop-column dose_mg"),
        ("count_target.csv", {}, "--task regress"),
        ("whole_number_target.csv", {"label": "target"}, "--task classify"),
        ("gap_code_target.csv", {}, "--keep-column target"),
        ("groups.csv", {}, "--group-column patient_id"),
        (
            "sum_leak.csv",
            {"label": "visitors", "task": "regress"},
            "--keep-column children --keep-column adults",
        ),
    ],
)
def test_a_case_raises_one_question(case, choices, offered):
    (options,) = answers(message(CASES / case, **choices))
    assert offered in options


def test_the_cases_are_read_once_they_are_answered_or_mended():
    assert "the target is -999" in message(CASES / "gap_code_target.csv")
    assert load(CASES / "gap_code_removed.csv").task == "regress"
    assert load(CASES / "gap_code_target.csv", keep=("target",)).task == "regress"
    assert load(CASES / "smooth_signal.csv", task="regress", keep=("time",)).features == 1
    kept = load(CASES / "sum_leak.csv", label="visitors", task="regress", keep=("3", "4"))
    assert kept.features == 4


@pytest.mark.parametrize("which", [0, -1], ids=["first answers", "last answers"])
@pytest.mark.parametrize("heading", ["target", "total $(cost)"])
def test_one_rerun_with_the_printed_options_is_enough(which, heading):
    random, table = np.random.RandomState(0), visits()
    parts = {"[b]part one": (100 * table.target).round(), "it's two": random.randint(9, size=320)}
    table = table.drop(columns="target").assign(
        b=table.b.astype(object).mask(table.index == 7, "broken"),
        serial=random.permutation(320),
        **parts,
        **{heading: sum(parts.values())},
    )
    table.to_csv("t.csv", index=False)
    words = ["train", "-a", "relu", "-m", "4", "--steps", "2", "-j", "1", "--dataset", "t.csv"]
    first = CliRunner().invoke(app, words)
    assert first.exit_code == 2 and "In Python" not in first.stderr
    label_or_task, *others = answers(first.stderr.strip())
    assert len(others) == 4  # the word, the row numbers, the sum and the patients
    options = " ".join([label_or_task[0], *(each[which] for each in others)])
    second = CliRunner().invoke(app, [*words, *shlex.split(options)])
    assert second.exit_code == 0, second.stderr


def test_python_is_told_the_keywords():
    with pytest.raises(InputError, match="label_column='sale_price', task='regress'"):
        fts_bench.train(dataset=pd.read_csv(CASES / "guessed_label.csv"))


@pytest.mark.parametrize("heading", ["class", "y", "category", "species"])
def test_a_heading_that_an_input_may_have_is_only_suggested(heading):
    table = measurements().drop(columns="target")
    table.insert(3 if heading == "species" else 1, heading, ["oak", "elm"] * 150)
    assert answers(message(table))[0][0] == f"--label-column {heading}"


def test_two_sure_headings_are_asked_about():
    table = measurements().assign(label=[0, 1] * 150)
    assert answers(message(table)) == [["--label-column target", "--label-column label"]]


@pytest.mark.parametrize(
    ("heading", "values", "classes"),
    [
        ("target", range(10), 10),
        ("target", range(1, 11), 10),
        ("target", range(11), None),
        ("target", range(3, 9), None),
        ("target", [0, 1, 5], None),
        ("label", range(5, 45), 40),
        ("Class", [-1, 1], 2),
    ],
)
def test_when_whole_numbers_are_classes(heading, values, classes):
    labels = pd.Series(np.resize(list(values), 300), name=heading)
    inputs = measurements().drop(columns="target")
    forms = [(inputs.join(labels), {"label": heading}), ((inputs, labels), {})]
    for data, choices in forms:
        if classes:
            assert load(data, **choices).classes == classes
        else:
            assert sorted(*answers(message(data, **choices))) == [
                "--task classify",
                "--task regress",
            ]


def test_labels_that_are_declared_as_classes_need_no_option():
    inputs, labels = measurements().to_numpy(), np.arange(300) % 30
    assert "--task" in message((inputs, labels.astype(object)))
    for declared in (np.eye(30)[labels], pd.Series(labels, dtype="category"), labels.astype(str)):
        assert load((inputs, declared)).classes == 30


@pytest.mark.parametrize("seed", range(8))
def test_any_exact_sum_is_named_among_correlated_inputs_with_gaps(seed):
    random = np.random.RandomState(seed)
    rows, width = [(200, 6), (3000, 40), (150, 400), (80, 12)][seed % 4]
    values = random.randn(rows, width) + random.randn(rows, 1)
    table = pd.DataFrame(values * random.lognormal(size=width)).add_prefix("x")
    terms = sorted(random.choice(width, random.randint(2, 5), replace=False))
    weights = random.uniform(1, 3, len(terms)) * random.choice([-1, 1], len(terms))
    table["target"] = (values[:, terms] @ weights + 7).round(4)
    table.iloc[random.rand(rows) < 0.1, [terms[0], 0]] = np.nan
    dropping = " ".join(f"--drop-column x{term}" for term in terms)
    assert answers(message(table))[0][0] == dropping
    noisy = table.assign(target=table.target + 0.01 * table.target.std() * random.randn(rows))
    assert load(noisy).task == "regress"


def test_a_linear_problem_is_fair_with_all_its_inputs_or_without_headings():
    table = measurements()
    assert load(table.assign(target=table.a + table.b - 2 * table.c)).features == 3
    x, y = table[["a", "b", "c"]].to_numpy(), (table.a + table.b).to_numpy()
    assert load((x, y)).features == load(pd.DataFrame(x).assign(target=y)).features == 3


@pytest.mark.parametrize("codes", [[-999], [9999], [-99.99], [-999, 999], [998, 999]])
def test_a_code_for_a_missing_target_is_named(codes):
    table = measurements()
    table.loc[:11, "target"] = np.resize(codes, 12)
    found = f"In 12 rows of column 'target', the target is {' or '.join(map(str, codes))},"
    assert found in message(table)
    images = np.random.RandomState(0).randint(0, 256, (300, 4, 4)), table.target.to_numpy()
    assert answers(message(images)) == [["--keep-column y"]]
    assert load(images, keep=("y",)).task == "regress"


def test_zeros_and_a_cap_are_no_codes():
    table = measurements()
    assert load(table.assign(target=(table.target + 100).mask(table.index < 50, 0))).features == 3
    assert load(table.assign(target=table.target.clip(upper=0.8))).features == 3


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("task", ["regress", "classify"])
def test_patients_are_noticed_and_then_stay_on_one_side_of_every_split(seed, task):
    patients, each = [(20, 20), (40, 8), (150, 2)][seed % 3]
    table = visits(patients, each, seed).assign(a=lambda t: t.patient + 0.5)  # shows the patient
    if task == "classify":
        table["target"] = table.groupby("patient").target.transform("mean") > 0
    if seed % 2:
        table["patient"] = [f"P{number:03}" for number in table.patient]
    assert answers(message(table))[0][0] == "--group-column patient"

    data = with_validation(load(table, group="patient"), 50)
    parts = data.train, data.validation, data.test
    seen = [set(part.inputs[:, 0]) for part in parts]
    assert data.features == 3 and sum(map(len, seen)) == len(set.union(*seen)) == patients
    assert [len(set(part.groups)) for part in parts] == list(map(len, seen))
    shuffled = load(table.sample(frac=1, random_state=seed), group="patient")
    assert with_validation(shuffled, 50).fingerprint == data.fingerprint


def test_a_few_groups_are_enough_to_split():
    table = visits(patients=4, each=60)
    for target in (table.target, np.arange(240) % 7):
        data = load(table.assign(target=target), group="patient")
        assert (len(data.train), len(data.test)) == (180, 60)
    assert "too few groups" in message(table.assign(patient=1), group="patient")


def test_a_given_test_part_loses_the_patients_that_train():
    table = visits()
    train, apart, overlapping = table[:240], table[240:], table[220:].assign(c=0.5)
    assert len(load((train, apart)).test) == 80
    assert "--group-column patient" in message((train, overlapping))
    data = load((train, overlapping), group="patient")
    assert len(data.test) == 80 and "Left out 20 test examples" in str(data.notes)


@pytest.mark.parametrize("seed", range(10))
def test_ordinary_whole_numbers_and_words_are_no_groups(seed):
    random = np.random.RandomState(seed)
    rows = [60, 300, 3000][seed % 3]
    table = pd.DataFrame(random.randint(20, 50, (rows, 30))).add_prefix("n")
    table["town"] = [f"town {number}" for number in random.randint(25, size=rows)]
    effect = table.town.map(dict(zip(sorted(set(table.town)), random.randn(25), strict=False)))
    targets = [
        np.sin(table.n0 / 3),  # exact, but smooth
        table.n0 > 35,
        random.lognormal(0, 1.5, rows),
        random.rand(rows) < 0.1,
        effect + 1.5 * random.randn(rows),
    ]
    for target in targets:
        assert load(table.assign(target=target), keep=("target",)).is_table
    repeated = pd.concat([table.assign(target=random.randn(rows))[:50]] * 4)
    assert load(repeated).is_table


def test_noise_is_not_learned_once_the_patients_are_kept_apart():
    options = {"group_column": "patient_id", "lr": 0.01, "steps": 1000, "seeds": 3, "jobs": 1}
    result = fts_bench.compare("gelu", "32-32", dataset=CASES / "groups.csv", **options, quiet=True)
    assert [row.verdict for row in result.comparisons] == ["not learned"]
    assert len(set(result.study.tasks[0].data.test.groups)) == 4


def test_a_categorical_label_holds_classes_even_with_fractions():
    table = measurements().assign(target=pd.Categorical([0.5, 1, 1.5] * 100))
    assert load(table).classes == load((table[["a", "b"]], table["target"])).classes == 3
    assert load(table, task="regress").task == "regress"


def test_a_code_among_numbered_classes_is_shown():
    table = measurements().drop(columns="target").assign(label=[-1, 0, 0, 1, 1] * 60)
    assert "The classes, the rarest first: -1 (60), 0 (120), 1 (120)." in load(table).notes


def test_dropping_the_column_of_groups_leaves_a_note():
    def warns(table, column):
        return any("--group-column" in note for note in load(table, drop=(column,)).notes)

    assert warns(visits(), "patient")
    assert not warns(visits().assign(target=measurements(320)["target"]), "patient")
    species = visits().drop(columns="target").assign(label=lambda table: table["patient"])
    assert not warns(species, "patient")


def test_dropping_the_only_input_is_not_offered():
    series = measurements()[["target"]].assign(year=range(1700, 2000))
    assert answers(message(series)) == [["--keep-column year"]]


def test_a_class_for_each_row_points_to_regression():
    table = measurements().drop(columns="target").assign(label=range(300))
    assert "--task regress" in message(table)


def test_a_mostly_empty_column_is_not_suggested_as_the_label():
    comments = ["checked", "lost", *[None] * 8] * 30
    table = measurements().rename(columns={"target": "mass"}).assign(comments=comments)
    assert answers(message(table))[0][0] == "--label-column mass"
