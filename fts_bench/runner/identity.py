"""The key under which a run is stored: everything that decides its numbers."""

import json
from dataclasses import asdict

from fts_bench.data.dataset import Dataset
from fts_bench.engines.backend import Backend
from fts_bench.files import digest
from fts_bench.spec import Run

# Raise this with any change to the numbers that a run gives. tests/test_numerics.py notices one.
NUMERICS_VERSION = 1


def code_identity(run: Run, data: Dataset, backend: Backend) -> object:
    """What the activation and network compute, for any seed. None if that cannot be told safely."""
    activation = run.activation
    if backend.engine != "reference" and run.program:
        return [run.program.body, run.program.learnable, run.program.start(activation)]
    if isinstance(activation.definition, str) and not run.model.build:
        return [activation.definition, activation.learnable, activation.parameter]
    from fts_bench.engines.user_code import computation_digest

    return computation_digest(run, data)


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
