"""The registry of networks: which names `-m` accepts, and what adding an entry takes."""

from dataclasses import dataclass

import pytest
from support import blobs
from torch import nn

import fts_bench
from fts_bench import InputError
from fts_bench.core.architecture import Architecture
from fts_bench.core.recipe import Recipe
from fts_bench.models import registry
from fts_bench.studies.model_names import parse_models


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("DFNN_5", ["dfnn-5"]),
        ("all", list(registry.PAPER_WIDTHS)),
        ("300-100", ["300-100"]),
        ("ResNet20", ["resnet-20"]),
        ("small = gpt", ["small"]),
        ("GPT_GLU-02×64", ["gpt-glu-2x64"]),
    ],
)
def test_names_are_found_in_any_spelling(text, names):
    assert [model.name for model in parse_models(text)] == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("resnet-18", "8, 14, 20"),
        ("gpt-gul", "Did you mean 'gpt-glu'"),
        ("a=all", "only one"),
        ("300-0", "Unknown model"),
        ("-".join(["4"] * 201), "at most 200"),
        ("gpt-0x64", "layers, from 1 to 200"),
        ("gpt-2x100", "multiple of 8 from 16 to 2048"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_name_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_models(text)


def test_every_suggested_name_is_valid():
    for name in registry.example_names():
        assert [model.name for model in registry.find_networks(name)] == [name]


@pytest.mark.parametrize(
    ("name", "identity"),
    [
        ("dfnn-5", {"widths": (256, 128, 64, 32)}),
        ("resnet-8", {"network": ["Residual", {"depth": 8}]}),
        ("gpt", {"network": ["Transformer", {"hidden": 512, "gated": False}], "init_version": 2}),
        (
            "gpt-glu",
            {"network": ["Transformer", {"hidden": 336, "gated": True}], "init_version": 2},
        ),
    ],
)
def test_stored_runs_keep_their_keys(name, identity):
    assert parse_models(name)[0].identity() == identity


@dataclass(frozen=True)
class Normalised(Architecture):
    """A new network that defines no size, layout or identity of its own."""

    def build(self, activation, task, recipe, seed):
        first = nn.Linear(task.data.features, 8)
        return nn.Sequential(first, nn.LayerNorm(8), activation(8), nn.Linear(8, task.outputs))

    def default_recipe(self, task):
        return Recipe(optimizer="adam", lr=0.02, dropout=0)


def test_one_entry_adds_a_network(monkeypatch):
    monkeypatch.setattr(registry, "NETWORKS", (*registry.NETWORKS, Normalised("normalised")))

    assert "normalised" in registry.network_choices()
    with pytest.raises(InputError, match="Did you mean 'normalised'"):
        parse_models("normalized")

    result = fts_bench.train("gelu", "normalised", dataset=blobs(), steps=5, jobs=1, quiet=True)
    assert [(run.model, run.status) for run in result.runs] == [("normalised", "ok")]
