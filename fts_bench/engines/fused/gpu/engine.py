"""One run on a GPU, whose step becomes a CUDA graph once that is seen to change nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fts_bench.core.dataset import Split
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Backend, KernelFault
from fts_bench.engines.fused.base_engine import KernelEngine
from fts_bench.engines.fused.gpu import graph
from fts_bench.engines.fused.gpu.activation import GpuActivation
from fts_bench.user_code.isolation import reseed
from fts_bench.user_code.networks.inputs import as_tensor
from fts_bench.user_code.networks.network import Network
from fts_bench.util import seeding
from fts_bench.util.errors import summary

# Whole batches: the first compiles and allocates, the next is watched, and two check the graph.
_WATCHED, _RECORDED, _TRUSTED = 1, 2, 4
_MOST_ERROR = 1e-3  # of a step's change. Only atomic sums make a replay differ at all.


class GpuEngine(KernelEngine):
    """`steady` says that its Python code does the same on every step. `splits` is shared."""

    def __init__(
        self, run: RunSpec, backend: Backend, steady: bool, splits: dict[Split, Any]
    ) -> None:
        self.splits = splits
        super().__init__(run, backend)
        self.use_kernels(
            {} if run.model.user_supplied else {functional.batch_norm: _batch_norm}, GpuActivation
        )
        self.recordable, self.whole_batches = steady and self.fusable, 0
        self.graph: graph.Graph | None = None
        # The step, the rate and the rows, where the graph reads them.
        self.given = torch.zeros(2 + run.batch_size, dtype=torch.float64, device=backend.device)

    def _on_device(self, split: Split) -> tuple[Tensor, Tensor]:
        if split not in self.splits:
            self.splits[split] = super()._on_device(split)
        return self.splits[split]

    def build(self) -> Network:
        network: Any = super().build()
        # Tensor cores want the channels last. A user's code may count on the usual layout.
        return network if self.run.has_user_code else network.to(memory_format=torch.channels_last)

    def make_optimizer(self) -> torch.optim.Optimizer:
        optimizer = super().make_optimizer()
        self.fusable = self.can_fuse_update()
        for group in optimizer.param_groups if self.fusable else ():
            group.update(fused=True, foreach=False)  # which reads the rate on the card
        return optimizer

    def learning_rate(self, step: Any) -> Any:
        return self.current[1].float() if self.fusable else self.current[1].item()

    def update(self, rate: Any) -> None:
        if not self.fusable:  # the optimizer may be any class, so its state must be left alone
            super().update(rate)
            return
        recording = self.inputs.is_cuda and torch.cuda.is_current_stream_capturing()
        for group in self.optimizer.param_groups:
            group["capturable"] = recording
            # Fused SGD fails on a parameter that gets its first gradient late.
            for parameter in (each for each in group["params"] if each.grad is not None):
                if group.get("momentum") and parameter not in self.optimizer.state:
                    self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        super().update(rate)

    def planned(self, orders: Mapping[int, np.ndarray], first_step: int) -> tuple[Tensor, ...]:
        """What `advance` is to be given for each step of a slice, sent to the card at once."""
        order, size, parts = orders[self.run.seed], self.run.batch_size, list[Any]()
        for step, first in enumerate(range(0, len(order), size), first_step):
            parts += [[step, super().learning_rate(step)], order[first : first + size]]
        self.network.train()
        if self.graph and not self._in_place():
            self._without_graph("its tensors move")
        return as_tensor(np.concatenate(parts, dtype=float), self.backend.device).split(2 + size)

    def advance(self, step: int, given: Tensor) -> Tensor:
        """The batch's loss and right answers. It does not wait for the card, once it is trusted."""
        seed = seeding.stir(self.key, step)
        if not self.recordable or len(given) < len(self.given):
            return self._launched(seed, given)
        stage, self.whole_batches = self.whole_batches, self.whole_batches + 1
        if stage < _RECORDED:
            return (self._watched if stage == _WATCHED else self._launched)(seed, given)
        self.given.copy_(given)
        if stage == _RECORDED:
            self._record()
        if not self.graph:
            return self._launched(seed, given)
        return self.graph.replay(seed) if stage >= _TRUSTED else self._checked(seed, given)

    def _step_from(self, given: Tensor) -> Tensor:
        self.current, whole = given, given.long()
        step: Any = whole[0] if whole.is_cuda else int(whole[0])
        return torch.stack([each.double() for each in self.step(step, whole[2:])])

    def _launched(self, seed: int, given: Tensor) -> Tensor:
        if self.run.has_user_code:
            reseed(given.device, seed)
        return self._step_from(given)

    def _watched(self, seed: int, given: Tensor) -> Tensor:
        # Held, so that no new tensor can take the address of one of these.
        self.held = [tensor.detach() for tensor in self.network.state()]
        reseed(given.device, seed)
        with graph.waits_noted() as waits:
            before = torch.get_rng_state()
            scores = self._step_from(given)
            drew = not torch.equal(before, torch.get_rng_state())
        if waits:
            self._without_graph(f"it waits for the card at {waits[0]}")
        elif drew or not self._in_place():
            self._without_graph("it draws on the host, or its tensors move")
        return scores

    def _in_place(self) -> bool:
        now, then = ([x.data_ptr() for x in each] for each in (self.network.state(), self.held))
        return now == then

    def _record(self) -> None:
        try:
            self.graph = graph.Graph(lambda: self._step_from(self.given))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            self._without_graph(summary(error))

    def _checked(self, seed: int, given: Tensor) -> Tensor:
        """Take the step by the graph, take it back, and take it launch by launch."""
        assert self.graph
        moments = [x for state in self.optimizer.state.values() for x in state.values()]
        kinds: list[Any] = [list(self.network.parameters()), list(self.network.buffers()), moments]
        groups = [[x.detach() for x in kind if x is not None] for kind in kinds]
        groups = list(filter(None, groups))
        starts = [[tensor.clone() for tensor in group] for group in groups]

        def changes() -> list[Tensor]:
            return [_joined(a) - _joined(b) for a, b in zip(groups, starts, strict=True)]

        replayed = [self.graph.replay(seed), *changes()]
        for group, start in zip(groups, starts, strict=True):
            for tensor, value in zip(group, start, strict=True):
                tensor.copy_(value)
        launched = [self._launched(seed, given), *changes()]
        if not all(_close(*pair) for pair in zip(replayed, launched, strict=True)):
            self._without_graph("a replay gives other numbers")
        return launched[0]

    def _without_graph(self, reason: str) -> None:
        """A user's code may well be unfit for one. Where ours is, the machine is at fault."""
        if not self.run.has_user_code:
            raise KernelFault(f"the fused engine cannot record its step here ({reason})")
        self.recordable, self.graph = False, None


def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten().double() for tensor in tensors])


def _close(found: Tensor, wanted: Tensor) -> bool:
    """In norm, with anything that is not finite as zero."""
    found, wanted = (x.double().nan_to_num(0, 0, 0) for x in (found, wanted))
    return bool((found - wanted).norm() <= _MOST_ERROR * wanted.norm())


def _batch_norm(
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """cuDNN's kernel for channels last takes the whole card, and would hold the other runs up."""
    statistics = running_mean, running_var, training, momentum, eps
    return torch.native_batch_norm(input, weight, bias, *statistics)[0]
