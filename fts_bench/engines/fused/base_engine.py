"""What the fused engine does on any device: the reference engine's step, with our kernels.

The only change to the step is that the forward pass runs inside a `KernelMode`, which hands some
of PyTorch's functions to our kernels. `cpu/engine.py` and `gpu/engine.py` say which.
"""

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
    """The base class of the fused engines. A subclass calls `use_kernels` in its constructor.

    If user code does something that our kernels cannot follow, in any step or evaluation, this
    raises `KernelConflict`. The trainer then starts the run again on the reference engine.
    """

    mode: KernelMode | None  # None turns the kernels off

    def use_kernels(
        self, handlers: Mapping[Any, Handler], activation_class: type[BoundActivation]
    ) -> None:
        """Use `handlers` for the PyTorch functions that they are listed under.

        The activation runs on the kernels of `activation_class`, if it could be traced.
        """
        self.layers: list[ActivationLayer] = []
        if self.run.program:
            device_type = self.inputs.device.type
            for module in self.network.activations:
                self.layers.append(ActivationLayer(module, self.run, activation_class, device_type))
        activation_handlers = {layer.forward: layer.operation for layer in self.layers}
        self.mode = KernelMode(
            handlers={**handlers, **activation_handlers},
            python_bodies={layer.forward: layer.original_forward for layer in self.layers},
        )

    def has_fp32_parameters(self) -> bool:
        """Whether all parameters are fp32, as fused optimizers require."""
        return all(p.dtype is torch.float32 for p in self.network.parameters())

    def step(self, step: int, indices: Tensor) -> tuple[Tensor, Tensor]:
        with self._user_errors_as_conflicts():
            return super().step(step, indices)

    def outputs(self, inputs: Tensor) -> Tensor:
        if self.mode is None:
            return super().outputs(inputs)
        self.mode.begin_pass()
        with self._user_errors_as_conflicts(), self.mode:
            outputs = super().outputs(inputs)
        if self.mode.conflict:
            raise KernelConflict(
                f"{self._network_name} uses {self.mode.conflict}, which our kernels cannot follow"
            )
        return outputs

    @property
    def _network_name(self) -> str:
        return f"{self.run.model.name} with {self.run.activation.family}"

    @contextmanager
    def _user_errors_as_conflicts(self) -> Iterator[None]:
        """Treat any error in a run with user code as if our kernels had caused it.

        They may have: for example, the code may overwrite a tensor that a kernel saved for the
        backward pass, and that PyTorch would not need. If the code itself is at fault, the
        reference engine raises the error again.
        """
        try:
            yield
        except (KernelConflict, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if not self.run.has_user_code or self.mode is None:
                raise
            cause = textwrap.shorten(summary(error), 120, placeholder="...")
            message = f"{self._network_name} fails with our kernels ({cause})"
            raise KernelConflict(message) from error
