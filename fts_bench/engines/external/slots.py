"""Shares a machine among the runs of a training loop.

A machine has as many *slots* as --jobs says. A run takes a free slot, and learns its share of the
cores and GPUs from environment variables. With one slot, the environment is left as it is.
"""

import os
import queue
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from fts_bench.user_code.loops.loop import TrainingLoop
from fts_bench.util.hardware import usable_cores

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_POLL_SECONDS = 0.1

_free_slots: dict[str, "queue.SimpleQueue[Slot]"] = {}  # by the study's id
_free_slots_lock = threading.Lock()


@dataclass(frozen=True)
class Slot:
    index: int
    count: int  # of slots on this machine

    def environment(self) -> dict[str, str]:
        """Return the variables that give a process this slot's share of the machine."""
        if self.count == 1:
            return {}
        threads = str(max(usable_cores() // self.count, 1))
        # A limit that the user has set is kept.
        variables = {name: os.environ.get(name, threads) for name in _THREAD_VARIABLES}
        if gpus := _visible_gpus():
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(self._share_of(gpus))
        return variables

    def _share_of(self, gpus: list[str]) -> list[str]:
        """Give every slot the same number of GPUs, since that may change a run's batch size."""
        per_slot = len(gpus) // self.count
        if per_slot == 0:
            return [gpus[self.index % len(gpus)]]
        return gpus[self.index * per_slot : (self.index + 1) * per_slot]


@contextmanager
def free_slot(loop: TrainingLoop, check_cancelled: Callable[[], None]) -> Iterator[Slot]:
    """Hold a slot during the block. A Dask worker may have more threads than slots, and waits."""
    with _free_slots_lock:
        if loop.study_id not in _free_slots:
            _free_slots[loop.study_id] = queue.SimpleQueue()
            for index in range(loop.runs_at_once):
                _free_slots[loop.study_id].put(Slot(index, loop.runs_at_once))
        free = _free_slots[loop.study_id]

    slot = None
    while slot is None:
        check_cancelled()
        try:
            slot = free.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            continue
    try:
        yield slot
    finally:
        free.put(slot)


def _visible_gpus() -> list[str]:
    """Return the GPUs that the user's environment allows, as CUDA_VISIBLE_DEVICES names them."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return _installed_gpus()
    return [gpu.strip() for gpu in allowed.split(",") if gpu.strip()]


@cache
def _installed_gpus() -> list[str]:
    # Asking PyTorch would take seconds, and the user's program may not even use it.
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):  # no NVIDIA driver
        return []
    return answer.stdout.split()
