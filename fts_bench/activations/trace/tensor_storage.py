"""Tell whether tensors share their memory."""

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef


def memory_of(tensor: Tensor) -> Hashable:
    """A key that is equal for a tensor and all its views."""
    if tensor.layout is not torch.strided or torch.nn.parameter.is_lazy(tensor):
        return id(tensor)
    return StorageWeakRef(tensor.untyped_storage())
