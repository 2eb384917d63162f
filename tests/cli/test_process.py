"""A process with nowhere to print, or one that is stopped as it starts."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

linux = pytest.mark.skipif(not psutil.LINUX, reason="needs /dev/full")


@linux
@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("activations >/dev/full", 1, "No space left"),
        ("activations --format csv >/dev/full", 1, "No space left"),
        ("--help >/dev/full", 1, "No space left"),
        ("activations >&-", 2, "stdout is closed"),
    ],
)
def test_output_that_goes_nowhere_gets_one_line(ending, status, cause):
    line = f"'{sys.executable}' -m fts_bench {ending}"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (status, 1) and cause in done.stderr


@pytest.mark.parametrize("module", ["typer", "dataclasses", "fts_bench.core.options", "numpy"])
def test_ctrl_c_while_importing_is_a_plain_stop(module):
    Path("start.py").write_text(
        "import signal, sys\n"
        f"sys.addaudithook(lambda event, what: event == 'import' and what[0] == {module!r}"
        " and signal.raise_signal(signal.SIGINT))\n"
        "from fts_bench.cli import main\n"
        "main()\n"
    )
    done = subprocess.run([sys.executable, "start.py", "train"], capture_output=True)
    assert (done.returncode, done.stderr.strip()) == (130, b"Stopped.")
