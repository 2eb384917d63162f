"""The Python function for `search`, and the gathering of its candidates."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fts_bench.activations.parsing import renamed
from fts_bench.api.loops import activation_parser, requested_loop
from fts_bench.api.outputs import OutputFiles
from fts_bench.api.requests.base import takes_options_of
from fts_bench.api.requests.commands import Search
from fts_bench.api.study_steps import design_with_verdicts, requested_tasks, run_and_write
from fts_bench.core.activation import Activation
from fts_bench.core.options import as_list
from fts_bench.report.views.search import SearchResult
from fts_bench.studies.search.candidates import (
    Grid,
    expand_grids,
    read_candidates,
    require_few_enough,
)
from fts_bench.studies.search.race import Race
from fts_bench.studies.search.screening import screen
from fts_bench.studies.search.workload import search_workload
from fts_bench.studies.setup.activations import (
    ActivationParser,
    distinct_activations,
    with_baselines,
)
from fts_bench.studies.study import Study
from fts_bench.studies.task import TaskSpec
from fts_bench.util.errors import Incomplete, InputError, require
from fts_bench.util.files import refuse_to_overwrite


@takes_options_of(Search)
def search(request: Search) -> SearchResult:
    """Race many activations on held-out data, and test the best few against the baseline."""
    require(request.seeds > 1, "seeds", request.seeds, "2 or more to confirm a winner")
    outputs = OutputFiles(request.output, request.plot)
    files = [Path(file).expanduser() for file in as_list(request.candidates)]
    refuse_to_overwrite(outputs.paths, files, "the list of candidates")
    loop = requested_loop(request)
    tasks = [TaskSpec(loop)] if loop else requested_tasks(request, tune_by_default=True)
    if len(tasks) > 1:
        raise InputError(
            f"A search runs on one task, and this has {len(tasks)}. Give one -m and one --dataset, "
            "and then try the winner on the others with compare."
        )

    parse = activation_parser(loop)
    listed, grids = _gather_candidates(request, files, parse)
    activations, baselines = with_baselines(listed, request.baseline, parse)
    baseline_names = {baseline.name for baseline in baselines}
    candidates = [other for other in activations if other.name not in baseline_names]
    screening = screen(candidates, baselines)
    if not screening.kept:
        raise InputError(
            "No candidate is left to search: each is the same as a baseline, constant or not "
            "finite. Give others."
        )
    race = Race(screening, request.finalists)

    def make_result(study: Study) -> SearchResult:
        return SearchResult(study, baselines, request.margin, race, grids)

    # The design starts with the baselines alone. The race adds the finalists to it.
    design = design_with_verdicts(request, tasks, baselines, baselines)
    result = run_and_write(
        request,
        design,
        make_result,
        outputs,
        procedure=race.procedure,
        announced_workload=partial(search_workload, race),
        other_activations=candidates,
    )
    errors = [entrant.error for entrant in race.entrants]
    if not request.dry_run and all(errors):
        raise Incomplete(f"Every candidate failed, the first with: {errors[0]}.", result)
    return result


def _gather_candidates(
    request: Search, files: list[Path], parse: ActivationParser
) -> tuple[list[Activation], list[Grid]]:
    """Return the candidates of -a, --candidates and --space, and the grids among them."""
    candidates: list[Activation] = []
    grids: list[Grid] = []

    def add(given: Any, short_name: str | None = None) -> None:
        if not isinstance(given, str):
            candidates.append(parse(given, short_name))
            return
        grid = expand_grids(given)
        require_few_enough(len(candidates) + len(grid.candidates))
        parsed = {values: parse(text, short_name) for values, text in grid.candidates.items()}
        if len({own.source for own in parsed.values()}) > len(
            {own.family for own in parsed.values()}
        ):
            # A grid inside a formula with a short name: only its values can tell them apart.
            parsed = {
                values: renamed(own, " ".join([own.family, *values]))
                for values, own in parsed.items()
            }
        candidates.extend(distinct_activations(parsed.values()))  # which checks their values
        if grid.axes:
            grids.append(replace(grid, candidates={key: own.name for key, own in parsed.items()}))

    if isinstance(request.activation, Mapping):
        for short_name, given in request.activation.items():
            add(given, short_name)
    else:
        for given in as_list(request.activation):
            add(given)
    for file in files:
        for line_number, text in read_candidates(file).items():
            try:
                add(text)
            except InputError as error:
                raise InputError(f"In line {line_number} of {file}: {error}") from None
    if request.space:
        from fts_bench.studies.search.space import formula_space  # imports torch

        for formula in formula_space():
            add(formula)
    if not candidates:
        raise InputError("There is nothing to search. Give -a, --candidates FILE or --space.")
    return candidates, grids
