"""A table is read as its owner meant it, or the command asks."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import TESTS

import fts_bench
from fts_bench import InputError
from fts_bench.data.choices import Choices
from fts_bench.data.load import load_dataset
from fts_bench.data.prepare import with_validation
from fts_bench.data.readers import delimited

CASES = TESTS / "cases/tables"


def load(data, **choices):
    if isinstance(data, pd.DataFrame):
        data.to_csv("t.csv", index=False)
        data = "t.csv"
    return load_dataset(data, choices=Choices(**choices))


def trees(rows=200, seed=0):
    random = np.random.RandomState(seed)
    numbers = {name: random.randn(rows).round(3) for name in "uv"}
    return pd.DataFrame({**numbers, "label": random.choice(["oak", "elm"], rows)})


def examples(split):
    return {row.tobytes() for row in split.inputs}


@pytest.mark.parametrize(
    ("case", "label", "sizes", "features", "reading"),
    [
        ("numeric_header.csv", "species", (480, 120), 4, "from column 'species'; 4 inputs."),
        ("thousands_spaces.csv", "4", (120, 30), 3, "3 classes from column 4; 3 inputs."),
        ("letter_case.csv", None, (240, 60), 3, "3 classes from column 'label'"),
        ("text_input.csv", None, (24, 6), 4, "3 inputs, 1 of them text."),
        ("name_column.csv", "4", (24, 6), 2, "left out column 1 (row names)."),
        ("gap.csv", "4", (24, 6), 3, "3 classes from column 4; 3 inputs."),
        ("counts_line.csv", "5", (24, 6), 4, "3 classes from column 5; 4 inputs."),
        ("uci_pair", "3", (21, 9), 2, "3 classes from column 3; 2 inputs."),
        ("table.parquet", None, (24, 6), 2, "3 classes from column 'label'; 2 inputs."),
        ("nested_images", None, (10, 2), 16, "3 classes; 4×4 pixels."),
        ("nine_sensors.csv", None, (240, 60), 9, "2 classes from column 'label'; 9 inputs."),
        ("mixed_spaces.data", "1", (64, 16), 3, "3 inputs; left out column 5 (row names)."),
        ("missing_target.csv", None, (62, 15), 2, "left out 3 rows without a target."),
        ("numeric_category.parquet", None, (239, 61), 5, "2 inputs, 1 of them text."),
    ],
)
def test_a_case_is_read(case, label, sizes, features, reading):
    first, cached = load(CASES / case, label=label), load(CASES / case, label=label)
    assert (len(first.train), len(first.test), first.features) == (*sizes, features)
    assert reading in first.reading
    for field in ("reading", "notes", "fingerprint", "is_table", "files"):
        assert getattr(first, field) == getattr(cached, field)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("commented.arff", "ARFF"),
        ("sparse.libsvm", "LIBSVM"),
        ("multi_label.npz", "is multi-label"),
    ],
)
def test_a_case_is_refused(case, message):
    with pytest.raises(InputError, match=message):
        load(CASES / case)


@pytest.mark.parametrize(
    ("case", "epochs", "least"),
    [
        ("few_steps", 385, 100),
        ("small_integers", 385, 100),
        ("heavy_tail", 385, 95),
        ("numeric_header", 625, 95),
    ],
)
def test_a_case_is_learned_in_5000_steps(case, epochs, least):
    options = {"epochs": epochs, "seeds": 1, "jobs": 1, "device": "cpu", "quiet": True}
    if case == "numeric_header":
        options["label_column"] = "species"
    result = fts_bench.compare("fts", "dfnn-5", dataset=CASES / f"{case}.csv", **options)
    assert [run.test_accuracy >= least for run in result.runs] == [True, True]


def test_choices_are_followed_and_are_in_the_caches_key():
    path = CASES / "input_named_class.csv"
    assert load(path, label="Survived").classes == 2 and load(path, label="2").classes == 3
    dropped = load(path, label="1", drop=("age", "4"))
    assert dropped.features == 1 and "columns 'age' and 'fare' (as asked)" in dropped.reading
    path = CASES / "row_numbers.csv"
    assert [load(path, label="4", **{verb: ("1",)}).features for verb in ("drop", "keep")] == [2, 3]


@pytest.mark.parametrize(
    ("data", "choices", "message"),
    [
        ("mnist-5k", {"label": "1"}, "not a table, so --label-column"),
        ("mnist", {"drop": ("1",)}, "not a table, so --drop-column"),
        (CASES / "nested_images", {"keep": ("1",)}, "not a table, so --keep-column"),
        ((np.eye(4), [0, 1, 0, 1]), {"label": "1"}, "labels apart"),
        (trees(), {"drop": ("lable",)}, "Did you mean 'label'"),
        (trees(), {"label": "3", "drop": ("label",)}, "holds the labels"),
        (trees(), {"drop": ("u",), "keep": ("1",)}, "one or the other"),
        (trees(), {"drop": ("u", "v")}, "no column left"),
        (trees(), {"label": "3", "group": "3"}, "--group-column names column 'label', which holds"),
        (trees(), {"group": "u", "keep": ("u",)}, "one or the other"),
        (CASES / "nested_images", {"group": "1"}, "not a table, so --group-column"),
        (trees(), {"image_size": 8}, "--image-size resizes image files"),
        ("mnist-5k", {"image_size": 8}, "--image-size applies only to images of your own"),
    ],
)
def test_choices_that_cannot_apply_are_refused(data, choices, message):
    with pytest.raises(InputError, match=message):
        load(data, **choices)


@pytest.mark.parametrize(
    "numbers",
    [
        np.arange(200)[::-1],
        10**9 + 10 * np.arange(200),
        np.random.RandomState(0).permutation(400)[:200],
    ],
)
def test_what_looks_like_row_numbers_is_asked_about(numbers):
    table = trees().assign(weight=numbers)
    with pytest.raises(InputError, match=r"(?s)--drop-column weight.*--keep-column weight"):
        load(table)
    assert load(table, drop=("weight",)).fingerprint == load(trees()).fingerprint
    assert load(table, keep=("weight",)).features == 3


def test_row_names_and_a_saved_index_are_left_out():
    plain = load(trees()).fingerprint
    assert load(trees().assign(name=[f"tree {n}" for n in range(200)])).fingerprint == plain
    assert load(trees().reset_index()).fingerprint == plain
    trees().to_csv("once.csv")
    pd.read_csv("once.csv").to_csv("twice.csv")
    assert {load(name).fingerprint for name in ("once.csv", "twice.csv")} == {plain}


@pytest.mark.parametrize("heading", ["index", "ID"])
def test_a_measurement_with_fractions_is_kept_under_any_heading(heading):
    assert load(trees().rename(columns={"u": heading})).features == 2


def test_a_measurement_is_kept_though_all_its_values_differ():
    prices = np.random.RandomState(0).randint(10**6, size=200)
    assert len(set(prices)) == 200 and load(trees().assign(price=prices)).features == 3


@pytest.mark.parametrize(
    ("heading", "features"),
    [
        ("amount_paid", 3),
        ("Lipid", 3),
        ("price_index", 3),
        ("user_id", 2),
        ("UserID", 2),
        ("id", 2),
    ],
)
def test_only_the_word_id_heads_row_numbers(heading, features):
    values = np.random.RandomState(0).randint(10**6, size=200)
    assert load(trees().assign(**{heading: values})).features == features


@pytest.mark.parametrize("tick", ["yes", 1])
def test_a_column_of_ticks_and_blanks_is_a_flag(tick):
    table = trees()
    data = load(table.assign(smoker=[tick, None, None, None] * 50))
    assert data.train.inputs[:, 2].sum() + data.test.inputs[:, 2].sum() == 50
    assert "gaps" not in str(data.notes)
    with pytest.raises(InputError, match="'is_oak' merely repeats"):
        load(table.assign(is_oak=table["label"].map({"oak": tick})))


def test_a_rare_word_among_a_few_numbers_is_a_category_unless_it_is_a_slip():
    children = ["0", "1", "2", "0"] * 48
    assert load(trees().assign(children=children + ["3+"] * 8)).features == 2 + 4
    with pytest.raises(InputError, match="'l' is not a number"):
        load(trees().assign(children=children + ["1"] * 7 + ["l"]))


def test_quotes_around_a_heading_are_no_part_of_it():
    assert "from column 'label'" in load(trees().rename(columns="'{}'".format)).reading


@pytest.mark.parametrize(
    "labels", [["oak", None, "elm", "elm"], [0, np.nan, 1, 1], [0.5, None, 1, 2], ["a", "?", *"bb"]]
)
def test_rows_without_a_label_are_left_out_and_counted(labels):
    table = trees().assign(label=labels * 50)
    arrays = table[["u", "v"]].to_numpy(), labels * 50
    without = load(table[table.index % 4 != 1])
    for data in (load(table), load_dataset(table), load(arrays)):
        assert data.fingerprint == without.fingerprint and "50 rows without a" in data.reading


def test_a_word_among_numeric_labels_is_no_class_unless_the_user_says_so():
    table = trees().assign(label=[*(np.arange(199) % 30), "unknown"])
    with pytest.raises(InputError, match=r"'unknown' is not a number.*--task classify"):
        load(table)
    assert load(table, task="classify").classes == 31


def test_a_cut_list_of_classes_says_so():
    assert "and 2 more." in load(trees(240).assign(label=list("abcdefghijkl") * 20)).notes[0]


def test_a_column_that_repeats_the_label_stops_the_command():
    table = trees()
    table["code"] = table["label"].map({"oak": 7, "elm": 3}).mask(table.index % 9 == 0)
    with pytest.raises(InputError, match=r"(?s)'code' merely repeats.*--drop-column code"):
        load(table)
    with pytest.raises(InputError, match="column 3 merely repeats"):
        load((table[["u", "v", "code"]].to_numpy(), table["label"].to_numpy()))
    assert [load(table, **{verb: ("code",)}).features for verb in ("drop", "keep")] == [2, 3]


def test_copies_stay_on_one_side_of_both_splits():
    data = with_validation(load(CASES / "repeated_rows.csv"), 48)
    parts = data.train, data.validation, data.test
    assert [len(part) for part in parts] == [240, 48, 72]
    assert sum(len(examples(part)) for part in parts) == len(set.union(*map(examples, parts))) == 60


def test_copies_among_few_categories_are_natural():
    random = np.random.RandomState(0)
    table = trees().assign(u=random.choice(["a", "b", "c"], 200), v=random.randint(2, size=200))
    data = with_validation(load(table), 40)
    assert (len(data.test), len(data.validation)) == (40, 40)
    assert len(examples(data.train)) == 6 and examples(data.test) <= examples(data.train)


def test_copies_of_training_examples_leave_a_given_test_part():
    trees()[:150].to_csv("train.csv", index=False)
    trees()[120:].to_csv("test.csv", index=False)
    data = load(".")
    assert (len(data.train), len(data.test)) == (150, 50) and "30 test examples" in str(data.notes)
    trees()[:50].to_csv("test.csv", index=False)
    with pytest.raises(InputError, match="Every test example is a copy"):
        load(".")


def test_gaps_and_words_are_fitted_on_the_training_part():
    Path("train.csv").write_text("n,w,label\n1,red,a\n2,red,b\n9,Blue,a\n3,blue,b\n4,red,b\n")
    Path("test.csv").write_text("label,w,n\na,?,NA\nb,green,1000\n")
    data = load(".")
    gap, stranger = sorted(data.test.inputs.tolist())
    assert gap == pytest.approx([(3 - 3.8) / np.std([1, 2, 9, 3, 4]), 0, 1])
    assert stranger == [8, 0, 0] and "Filled 2 gaps" in data.notes[-1]
    assert "Filled 1 gap in column 2" in load(CASES / "gap.csv", label="4").notes[-1]


def test_rarer_words_are_pooled():
    towns = [f"town {n % 70}" for n in range(600)]
    data = load(trees(600).assign(town=towns))
    assert data.features == 2 + 51 and (data.train.inputs[:, 2:].sum(axis=1) == 1).all()


def test_letter_case_tells_apart_only_single_letters():
    assert load(trees().assign(label=["Oak", "oak", "A", "a"] * 50)).classes == 3


@pytest.mark.parametrize("share", [0.002, 0.05, 0.3, 0.7])
@pytest.mark.parametrize("sentinel", [-999, 1e9])
def test_a_sentinel_does_not_crush_its_column(share, sentinel):
    table = trees(1000)
    table.loc[: int(1000 * share), "u"] = sentinel
    scaled = np.unique(load(table).train.inputs[:, 0])
    assert np.subtract(*np.percentile(scaled, [75, 25])) > 0.4 and np.abs(scaled).max() < 4


@pytest.mark.parametrize("style", ["{:,.1f}", "${:,.2f}", "{:.1f} %"])
def test_numbers_are_read_as_spreadsheets_show_them(style):
    table = trees().assign(u=lambda t: (t.u * 2000).round(1))
    assert load(table.assign(u=table.u.map(style.format))).fingerprint == load(table).fingerprint


@pytest.mark.parametrize(
    "show",
    [
        lambda u: f"{u} kg",
        lambda u: f"({-u})" if u < 0 else u,
        lambda u: f"{-u}-" if u < 0 else u,
    ],
)
def test_numbers_in_a_form_that_is_not_read_are_not_left_out_as_names(show):
    with pytest.raises(InputError, match=r"column 'u': .* other characters around its number"):
        load(trees().assign(u=lambda table: table.u.map(show)))


def test_a_header_alone_is_refused():
    with pytest.raises(InputError, match="too few examples"):
        load(trees()[:0])


def test_a_word_among_measurements_is_named_and_not_made_a_category():
    table = trees().astype(str)
    table.loc[5:60, "v"] = "unknown"
    with pytest.raises(InputError, match="line 7, column 'v': 'unknown' is not a number"):
        load(table)
    assert load(table, drop=("v",)).features == 1


@pytest.mark.parametrize("labels", [["oak", "elm"], [0, 1]])
@pytest.mark.parametrize("header", [True, False])
def test_a_bad_cell_does_not_make_the_first_example_a_title(labels, header):
    table = trees().assign(label=labels * 100).astype(str)
    table.loc[0, "u"] = "#DIV/0!"
    table.to_csv("t.csv", index=False, header=header)
    with pytest.raises(InputError, match=f"line {1 + header}.*'#DIV/0!' is not a number"):
        load("t.csv")


@pytest.mark.parametrize("header", [True, False])
def test_a_table_of_words_alone_is_read(header):
    random = np.random.RandomState(0)
    words = {"size": ["s", "m"], "doors": ["2", "3", "4", "5more"], "kind": ["ok", "bad"]}
    table = pd.DataFrame({name: random.choice(cells, 100) for name, cells in words.items()})
    table.to_csv("t.csv", index=False, header=header)
    data = load("t.csv", label="3")
    assert (len(data.train) + len(data.test), data.features, data.classes) == (100, 6, 2)


def passengers(rows, seed):
    random = np.random.RandomState(seed)
    return pd.DataFrame(
        {
            "PassengerId": np.arange(rows) + 1,
            "Survived": random.randint(2, size=rows),
            "Name": [f'Smith, Mr. "Jo" {n}' for n in range(rows)],
            "Sex": random.choice(["male", "female"], rows),
            "Age": np.where(random.rand(rows) < 0.2, np.nan, random.randint(1, 80, rows)),
            "Ticket": [f"{'' if n % 4 else 'PC '}{n}" for n in random.randint(10**5, size=rows)],
            "Fare": random.lognormal(2, 2, rows).round(2),
            "Doors": random.choice(["2", "4", "5more"], rows, p=[0.4, 0.3, 0.3]),
            "Alone": random.rand(rows) < 0.5,
            "Port": random.choice(["S", "C", "Q", None], rows),
        }
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_messy_table_gives_one_result_in_every_form_and_order(seed, monkeypatch):
    table = passengers(150, seed)
    with pytest.raises(InputError, match="--label-column"):
        load(table)
    data = load(table, label="survived")
    assert data.features == 11 and np.isfinite(data.train.inputs).all()
    table = table.sample(frac=1, random_state=seed)
    table.to_parquet("t.parquet")
    table.to_csv("t.csv.gz", sep=";", decimal=",", na_rep="NA")
    table.to_csv("t.tsv", sep="\t", na_rep="?", index=False)
    monkeypatch.setattr(delimited, "_CHUNK_CELLS", 10 + 10 * seed)  # kinds then vary by chunk
    for form in ("t.parquet", "t.csv.gz", "t.tsv"):
        assert load(form, label="survived").fingerprint == data.fingerprint


def test_a_table_and_its_arrays_give_one_result():
    table = trees().assign(n=np.arange(200) % 7)
    arrays = table[["u", "v", "n"]].to_numpy(), table["label"].to_numpy()
    assert load(arrays).fingerprint == load(table).fingerprint


def test_a_parquet_file_that_is_cut_short_is_refused():
    Path("t.parquet").write_bytes((CASES / "table.parquet").read_bytes()[:-50])
    with pytest.raises(InputError, match="cut short"):
        load("t.parquet")


@pytest.mark.parametrize("error", [MemoryError(), pd.errors.ParserError("C error: out of memory")])
def test_running_out_of_memory_is_called_that(error, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(pd, "read_csv", fail)
    with pytest.raises(InputError, match=r"out of memory while reading t\.csv"):
        load(trees(seed=99))


def test_reading_takes_a_few_times_the_files_size(monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK_CELLS", 50_000)
    pixels = np.random.RandomState(0).randint(0, 256, (4_000, 256))
    pd.DataFrame(pixels).add_prefix("pixel").assign(label=np.arange(4_000) % 3).to_csv(
        "big.csv", index=False
    )
    tracemalloc.start()
    try:
        load("big.csv")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * Path("big.csv").stat().st_size


@pytest.mark.parametrize("row", [0, 1, 2999])
def test_one_row_decides_about_a_column_whether_or_not_the_first_look_falls_on_it(row):
    table = trees(3000)
    table["code"] = table["label"].map({"oak": 7, "elm": 3})
    with pytest.raises(InputError, match="merely repeats the label"):
        load(table)
    table.loc[row, "code"] = 5
    assert "left out" not in load(table).reading

    twice = pd.concat([trees(1500).assign(number=np.arange(1500.0))] * 2, ignore_index=True)
    with pytest.raises(InputError, match="--drop-column number"):
        load(twice)
    twice.loc[row, "u"] += 1  # its number now repeats in a row that is no copy
    assert load(twice).features == 3


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("title", ["", "Survey of trees,,,,,\nYear,2024,,,,\n"])
def test_first_examples_with_many_gaps_are_not_taken_for_titles(header, title):
    table = trees()[["label", "u"]]
    table = table.assign(**{f"lag{lag}": table["u"].shift(lag) for lag in range(5, 9)})
    Path("t.csv").write_text(title + table.to_csv(index=False, header=header), newline="")
    data = load("t.csv", label="1")
    assert len(data.train) + len(data.test) == 200
    assert any(note.startswith("Skipped 2 rows") for note in data.notes) == bool(title)


def test_a_heading_may_be_one_of_its_columns_words():
    table = trees().assign(label=[0, 1] * 100, city=["city", "city", "state", "state"] * 50)
    assert "from column 'label'" in load(table).reading


def test_a_validation_part_that_is_not_read_is_protected_too():
    Path("parts").mkdir()
    for seed, name in enumerate(["train", "test", "val"]):
        trees(seed=seed).to_csv(f"parts/{name}.csv", index=False)
    with pytest.raises(InputError, match="would overwrite the data"):
        fts_bench.train(dataset="parts", steps=1, output="parts/val.csv")
