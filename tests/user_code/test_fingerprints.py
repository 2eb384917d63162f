"""A stored run of user code serves only while that code is unchanged."""

import itertools
from functools import partial
from pathlib import Path

import pytest
from support import keys, planned
from torch import nn

# Nothing that a few steps compute depends on the last line of `forward`.
SOURCE = """
import torch
from torch import nn
{top}
class Net(nn.Module):
    def __init__(self, activation, late=2):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(9, 4), activation(), nn.Linear(4, 3))
        self.steps, self.late = 0, late

    def forward(self, x):
        self.steps += self.training
        if self.steps < 1000:
            return self.body(x)
        {last}
"""


def key_without_a_file(top="GAIN = 1", last="return self.body(x) * GAIN", **arguments):
    names = {"__name__": "__main__"}
    exec(SOURCE.format(top=top, last=last), names)
    (key,) = keys("relu", partial(names["Net"], **arguments), seeds=1)
    assert key
    return key


@pytest.mark.parametrize(
    "edit",
    [
        {"top": "GAIN = 2"},
        {"top": "GAIN = torch.ones(3)"},
        {"last": "return self.body(x) / GAIN"},
        {"late": 3},
    ],
    ids=str,
)
def test_code_without_a_file_goes_by_its_bytecode_and_values(edit):
    assert key_without_a_file(**edit) != key_without_a_file()


def test_comments_and_layout_do_not_count_without_a_file():
    last = "# Rarely.\n        return (\n self.body(\n x)\n * GAIN)"
    assert key_without_a_file("\n\nGAIN = 1  # a note", last) == key_without_a_file()


def test_an_edit_to_a_file_that_is_imported_late_is_noticed():
    last = "import helper\n        return self.body(x) * helper.GAIN"
    Path("net.py").write_text(SOURCE.format(top="", last=last))
    found = []
    for text in ("GAIN = 1", "GAIN = 1  # a note", "GAIN = 2"):
        Path("helper.py").write_text(text)
        found += keys("relu", "net.py:Net", seeds=1)
    assert None not in found and found[0] == found[1] != found[2]


def test_a_file_that_is_named_like_a_standard_module_is_the_users():
    found = []
    for gain in (1, 2):
        Path("code.py").write_text(SOURCE.format(top=f"GAIN = {gain}", last="return GAIN * x"))
        found += keys("relu", "code.py:Net", seeds=1)
    assert len(set(found) - {None}) == 2


@pytest.mark.parametrize(
    "make",
    [itertools.count, lambda: itertools.cycle([0, 1]), lambda: (n for n in range(10**9))],
    ids=["count", "cycle", "generator"],
)
def test_a_layer_that_holds_an_iterator_is_not_traced(make):
    """Python 3.14 can no longer copy or pickle those of itertools, so neither is tried."""

    class Schedule(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = make()

        def forward(self, x):
            return x.relu() if next(self.calls) < 1000 else x.tanh()

    assert "keeps state" in planned(Schedule)[0].backend.reason
