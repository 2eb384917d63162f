"""The `judge` command: verdicts on a table of runs that were trained elsewhere."""

import hashlib
import os
from pathlib import Path

from fts_bench.activations.catalogue import is_established
from fts_bench.api.outputs import OutputFiles
from fts_bench.api.requests.base import takes_options_of
from fts_bench.api.requests.commands import Judge
from fts_bench.api.study_steps import apply_fail_on, require_a_candidate, write_outputs
from fts_bench.core.options import as_list
from fts_bench.report.origin import Origin
from fts_bench.report.views.compare import CompareResult
from fts_bench.studies.setup.from_table import TableChoices, study_from_table
from fts_bench.util.errors import InputError
from fts_bench.util.files import refuse_to_overwrite


@takes_options_of(Judge)
def judge(request: Judge) -> CompareResult:
    """Test each activation against the baseline, from a table with a row for each finished run."""
    outputs = OutputFiles(request.output, request.plot)
    names = [os.fspath(request.file)] if isinstance(request.file, str | os.PathLike) else []
    files = [Path(name).expanduser() for name in names]
    refuse_to_overwrite(outputs.paths, files, "the table")

    choices = TableChoices(
        activations=as_list(request.activation),
        baselines=as_list(request.baseline),
        score=request.score,
        goal=request.goal,
        activation_column=request.activation_column,
        seed_column=request.seed_column,
        task_columns=as_list(request.task_column),
        ignored_columns=as_list(request.ignore_column),
    )
    study = study_from_table(request.file, choices)
    baselines = list(study.design.baselines)
    require_a_candidate("judge", study.activations, baselines)
    if request.margin and len(study.metrics) > 1:
        raise InputError(
            "--margin cannot suit tasks with different scores. Leave it out, or give --score."
        )
    if request.fail_on and not study.testable:
        raise InputError("--fail-on needs verdicts, and one run of each gives none. Add seeds.")

    rivals = [
        other for other in study.activations if other in baselines or is_established(other.name)
    ]
    result = CompareResult(study, baselines, request.margin, rivals)
    checksums = {name: _sha256(file) for name, file in zip(names, files, strict=True)}
    result.origin = Origin(request.rerun_command, checksums)
    result.details = request.details
    result.inputs = files
    write_outputs(outputs, result)
    if request.fail_on:
        apply_fail_on(request.fail_on, result, request.quiet)
    return result


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
