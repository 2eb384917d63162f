"""From what the user listed to the activations of a study."""

import pytest
import torch

from fts_bench.activations.parsing import parse_activation
from fts_bench.studies.setup.activations import (
    parse_activations,
    with_baselines,
)
from fts_bench.studies.setup.sweeps import sweep_settings


def test_activations_keep_different_code_apart():
    given = parse_activations(["relu", "ReLU", torch.relu, lambda x: x, lambda x: -x])
    table, (baseline,) = with_baselines(given, "relu")
    assert [row.name for row in table] == ["relu", "my relu", "lambda", "lambda #2"]
    assert baseline is table[0]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((-0.4, None, 0.05), "0.00 -0.05 -0.10 -0.15 -0.20 -0.25 -0.30 -0.35 -0.40"),
        ((-0.4, 0, 0.15), "0.00 -0.10 -0.25 -0.40"),
        ((-0.125, -0.125, 1), "-0.125"),
    ],
)
def test_a_sweep_includes_both_ends(bounds, expected):
    assert [r.setting for r in sweep_settings(parse_activation("fts"), *bounds)] == expected.split()
