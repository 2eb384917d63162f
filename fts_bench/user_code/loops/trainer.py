"""--trainer: the user's training function, which asks for its inputs by its arguments' names."""

import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

import cloudpickle

from fts_bench.user_code.loops.loop import TrainingLoop
from fts_bench.user_code.loops.named_files import checksums_of
from fts_bench.util import loading
from fts_bench.util.errors import InputError, summary
from fts_bench.util.phrases import listing

_INPUTS = ("activation", "name", "seed", "lr", "budget")
_READS_GATED = re.compile(r"""[."']gated\b""")  # as an attribute, or through getattr
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_CATCH_ALL = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True, kw_only=True)
class TrainerLoop(TrainingLoop):
    # How the trainer's process gets the function: `file.py:name`, or a Python object's pickle.
    code: str | bytes = field(repr=False)
    python_state: str = ""  # for a Python object, a digest of its code and the values that it uses

    kind = "trainer"

    @property
    def takes_activation_module(self) -> bool:
        return "activation" in self.inputs

    @property
    def overlooks_gates(self) -> bool:
        """Whether its code shows that it cannot tell a gated activation from a plain one."""
        if "name" in self.inputs:
            return False
        if isinstance(self.code, bytes):
            names = {text for _, text, _ in pickletools.genops(self.code) if isinstance(text, str)}
            holds_its_code = "CodeType" in names  # an installed function is pickled by name alone
            return holds_its_code and "gated" not in names
        files = [self.working_folder / Path(name).expanduser() for name in self.checksums]
        sources = [file.read_text(errors="replace") for file in files]
        return bool(sources) and not any(_READS_GATED.search(source) for source in sources)

    def identity(self) -> dict[str, Any]:
        return {
            "trainer": self.description,
            "state": self.python_state,
            "files": dict(self.checksums),
            "folder": str(self.working_folder),
        }


def parse_trainer(trainer: str | Callable[..., Any], **settings: Any) -> TrainerLoop:
    """Check the trainer, and return its loop. `settings` are fields of `TrainingLoop`."""
    if callable(trainer):
        from fts_bench.user_code.fingerprint import fingerprint_of_callable  # imports torch

        name = loading.name_of(trainer)
        return TrainerLoop(
            name=name,
            description=name,
            inputs=_inputs_of(trainer, name),
            code=_pickled(trainer, name),
            python_state=fingerprint_of_callable(trainer),
            checksums={},
            **settings,
        )
    reference = str(trainer).strip()
    if not loading.is_reference(reference):
        raise InputError(
            f"--trainer is '{reference}', but it must name a function in a file, as in "
            "train.py:train. For a whole program, use --command."
        )
    function = loading.load(reference)
    return TrainerLoop(
        name=reference,
        description=reference,
        inputs=_inputs_of(function, reference),
        code=reference,
        checksums=checksums_of(filter(None, [loading.file_of(reference)])),
        **settings,
    )


def _inputs_of(trainer: Callable[..., Any], name: str) -> frozenset[str]:
    """Return the inputs that the trainer asks for. Refuses one that we could not call or judge."""
    inputs, unfillable = set(), []
    for parameter in signature(trainer).parameters.values():
        if parameter.name in _INPUTS and parameter.kind in _BY_NAME:
            inputs.add(parameter.name)
        elif parameter.default is parameter.empty and parameter.kind not in _CATCH_ALL:
            unfillable.append(f"'{parameter.name}'")
    if unfillable:
        raise InputError(
            f"{name} needs {listing(unfillable)}, but a trainer is given only activation, name, "
            "seed, lr and budget, as keywords. Rename its arguments, or give the others defaults."
        )
    if not inputs & {"activation", "name"}:
        raise InputError(
            f"{name} takes no activation, so every run would be the same. Give it an argument "
            "called activation, and call activation() for each layer. Or call it name, to get text."
        )
    if "seed" not in inputs:
        raise InputError(
            f"{name} takes no seed. A verdict needs several runs of each activation, paired by "
            "seed. Give it an argument called seed, and seed its random numbers with that."
        )
    return frozenset(inputs)


def _pickled(trainer: Callable[..., Any], name: str) -> bytes:
    try:
        with loading.local_modules_by_value():
            return cloudpickle.dumps(trainer)
    except Exception as error:
        raise InputError(
            f"{name} runs in a process of its own, and cannot be sent there ({summary(error)}). "
            "Create that object inside the function, or give the trainer as file.py:name."
        ) from None
