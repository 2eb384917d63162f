"""Prepares runs for training: checks the user's code, and gives each run its engine and its key.

Terms used here:

- A run's *key* is the hash under which its record is stored.
- A *backend* is an engine (an implementation of training) on a device, at a precision.
- A *program* is an elementwise activation, traced into straight-line source. The fast engines
  compile it into their kernels.
- A *setup* is what runs share if they differ only in seed and learning rate. Tracing and checking
  are slow, so they are done once for each setup.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise

from fts_bench.core.activation import Activation
from fts_bench.core.architecture import Size
from fts_bench.core.program import NotElementwise, Program
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend
from fts_bench.engines.registry import EXTERNAL, backend_for
from fts_bench.execution.keys import code_identities, run_key
from fts_bench.execution.resuming import LoopKeys
from fts_bench.execution.store.run_store import Store
from fts_bench.user_code.activations.programs import program_of
from fts_bench.util.errors import InputError
from fts_bench.util.listener import Listener

_MAX_WEIGHTS = 1_000_000_000
_MAX_TRACED_BATCH_SIZE = 512

_LayerShapes = tuple[tuple[int, int], ...]  # (batch size, width) of each hidden layer


@dataclass(frozen=True)
class PlannedRun:
    """A run that is ready to be looked up in the store, or trained."""

    run: RunSpec
    backend: Backend
    size: Size  # of its network
    key: str | None  # None if the run is not to be stored

    @property
    def weights(self) -> int | None:
        """The number of parameters in its network, including those that the activation learns."""
        if self.run.model.is_external:  # we never see the network of a user's training loop
            return None
        activation, program = self.run.activation, self.run.program
        weights = self.size.weights
        learning = program.learning if program else activation.learning
        for width in self.size.activation_widths:
            weights += learning.count("layer") + width * learning.count("unit")
        return weights


@dataclass(frozen=True)
class _TracedActivation:
    activation: Activation  # kept alive, so that no other object can take its id
    program: Program | None
    why_no_program: str = ""


@dataclass
class _Setup:
    run: RunSpec  # its first run, with the activation's program if there is one
    backend: Backend
    size: Size
    # By seed, the code's part of the key. None if an edit to the code could go unnoticed.
    code_identities: dict[int, object] = field(default_factory=dict)


class Planner:
    """Plans runs, and remembers each setup, so that asking for more seeds later costs little."""

    def __init__(self, best_backend: Backend, store: Store | None, listener: Listener) -> None:
        """Runs get `best_backend` if it can train them. Without a store they need no keys."""
        self.best_backend = best_backend
        self._with_keys = store is not None
        self._loop_keys = LoopKeys(store, listener) if store else None
        self._listener = listener
        self.has_loop_runs = False  # which are reused only with --resume
        self._warn_once = cache(listener.warn)
        self._setups: dict[Hashable, _Setup] = {}
        self._traces: dict[Hashable, _TracedActivation] = {}
        self._unstorable_names: set[str] = set()  # of networks and activations

    @property
    def all_runs_have_keys(self) -> bool:
        """Whether every run planned so far can be stored."""
        return self._with_keys and not self._unstorable_names

    def plan(self, runs: Sequence[RunSpec]) -> list[PlannedRun]:
        """Return a plan for each run, in order. Raises InputError if one cannot be trained."""
        if runs and runs[0].model.is_external:  # then all are, since such a study has one task
            return [self._plan_for_loop(run) for run in runs]

        runs_by_setup: dict[Hashable, list[RunSpec]] = defaultdict(list)
        for run in runs:
            runs_by_setup[_setup_id(run)].append(run)

        first_runs = {setup_id: group[0] for setup_id, group in runs_by_setup.items()}
        for run in first_runs.values():
            _refuse_if_too_large(run, run.architecture.size(run.task))

        shapes = _hidden_layer_shapes(list(first_runs.values()))
        for setup_id, run in first_runs.items():
            if setup_id not in self._setups:
                self._setups[setup_id] = self._make_setup(run, shapes)

        if self._with_keys:
            self._identify_code(runs_by_setup)
        return [_plan_run(run, self._setups[_setup_id(run)]) for run in runs]

    def _plan_for_loop(self, run: RunSpec) -> PlannedRun:
        """The user's training loop needs no tracing and no choice of engine."""
        self.has_loop_runs = True
        key = self._loop_keys.key(run) if self._loop_keys else None
        return PlannedRun(run, replace(self.best_backend, engine=EXTERNAL), Size(0, 0, 0), key)

    def _make_setup(self, run: RunSpec, shapes: _LayerShapes) -> _Setup:
        """Trace the activation, choose the engine, and check that the network can train."""
        activation, engine = run.activation, self.best_backend.engine
        # A user's formula is traced even if the engine needs no program. The trace is cached on
        # disk, so on later commands it shows that the formula works without importing torch.
        is_users_formula = activation.is_formula and not activation.entry
        why_no_program = ""
        if engine.trains_programs or engine.uses_programs or is_users_formula:
            traced = self._trace(activation, shapes if run.dense_widths else ())
            run = replace(run, program=traced.program)
            why_no_program = traced.why_no_program
        backend = backend_for(run, self.best_backend, why_no_program)

        size = run.architecture.size(run.task)  # None if the network has to be built to be measured
        if size is None or not _activation_is_known_to_work(run, backend):
            from fts_bench.user_code.checks.trial_run import check_network  # imports torch

            size = check_network(run)
            _refuse_if_too_large(run, size)
        if run.recipe.optimizer_spec.needs_hidden_matrices and not _has_hidden_matrix(run):
            self._warn_once(
                f"{run.model.label} has no hidden matrix for {run.recipe.optimizer_name} to train, "
                "so AdamW trains all of it. The input and output layers do not count as hidden."
            )
        return _Setup(run, backend, size)

    def _trace(self, activation: Activation, shapes: _LayerShapes) -> _TracedActivation:
        """Trace the activation, and compare the trace with its code on inputs of `shapes`."""
        trace_id = id(activation), shapes
        if trace_id not in self._traces:
            try:
                traced = _TracedActivation(activation, program_of(activation, shapes))
            except NotElementwise as reason:
                traced = _TracedActivation(activation, None, str(reason))
            self._traces[trace_id] = traced
        return self._traces[trace_id]

    def _identify_code(self, runs_by_setup: dict[Hashable, list[RunSpec]]) -> None:
        """Compute the code's part of the key for each new seed, and warn if there is none."""
        newly_unstorable = []
        for setup_id, runs in runs_by_setup.items():
            setup = self._setups[setup_id]
            new_seeds = sorted({run.seed for run in runs} - setup.code_identities.keys())
            if not new_seeds:
                continue
            identities = code_identities(setup.run, setup.backend, new_seeds)
            for seed in new_seeds:
                setup.code_identities[seed] = identities.get(seed)

            model = setup.run.model
            name = model.name if model.user_supplied else setup.run.activation.family
            if not identities and name not in self._unstorable_names:
                self._unstorable_names.add(name)
                newly_unstorable.append(name)

        if newly_unstorable:
            self._listener.warn(
                f"Runs of {', '.join(newly_unstorable)} are not stored or reused, because an edit "
                "could go unnoticed. The code holds an iterator, changes from one build to the "
                "next, or calls a compiled extension."
            )


