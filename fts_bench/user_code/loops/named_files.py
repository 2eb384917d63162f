"""Finds the files that a training loop names, and tells whether they have changed."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from os.path import isfile  # Path.is_file raises on a word that is too long to be a name
from pathlib import Path

from fts_bench.user_code.sources import with_local_imports
from fts_bench.util.loading import file_of

# Reading a larger file, such as a data set, would delay every study. Its size and its time of
# modification stand in for its contents.
_MAX_BYTES_TO_READ = 50_000_000
_MAX_SCRIPT_CHARACTERS = 100_000
# A run may well write to other files that its command names, such as a log or a checkpoint.
_CODE_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml")


def files_named_in(words: Sequence[str]) -> list[str]:
    """Return the existing files in a command's words, as in `a.py`, `--config=a.yaml` or `-m a`."""
    candidates = []
    for word in words:
        value = word.rpartition("=")[2]
        candidates += [word, value, file_of(value) or value]
    for flag, module in pairwise(words):
        if flag == "-m":
            path = module.replace(".", "/")
            candidates += [f"{path}.py", f"{path}/__main__.py"]
    return [name for name in dict.fromkeys(candidates) if isfile(name)]  # noqa: PTH113


def checksums_of(files: Iterable[str]) -> dict[str, str]:
    """Return a checksum for each file, and for the local code that it imports or runs."""
    names = list(files)
    for name in names:  # which grows, since a script may run another
        names += [called for called in _code_run_by(name) if called not in names]
    names += with_local_imports(name for name in names if name.endswith(".py"))
    return {name: _checksum(Path(name).expanduser()) for name in dict.fromkeys(names)}


def _code_run_by(name: str) -> list[str]:
    """Return the source and configuration files that a shell script names, if it is one."""
    try:
        with Path(name).expanduser().open(errors="replace") as file:
            script = file.read(_MAX_SCRIPT_CHARACTERS)
    except OSError:
        return []
    if not name.endswith(".sh") and not re.match(r"#!.*sh\b", script):
        return []
    words = re.findall(r"[\w./=-]+", script)
    # A script often names its neighbours as "$(dirname "$0")/train.py".
    words += [str(Path(name).parent / word.lstrip("/")) for word in words]
    return [file for file in files_named_in(words) if file.endswith(_CODE_SUFFIXES)]


def source_files(checksums: Mapping[str, str]) -> dict[str, str]:
    """Return only the checksums of source and configuration files."""
    return {name: checksum for name, checksum in checksums.items() if name.endswith(_CODE_SUFFIXES)}


def edited_code(checksums: Mapping[str, str], folder: Path) -> list[str]:
    """Return the source and configuration files that no longer have their checksums."""
    code = source_files(checksums)
    return [name for name in code if _checksum(folder / Path(name).expanduser()) != code[name]]


def _checksum(path: Path) -> str:
    try:
        status = path.stat()
        if status.st_size > _MAX_BYTES_TO_READ:
            return f"{status.st_size} bytes, modified at {status.st_mtime_ns}"
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return "unreadable"
