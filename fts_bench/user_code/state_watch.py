"""`StateWatch`, which notices when a network changes anything that a recorded pass would miss."""

from torch import Tensor

from fts_bench.user_code.networks.network import Network
from fts_bench.user_code.python_state import contents, snapshot

_MAX_VALUES_TO_COMPARE = 100_000


class StateWatch:
    """Remembers the Python values that a network reaches, and which tensors it holds.

    The values inside its parameters and buffers may change, because a replay reads those afresh.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._registered_ids = {id(tensor) for tensor in network.state()}
        self._tensors: dict[int, Tensor] = {}  # kept alive, or a new one could take an old one's id
        self._first_snapshot = self._snapshot()

    def is_unchanged(self) -> bool:
        """Whether the network is as it was when this watch was made."""
        return self._first_snapshot is not None and self._snapshot() == self._first_snapshot

    def _snapshot(self) -> object:
        try:
            return snapshot(self._network, self._describe)
        except (RuntimeError, ValueError):  # a tensor without an address, such as a sparse one
            return None

    def _describe(self, tensor: Tensor) -> object:
        self._tensors[id(tensor)] = tensor
        identity = id(tensor), tensor.data_ptr(), tensor.requires_grad
        if id(tensor) in self._registered_ids:
            return identity
        # The version counts most writes, but not those of `batch_norm` to its running statistics.
        values = contents(tensor) if tensor.numel() <= _MAX_VALUES_TO_COMPARE else None
        return *identity, tensor._version, values
