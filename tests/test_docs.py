"""Run each page's `python` and `sh` examples in order, cut down to one epoch on the sample."""

import re
import shlex
from pathlib import Path

import pytest
from support import ROOT
from typer.testing import CliRunner

from fts_bench.api.requests.shared import StudyRequest
from fts_bench.cli.commands import app, runs

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_the_examples_run(page, monkeypatch):
    usual, shorter = StudyRequest.of.__func__, {"epochs": 1, "seeds": 2, "jobs": 1}

    def shortened(kind, *values, **named):
        has_own_loop = named.keys() & {"trainer", "command"}
        return usual(kind, *values, **named | ({"seeds": 2} if has_own_loop else shorter))

    monkeypatch.setattr(StudyRequest, "of", classmethod(shortened))
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(code, {})
        else:
            for line in code.splitlines():
                program, *words = shlex.split(line, comments=True)
                done = CliRunner().invoke(app, words, catch_exceptions=False)
                assert (program, done.exit_code) == ("fts-bench", 0), done.stderr
                assert done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_option_that_the_manual_names_exists():
    def flags(text):
        return set(re.findall(r"(?<![\w-])--[a-z][a-z\d-]*", text))

    lines = [[each.name] for each in app.registered_commands]
    lines += [["runs", each.name] for each in runs.registered_commands]
    in_help = flags(" ".join(CliRunner().invoke(app, [*line, "--help"]).stdout for line in lines))
    of_other_programs = re.compile(r"^\$ (?!fts-bench).*|`benchmarks/[^`]*`", re.MULTILINE)
    named = flags(" ".join(of_other_programs.sub("", page.read_text("utf-8")) for page in PAGES))
    assert "--until-decided" in named
    assert named <= in_help
