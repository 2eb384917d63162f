"""Trains one run on a GPU, and replays its step as a CUDA graph once that has proved safe.

A graph repeats the recorded kernels without running any Python, which would be wrong for some
user-supplied code. So the first full batches go through these stages:

    batch 0      runs eagerly, to compile kernels and allocate memory
    batch 1      runs eagerly, while we watch for anything that a graph cannot record
    batches 2-3  the graph is recorded; each step is replayed, undone, run eagerly, and compared
    from then on the graph is replayed

If a stage fails, the run goes on eagerly. A partial batch always runs eagerly.

All that differs between steps is packed into one float64 tensor on the GPU, the "step input":
[step number, learning rate, *indices of the batch's examples].
"""

from collections.abc import Iterable, Mapping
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

# The full batch with which each stage begins.
_WARM_UP_BATCH = 0
_WATCHED_BATCH = 1
_RECORDED_BATCH = 2
_FIRST_TRUSTED_BATCH = 4

# Positions in a step input.
_STEP_NUMBER = 0
_LEARNING_RATE = 1
_FIRST_EXAMPLE = 2

# Relative to the change that a step makes. A replay differs only by the order of atomic adds.
_REPLAY_TOLERANCE = 1e-3
# For the parameters, if their update is computed in bf16. A gradient that differs in its last bit
# is then rounded differently, and Muon's iterations amplify that.
_BF16_REPLAY_TOLERANCE = 0.25


