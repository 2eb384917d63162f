import numpy as np
import pytest

from fts_bench.core.metric import ACCURACY, LOSS
from fts_bench.studies.analysis.leaderboard import Place, places
from fts_bench.util.phrases import ordinal


def test_near_ties_widen_a_rank_and_what_diverged_comes_last():
    scores = {"a": [1.0, 1.1, 0.9], "b": [1.05, 1.15, 0.95], "c": [2.0, 2.1, 1.9], "d": []}
    assert places(scores, LOSS) == {
        "a": Place(1, ["b"], 1, 2),
        "b": Place(2, ["a"], 1, 2),
        "c": Place(3, [], 3, 3),
        "d": Place(4, [], 4, 4),
    }
    assert [place.rank for place in places(scores, ACCURACY).values()] == [3, 2, 1, 4]


def test_activations_that_all_guess_one_class_share_a_rank():
    board = places({"a": [11.35] * 3, "b": [11.35] * 3, "c": [97.0, 97.1, 97.2]}, ACCURACY)
    assert board["a"] == Place(2, ["b"], 2, 3) and board["b"].rank == 2


@pytest.mark.parametrize("seed", range(5))
def test_near_ties_are_mutual_and_ranks_follow_the_means(seed):
    random = np.random.default_rng(seed)
    scores = {str(n): random.normal(n / 4, 1, random.integers(2, 11)).tolist() for n in range(14)}
    board = places(scores, LOSS)
    by_mean = sorted(scores, key=lambda name: np.mean(scores[name]))
    assert [board[name].rank for name in by_mean] == list(range(1, 15))
    for name, place in board.items():
        assert all(name in board[other].near_ties for other in place.near_ties)
        assert place.worst_rank - place.best_rank == len(place.near_ties)


def test_ordinals():
    assert (
        " ".join(map(ordinal, (1, 2, 3, 4, 11, 12, 13, 21)))
        == "1st 2nd 3rd 4th 11th 12th 13th 21st"
    )
