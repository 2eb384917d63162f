"""The paper's kind of network."""

import numpy as np
import pytest
import torch

from fts_bench.models.mlp import PairedDropout


@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_masks_have_the_right_lr_and_no_pattern(rate):
    def mask(seed=0, layer=0, step=0):
        dropout = PairedDropout(rate, seed, layer)
        dropout.step = step
        return (dropout(torch.ones(256, 512)) > 0).double().numpy()

    first, noise = mask(), 4 / np.sqrt(256 * 512)
    assert abs(first.mean() - (1 - rate)) < noise / 2
    others = [mask(seed=1), mask(layer=1), mask(step=1), np.roll(first, 1, 0), np.roll(first, 1, 1)]
    for other in others:
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < noise
