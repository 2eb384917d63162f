"""A block with no zeros takes a faster loop, which must give the sparse loop's bits."""

import numpy as np
import pytest
from support import CPU, make_run, random_data, start_engine

from fts_bench.util import seeding


def outputs(engine, split):
    return np.concatenate([batch[0].copy() for batch in engine._outputs_by_batch(split)])


# Between them, the tiles have every width from 1 to 9 lines, and some blocks are narrower than 64.
@pytest.mark.parametrize("model", ["144-128-112-96", "80-64-48-30"])
def test_dense_and_sparse_loops_give_the_same_bits(model):
    data = random_data(64, 70, pixels=False)
    engine = start_engine(CPU, [make_run("swish", model, dropout=0, lr=0.01)], data)
    engine.train({0: seeding.batch_order(0, 0, 64)}, 0)
    # The dense loop takes only multiples of four rows.
    dense, sparse = outputs(engine, data.train[:64]), outputs(engine, data.train[:63])
    np.testing.assert_array_equal(dense[:63], sparse)
