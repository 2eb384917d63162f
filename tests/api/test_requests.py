"""The commands' options."""

from fts_bench.api.requests.commands import Compare


def test_one_data_set_in_a_list_and_a_pair_of_arrays_are_not_two_sets():
    assert Compare.of(dataset=["mnist"]).datasets == ["mnist"]
    pair = [[[0], [1]], ["cat", "dog"]]
    assert Compare.of(dataset=pair).datasets == [pair]
