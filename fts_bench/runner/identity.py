"""The key under which a run is stored: everything that decides its numbers."""

import json
import platform
from dataclasses import asdict

from fts_bench.activations.program import library_version
from fts_bench.data.dataset import Dataset
from fts_bench.engines.backend import Backend
from fts_bench.files import digest
from fts_bench.spec import Run

# Raise this with any change to the numbers that a run gives. tests/test_numerics.py notices one.
NUMERICS_VERSION = 1


def run_key(run: Run, data: Dataset, backend: Backend) -> str | None:
    """None if the user's code cannot be identified safely."""
    fast = backend.engine != "reference"
    code: object
    if fast and run.program:
        code = [run.program.body, run.program.learnable, run.program.start(run.activation)]
    elif isinstance(run.activation.definition, str) and not run.model.build:
        activation = run.activation
        code = [activation.definition, activation.learnable, activation.parameter]
    else:
        from fts_bench.engines.user_code import computation_digest

        if not (code := computation_digest(run, data)):
            return None
    decisive = {
        "numerics": NUMERICS_VERSION,
        "data": data.fingerprint,
        "widths": run.model.hidden,
        "code": code,
        "seed": run.seed,
        "protocol": asdict(run.protocol),
        "backend": [backend.engine, backend.precision, backend.description],
        # The CPU engine's arithmetic is all ours. The others' follows their libraries.
        "libraries": []
        if backend.engine == "cpu"
        else [platform.machine(), library_version("triton" if fast else "torch")],
    }
    return digest(json.dumps(decisive, sort_keys=True))