class GpuEngine(KernelEngine):
    """One run of the fused engine on a GPU. `Streams` calls `step_inputs` and then `advance`.

    `allow_graph` says that the run's Python code does the same on every step. `split_tensors` is
    a cache of the data on the GPU, which all runs of a job share.
    """

    def __init__(
        self, run: RunSpec, backend: Backend, allow_graph: bool, split_tensors: dict[Split, Any]
    ) -> None:
        self.split_tensors = split_tensors  # first, because the base class loads the data
        super().__init__(run, backend)
        handlers = {} if run.model.user_supplied else {functional.batch_norm: _native_batch_norm}
        self.use_kernels(handlers, GpuActivation)

        self.use_graph = allow_graph and self.has_fused_optimizer
        self.full_batches_done = 0
        self.graph: graph.Graph | None = None
        # The graph reads its step input from this fixed address.
        self.graph_input = torch.zeros(
            _FIRST_EXAMPLE + run.batch_size, dtype=torch.float64, device=backend.device
        )

    def _on_device(self, split: Split) -> tuple[Tensor, Tensor]:
        if split not in self.split_tensors:
            self.split_tensors[split] = super()._on_device(split)
        return self.split_tensors[split]

    def build(self) -> Network:
        """Return the run's network, in the channels-last layout that tensor cores prefer."""
        network: Any = super().build()
        if self.run.has_user_code:  # which may rely on PyTorch's default layout
            return network
        return network.to(memory_format=torch.channels_last)

    def make_optimizer(self) -> torch.optim.Optimizer:
        """Return the optimizer, fused if possible: only then can a graph vary the learning rate."""
        optimizer = super().make_optimizer()
        is_capturable = self.run.recipe.optimizer_spec.capturable
        self.has_fused_optimizer = is_capturable and self.has_fp32_parameters()
        if self.has_fused_optimizer:
            for group in optimizer.param_groups:
                group.update(fused=True, foreach=False)
        return optimizer

    def learning_rate(self, step: Any) -> Any:
        """Return the current step input's learning rate. A fused optimizer takes it as a tensor."""
        learning_rate = self.current_input[_LEARNING_RATE]
        return learning_rate.float() if self.has_fused_optimizer else learning_rate.item()

    def update(self, learning_rate: Any) -> None:
        """Take the optimizer's step."""
        if self.has_fused_optimizer:
            self._prepare_fused_optimizer()
        super().update(learning_rate)

    def _prepare_fused_optimizer(self) -> None:
        is_recording = self.inputs.is_cuda and torch.cuda.is_current_stream_capturing()
        for group in self.optimizer.param_groups:
            group["capturable"] = is_recording
            if not group.get("momentum"):
                continue
            # Fused SGD fails if some parameters have a momentum buffer and others do not, as when
            # one gets its first gradient late.
            for parameter in group["params"]:
                if parameter.grad is not None and parameter not in self.optimizer.state:
                    self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    def step_inputs(self, orders: Mapping[int, np.ndarray], first_step: int) -> tuple[Tensor, ...]:
        """Get ready to train, and return a step input for each batch, uploaded in one copy."""
        order = orders[self.run.seed]
        batch_size = self.run.batch_size
        pieces: list[Any] = []
        for step, start in enumerate(range(0, len(order), batch_size), first_step):
            pieces.append([step, super().learning_rate(step)])
            pieces.append(order[start : start + batch_size])

        self.network.train()
        if self.graph and self._tensors_have_moved():  # an evaluation may have replaced one
            self._give_up_graph("its tensors move")
        packed = as_tensor(np.concatenate(pieces, dtype=float), self.backend.device)
        return packed.split(_FIRST_EXAMPLE + batch_size)

    def advance(self, step: int, step_input: Tensor) -> Tensor:
        """Train on one batch, and return its [summed loss, number correct].

        Once the graph is trusted, this returns without waiting for the GPU.
        """
        seed = seeding.stir(self.dropout_key, step)
        is_partial_batch = len(step_input) < len(self.graph_input)
        if is_partial_batch or not self.use_graph:
            return self._eager_step(seed, step_input)

        batch = self.full_batches_done
        self.full_batches_done += 1
        if batch == _WARM_UP_BATCH:
            return self._eager_step(seed, step_input)
        if batch == _WATCHED_BATCH:
            return self._watched_step(seed, step_input)

        self.graph_input.copy_(step_input)
        if batch == _RECORDED_BATCH:
            self._record_graph()
        if not self.graph:
            return self._eager_step(seed, step_input)
        if batch < _FIRST_TRUSTED_BATCH:
            return self._compared_step(seed, step_input)
        return self.graph.replay(seed)

    def _step_from(self, step_input: Tensor) -> Tensor:
        """Unpack a step input and take the step. This is what a graph records."""
        self.current_input = step_input
        integers = step_input.long()
        step: Any = integers[_STEP_NUMBER]
        if not integers.is_cuda:  # on a GPU it stays a tensor, since reading it would wait
            step = int(step)
        loss, correct = self.step(step, integers[_FIRST_EXAMPLE:])
        return torch.stack([loss.double(), correct.double()])

    def _eager_step(self, seed: int, step_input: Tensor) -> Tensor:
        if self.run.has_user_code:  # built-in networks do not use PyTorch's random numbers
            reseed(step_input.device, seed)
        return self._step_from(step_input)

    def _watched_step(self, seed: int, step_input: Tensor) -> Tensor:
        """Take an eager step, and give up the graph if the step does what a graph cannot."""
        # Keeping these alive stops a new tensor from taking the address of one that it replaces.
        self.original_tensors = [tensor.detach() for tensor in self.network.state()]
        reseed(step_input.device, seed)
        with graph.detect_synchronisations() as synchronisations:
            cpu_rng_state = torch.get_rng_state()
            scores = self._step_from(step_input)
            used_cpu_rng = not torch.equal(cpu_rng_state, torch.get_rng_state())

        if synchronisations:
            self._give_up_graph(f"it waits for the GPU at {synchronisations[0]}")
        elif used_cpu_rng:
            self._give_up_graph("it generates random numbers on the CPU")
        elif self._tensors_have_moved():
            self._give_up_graph("its tensors move")
        return scores

    def _tensors_have_moved(self) -> bool:
        """Whether any of the network's tensors has a new address, which a graph would miss."""
        addresses = [tensor.data_ptr() for tensor in self.network.state()]
        return addresses != [tensor.data_ptr() for tensor in self.original_tensors]

    def _record_graph(self) -> None:
        try:
            self.graph = graph.Graph(lambda: self._step_from(self.graph_input))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            self._give_up_graph(summary(error))

    def _compared_step(self, seed: int, step_input: Tensor) -> Tensor:
        """Replay the step, undo it, and take it eagerly. Give up the graph if the two differ."""
        assert self.graph
        groups = self._trained_state()
        saved_groups = [[tensor.clone() for tensor in group] for group in groups]

        def changes() -> list[Tensor]:
            pairs = zip(groups, saved_groups, strict=True)
            return [_flattened(group) - _flattened(saved) for group, saved in pairs]

        replayed_scores = self.graph.replay(seed)
        replayed_changes = changes()

        for group, saved in zip(groups, saved_groups, strict=True):
            for tensor, saved_tensor in zip(group, saved, strict=True):
                tensor.copy_(saved_tensor)

        scores = self._eager_step(seed, step_input)
        tolerances = [_REPLAY_TOLERANCE] * len(groups)
        if self.run.recipe.optimizer_spec.uses_bf16:
            tolerances[0] = _BF16_REPLAY_TOLERANCE  # the first group is the parameters
        changes_agree = all(map(_is_close, replayed_changes, changes(), tolerances))
        if not (changes_agree and _is_close(replayed_scores, scores, _REPLAY_TOLERANCE)):
            self._give_up_graph("a replay gives other numbers")
        return scores

    def _trained_state(self) -> list[list[Tensor]]:
        """Return the parameters, the buffers and the optimizer's state, without any empty group.

        They are compared group by group, because their scales differ.
        """
        optimizer_state = []
        for state in self.optimizer.state.values():
            optimizer_state.extend(state.values())
        groups = [
            _detached(self.network.parameters()),
            _detached(self.network.buffers()),
            _detached(optimizer_state),
        ]
        return [group for group in groups if group]

    def _give_up_graph(self, reason: str) -> None:
        """Go on eagerly. Built-in code is known to suit a graph, so there this raises instead."""
        if not self.run.has_user_code:
            raise KernelFault(f"the fused engine cannot record its step here ({reason})")
        self.use_graph = False
        self.graph = None


def _detached(tensors: Iterable[Tensor | None]) -> list[Tensor]:
    return [tensor.detach() for tensor in tensors if tensor is not None]


def _flattened(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten().double() for tensor in tensors])


def _is_close(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Whether two tensors are close in norm. NaN and infinite entries count as zero."""
    actual = actual.double().nan_to_num(0, 0, 0)
    expected = expected.double().nan_to_num(0, 0, 0)
    return bool((actual - expected).norm() <= tolerance * expected.norm())


def _native_batch_norm(
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """Compute `functional.batch_norm` without cuDNN.

    cuDNN's channels-last kernel occupies the whole GPU, and would hold up the other runs.
    """
    output, _, _ = torch.native_batch_norm(
        input, weight, bias, running_mean, running_var, training, momentum, eps
    )
    return output
