"""The entry point of this package: turns what the user gave as `--dataset` into a `Dataset`.

That may be the name of a published set or of a bundled sample, a path, or arrays and DataFrames in
memory.
"""

import os
from pathlib import Path
from typing import Any

from fts_bench.core.dataset import SAMPLE, SAMPLES, TEXT_SAMPLE, Dataset
from fts_bench.data.choices import Choices
from fts_bench.data.decoded_cache import decode_once
from fts_bench.data.download import Unavailable
from fts_bench.data.named import NAMED_SETS, load_named, plain_name
from fts_bench.data.prepare import prepare, prepare_published
from fts_bench.data.readers.arrays import read_npz
from fts_bench.data.readers.in_memory import from_python
from fts_bench.data.readers.paths import could_be_text, reader_for
from fts_bench.data.text import read_own_text, read_text
from fts_bench.util.cache import default_data_dir
from fts_bench.util.errors import InputError, suggestion
from fts_bench.util.listener import Listener

SAMPLE_FILE = Path(__file__).with_name(f"{SAMPLE}.npz")
_NAMES = {plain_name(name): name for name in (*NAMED_SETS, *SAMPLES)}
# A fingerprint is a hash of the examples. These identify a user's copy of a named set.
_NAMES_BY_FINGERPRINT = {
    "9584b18a9ffb23195cb2e449aacfada2": SAMPLE,
    **{
        named_set.fingerprint: named_set.name
        for named_set in NAMED_SETS.values()
        if named_set.fingerprint
    },
}


def load_dataset(
    dataset: Any = None,
    data_dir: Path | None = None,
    offline: bool = False,
    mirror: str | None = None,
    choices: Choices | None = None,
    listener: Listener | None = None,
    as_ids: bool = False,
    default_name: str = "mnist",
) -> Dataset:
    """Read a named set, a path or data in memory. A `Dataset` is returned as it is.

    `as_ids` leaves a user's inputs unscaled, for a network that looks them up in an embedding.
    `default_name` is read if `dataset` is None. If that set cannot be found or downloaded, a
    small bundled sample takes its place.
    """
    if isinstance(dataset, Dataset):
        return dataset
    choices, listener = choices or Choices(), listener or Listener()
    try:
        if dataset is not None and not is_named(dataset):
            return _load_own(dataset, choices, as_ids)
        name = _NAMES[plain_name(dataset or default_name)]
        title = NAMED_SETS[name].title if name in NAMED_SETS else name
        choices.refuse_columns(title)
        choices.refuse_image_size(title)
        if name in SAMPLES:
            return _sample(name, choices.context)
        named_set = NAMED_SETS[name]
        try:
            folder = data_dir or default_data_dir()
            return load_named(named_set, folder, offline, mirror, listener, choices.context)
        except Unavailable as problem:
            if dataset or data_dir:  # what the user named is never replaced
                raise
            sample = TEXT_SAMPLE if named_set.is_text else SAMPLE
            listener.warn(f"{problem} Doing a smoke run on the bundled {sample} instead.")
            return _sample(sample, choices.context)
    except MemoryError:
        pass  # leaving this block frees what was read, and the message needs room
    source = dataset if isinstance(dataset, str | os.PathLike) else "the data"
    raise InputError(
        f"Ran out of memory while reading {source}. Use a subset, or allow more memory."
    )


def is_named(dataset: Any) -> bool:
    """Whether it is the name of a published set or of a bundled sample."""
    return isinstance(dataset, str) and plain_name(dataset) in _NAMES


def _sample(name: str, context: int) -> Dataset:
    if name == TEXT_SAMPLE:
        return read_text(SAMPLE_FILE.with_name(f"{name}.txt"), name, context)
    return prepare_published(read_npz(SAMPLE_FILE), name)


def _load_own(dataset: Any, choices: Choices, as_ids: bool) -> Dataset:
    """Read the user's own data, from a path or from memory."""
    if isinstance(dataset, str | os.PathLike):
        return _from_path(Path(dataset).expanduser(), choices, as_ids)
    if choices.task == "text":
        raise InputError("A language model needs a text. Give dataset the path of a file.")
    return prepare(from_python(dataset), "arrays", choices, _NAMES_BY_FINGERPRINT, as_ids)


def _from_path(path: Path, choices: Choices, as_ids: bool) -> Dataset:
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises where access is denied)
        names = list(_NAMES.values())
        raise InputError(
            f"There is no data set, file or folder '{path}'.{suggestion(str(path), names)} "
            f"The named sets are {', '.join(names)}."
        )
    # A folder that is merely called mnist must not pass for the real thing in a table.
    name = f"./{path}" if is_named(str(path)) else str(path)
    if choices.task == "text":
        choices.refuse_columns(name)
        choices.refuse_image_size(name)
        return read_own_text(path, name, choices.context)
    reader = reader_for(path, choices.image_size)

    def decode() -> Dataset:
        return prepare(reader.read(), name, choices, _NAMES_BY_FINGERPRINT, as_ids)

    try:
        return decode_once(reader.files, ascii((name, choices, as_ids)), decode)
    except InputError as error:
        if could_be_text(path) and path.suffix.lower() in (".txt", ".md", ""):
            error.args = (f"{error}\nIf it is a text to learn, use -m gpt or --task text.",)
        raise
