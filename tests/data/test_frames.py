"""A pandas frame gives what the same table gives from a file, or as arrays."""

import numpy as np
import pandas as pd
import pytest

import fts_bench
from fts_bench import InputError
from fts_bench.data.choices import Choices
from fts_bench.data.load import load_dataset


def load(data, **choices):
    return load_dataset(data, choices=Choices(**choices))


def passengers(rows=200, seed=0):
    random = np.random.RandomState(seed)
    ages = pd.Series(random.randint(1, 80, rows), dtype="Int64")
    return pd.DataFrame(
        {
            "id": random.choice(10**6, rows, replace=False),
            "age": ages.mask(random.rand(rows) < 0.1),
            "fare": random.exponential(30, rows).round(2),
            "port": pd.Categorical(random.choice(["Cork", "Brest", None], rows)),
            "alone": random.rand(rows) < 0.5,
            "label": random.choice(["lived", "died"], rows),
        }
    )


def apart(frame):
    return frame.drop(columns="label"), frame.label


@pytest.mark.parametrize("seed", range(3))
def test_a_frame_is_the_table_that_its_file_is(seed):
    frame = passengers(seed=seed)
    frame.to_csv("t.csv", index=False)
    from_file, shuffled = load("t.csv"), frame.sample(frac=1, random_state=seed)
    assert "1 of them text; left out column 'id'" in from_file.reading
    assert load(shuffled).reading == from_file.reading
    assert {load(each).fingerprint for each in (shuffled, apart(shuffled))} == {
        from_file.fingerprint
    }


def test_numbers_in_a_frame_are_those_of_its_array():
    x = np.random.RandomState(0).randn(100, 3)
    y = np.eye(2)[(x[:, 0] > 0).astype(int)]
    frames = pd.DataFrame(x), pd.DataFrame(y)
    assert load(frames).fingerprint == load((x, y)).fingerprint
    # A number is first of all a heading, as it is to pandas.
    assert load(frames, drop=("1",)).fingerprint == load((x[:, [0, 2]], y)).fingerprint


@pytest.mark.parametrize("names", [["site", None], ["site", "sample"]])
def test_an_index_is_no_input_unless_it_is_kept(names):
    plain = passengers().sort_values("label")  # so that sparse row numbers would give it away
    rows = np.sort(np.random.RandomState(0).choice(10**6, len(plain), replace=False))
    frame = plain.set_axis(pd.MultiIndex.from_arrays([rows % 3, rows], names=names))
    frame.to_parquet("t.parquet")
    prints = {load(each).fingerprint for each in (frame, apart(frame), "t.parquet")}
    assert prints == {load(plain).fingerprint} and "(the index)" in load(frame).reading
    assert load(frame, keep=("site",)).features == load(plain).features + 1


def test_what_only_pandas_has():
    frame = passengers()
    usual = load(frame).fingerprint
    assert load((apart(frame)[0], frame.label.set_axis(frame.id))).fingerprint == usual
    assert load(frame.rename(columns={"id": "__index_level_0__"})).fingerprint == usual
    assert load(frame.set_index("label")).fingerprint == usual
    assert load(frame.set_index("id", drop=False)).fingerprint == usual
    assert load(frame.assign(age=pd.to_timedelta(frame.age, "s"))).fingerprint == usual
    assert load(frame.set_axis([(name, "") for name in frame], axis=1)).fingerprint == usual
    assert load(frame.assign(label=[*frame.label[1:], "live"])).classes == 3  # no file cut short


def test_a_categorical_of_numbers_is_one_hot_unless_it_is_ordered():
    frame = passengers()
    codes = np.random.RandomState(0).choice([1001, 400638130, 400638131, 400638132], len(frame))

    def with_codes(codes):
        return load(frame.assign(district=codes)).fingerprint

    assert with_codes(pd.Categorical(codes)) == with_codes([f"D{code}" for code in codes])
    assert with_codes(pd.Categorical(codes, ordered=True)) == with_codes(codes)
    assert with_codes(codes) != with_codes(pd.Categorical(codes))


@pytest.mark.parametrize(
    ("data", "column", "cause"),
    [
        (lambda x, kind: (x, np.log(x.fare + 1)), "fare", "has the label's name"),
        (lambda x, kind: (x, (x.fare > 20).rename(" Fare")), "fare", "has the label's name"),
        (lambda x, kind: (x.assign(a=kind == "a"), pd.get_dummies(kind)), "a", "label's name"),
        (lambda x, kind: (x.assign(label_b=kind == "b"), kind), "label_b", "one-hot column"),
        (lambda x, kind: x.assign(label_b=kind == "b", label=kind), "label_b", "one-hot column"),
    ],
)
def test_a_column_that_its_name_ties_to_the_label_is_refused(data, column, cause):
    x = passengers()[["age", "fare"]]
    given = data(x, pd.Series(np.random.RandomState(0).choice([*"abc"], len(x)), name="label"))
    with pytest.raises(
        InputError, match=f"(?s)column '{column}' .*{cause}.*--keep-column {column}"
    ):
        load(given)
    assert load(given, keep=(column,)).features == load(given, drop=(column,)).features + 1


