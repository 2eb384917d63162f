"""The reference engine's step, with a device's kernels swapped in."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from fts_bench.engines.fused.activation import Bound
from fts_bench.engines.fused.sites import Site
from fts_bench.engines.fused.swaps import Handler, Swaps
from fts_bench.engines.reference import ReferenceEngine
from fts_bench.models.network import Network

# Relative. Rounding, where it crosses kinks in a deep network, stays well under it.
_MOST_ERROR = 0.03


class SwappingEngine(ReferenceEngine):
    def swap_in(self, kernels: Mapping[Any, Handler], bound: type[Bound]) -> None:
        self.kernels, self.bound = kernels, bound
        trusted = not self.run.model.foreign or self._rehearsal_agrees()
        self.swaps = self._swaps(self.network) if trusted else nullcontext()

    def _swaps(self, network: Network) -> AbstractContextManager[Any]:
        layers, device = network.activations if self.run.program else [], self.inputs.device.type
        sites = [Site(layer, self.run, self.bound, device) for layer in layers]
        return Swaps(self.kernels, {site.forward: site for site in sites})

    def _score(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        with self.swaps:
            return super()._score(inputs, labels)

    def _rehearsal_agrees(self) -> bool:
        """Whether the user's code makes the same of a batch with the kernels as without.

        It could count on a result's strides, or write to a tensor that a kernel keeps.
        """
        for training in (True, False):
            try:
                wanted, drew = self._rehearsed(False, training)
            except Exception:  # it has no gradients in evaluation, or the first step will say why
                return not training
            try:
                found, _ = self._rehearsed(True, training)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError:
                return False
            if not drew:  # a mask is drawn in the order of memory, and so may differ
                return all(map(close, found, wanted))
        return True

    def _rehearsed(self, swapped: bool, training: bool) -> tuple[list[Tensor], bool]:
        """A new network's outputs and gradients, and whether it drew random numbers."""
        device = self.inputs.device
        chance = torch.get_rng_state if device.type == "cpu" else torch.cuda.get_rng_state
        inputs, targets = self.fetch(0, torch.arange(self.run.batch_size, device=device))
        with self._settings(self.key):
            network, before = self.build().train(training), chance()
            with self._swaps(network) if swapped else nullcontext():
                outputs = network(inputs)
                loss, _ = self.run.task.score(outputs, targets)
            loss.backward()
            gradients = [p.grad.to_dense() for p in network.parameters() if p.grad is not None]
            return [outputs.detach(), joined(gradients)], not torch.equal(before, chance())


def joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten().double() for tensor in tensors])


def close(found: Tensor, wanted: Tensor, error: float = _MOST_ERROR) -> bool:
    """In norm, with anything that is not finite as zero."""
    found, wanted = (x.double().nan_to_num(0, 0, 0) for x in (found, wanted))
    return found.shape == wanted.shape and bool((found - wanted).norm() <= error * wanted.norm())
