"""Hashes the user's code, so that a stored run is reused only while the code is unchanged.

This *fingerprint* goes into the run's key, the hash under which the run is stored. It covers the
source files, the Python values and bytecode that the code can reach, and a recording of one
training step. The recording also covers installed libraries, which the first two skip.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from fts_bench.core.run import RunSpec
from fts_bench.user_code.isolation import on_cpu, python_random_state
from fts_bench.user_code.networks.architecture import UsersNetwork
from fts_bench.user_code.networks.inputs import sample_batch
from fts_bench.user_code.networks.network import Network
from fts_bench.user_code.python_state import contents, is_users_function, reachable, snapshot
from fts_bench.user_code.recorder import READS_A_VALUE, Recorder, transcript
from fts_bench.user_code.sources import source_checksum
from fts_bench.util.digests import digest
from fts_bench.util.loading import file_of


def code_fingerprints(run: RunSpec, seeds: Sequence[int]) -> dict[int, str]:
    """Return for each seed a digest that changes with any edit that could change the run.

    The result is empty if the run cannot be repeated, as when its code keeps a count from one run
    to the next. Such a run is not stored.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            by_seed = {seed: _fingerprint(replace(run, seed=seed)) for seed in seeds}
            again = _fingerprint(replace(run, seed=seeds[0]))
    except Exception:  # it may still train, since a step here has only a few examples
        return {}
    return by_seed if again == by_seed[seeds[0]] else {}


def fingerprint_of_callable(code: object) -> str:
    """Return a digest of a callable's source files and of the Python values that it reaches."""
    files = [
        function.__code__.co_filename for function in filter(is_users_function, reachable(code))
    ]
    return digest(source_checksum(dict.fromkeys(files)), repr(snapshot(code, contents)))


def repeats_its_steps(run: RunSpec) -> bool:
    """Whether every step after the first asks the same of PyTorch, as a CUDA graph requires."""
    with on_cpu(run), warnings.catch_warnings(action="ignore"):
        network = Network(run)

        def python_state() -> object:
            return snapshot(network.body, lambda tensor: None), python_random_state()

        try:
            _recorded_step(network, sample_batch(run))
            before = python_state()
            second, third = (_recorded_step(network, sample_batch(run, n)) for n in (1, 2))
        except Exception:
            return False
        return second == third and READS_A_VALUE not in second and python_state() == before


def _fingerprint(run: RunSpec) -> str:
    activation = run.activation
    builder = run.model.builder if isinstance(run.model, UsersNetwork) else None
    with on_cpu(run):
        network = Network(run)
        code = [builder, activation.definition, network.body]
        functions = filter(is_users_function, reachable(code))
        files = [function.__code__.co_filename for function in functions]
        references = activation.definition_source, run.model.source or run.model.name
        files += [file_of(text) for text in references]
        values = snapshot([code, activation.learning, activation.starts], contents)
        step = _recorded_step(network, sample_batch(run))
    return digest(source_checksum(filter(None, dict.fromkeys(files))), repr(values), *step)


def _recorded_step(network: Network, batch: Tensor) -> list[str]:
    """Return a line for each PyTorch operator in one training step and one evaluation."""
    network.zero_grad()
    inputs = [batch, *network.state()]
    with Recorder() as recorder:
        logits = network.train()(batch)
        if logits.requires_grad:
            logits.mean().backward()
        network.eval().predict(batch)
    network.train()
    if any(operator.function.namespace != "aten" for operator in recorder.operators):
        raise RuntimeError("it calls an extension, whose source cannot be read")
    return transcript(recorder.operators, inputs)
