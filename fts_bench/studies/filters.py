"""The filters of `runs list` and `runs delete`: --activation, --model, --dataset, --seed, --engine.

Stored runs are matched by name. A filter accepts the same spellings as a study does, so that
`-m 256-128-64-32` finds the runs of `dfnn-5`. But it never imports or runs the user's code.
"""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.architecture import Architecture
from fts_bench.core.dataset import SAMPLES
from fts_bench.core.options import as_list
from fts_bench.data.named import NAMED_SETS, plain_name
from fts_bench.execution.store.stored_run import StoredRun
from fts_bench.models.architectures import MlpArchitecture
from fts_bench.studies.model_names import parse_models
from fts_bench.util.errors import InputError, require, require_count, suggestion
from fts_bench.util.phrases import abridged

_Matcher = Callable[[StoredRun], bool]

# Text such as `acts.py:mine` or `nn.GELU`. To parse it would run code, and there is no need to,
# since such runs are stored under the text as it was typed.
_REFERS_TO_CODE = re.compile(r"\.py\b|\b(torch|nn|F)\.")
_NAMED_FORMULA = re.compile(r"(?P<name>[\w -]+)=[^=]")  # such as `mine=x*tanh(x)`
_MAX_SEED = 2**33


class Filters:
    """Selects the runs that match at least one value of every filter."""

    def __init__(self, values_by_field: Mapping[str, Any]) -> None:
        """Take, for each field of `StoredRun` to filter by, a value, a list of them, or None."""
        self._matchers: dict[str, dict[str, _Matcher]] = {}  # by field, then by value as text
        for field, values in values_by_field.items():
            if values is not None:
                self._matchers[field] = {
                    str(value): _matcher(field, value) for value in _checked_values(field, values)
                }

    def match(self, run: StoredRun) -> bool:
        """Return whether the filters select this run."""
        for matchers in self._matchers.values():
            if not any(matches(run) for matches in matchers.values()):
                return False
        return True

    def misses(self, runs: Collection[StoredRun]) -> list[str]:
        """Return a message for each value that none of the runs has.

        If each value is found, but no run passes all the filters, the one message says so.
        """
        messages = []
        for field, matchers in self._matchers.items():
            for value, matches in matchers.items():
                if not any(matches(run) for run in runs):
                    messages.append(_not_found_message(field, value, runs))
        if not messages and not any(self.match(run) for run in runs):
            messages.append("No stored run matches all of these filters at once.")
        return messages


def _checked_values(field: str, value_or_values: Any) -> list[Any]:
    values = as_list(value_or_values)
    if field == "model" and all(isinstance(value, Integral) for value in values):
        values = ["-".join(map(str, values))]  # in Python, [256, 128] is the widths of one model
    # Refuse an empty filter. It may come from an unset variable, and must not select every run.
    is_filled_in = bool(values) and all(str(value).strip() for value in values)
    require(is_filled_in, field, "empty", "given a value or left out")
    return values


def _not_found_message(field: str, value: str, runs: Collection[StoredRun]) -> str:
    stored_values = [str(stored) for stored in sorted({getattr(run, field) for run in runs})]
    message = f"No stored run has --{field} '{value}'."
    if field not in ("seed", "engine"):
        message += suggestion(value, stored_values)
    return f"{message} The store has {abridged(stored_values)}."


def _matcher(field: str, value: Any) -> _Matcher:
    """Return a function that tells whether a run has this value in this field."""
    if field == "seed":
        require_count(field, value, 0, _MAX_SEED)
        return lambda run: run.seed == value
    if field == "dataset":
        dataset_name = _stored_dataset_name(value)
        return lambda run: run.dataset == dataset_name

    require(isinstance(value, str), field, repr(value), "a name, as `runs list` shows it")
    text = value.strip()
    if field == "engine":
        return lambda run: run.engine == text.lower()
    if field == "model":
        return _model_matcher(text)
    return _activation_matcher(text)


def _activation_matcher(text: str) -> _Matcher:
    """`fts:-0.2` matches that setting of the parameter alone, and `fts` matches every setting."""
    named_formula = _NAMED_FORMULA.match(text)
    if named_formula:
        raise InputError(
            "Stored runs are matched by name alone, which other formulas may have had. "
            f"Give -a '{named_formula['name'].strip()}' for all runs of that name."
        )
    names = {text}
    families = {text}  # names without a setting
    if not _REFERS_TO_CODE.search(text):
        with suppress(InputError):  # a name that the user made up does not parse
            activation = parse_activation(text)
            names.add(activation.name)
            families.add(activation.family)

    if ":" in text:
        return lambda run: run.activation in names
    prefixes = tuple(f"{family}:" for family in families)
    return lambda run: run.activation in names or run.activation.startswith(prefixes)


def _model_matcher(text: str) -> _Matcher:
    """An MLP matches by its widths too, under whatever name it was trained."""
    models: list[Architecture] = []
    if not _REFERS_TO_CODE.search(text):
        with suppress(InputError):  # a name that the user made up does not parse
            models = parse_models(text)
    names = {text, *(model.name for model in models)}
    widths = [list(model.hidden) for model in models if isinstance(model, MlpArchitecture)]
    return lambda run: run.model in names or run.widths in widths


def _stored_dataset_name(dataset: str | Path) -> str:
    """Return the name that a study on this `--dataset` writes into its records."""
    built_in_names = {plain_name(name): name for name in (*NAMED_SETS, *SAMPLES)}
    if isinstance(dataset, str) and plain_name(dataset) in built_in_names:
        return built_in_names[plain_name(dataset)]
    path = str(Path(dataset).expanduser())
    if plain_name(path) in built_in_names:  # a local folder that is called `mnist`, for example
        return f"./{path}"
    return path
