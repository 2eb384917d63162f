"""Decides which examples train and which are held out, so that no test example is leaked.

The user gives one *part* (all examples) or two (training and test). A *group* is a set of examples
that must stay on one side of a split: those with the same --group-column value, or else exact
copies. Inputs here are contiguous arrays of [example, feature].
"""

from dataclasses import dataclass

import numpy as np

from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count
from fts_bench.util.seeding import generator

FEW_VALUES = 50  # a column with no more distinct values than this may hold categories
_TEST_SHARE = 0.2
_CHUNK = 4096


@dataclass(frozen=True)
class Division:
    """A split, as row numbers into the parts that the user gave."""

    train: np.ndarray  # rows of the first part
    test: np.ndarray  # rows of the last part, which is the first if there is only one
    leaked: np.ndarray  # a mask over `test`: it is a training example's copy, or in its group
    groups: list[np.ndarray] | None  # for each part, as in `Split.groups`
    notes: list[str]


def divide(
    source: str,
    inputs: list[np.ndarray],
    labels: list[np.ndarray],
    groups: list[np.ndarray] | None,
) -> Division:
    """Split one part, or check two for overlap.

    Each list has an entry for each part. `groups` come from --group-column.
    """
    first_copy = originals(inputs[0])
    if not first_copy.any():
        raise InputError(f"All examples in {source} are the same. Check the inputs.")
    if len(inputs) == 1:
        return _split_one_part(source, inputs[0], labels[0], first_copy, groups)
    return _use_given_parts(source, inputs, labels, first_copy, groups)


def _split_one_part(
    source: str,
    inputs: np.ndarray,
    labels: np.ndarray,
    first_copy: np.ndarray,
    users_groups: list[np.ndarray] | None,
) -> Division:
    """Hold out a fifth of the examples for testing."""
    copies = int((first_copy != np.arange(len(inputs))).sum())
    repeating = f"The inputs of {count(copies, 'example')} repeat another's."
    groups: np.ndarray | None
    if users_groups:
        groups = users_groups[0]
        notes = [f"Each of the {len(np.unique(groups)):,} groups stays on one side of the split."]
    elif _copies_are_coincidence(inputs, first_copy, 0) and _has_few_values(inputs):
        groups = None
        natural = "With so few categories that is natural, so they may be on both sides"
        notes = [f"{repeating} {natural} of the split."] if copies else []
    else:
        groups = first_copy
        notes = [f"{repeating} Copies stay on one side of the split."] if copies else []

    order = content_order(inputs, labels, groups if users_groups else None)
    wanted = round(_TEST_SHARE * len(order))
    held = held_out(labels[order], wanted, None if groups is None else groups[order])
    if not held.any() and labels.dtype.kind != "f" and np.bincount(labels).max() == 1:
        raise InputError(
            f"Each class in {source} has only one example, so none is left to test on. Add more "
            "or, if the labels are a quantity, add --task regress."
        )
    if not held.any():
        units = "groups" if users_groups else "different examples"
        raise InputError(f"{source} has too few {units} to split. Add more.")
    size = (
        f"No labelled test part: {held.sum():,} of {len(held):,} examples were held out by a "
        "seeded, stratified split."
    )
    return Division(
        train=order[~held],
        test=order[held],
        leaked=np.zeros(held.sum(), bool),
        groups=None if groups is None else [groups],
        notes=[size, *notes],
    )


def _use_given_parts(
    source: str,
    inputs: list[np.ndarray],
    labels: list[np.ndarray],
    first_copy: np.ndarray,
    groups: list[np.ndarray] | None,
) -> Division:
    """Keep the user's split, and mark the test examples that the training part leaks."""
    train = content_order(inputs[0], labels[0], groups[0] if groups else None)
    test = content_order(inputs[1], labels[1], groups[1] if groups else None)
    leaked = _found_among(inputs[1], inputs[0])
    are_coincidence = _copies_are_coincidence(inputs[0], first_copy, int(leaked.sum()))
    if are_coincidence:
        leaked[:] = False
    relation = "is a copy of"
    if groups:
        leaked |= np.isin(groups[1], groups[0])
        relation = "is a copy of, or shares its group with,"
    elif not (are_coincidence and _has_few_values(inputs[0])):
        groups = [first_copy, originals(inputs[1])]
    if leaked.all():
        raise InputError(
            f"Every test example {relation} one in {source}. Give a test part of other "
            "examples, or none."
        )
    notes = []
    if leaked.any():
        left_out = count(int(leaked.sum()), "test example")
        notes.append(f"Left out {left_out}: each {relation} a training example.")
    return Division(train, test, leaked[test], groups, notes)