def test_neither_a_like_name_nor_marking_a_class_is_a_leak_by_itself():
    x = passengers()[["age", "alone"]].rename(columns={"alone": "label_colour"})
    kind = pd.Series(np.random.RandomState(0).choice([*"abc"], len(x)), name="label")
    assert load((x.assign(feathers=kind == "b"), kind)).features == 3
    assert load((x.set_axis([0, 1], axis=1), kind.rename(0))).features == 2
    assert load((x.set_axis(["0", "1"], axis=1), kind.rename("0"))).features == 2
    assert load((x.assign(labelled=kind == "b"), kind)).features == 3
    assert (
        load((x.assign(label_age=x.age.clip(upper=60).mask(kind == "b", 99)), kind)).features == 3
    )


@pytest.mark.parametrize("names", [{}, {"age": 0, "fare": 1, "port": 2, "alone": 3}])
def test_the_test_parts_columns_are_found_by_name(names):
    train, test = (passengers(*each).rename(columns=names) for each in ((200, 0), (60, 1)))
    turned = test[test.columns[::-1]].rename(columns={"fare": "FARE"})
    forms = (apart(train), apart(test)), (apart(train), apart(turned)), (train, turned)
    sets = list(map(load, forms))
    assert {(data.fingerprint, len(data.test)) for data in sets} == {(sets[0].fingerprint, 60)}


def test_a_study_takes_a_frame_and_the_names_of_its_columns():
    frame = passengers().rename(columns={"label": "fate"})
    choices = {"label_column": "fate", "drop_column": "fare"}
    result = fts_bench.train("gelu", "8", dataset=frame, **choices, steps=5, quiet=True)
    assert "2 classes from column 'fate'" in str(result) and "'fare' (as asked)" in result.setting()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda t: t[:0], "no examples"),
        (lambda t: pd.DataFrame(index=t.index), "no examples"),
        (lambda t: t.rename(columns={"age": "fare"}), "two columns of one name"),
        (lambda t: t.assign(age=[[1, 2]] * len(t)), "lists or records in column 'age'"),
        (lambda t: (t, t.label), "merely repeats the label"),
        (lambda t: (apart(t)[0], t.label[1:]), "200 examples but 199 labels"),
        (lambda t: (apart(t), apart(t.drop(columns="port"))), r"\(test\) lacks column 'port'"),
        (lambda t: (apart(t)[0], t.label[::-1]), "another for its labels"),
        (lambda t: (apart(t)[0].drop(0), t.label.drop(9)), "another for its labels"),
        (lambda t: (apart(t), (apart(t)[0].to_numpy(), t.label)), "Give both as frames"),
        (lambda t: (t, t.assign(fare=np.nan)), "lacks column 'fare'"),
        (
            lambda t: t.rename(columns={"label": "fate"})[["fate", "fare", "port"]].set_index(
                "fate"
            ),
            "Which column holds the labels",
        ),
        (lambda t: (apart(t)[0], pd.to_datetime([None] * 200)), "No example .* has a label"),
        (
            lambda t: (
                (apart(t)[0], pd.get_dummies(t.label)),
                (apart(t)[0], pd.get_dummies(t.label)[["lived", "died"]]),
            ),
            "one-hot labels .* differ",
        ),
        (lambda t: (t[:150], t[150:], t.label[:150], t.label[150:]), "train_test_split's order"),
        (lambda t: (apart(t), apart(t[:0])), r"\(test\) has no examples"),
        (lambda t: (t[:150], t[150:].drop(columns="age")), r"\(test\) lacks column 'age'"),
        (
            lambda t: tuple(
                apart(each.rename(columns={"age": "fare"})) for each in (t, t[t.columns[::-1]])
            ),
            "two columns of one name",
        ),
    ],
    ids=range(18),
)
def test_a_bad_frame_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        load(data(passengers()))


def test_masked_values_are_gaps():
    random = np.random.RandomState(0)
    x, y = random.randn(100, 3), random.randint(2, size=100)
    x[:10, 0], y[-5:] = -999, -999
    masked = load_dataset((np.ma.masked_equal(x, -999), np.ma.masked_equal(y, -999)))
    gaps = load_dataset((np.where(x == -999, np.nan, x), np.where(y == -999, np.nan, y)))
    assert masked.fingerprint == gaps.fingerprint
