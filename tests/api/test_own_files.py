"""A study on a user's files: the network that it picks, and what it never overwrites."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import TESTS
from torch import nn
from typer.testing import CliRunner

import fts_bench
from fts_bench import InputError
from fts_bench.cli.commands import app

TABLE = TESTS / "cases/tables/nine_sensors.csv"
BRIEF = {"steps": 2, "lr": 0.1, "seeds": 2, "jobs": 1, "quiet": True}


def models_of(result):
    return [column.model.name for column in result.study.tasks]


@pytest.mark.parametrize("command", ["train", "compare", "sweep", "converge"])
def test_a_table_takes_a_small_network(command):
    result = getattr(fts_bench, command)("fts", dataset=TABLE, **BRIEF)
    assert models_of(result) == ["128-128"] and len(result.study.design.tasks) == 1


def test_images_and_a_named_model_are_as_they_were():
    images = np.random.RandomState(0).randint(0, 256, (40, 4, 4)), np.arange(40) % 2
    result = fts_bench.train(dataset=[TABLE, images], **BRIEF)
    assert models_of(result) == ["128-128", "dfnn-5a"]
    assert models_of(fts_bench.train(model="dfnn-5a", dataset=TABLE, **BRIEF)) == ["dfnn-5a"]


def test_columns_headed_as_ids_reach_a_network_that_embeds_them():
    random = np.random.RandomState(0)
    ratings = pd.DataFrame({name: random.randint(30, size=200) for name in ("user_id", "item_id")})

    def embedding(activation):
        return nn.Sequential(nn.Embedding(30, 4), nn.Flatten(), activation(), nn.Linear(8, 2))

    dataset = ratings.assign(label=ratings.user_id % 2)
    result = fts_bench.train("relu", embedding, dataset=dataset, engine="reference", **BRIEF)
    assert "2 inputs, unscaled, as ids" in result.setting()


def link(kind, target, name):
    try:
        kind(target, name)
    except OSError:
        pytest.skip("cannot make links here")
    return name


@pytest.mark.parametrize(
    "output",
    [
        lambda: "data/train.csv",
        lambda: "data/../data/train.csv",
        lambda: link(os.symlink, "data/train.csv", "soft.json"),
        lambda: link(os.link, "data/train.csv", "hard.md"),
        lambda: link(os.symlink, "data", "other") + "/train.csv",
    ],
)
@pytest.mark.parametrize("dataset", ["data/train.csv", "data"])
def test_the_data_is_never_overwritten(output, dataset):
    Path("data").mkdir()
    shutil.copy(TABLE, "data/train.csv")
    done = CliRunner().invoke(app, ["compare", "--dataset", dataset, "-o", output()])
    assert done.exit_code == 2 and "would overwrite the data" in done.stderr
    assert Path("data/train.csv").read_bytes() == TABLE.read_bytes()


def test_an_earlier_result_beside_the_data_may_be_replaced():
    shutil.copy(TABLE, "train.csv")
    Path("result.csv").write_text("old")
    fts_bench.train(dataset=".", output="result.csv", **BRIEF)
    assert "128-128" in Path("result.csv").read_text()


def test_a_text_and_the_files_of_reproduce_are_protected_too():
    Path("book.txt").write_text("".join(np.random.RandomState(0).choice(list("abc "), 2000)))
    with pytest.raises(InputError, match="would overwrite the data"):
        fts_bench.train(model="gpt", dataset="book.txt", output="book.txt")
    shutil.copy(TABLE, "runs.csv")
    with pytest.raises(InputError, match="would overwrite the data"):
        fts_bench.reproduce(dataset="runs.csv", output=".")


@pytest.mark.parametrize("no_cache", [False, True])
def test_the_store_is_never_overwritten_even_before_it_exists(no_cache):
    with pytest.raises(InputError, match="would overwrite the store"):
        fts_bench.train(store="runs.json", output="./runs.json", no_cache=no_cache)
    with pytest.raises(InputError, match="would overwrite the store"):
        fts_bench.train(plot=link(os.symlink, "runs.sqlite", "plot.png"), no_cache=no_cache)


@pytest.mark.parametrize("file", ["acts.py", "gains.py"])
@pytest.mark.parametrize("command", [fts_bench.train, fts_bench.catalogue])
def test_the_users_code_is_never_overwritten(command, file):
    Path("gains.py").write_text("GAIN = 2\n")
    Path("acts.py").write_text("from gains import GAIN\ndef act(x):\n    return GAIN * x.relu()\n")
    with pytest.raises(InputError, match=f"would overwrite your code, {file}"):
        command("acts.py:act", output=link(os.symlink, file, "table.txt"))
