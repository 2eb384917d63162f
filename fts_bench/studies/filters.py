"""Which stored runs the user means. Names are read as a study reads them, but no code is loaded."""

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

Test = Callable[[StoredRun], bool]
_CODE = re.compile(r"\.py\b|\b(torch|nn|F)\.")  # its name is stored as it was typed


class Filters:
    """A run must match one value of each filter. None is no filter, but an empty one is refused."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.tests: dict[str, dict[str, Test]] = {}
        for field, values in given.items():
            if values is None:
                continue
            values = as_list(values)
            if field == "model" and all(isinstance(value, Integral) for value in values):
                values = ["-".join(map(str, values))]  # one model's widths
            filled = values and all(str(value).strip() for value in values)
            require(filled, field, "empty", "given a value or left out")
            self.tests[field] = {str(value): _test(field, value) for value in values}

    def match(self, run: StoredRun) -> bool:
        return all(any(test(run) for test in tests.values()) for tests in self.tests.values())

    def misses(self, runs: Collection[StoredRun]) -> list[str]:
        """A sentence or two on each value that no run has, or else on their finding none."""
        said = []
        for field, tests in self.tests.items():
            for value in (value for value, test in tests.items() if not any(map(test, runs))):
                known = [str(each) for each in sorted({getattr(run, field) for run in runs})]
                hint = "" if field in ("seed", "engine") else suggestion(value, known)
                said.append(
                    f"No stored run has --{field} '{value}'.{hint} The store has {abridged(known)}."
                )
        if not said and not any(map(self.match, runs)):
            return ["No stored run matches all of these filters at once."]
        return said


def _test(field: str, value: Any) -> Test:
    if field == "seed":
        require_count(field, value, 0, 2**33)
        return lambda run: run.seed == value
    if field == "dataset":
        name = _dataset_name(value)
        return lambda run: run.dataset == name
    require(isinstance(value, str), field, repr(value), "a name, as `runs list` shows it")
    if field == "engine":
        return lambda run: run.engine == value.strip().lower()
    return _model(value.strip()) if field == "model" else _activation(value.strip())


def _activation(text: str) -> Test:
    """Without a value after a colon, it stands for every setting."""
    if named := re.match(r"([\w -]+)=[^=]", text):
        raise InputError(
            f"Stored runs are matched by name alone, which other formulas may have had. Give "
            f"-a '{named[1].strip()}' for all runs of that name."
        )
    names, families = {text}, {text}
    if not _CODE.search(text):
        with suppress(InputError):  # it may be a short name
            row = parse_activation(text)
            names.add(row.name)
            families.add(row.family)
    starts = () if ":" in text else tuple(f"{family}:" for family in families)
    return lambda run: run.activation in names or run.activation.startswith(starts)


def _model(text: str) -> Test:
    models: list[Architecture] = []
    if not _CODE.search(text):
        with suppress(InputError):  # it may be a short name
            models = parse_models(text)
    names = {text, *(model.name for model in models)}
    widths = [list(model.hidden) for model in models if isinstance(model, MlpArchitecture)]
    return lambda run: run.model in names or run.widths in widths


def _dataset_name(given: str | Path) -> str:
    named = {plain_name(name): name for name in (*NAMED_SETS, *SAMPLES)}
    if isinstance(given, str) and plain_name(given) in named:
        return named[plain_name(given)]
    path = str(Path(given).expanduser())
    return f"./{path}" if plain_name(path) in named else path
