"""A network that looks its inputs up gets them unchanged, and any other gets them scaled."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot

import fts_bench
from fts_bench import InputError
from fts_bench.user_code.checks.input_kinds import looks_up_inputs

IDS = np.random.RandomState(0).randint(0, 200, (120, 64))
IDS[:, 1] = np.arange(120)  # in a table, row numbers
LABELS = IDS[:, 0] % 2


def embedding_network(seen, cast=lambda x: x):
    def build(activation, shape, classes):
        (length,) = shape
        layers = nn.Embedding(200, 2), nn.Flatten(), activation(), nn.Linear(2 * length, classes)
        network = nn.Sequential(*layers)
        network.register_forward_pre_hook(lambda _, x: seen.append(x[0]) or cast(x[0]))
        return network

    return build


def train(model, dataset, **options):
    options |= {"epochs": 1, "jobs": 1, "device": "cpu", "quiet": True, "no_cache": True}
    return fts_bench.train("relu", model, dataset=dataset, **options)


@pytest.mark.parametrize("cast", [lambda x: x, torch.Tensor.long])
@pytest.mark.parametrize("form", ["arrays", "ids.npz", "ids.csv"])
def test_ids_reach_an_embedding_unchanged(form, cast):
    np.savez("ids.npz", x=IDS.astype(np.uint8), y=LABELS)
    pd.DataFrame(IDS).add_prefix("t").assign(label=LABELS).to_csv("ids.csv", index=False)
    seen = []
    result = train(embedding_network(seen, cast), (IDS, LABELS) if form == "arrays" else form)
    assert seen[-1].dtype == torch.int64
    assert {tuple(row) for batch in seen for row in batch.tolist()} >= set(map(tuple, IDS.tolist()))
    assert "64 inputs, unscaled, as ids." in result.study.tasks[0].data.reading


def test_ids_beside_measurements_stay_floats_and_columns_can_be_dropped():
    table = np.column_stack([IDS[:, :3], IDS[:, 3] + 0.5])
    result = train(embedding_network([], torch.Tensor.long), (table, LABELS), drop_column=1)
    assert set(map(tuple, result.study.tasks[0].data.test.inputs)) <= set(map(tuple, table[:, 1:]))


def test_what_cannot_be_given_unchanged_is_refused():
    with pytest.raises(InputError, match="scaled numbers for MLP 8"):
        train([embedding_network([]), "8"], (IDS, LABELS), keep_column=[1, 2])
    with pytest.raises(InputError, match=r"as ids.*has gaps"):
        train(embedding_network([]), (np.where(IDS == 7, np.nan, IDS), LABELS), keep_column=[1, 2])


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (nn.EmbeddingBag(9, 2), True),
        (lambda x: one_hot(x.long(), 9), True),
        (lambda x: torch.eye(9)[x], True),
        (lambda x: nn.Embedding(99, 2)(x[:, :2].long() + torch.tensor([0, 50])), True),
        (lambda x: torch.eye(9)[:, x.int()], True),
        (lambda x: torch.eye(9).index_select(0, x.flatten()), True),
        (nn.Linear(4, 2), False),
        (lambda x: x[..., None] + nn.Embedding(4, 2)(torch.arange(4)), False),
        (lambda x: nn.Embedding(256, 2)((255 * x).long()), False),
        (lambda x: x[:, torch.randperm(4)], False),
    ],
)
def test_a_lookup_of_the_inputs_is_told_from_any_other(network, expected):
    assert {looks_up_inputs(network, (4,)) for _ in range(20)} == {expected}
