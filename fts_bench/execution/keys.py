"""Computes a run's key: the hash under which its record is stored.

A stored run is reused whenever the keys match, so a key covers everything that decides the run's
numbers: the data, network, recipe, seed, activation and engine. Names are not part of it.

Any change to what is hashed here, even to a field's name, makes every stored run unreachable.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fts_bench.core.activation import Activation, parameters_identity
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend
from fts_bench.util.digests import digest

# Raise this when a run computes something else, not when it only rounds differently.
# test_numerics.py notices both.
NUMERICS_VERSION = 1

# In place of `parameters_identity` for a formula without parameters: (is learned, initial value).
_NO_PARAMETERS = (False, None)


def code_identities(run: RunSpec, backend: Backend, seeds: Sequence[int]) -> Mapping[int, object]:
    """Return, for each seed, a JSON value that changes whenever the run's code changes.

    The code is the activation and, if the user supplied it, the network. The result is empty if an
    edit to that code could go unnoticed. Such runs must not be stored.
    """
    activation = run.activation
    if backend.engine.trains_programs and run.program:
        # This engine never calls the activation. It compiles the activation's "program", the
        # straight-line source that was traced from it, so only that source matters.
        return dict.fromkeys(seeds, run.program.identity(activation))

    if run.has_user_code:
        from fts_bench.user_code.fingerprint import code_fingerprints  # imports torch

        # A user's code may build something different on each seed.
        return code_fingerprints(run, seeds)

    return dict.fromkeys(seeds, _formula_identity(activation))


def _formula_identity(activation: Activation) -> object:
    """For a formula in a built-in network, the formula's text and parameters say it all."""
    if activation.parameters:
        parameters = parameters_identity(activation.learning, activation.starts)
    else:
        parameters = _NO_PARAMETERS
    return activation.definition, *parameters


def run_key(run: RunSpec, backend: Backend, code_identity: object) -> str:
    """Return the run's key. `code_identity` is what `code_identities` gave for the run's seed."""
    engine = backend.engine
    fields = run.identity() | {
        "numerics": NUMERICS_VERSION,
        "code": code_identity,
        "backend": [engine.name, backend.precision, backend.description],
        # Upgrading PyTorch or Triton can change the rounding of most engines.
        "libraries": [] if engine.rounding_is_fixed else [backend.software],
    }
    # Only the engines that need these fields have them, so that the others' keys stay as they are.
    if engine.revision:
        fields["revision"] = engine.revision
    if engine.uses_programs:
        fields["program"] = run.program.body if run.program else None
    return digest(json.dumps(fields, sort_keys=True))


def portable_key(run: RunSpec, backend: Backend) -> str:
    """Return the key of a formula's run, without what differs between two CPUs' installations."""
    any_installation = replace(backend, software="")
    return run_key(replace(run, program=None), any_installation, _formula_identity(run.activation))
