"""The keys under which the runs of a user's training loop are stored, and which may be resumed.

We cannot see all that a script depends on, such as its data or its libraries. So a study stores
its runs as a new *attempt*, and reuses earlier ones only with --resume. A key has three parts:

    loop:<the command and its files>:<the attempt's start time>:<activation, seed, learning rate>

If two attempts got different scores for the same run, something changed between them. The older
attempt is then not resumed at all, so that a study never mixes runs from before and after.
"""

import json
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from fts_bench.core.activation import Activation
from fts_bench.core.external.record import ExternalRecord
from fts_bench.core.run import RunSpec
from fts_bench.execution.store.run_store import Store
from fts_bench.user_code.loops.loop import TrainingLoop
from fts_bench.user_code.loops.named_files import checksums_of, files_named_in
from fts_bench.util.digests import digest
from fts_bench.util.errors import InputError
from fts_bench.util.listener import Listener
from fts_bench.util.phrases import count, listing


@dataclass
class _Attempts:
    """What the store has of one loop."""

    prefix: str  # of all its keys
    current: str  # the attempt that new runs join
    resumable: dict[str, str] = field(default_factory=dict)  # whole keys, by their last part


class LoopKeys:
    """Gives the runs of training loops their keys, and tells the user what could be resumed."""

    def __init__(self, store: Store, listener: Listener) -> None:
        self._store = store
        self._listener = listener
        self._attempts: dict[str, _Attempts] = {}  # by the study's id
        # By id. The activation is kept too, so that no other object can take that id.
        self._identities: dict[int, tuple[Activation, Any]] = {}

    def key(self, run: RunSpec) -> str:
        loop = run.model
        assert isinstance(loop, TrainingLoop)
        if loop.study_id not in self._attempts:
            self._attempts[loop.study_id] = self._read_attempts(loop)
        attempts = self._attempts[loop.study_id]

        learning_rate = run.recipe.lr if loop.takes_learning_rate else None
        inputs = [self._identity(run.activation), run.seed, learning_rate, loop.budget]
        run_id = digest(json.dumps(inputs))
        return attempts.resumable.get(run_id) or f"{attempts.prefix}{attempts.current}:{run_id}"

    def _identity(self, activation: Activation) -> Any:
        if id(activation) not in self._identities:
            if activation.is_formula:  # or any other text, which may name a file
                files = checksums_of(files_named_in([activation.definition]))
                code = [activation.definition, files]
            else:
                from fts_bench.user_code.fingerprint import fingerprint_of_callable

                code = [fingerprint_of_callable(activation.definition)]
            if activation.gated:
                code.append("gated")
            self._identities[id(activation)] = activation, [activation.name, *code]
        return self._identities[id(activation)][1]

    def _read_attempts(self, loop: TrainingLoop) -> _Attempts:
        prefix = f"loop:{digest(json.dumps(loop.identity(), sort_keys=True))}:"
        by_attempt: dict[str, dict[str, ExternalRecord]] = defaultdict(dict)
        for key, record in self._store.find_by_prefix(prefix).items():
            assert isinstance(record, ExternalRecord)
            attempt, run_id = key.removeprefix(prefix).split(":")
            by_attempt[attempt][run_id] = record

        resumable: dict[str, str] = {}
        newest: dict[str, ExternalRecord] = {}
        for attempt in sorted(by_attempt, reverse=True):
            runs = by_attempt[attempt]
            shared = runs.keys() & newest.keys()
            if not all(_same_score(runs[run_id], newest[run_id]) for run_id in shared):
                break  # and what is older than this attempt is stale too
            for run_id in runs.keys() - shared:
                resumable[run_id] = f"{prefix}{attempt}:{run_id}"
                newest[run_id] = runs[run_id]

        self._announce(loop, len(resumable))
        if loop.resume and resumable:
            return _Attempts(prefix, max(by_attempt), resumable)
        return _Attempts(prefix, current=f"{time.time_ns():020}")

    def _announce(self, loop: TrainingLoop, resumable: int) -> None:
        if resumable and not loop.resume:
            self._listener.warn(
                f"The store has {count(resumable, 'run')} of this {loop.kind}. All runs will be "
                "trained again. If nothing that they depend on has changed, add --resume."
            )
        elif resumable:
            checked = (
                f" These files are unchanged: {listing(list(loop.checksums))}."
                if loop.checksums
                else ""
            )
            self._listener.note(f"Resuming from {count(resumable, 'stored run')}.{checked}")
        elif loop.resume:
            files = (
                f", with {listing(list(loop.checksums))} as they are now" if loop.checksums else ""
            )
            self._listener.warn(f"There is nothing to resume for this {loop.kind}{files}.")


def _same_score(older: ExternalRecord, newer: ExternalRecord) -> bool:
    """Compare only the judged value, since others, such as a time, differ on every attempt."""
    try:
        name = newer.score_name
    except InputError:  # that attempt stopped to ask for --score
        return older.returned == newer.returned
    return older.returned.get(name) == newer.returned[name]
