"""From what the user gave as `--dataset` to a `Dataset`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fts_bench.core.dataset import SAMPLE, SAMPLES, TEXT_SAMPLE, Dataset
from fts_bench.data.arrays import read_npz
from fts_bench.data.choices import Choices
from fts_bench.data.decoded import decode_once
from fts_bench.data.download import Unavailable
from fts_bench.data.idx import has_idx_header, idx_files, read_idx_set
from fts_bench.data.images import image_files, read_images
from fts_bench.data.in_memory import from_python
from fts_bench.data.named import NAMED_SETS, load_named, plain_name
from fts_bench.data.prepare import prepare, prepare_published
from fts_bench.data.raw import Raw
from fts_bench.data.reading import VALIDATION_NAMES, head, role, visible
from fts_bench.data.tables import read_tables
from fts_bench.data.text import read_own_text, read_text
from fts_bench.util.cache import default_data_dir
from fts_bench.util.errors import InputError, suggestion
from fts_bench.util.files import PathLike
from fts_bench.util.listener import Listener

SAMPLE_FILE = Path(__file__).with_name(f"{SAMPLE}.npz")
_SAMPLE_FINGERPRINT = "9584b18a9ffb23195cb2e449aacfada2"
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".data", ".train", ".test"}


def load_dataset(
    dataset: Any = None,
    data_dir: Path | None = None,
    offline: bool = False,
    mirror: str | None = None,
    choices: Choices | None = None,
    listener: Listener | None = None,
    as_ids: bool = False,
    usual: str = "mnist",
) -> Dataset:
    """With `as_ids`, the inputs of a user's own data are left unchanged.

    `usual` is the set to take if none is given.
    """
    if isinstance(dataset, Dataset):
        return dataset
    columns, listener = choices or Choices(), listener or Listener()
    try:
        name = plain_name(usual if dataset is None else dataset if isinstance(dataset, str) else "")
        for sample in (sample for sample in SAMPLES if plain_name(sample) == name):
            columns.refuse_columns(sample)
            return _sample(sample)
        for known in (known for known in NAMED_SETS.values() if plain_name(known.name) == name):
            columns.refuse_columns(known.title)
            try:
                return load_named(known, data_dir or default_data_dir(), offline, mirror, listener)
            except Unavailable as problem:
                if dataset or data_dir:  # what the user named is never replaced
                    raise
                sample = TEXT_SAMPLE if known.is_text else SAMPLE
                listener.warn(f"{problem} Doing a smoke run on the bundled {sample} instead.")
                return _sample(sample)
        if isinstance(dataset, str | os.PathLike):
            return _from_path(Path(dataset).expanduser(), columns, as_ids)
        if columns.task == "text":
            raise InputError("A language model needs a text. Give dataset the path of a file.")
        return prepare(from_python(dataset, columns), "arrays", columns, _published(), as_ids)
    except MemoryError:
        pass  # leaving this block frees what was read, and the message needs room
    source = dataset if isinstance(dataset, str | os.PathLike) else "the data"
    raise InputError(
        f"Ran out of memory while reading {source}. Use a subset, or allow more memory."
    )


def is_named(dataset: Any) -> bool:
    """Whether it is the name of a published set or of a bundled sample."""
    names = map(plain_name, [*NAMED_SETS, *SAMPLES])
    return isinstance(dataset, str) and plain_name(dataset) in names


def could_be_text(given: PathLike) -> bool:
    """Whether it is a file whose name does not say that it holds examples."""
    path = Path(given).expanduser()
    others = {*_TABLE_SUFFIXES, ".npz"}.intersection(map(str.lower, path.suffixes))
    return os.path.isfile(path) and not others  # noqa: PTH113 (Path.is_file may raise)


def _sample(name: str) -> Dataset:
    if name == TEXT_SAMPLE:
        return read_text(SAMPLE_FILE.with_name(f"{name}.txt"), name)
    return prepare_published(read_npz(SAMPLE_FILE), name)


def _published() -> dict[str, str]:
    names = {known.fingerprint: known.name for known in NAMED_SETS.values()}
    return names | {_SAMPLE_FINGERPRINT: SAMPLE}


def _from_path(path: Path, columns: Choices, as_ids: bool) -> Dataset:
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises where access is denied)
        names = [*NAMED_SETS, *SAMPLES]
        raise InputError(
            f"There is no data set, file or folder '{path}'.{suggestion(str(path), names)} "
            f"The named sets are {', '.join(names)}."
        )
    # A folder that is merely called mnist must not pass for the real thing in a table.
    borrowed = plain_name(str(path)) in map(plain_name, [*NAMED_SETS, *SAMPLES])
    name = f"./{path}" if borrowed else str(path)
    if columns.task == "text":
        columns.refuse_columns(name)
        return read_own_text(path, name)
    files, read = _reader(path, columns)
    return decode_once(
        files,
        ascii((name, columns, as_ids)),
        lambda: prepare(read(), name, columns, _published(), as_ids),
    )


def _read_table(path: Path, columns: Choices) -> Raw:
    try:
        return read_tables(path, None, columns)
    except InputError as error:
        if could_be_text(path) and path.suffix.lower() in (".txt", ".md", ""):
            raise InputError(
                f"{error} If it is a text to learn, use -m gpt or --task text."
            ) from None
        raise


def _reader(path: Path, columns: Choices) -> tuple[list[Path], Callable[[], Raw]]:
    """The files that make up the set, and a function that reads them."""
    if path.is_file():
        start = head(path)
        if has_idx_header(start):
            raise InputError(
                f"{path} is one IDX file of a set. Give the folder that holds them all."
            )
        if start.startswith((b"PK\3", b"PK\5")):
            return [path], lambda: read_npz(path)
        return [path], lambda: _read_table(path, columns)
    if files := idx_files(path):
        return files, lambda: read_idx_set(files)
    train, test = image_files(path)
    if train:
        return [*train, *test], lambda: read_images(train, test)
    entries = visible(path)
    tables = [
        file
        for file in entries
        if _TABLE_SUFFIXES & set(map(str.lower, file.suffixes)) and file.suffix != ".zip"
    ]
    trains, tests = ([file for file in tables if role(file) == part] for part in ("train", "test"))
    tests = tests or [
        file for file in tables if file.name.lower().split(".")[0] in VALIDATION_NAMES
    ]
    # UCI names its parts adult.data and adult.test.
    trains = trains or [
        f for f in tables if f.suffix == ".data" and f.with_suffix(".test") in tests
    ]
    if len(trains) == 1 and len(tests) <= 1:
        return trains + tests, lambda: read_tables(trains[0], next(iter(tests), None), columns)
    inner = tables + [file for file in entries if file.suffix.lower() == ".npz"]
    inner = inner or [folder for folder in entries if folder.is_dir()]
    if len(inner) == 1:
        return _reader(inner[0], columns)
    raise InputError(
        f"{path} holds no single labelled data set. Give a .npz, CSV or Parquet file, or a "
        "folder with IDX files, with train.csv and test.csv, or with one folder of images for each "
        "class."
    )
