"""A table gives one result however it was saved."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import TESTS

from fts_bench import InputError
from fts_bench.data.choices import Choices
from fts_bench.data.load import load_dataset

CASES = TESTS / "cases/tables"


def trees(rows=80):
    random = np.random.RandomState(0)
    return pd.DataFrame(
        {
            "Größe": random.randn(rows).round(3),
            "zone": random.choice([10, 20, 35], rows),
            "town": random.choice(["Köln", "São Paulo", None], rows),
            "label": random.choice(["chêne", "orme"], rows),
        }
    )


def test_the_windows_table_and_the_workbook_are_one_table():
    table = pd.read_csv(CASES / "windows_table.csv", encoding="cp1252")
    for case in ("windows_table.csv", "workbook.xlsx"):
        assert load_dataset(CASES / case).fingerprint == load_dataset(table).fingerprint
        assert load_dataset(CASES / case, choices=Choices(drop=("größe",))).features == 1


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize(
    ("name", "separator"), [("t.csv", ";"), ("t.txt", "\t"), ("t.csv.gz", ",")]
)
def test_each_encoding_is_read(encoding, name, separator):
    trees().to_csv(name, sep=separator, encoding=encoding, index=False)
    data, plain = load_dataset(name), load_dataset(trees())
    assert (data.fingerprint, data.notes) == (plain.fingerprint, plain.notes)


def test_a_file_that_is_not_text_is_refused_without_other_noise(capfd):
    Path("t.csv").write_bytes(np.random.RandomState(0).bytes(5000))
    with pytest.raises(InputError, match="not text in UTF-8, UTF-16 or Windows-1252"):
        load_dataset("t.csv")
    assert not capfd.readouterr().err


def test_a_workbook_may_have_a_title_margins_and_a_sheet_of_notes():
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame(["Measured in spring."]).to_excel(book, sheet_name="Notes", index=False)
        trees().to_excel(book, sheet_name="Trees", startrow=3, startcol=1, index=False)
        book.sheets["Trees"]["A1"] = "Our trees"
    assert load_dataset("t.xlsx").fingerprint == load_dataset(trees()).fingerprint


def test_a_folder_may_have_a_workbook_for_each_part():
    parts = trees()[:60], trees()[60:]
    for name, part in zip(("train.xlsx", "test.xlsx"), parts, strict=True):
        part.to_excel(name, index=False)
    Path("~$train.xlsx").write_text("Excel's lock")
    assert load_dataset(".").fingerprint == load_dataset(parts).fingerprint


def test_a_workbook_with_two_tables_or_with_damage_is_refused():
    with pd.ExcelWriter("t.xlsx") as book:
        for name in ("2023", "2024"):
            trees().to_excel(book, sheet_name=name, index=False)
    with pytest.raises(InputError, match="the sheets '2023' and '2024'"):
        load_dataset("t.xlsx")
    whole = Path("t.xlsx").read_bytes()
    for content in (whole[:-100], whole[:50], b"", b"a,b\n1,2\n"):
        Path("t.xlsx").write_bytes(content)
        with pytest.raises(InputError, match=r"t\.xlsx cannot be read as a workbook"):
            load_dataset("t.xlsx")


def test_spaces_within_a_number_or_a_name_do_not_split_a_file_with_tabs():
    table = trees().assign(zone=lambda t: 1000 * t.zone, town="Route 66", label=["a", "b"] * 40)
    shown = table.assign(zone=[f"{zone:,}".replace(",", " ") for zone in table.zone])
    shown.to_csv("t.tsv", sep="\t", index=False)
    assert load_dataset("t.tsv").fingerprint == load_dataset(table).fingerprint


def in_arrow(column):
    return pd.Series(pd.arrays.ArrowExtensionArray(column))


@pytest.mark.parametrize("name", ["zone", "town", "label"])
def test_categories_are_the_same_from_pandas_arrow_and_parquet(name):
    categorical = trees().astype({name: "category"})
    dictionary = trees().assign(**{name: in_arrow(pa.array(trees()[name]).dictionary_encode())})
    categorical.to_parquet("categorical.parquet")
    dictionary.to_parquet("dictionary.parquet")
    expected = load_dataset(categorical)
    assert expected.features == (6 if name == "zone" else 4)
    for form in (dictionary, "categorical.parquet", "dictionary.parquet"):
        assert load_dataset(form).fingerprint == expected.fingerprint


def test_arrow_types_of_plain_columns_change_nothing():
    table = trees().assign(tall=lambda t: t.zone > 10)
    arrow = table.convert_dtypes(dtype_backend="pyarrow")
    arrow.to_parquet("t.parquet")
    prints = {load_dataset(form).fingerprint for form in (table, arrow, "t.parquet")}
    assert len(prints) == 1


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([[1.0, 2.0]] * 80),
        pa.array([[1, 2]] * 80, pa.list_(pa.int8(), 2)),
        pa.array([{"a": 1}] * 80),
        pa.array([[("a", 1)]] * 80, pa.map_(pa.string(), pa.int8())),
    ],
    ids=["list", "fixed list", "record", "map"],
)
def test_nested_cells_are_refused_by_their_columns_name(cells):
    frame = trees().assign(rings=in_arrow(cells))
    frame.to_parquet("pandas.parquet")
    pq.write_table(pa.table({"rings": cells, "label": ["a", "b"] * 40}), "arrow.parquet")
    for form in (frame, "pandas.parquet", "arrow.parquet"):
        with pytest.raises(InputError, match="lists or records in column 'rings'"):
            load_dataset(form)
