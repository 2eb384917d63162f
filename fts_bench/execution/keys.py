"""The key under which a run is stored: everything that decides its numbers."""

import json
from collections.abc import Mapping, Sequence

from fts_bench.core.activation import parameters_identity
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend
from fts_bench.util.digests import digest

# Raise this with any change to the numbers that a run gives. test_numerics.py notices one.
NUMERICS_VERSION = 1


def code_identities(run: RunSpec, backend: Backend, seeds: Sequence[int]) -> Mapping[int, object]:
    """What the activation and network compute on each seed. Empty if that cannot be told safely."""
    activation, program = run.activation, run.program
    if backend.engine.trains_programs and program:
        return dict.fromkeys(seeds, program.identity(activation))
    if not run.has_user_code:
        parameters = parameters_identity(activation.learning, activation.starts)
        own = parameters if activation.parameters else (False, None)
        return dict.fromkeys(seeds, (activation.definition, *own))
    from fts_bench.user_code.fingerprint import code_fingerprints

    return code_fingerprints(run, seeds)


def run_key(run: RunSpec, backend: Backend, code: object) -> str:
    decisive = run.identity() | {
        "numerics": NUMERICS_VERSION,
        "code": code,
        "backend": [backend.engine.name, backend.precision, backend.description],
        "libraries": [] if backend.engine.rounding_is_fixed else [backend.software],
    }
    if backend.engine.revision:
        decisive["revision"] = backend.engine.revision
    if backend.engine.uses_programs:
        decisive["program"] = run.program and run.program.body
    return digest(json.dumps(decisive, sort_keys=True))
