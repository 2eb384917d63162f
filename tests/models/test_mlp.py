"""The MLP's dropout, whose masks come from a hash and not from a random generator."""

import numpy as np
import pytest
import torch

from fts_bench.models.mlp import PairedDropout

BATCH, WIDTH = 256, 512
# Four standard errors of the correlation between two independent masks.
TOLERANCE = 4 / np.sqrt(BATCH * WIDTH)


def keep_mask(rate, seed=0, layer=0, step=0):
    dropout = PairedDropout(rate, seed, layer)
    dropout.step = step
    return (dropout(torch.ones(BATCH, WIDTH)) > 0).double().numpy()


@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_the_right_share_of_units_is_kept(rate):
    assert keep_mask(rate).mean() == pytest.approx(1 - rate, abs=TOLERANCE / 2)


@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_masks_are_uncorrelated_across_seeds_layers_steps_examples_and_units(rate):
    mask = keep_mask(rate)
    others = [
        keep_mask(rate, seed=1),
        keep_mask(rate, layer=1),
        keep_mask(rate, step=1),
        np.roll(mask, 1, axis=0),
        np.roll(mask, 1, axis=1),
    ]
    for other in others:
        correlation = np.corrcoef(mask.ravel(), other.ravel())[0, 1]
        assert abs(correlation) < TOLERANCE