def content_order(
    inputs: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """Return row numbers sorted by contents, so that the order of a file changes no result."""
    keys = [labels, _whole_rows(inputs)]  # lexsort sorts by the last key first
    return np.lexsort(keys if groups is None else [groups, *keys])


def originals(inputs: np.ndarray) -> np.ndarray:
    """Return, for each example, the row number of the first one that has the same inputs."""
    rows = _whole_rows(inputs)
    order = np.argsort(rows, kind="stable")
    is_new = np.ones(len(rows), bool)
    for start in range(0, len(rows), _CHUNK):  # in chunks, to avoid a sorted copy of all inputs
        neighbours = rows[order[start : start + _CHUNK + 1]]
        is_new[start + 1 : start + len(neighbours)] = neighbours[1:] != neighbours[:-1]
    first = np.empty_like(order)
    first[order] = order[is_new][np.cumsum(is_new) - 1]
    return first


def held_out(labels: np.ndarray, wanted: int, groups: np.ndarray | None = None) -> np.ndarray:
    """Return a mask of about `wanted` examples, stratified by class and in whole groups."""
    if groups is None:
        groups = np.arange(len(labels))
    # Number the groups in order of appearance. Each counts under the class of its first row.
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    group_of_row = np.argsort(np.argsort(first_rows))[group_of_row]
    group_sizes = np.bincount(group_of_row)
    strata = _target_ranges(labels, len(group_sizes)) if labels.dtype.kind == "f" else labels
    group_strata = strata[np.sort(first_rows)]
    is_mixed = (group_strata[group_of_row] != strata).any()
    if is_mixed and len(np.unique(group_strata)) == len(group_strata):
        group_strata = np.zeros_like(group_strata)  # too few groups to stratify

    # Shuffle the groups, and rank each within its stratum (its class, or its range of targets).
    shuffled = generator(0).permutation(len(group_strata))
    by_stratum = shuffled[np.argsort(group_strata[shuffled], kind="stable")]
    counts = np.bincount(group_strata)
    rank = np.arange(len(by_stratum)) - np.repeat(np.cumsum(counts) - counts, counts)
    stratum_size = np.repeat(counts, counts)
    # Each class keeps a group to train on, and no one group is most of what is held out.
    largest = max(wanted / 2, np.median(group_sizes))
    eligible = (rank + 1 < stratum_size) & (group_sizes[by_stratum] <= largest)
    # Sorting by the relative rank interleaves the classes in proportion to their sizes.
    relative_rank = (rank + 0.5) / stratum_size
    queue = by_stratum[eligible][np.argsort(relative_rank[eligible], kind="stable")]
    rows_before = np.cumsum(group_sizes[queue]) - group_sizes[queue]
    return np.isin(group_of_row, queue[rows_before < wanted])


def _target_ranges(targets: np.ndarray, groups: int) -> np.ndarray:
    """Return each target's quantile bin, of up to ten. Bins stand in for classes in regression."""
    ranges = min(10, 1 + groups // 20)
    return np.searchsorted(np.quantile(targets, np.arange(1, ranges) / ranges), targets)


def _found_among(inputs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a mask of the examples that have a copy among the others."""
    if inputs.dtype != others.dtype:
        return np.zeros(len(inputs), bool)
    rows, known = _whole_rows(inputs), _whole_rows(others)
    order = np.argsort(known)
    nearest = np.searchsorted(known, rows, sorter=order).clip(max=len(known) - 1)
    return known[order[nearest]] == rows


def _copies_are_coincidence(
    inputs: np.ndarray, first_copy: np.ndarray, copies_in_test: int
) -> bool:
    """Whether the equal rows could be separate examples that happen to have the same values.

    They could if independent columns would give at least a quarter as many equal pairs.
    """

    def equal_pairs(sizes: np.ndarray) -> float:
        return float((sizes * (sizes - 1)).sum() / 2)

    all_pairs = len(inputs) * (len(inputs) - 1) / 2
    seen = max(equal_pairs(np.bincount(first_copy)) + copies_in_test, 1)
    expected = all_pairs
    for column in inputs.T:
        expected *= equal_pairs(np.unique(column, return_counts=True)[1]) / all_pairs
        if 4 * expected < seen:
            return False
    return True


def _has_few_values(inputs: np.ndarray) -> bool:
    return all(len(np.unique(column)) <= FEW_VALUES for column in inputs.T)


def _whole_rows(inputs: np.ndarray) -> np.ndarray:
    """Each row as one item of raw bytes, which NumPy can sort and compare."""
    return inputs.view(f"V{inputs.shape[1] * inputs.itemsize}").ravel()
