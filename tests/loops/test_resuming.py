"""Stored runs of a training loop serve only with --resume, and only while they can be trusted."""

import os
from pathlib import Path

import pytest
from loop_support import COMMAND, PYTHON, calls, write_script

import fts_bench


def runs_trained(activation="good", command=COMMAND, seeds=2, **options):
    before = len(calls())
    fts_bench.compare(activation, command=command, seeds=seeds, **options)
    return len(calls()) - before


def test_runs_are_reused_only_when_asked_and_the_start_says_that_they_could_be(capsys):
    write_script()
    assert runs_trained() == 4
    assert "--resume" not in capsys.readouterr().err
    assert runs_trained() == 4
    assert "The store has 4 runs of this command" in capsys.readouterr().err
    assert runs_trained(resume=True, seeds=3) == 2
    assert runs_trained("bad") == 4
    assert runs_trained(["good", "bad"], resume=True) == 0


@pytest.mark.parametrize("edited", ["train.py", "helper.py", "config.yaml", "data.bin"])
def test_an_edit_to_a_file_that_the_command_names_or_imports_ends_reuse(edited, capsys):
    write_script("import helper\nprint(json.dumps({'loss': loss}))")
    for name in ("helper.py", "config.yaml", "data.bin"):
        Path(name).write_text("# one\n")
    command = COMMAND + " 0 --config=config.yaml data.bin"
    runs_trained(command=command)
    assert runs_trained(command=command, resume=True) == 0
    with Path(edited).open("a") as file:
        file.write("# two\n")
    assert runs_trained(command=command, resume=True) == 4
    assert "nothing to resume" in capsys.readouterr().err


def test_runs_from_before_an_unseen_change_are_never_mixed_with_later_ones():
    write_script("print(json.dumps({'loss': loss + float(open('hidden').read())}))")
    Path("hidden").write_text("0")
    runs_trained(seeds=4)
    Path("hidden").write_text("100")
    runs_trained(seeds=2)
    result = fts_bench.compare("good", command=COMMAND, seeds=4, resume=True)
    assert [run.cached for run in result.runs] == [True, True, False, False] * 2
    assert min(run.score for run in result.runs) > 100


def test_another_returned_value_is_judged_without_training():
    write_script("print(json.dumps({'loss': loss, 'speed': -loss, 'time': random.random()}))")
    runs_trained()
    result = fts_bench.compare(
        "good", command=COMMAND, seeds=2, resume=True, score="speed", goal="max"
    )
    assert all(run.cached and run.score == run.returned["speed"] for run in result.runs)


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
def test_an_edit_behind_a_shell_script_ends_reuse():
    write_script()
    Path("run.sh").write_text(f'{PYTHON} "$(dirname "$0")/train.py" "$@"\n')
    command = "sh run.sh {activation} {seed}"
    runs_trained(command=command)
    assert runs_trained(command=command, resume=True) == 0
    write_script("print(json.dumps({'loss': loss - 0.5}))")
    assert runs_trained(command=command, resume=True) == 4
