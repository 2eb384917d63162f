"""Random crops and flips for `--augment`."""

from collections import Counter
from itertools import product

import numpy as np
import torch
from scipy import stats
from support import numbers

import fts_bench
from fts_bench.tasks.augmentation import augmented

SHAPE = (2, 6, 7)
IMAGE = np.arange(1, 85, dtype=np.uint8).reshape(SHAPE)


def test_each_crop_and_flip_is_equally_likely():
    padded = np.pad(IMAGE, [(0, 0), (4, 4), (4, 4)])
    possible = {
        padded[:, top : top + 6, left : left + 7][:, :, ::direction].tobytes()
        for top, left, direction in product(range(9), range(9), (1, -1))
    }
    batch = torch.tensor(IMAGE).flatten().repeat(5000, 1)
    found = augmented(batch, SHAPE, 7, torch.arange(5000, dtype=torch.int32))
    seen = Counter(image.tobytes() for image in found.numpy())
    assert set(seen) == possible and len(possible) == 162
    assert stats.chisquare(list(seen.values())).pvalue > 0.01
    assert torch.equal(found, augmented(batch, SHAPE, torch.tensor(7), torch.arange(5000)))


def test_one_seed_gives_all_activations_the_same_crops_under_a_separate_run_key():
    images = np.random.RandomState(0).randint(0, 256, (60, 8, 8)), np.arange(60) % 2
    options = {"dataset": images, "epochs": 2, "jobs": 1, "engine": "reference", "device": "cpu"}
    plain, first, again = (
        fts_bench.train(["relu", "lrelu:0"], "8", augment=augment, quiet=True, **options)
        for augment in (False, True, True)
    )
    assert numbers(first.runs[0]) == numbers(first.runs[1]) != numbers(plain.runs[0])
    assert [result.runs[0].cached for result in (first, again)] == [False, True]
    assert "augmented" in again.setting() and "augmented" not in plain.setting()
