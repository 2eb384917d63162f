"""Records GPU work as a CUDA graph, and detects the synchronisations that would prevent that."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor


class Graph:
    """A CUDA graph of a function, with a random number generator of its own.

    Creating it records `work` on the current stream, without executing it. `work` must have run on
    that stream before, so that its kernels are compiled and its workspaces allocated.
    """

    def __init__(self, work: Callable[[], Tensor]) -> None:
        device = torch.cuda.current_device()
        memory_pool = torch.cuda.graph_pool_handle()
        # Graphs that shared a generator would also share its seed on the GPU, and race for it.
        default_generator = torch.cuda.default_generators[device]
        default_state = default_generator.graphsafe_get_state()
        self.generator = default_generator.clone_state()
        self.graph = torch.cuda.CUDAGraph()
        gc_was_enabled = gc.isenabled()

        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # the allocator cannot free memory during a recording
        gc.disable()  # freeing an earlier graph would break the recording
        default_generator.graphsafe_set_state(self.generator)
        try:
            self.graph.capture_begin(memory_pool, capture_error_mode="thread_local")
            try:
                self.result = work()
            finally:
                self.graph.capture_end()
        except BaseException:
            # After a failed recording, PyTorch may still be allocating from the graph's pool.
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(device, memory_pool)
            raise
        finally:
            default_generator.graphsafe_set_state(default_state)
            if gc_was_enabled:
                gc.enable()
        torch.cuda.synchronize()

    def replay(self, seed: int) -> Tensor:
        """Run the recorded work with this random seed, and return a copy of its result."""
        self.generator.manual_seed(seed)
        self.graph.replay()
        return self.result.clone()


@contextmanager
def detect_synchronisations() -> Iterator[list[str]]:
    """Find where the host waits for the GPU, as in `.item()`. A graph cannot record such a wait.

    Yields a list, which is filled with each wait's `file:line` when the block ends.
    """
    locations: list[str] = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        previous_mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield locations
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    for warning in caught or ():
        if "called a synchronizing" in str(warning.message):
            locations.append(f"{warning.filename}:{warning.lineno}")
