"""Which examples train and which are held out. Inputs here are contiguous [example, feature]."""

import numpy as np

from fts_bench.util.chance import generator

FEW_VALUES = 50
_CHUNK = 4096


def content_order(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Folders of images have no order of their own, so no source's order may reach the result."""
    return np.lexsort((labels, _whole_rows(inputs)))


def originals(inputs: np.ndarray) -> np.ndarray:
    """For each example, the first one that has the same inputs."""
    rows = _whole_rows(inputs)
    order = np.argsort(rows, kind="stable")
    is_new = np.ones(len(rows), bool)
    for start in range(0, len(rows), _CHUNK):
        neighbours = rows[order[start : start + _CHUNK + 1]]
        is_new[start + 1 : start + len(neighbours)] = neighbours[1:] != neighbours[:-1]
    first = np.empty_like(order)
    first[order] = order[is_new][np.cumsum(is_new) - 1]
    return first


def found_among(inputs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which examples have a copy among the others."""
    if inputs.dtype != others.dtype:
        return np.zeros(len(inputs), bool)
    rows, known = _whole_rows(inputs), _whole_rows(others)
    order = np.argsort(known)
    return known[order[np.searchsorted(known, rows, sorter=order).clip(max=len(known) - 1)]] == rows


def copies_by_chance(inputs: np.ndarray, first: np.ndarray, in_test: int) -> tuple[bool, bool]:
    """Whether chance explains the copies, and whether the inputs are also just a few categories.

    It does if independent columns with these values would give a quarter as many equal pairs.
    """

    def equal_pairs(sizes: np.ndarray) -> float:
        return float((sizes * (sizes - 1)).sum() / 2)

    pairs = len(inputs) * (len(inputs) - 1) / 2
    seen = max(equal_pairs(np.bincount(first)) + in_test, 1)
    expected, most_values = pairs, 0
    for column in inputs.T:
        sizes = np.unique(column, return_counts=True)[1]
        expected *= equal_pairs(sizes) / pairs
        most_values = max(most_values, len(sizes))
        if 4 * expected < seen:
            return False, False
    return True, most_values <= FEW_VALUES


def held_out(labels: np.ndarray, wanted: int, groups: np.ndarray | None = None) -> np.ndarray:
    """Marks about `wanted` examples, from each class in proportion to its size, in whole groups."""
    labels = _ranges(labels) if labels.dtype.kind == "f" else labels
    groups = np.arange(len(labels)) if groups is None else groups
    _, leaders, group = np.unique(groups, return_index=True, return_inverse=True)
    leaders, group = np.sort(leaders), np.argsort(np.argsort(leaders))[group]
    labels, members = labels[leaders], np.bincount(group)
    shuffled = generator(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    rank = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    size = np.repeat(sizes, sizes)
    # Each class keeps a group to train on, and no one group is most of what is held out.
    spare = (rank + 1 < size) & (members[by_class] <= max(wanted / 2, np.median(members)))
    queue = by_class[spare][np.argsort(((rank + 0.5) / size)[spare], kind="stable")]
    return np.isin(group, queue[np.cumsum(members[queue]) - members[queue] < wanted])


def _ranges(targets: np.ndarray) -> np.ndarray:
    """Up to ten of equal size, which stand in for classes."""
    ranges = min(10, 1 + len(targets) // 20)
    return np.searchsorted(np.quantile(targets, np.arange(1, ranges) / ranges), targets)


def _whole_rows(inputs: np.ndarray) -> np.ndarray:
    return inputs.view(f"V{inputs.shape[1] * inputs.itemsize}").ravel()
