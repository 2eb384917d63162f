"""The reference engine's step, with a device's kernels in place of PyTorch's functions."""

import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fts_bench.engines.contract import KernelConflict
from fts_bench.engines.fused.activation import BoundActivation
from fts_bench.engines.fused.activation_layer import ActivationLayer
from fts_bench.engines.fused.kernel_mode import Handler, KernelMode
from fts_bench.engines.reference import ReferenceEngine
from fts_bench.util.errors import summary


class KernelEngine(ReferenceEngine):
    """Raises `KernelConflict` on any step or evaluation in which user code and kernels clash."""

    mode: KernelMode | None

    def use_kernels(self, kernels: Mapping[Any, Handler], bound: type[BoundActivation]) -> None:
        modules = self.network.activations if self.run.program else []
        self.layers = [
            ActivationLayer(m, self.run, bound, self.inputs.device.type) for m in modules
        ]
        self.mode = KernelMode(
            {**kernels, **{layer.offer: layer.operation for layer in self.layers}},
            {layer.offer: layer.own_forward for layer in self.layers},
        )

    def can_fuse_update(self) -> bool:
        """Whether a fused kernel can take the optimizer's step. If not, plain PyTorch takes it."""
        has_rule = self.run.recipe.optimizer_spec.fused_rule is not None
        return has_rule and all(p.dtype is torch.float32 for p in self.network.parameters())

    def outputs(self, inputs: Tensor) -> Tensor:
        if not self.mode:
            return super().outputs(inputs)
        self.mode.begin_pass()
        with self._errors_as_conflicts(), self.mode:
            outputs = super().outputs(inputs)
        if function := self.mode.conflict:
            raise KernelConflict(
                f"{self._users_code} uses {function}, which our kernels cannot follow"
            )
        return outputs

    def step(self, step: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        with self._errors_as_conflicts():
            return super().step(step, rows)

    @property
    def _users_code(self) -> str:
        run = self.run
        return f"{run.model.name} with {run.activation.family}"

    @contextmanager
    def _errors_as_conflicts(self) -> Iterator[None]:
        """User code may overwrite a tensor that a kernel keeps, though PyTorch would not need it.

        If the error is the code's own, the run without kernels meets it again.
        """
        try:
            yield
        except (KernelConflict, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if not (self.run.has_user_code and self.mode):
                raise
            cause = textwrap.shorten(summary(error), 120, placeholder="...")
            raise KernelConflict(f"{self._users_code} fails with our kernels ({cause})") from error
