"""Tell whether two tensors share memory, as a tensor and its views do."""

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef


def memory_of(tensor: Tensor) -> Hashable:
    """Return a value that is equal for two tensors exactly when they share their storage."""
    # Sparse tensors and uninitialised lazy parameters have no storage to refer to.
    if tensor.layout is not torch.strided or torch.nn.parameter.is_lazy(tensor):
        return id(tensor)
    return StorageWeakRef(tensor.untyped_storage())
