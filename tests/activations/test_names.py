"""The names that a user gives are safe in every export."""

import csv
import io
from xml.etree import ElementTree

from support import QUICK

import fts_bench


def test_a_control_character_in_a_name_becomes_a_space():
    options = QUICK | {"model": {"my\x1bnet": "12"}, "lr": 0.1}
    result = fts_bench.compare({"two\r\nlines\x1b": "elu"}, **options)
    rows = list(csv.DictReader(io.StringIO(result.to_text("csv"))))
    assert {(row["activation"], row["model"]) for row in rows} == {
        ("relu", "my net"),
        ("two lines", "my net"),
    }
    result.plot("gaps.svg")
    assert ElementTree.parse("gaps.svg").getroot().tag.endswith("svg")
