"""The Muon optimizer (Jordan et al., 2024), with AdamW for all but the hidden matrices.

Muon moves a matrix along its Nesterov momentum, after making that nearly orthogonal. The step is
scaled to the usual size of AdamW's (Liu et al., 2025), so one learning rate serves both. That is
`torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`, except that it also takes convolution
kernels, and does not need bf16.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fts_bench.core.optimizers import ADAM_BETA1

# Each Newton-Schulz iteration maps every singular value s to a·s + b·s³ + c·s⁵.
_A, _B, _C = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5
_MIN_NORM = 1e-7  # avoids dividing a gradient of 0 by its norm
_ADAMW_RMS = 0.2  # the typical root mean square of AdamW's update, before the learning rate
# A dead unit's momentum only decays. Cut it to 0 before it becomes a denormal, which is slow.
_MIN_MOMENTUM = 1e-17


class MatrixProducts(NamedTuple):
    """The two products that Muon needs, on batches of matrices."""

    product: Callable[[Tensor, Tensor], Tensor]  # left @ right
    gram: Callable[[Tensor], Tensor]  # x @ x.mT


TORCH_PRODUCTS = MatrixProducts(product=torch.bmm, gram=lambda x: torch.bmm(x, x.mT))


def orthogonalised(matrices: Tensor, products: MatrixProducts = TORCH_PRODUCTS) -> Tensor:
    """Return [batch, rows, columns] matrices with their singular values moved to roughly 1."""
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    x = (matrices / norms.clamp(min=_MIN_NORM)).to(_working_dtype(matrices))
    is_tall = x.shape[1] > x.shape[2]
    for _ in range(_ITERATIONS):
        gram = products.gram(x.mT if is_tall else x)  # the smaller of the two Gram matrices
        polynomial = products.gram(gram).mul_(_C).add_(gram, alpha=_B)
        polynomial.diagonal(dim1=1, dim2=2).add_(_A)
        x = products.product(x, polynomial) if is_tall else products.product(polynomial, x)
    return x


def _working_dtype(matrices: Tensor) -> torch.dtype:
    """Return bf16 on a GPU whose tensor cores have it. Most CPUs would have to emulate it."""
    if matrices.is_cuda and torch.cuda.get_device_capability(matrices.device) >= (8, 0):
        return torch.bfloat16
    return torch.promote_types(matrices.dtype, torch.float32)


class Muon(torch.optim.Optimizer):
    """Trains the parameters in `hidden` with Muon, and all others in `groups` with AdamW.

    Each group gives its `weight_decay`, which both rules apply by shrinking the weights. A group's
    `lr` may be a tensor, and a step never waits for the GPU, so a CUDA graph can record it.
    """

    def __init__(
        self,
        groups: list[dict[str, Any]],
        lr: float,
        hidden: list[Tensor],
        momentum: float,
        beta2: float,
    ) -> None:
        self.momentum = momentum
        self.products = TORCH_PRODUCTS  # an engine may put faster ones here

        hidden_ids = {id(parameter) for parameter in hidden}
        self.muon_groups: list[dict[str, Any]] = []
        adamw_groups = []
        for group in groups:
            for_muon = [p for p in group["params"] if id(p) in hidden_ids]
            for_adamw = [p for p in group["params"] if id(p) not in hidden_ids]
            self.muon_groups.append(group | {"params": for_muon})
            adamw_groups.append(group | {"params": for_adamw})
        self.adamw = torch.optim.AdamW(adamw_groups, lr, betas=(ADAM_BETA1, beta2), fused=True)

        # Sharing AdamW's groups and state lets the engines treat the two as one optimizer.
        super().__init__([*self.muon_groups, *self.adamw.param_groups], {"lr": lr})
        self.adamw.state = self.state

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        self.adamw.step()
        for group in self.muon_groups:
            batches = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    batches[parameter.shape].append(parameter)
            for parameters in batches.values():
                self._update(parameters, group["lr"], group["weight_decay"])

    def _update(self, parameters: list[Tensor], lr: float | Tensor, weight_decay: float) -> None:
        """Take Muon's step on parameters of one shape, whose products can be batched."""
        directions = parameters[0].new_empty(len(parameters), *parameters[0].shape)
        for parameter, direction in zip(parameters, directions, strict=True):
            assert parameter.grad is not None
            average = self._average_gradient(parameter)
            average.lerp_(parameter.grad, 1 - self.momentum)
            torch.hardshrink(average, _MIN_MOMENTUM, out=average)
            torch.lerp(parameter.grad, average, self.momentum, out=direction)  # Nesterov's

        matrices = directions.flatten(2)  # a convolution becomes [outputs, inputs × kernel]
        updates = orthogonalised(matrices, self.products).to(directions.dtype).view_as(directions)
        # The entries of an orthogonal matrix have a root mean square of 1 / √(its longer side).
        updates.mul_(lr * _ADAMW_RMS * math.sqrt(max(matrices.shape[1:])))
        shrinkage = 1 - lr * weight_decay
        for parameter, update in zip(parameters, updates, strict=True):
            if weight_decay:
                parameter.mul_(shrinkage)
            parameter.sub_(update)

    def _average_gradient(self, parameter: Tensor) -> Tensor:
        state = self.state[parameter]
        if "momentum_buffer" not in state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        return state["momentum_buffer"]
