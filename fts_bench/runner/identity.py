"""The key under which a run is stored: everything that decides its numbers."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from fts_bench.data.dataset import Dataset
from fts_bench.engines.backend import Backend
from fts_bench.files import digest
from fts_bench.spec import Run

# Raise this with any change to the numbers that a run gives. tests/test_numerics.py notices one.
NUMERICS_VERSION = 1


def code_identities(
    run: Run, data: Dataset, backend: Backend, seeds: Sequence[int]
) -> Mapping[int, object]:
    """What the activation and network compute on each seed. Empty if that cannot be told safely."""
    activation, program = run.activation, run.program
    if backend.engine != "reference" and program:
        return dict.fromkeys(seeds, (program.body, program.learnable, program.start(activation)))
    if isinstance(text := activation.definition, str) and not run.model.build:
        return dict.fromkeys(seeds, (text, activation.learnable, activation.parameter))
    from fts_bench.engines.fingerprint import computation_digests

    return computation_digests(run, data, seeds)


def run_key(run: Run, data: Dataset, backend: Backend, code: object) -> str:
    decisive = {
        "numerics": NUMERICS_VERSION,
        "data": data.fingerprint,
        "widths": run.model.hidden,
        "code": code,
        "seed": run.seed,
        "protocol": asdict(run.protocol),
        "backend": [backend.engine, backend.precision, backend.description],
        # The CPU engine's arithmetic is all ours. The others' follows their libraries.
        "libraries": [] if backend.engine == "cpu" else [backend.software],
    }
    return digest(json.dumps(decisive, sort_keys=True))
