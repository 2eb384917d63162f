"""Finds input columns of which a regression target is an exact linear function.

That usually is a leak, as when the target is a total and its parts are among the inputs.
"""

import numpy as np

from fts_bench.data.questions import Question
from fts_bench.data.raw import Column, column_names
from fts_bench.data.tabular.columns import Roles

_EXACT = 1e-6  # the share of the variance that may stay unexplained, for rounding in a file
_MOST_TERMS = 64
_ENOUGH_ROWS = 20
_SEARCH_ROWS = 500  # at most, so that the search takes no longer on a long table


def linear_fit_questions(roles: Roles, copies: list[Column], targets: np.ndarray) -> list[Question]:
    """Return a question for each proper subset of the inputs that gives the target exactly.

    `copies` are columns that are asked about already. A target that is NaN does not count.
    """
    # Generated data has no headings, and is often linear on purpose.
    if not any(map(_has_a_name, roles.inputs)):
        return []
    inputs = [column for column in roles.inputs if _varies(column)]
    candidates = [column for column in inputs if not column.is_nominal and column not in copies]
    questions = []
    while terms := _exact_fit(candidates, targets):
        if len(terms) < len(inputs) and not roles.kept.issuperset(terms):
            questions.append(_question(terms, roles))
        candidates = [column for column in candidates if column not in terms]
    return questions


def _question(terms: list[Column], roles: Roles) -> Question:
    finding = (
        f"A linear fit of {column_names(terms)} gives the target exactly, on held-out rows too. "
        "Any activation could be perfect, and the other inputs would not matter."
    )
    unvouched = [column for column in terms if column not in roles.kept]
    answers = roles.drop_or_keep(
        unvouched, "If the target was computed from them", "If that is the problem that you mean"
    )
    return Question(finding, answers)


def _has_a_name(column: Column) -> bool:
    """Whether it has a real heading, and not the 0, 1, 2 that pandas gives to unnamed columns."""
    if column.heading.isdecimal():
        return int(column.heading) > column.number
    return bool(column.heading)


def _varies(column: Column) -> bool:
    values = column.filled()
    return values.min() < values.max()


def _exact_fit(columns: list[Column], targets: np.ndarray) -> list[Column]:
    """Return columns whose linear fit is exact on held-out rows, or none if none are found."""
    columns, complete = _with_enough_complete_rows(columns, ~np.isnan(targets))
    rows = np.flatnonzero(complete)
    if not columns or len(rows) < _ENOUGH_ROWS:
        return []
    # Spread over the targets' range, whatever the order of the file. At least half are held out.
    by_target = rows[np.argsort(targets[rows], kind="stable")]
    seen = by_target[:: max(2, len(rows) // _SEARCH_ROWS)]
    held = np.setdiff1d(rows, seen, assume_unique=True)

    x, y = _matrix(columns, seen), targets[seen]
    x_mean, x_scale, y_mean = x.mean(axis=0), x.std(axis=0), y.mean()
    x_scale[x_scale == 0] = 1
    x, y = (x - x_mean) / x_scale, y - y_mean
    chosen = _without_needless_terms(x, y, _forward_selection(x, y))
    if not chosen:
        return []
    terms = [columns[index] for index in chosen]
    weights = np.linalg.lstsq(x[:, chosen], y)[0]
    predicted = ((_matrix(terms, held) - x_mean[chosen]) / x_scale[chosen]) @ weights + y_mean
    is_exact = np.square(targets[held] - predicted).mean() < _EXACT * targets[held].var()
    return terms if is_exact else []


def _with_enough_complete_rows(
    columns: list[Column], complete: np.ndarray
) -> tuple[list[Column], np.ndarray]:
    """The fullest columns that leave enough rows without a gap, and a mask of those rows."""
    gaps = {column: len(column.values) - len(column.filled()) for column in columns}
    enough = max(_ENOUGH_ROWS, min(4 * len(columns), 4 * _MOST_TERMS, complete.sum() // 2))
    usable = set()
    for column in sorted(columns, key=gaps.__getitem__):
        if gaps[column]:
            narrowed = complete & ~np.isnan(column.values)
            if narrowed.sum() < enough:
                continue
            complete = narrowed
        usable.add(column)
    return [column for column in columns if column in usable], complete


def _matrix(columns: list[Column], rows: np.ndarray) -> np.ndarray:
    return np.stack([column.values[rows] for column in columns], axis=1, dtype=float)


def _forward_selection(x: np.ndarray, y: np.ndarray) -> list[int]:
    """Add the column that explains most, until the fit is exact. Empty if it never is.

    Unlike one fit of all columns, this works with more columns than rows, in linear time.
    """
    residual, chosen = y.copy(), list[int]()
    basis = np.empty((0, len(y)))  # orthonormal, and spans the chosen columns
    outside_basis = np.square(x).sum(axis=0)  # each column's squared length outside that span
    while residual @ residual > _EXACT * (y @ y):
        is_new = outside_basis > 1e-10 * len(y)
        if not is_new.any() or len(chosen) == min(_MOST_TERMS, len(y) // 2):
            return []
        gains = np.square(residual @ x) / np.where(is_new, outside_basis, np.inf)
        best = int(np.where(is_new, gains, -1).argmax())
        direction = x[:, best] - basis.T @ (basis @ x[:, best])
        direction /= np.linalg.norm(direction)
        residual -= direction * (direction @ residual)
        outside_basis -= np.square(direction @ x)
        basis = np.vstack([basis, direction])
        chosen.append(best)
    return chosen


def _without_needless_terms(x: np.ndarray, y: np.ndarray, chosen: list[int]) -> list[int]:
    """Drop chosen columns that the fit is exact without: they only correlate with true terms."""
    for index in list(chosen):
        others = [other for other in chosen if other != index]
        residual = y - x[:, others] @ np.linalg.lstsq(x[:, others], y)[0]
        if residual @ residual <= _EXACT * (y @ y):
            chosen = others
    return sorted(chosen)