def _setup_id(run: RunSpec) -> Hashable:
    """Return a value that is equal for runs that differ only in seed and learning rate."""
    recipe_without_lr = tuple(value for name, value in vars(run.recipe).items() if name != "lr")
    # A user's code need not be hashable, so it goes by its id. `_Setup.run` keeps it alive.
    return id(run.model), id(run.activation), run.task, recipe_without_lr


def _activation_is_known_to_work(run: RunSpec, backend: Backend) -> bool:
    """Return whether the activation needs no trial run."""
    if run.activation.entry:  # it is from the built-in catalogue
        return True
    if run.program is None:
        return False
    # A trace covers all of a formula. It covers a user's code only if that is never called again.
    return run.activation.is_formula or backend.engine.trains_programs


def _has_hidden_matrix(run: RunSpec) -> bool:
    """Return whether the network has one. Only a user's network has to be built to find out."""
    if run.dense_widths:
        return any(min(shape) > 1 for shape in pairwise(run.dense_widths[1:-1]))
    if not run.model.user_supplied:
        return True
    from fts_bench.user_code.networks.hidden_matrices import find_hidden_matrices  # imports torch

    return bool(find_hidden_matrices(run))


def _plan_run(run: RunSpec, setup: _Setup) -> PlannedRun:
    """Return the plan for one seed and learning rate of a setup."""
    program = setup.run.program
    run = replace(run, program=program)
    code_identity = setup.code_identities.get(run.seed)

    if program and program.initial_values_vary and setup.backend.engine.trains_programs:
        # The initial values of the activation's parameters depend on the unit, layer or seed. This
        # engine never builds the user's module, so we build it here and pass the values on.
        from fts_bench.engines.inspection import parameter_starts  # imports torch

        initial_values = parameter_starts(run)
        run = replace(run, program=replace(program, initial_values_by_layer=initial_values))
        if code_identity is not None:
            code_identity = code_identity, initial_values

    key = None if code_identity is None else run_key(run, setup.backend, code_identity)
    return PlannedRun(run, setup.backend, setup.size, key)


def _hidden_layer_shapes(runs: list[RunSpec]) -> _LayerShapes:
    """Return the shapes of the inputs that an activation will get in the runs' dense networks."""
    one_run_per_network = {(id(run.model), run.batch_size): run for run in runs}
    shapes = []
    for run in one_run_per_network.values():
        batch_size = min(run.batch_size, _MAX_TRACED_BATCH_SIZE)
        shapes += [(batch_size, width) for width in run.dense_widths[1:-1]]
    return tuple(shapes)


def _refuse_if_too_large(run: RunSpec, size: Size | None) -> None:
    if size and size.weights > _MAX_WEIGHTS:
        gigabytes = size.weights * 4 / 1e9
        raise InputError(
            f"{run.model.name} has {size.weights:,} weights, about {gigabytes:,.0f} GB. "
            f"Use a model with at most {_MAX_WEIGHTS:,}."
        )
