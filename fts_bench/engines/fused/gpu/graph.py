"""Work that is recorded once as a CUDA graph, and then launched as one."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor


class Graph:
    """Of the current stream, on which the work has run before. Recording carries nothing out."""

    def __init__(self, work: Callable[[], Tensor]) -> None:
        device, pool = torch.cuda.current_device(), torch.cuda.graph_pool_handle()
        default = torch.cuda.default_generators[device]
        # Graphs that shared a generator would also share its seed on the card, and race for it.
        usual, self.generator = default.graphsafe_get_state(), default.clone_state()
        self.graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # which the allocator cannot do while it records
        gc.disable()  # freeing an earlier graph would break the recording
        default.graphsafe_set_state(self.generator)
        try:
            self.graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                self.result = work()
            finally:
                self.graph.capture_end()
        except BaseException:
            with suppress(RuntimeError):  # a recording that is broken off leaves this undone
                torch._C._cuda_endAllocateToPool(device, pool)
            raise
        finally:
            default.graphsafe_set_state(usual)
            if collects:
                gc.enable()
        torch.cuda.synchronize()

    def replay(self, seed: int) -> Tensor:
        self.generator.manual_seed(seed)
        self.graph.replay()
        return self.result.clone()


@contextmanager
def waits_noted() -> Iterator[list[str]]:
    """Afterwards, the list has the places where the host waited for the card, as no graph can."""
    places: list[str] = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        before = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield places
        finally:
            torch.cuda.set_sync_debug_mode(before)
    waits = (each for each in caught or () if "called a synchronizing" in str(each.message))
    places += [f"{each.filename}:{each.lineno}" for each in waits]
