"""Puts the activation under test in place of the hidden activations of a user's network.

The network keeps its modules, with their hooks and attributes. The calls that `swap_plan.py` chose
are intercepted as the network makes them, and answered by new layers. An activation of several
calls, such as `x * sigmoid(x)`, is a *chain*: its first call runs the new layer, and the later ones
only pass that result on.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from fts_bench.user_code.analysis.dataflow import Callee, Site, is_empty_call, wrap_forward
from fts_bench.user_code.locations import caller_location
from fts_bench.user_code.networks.swap_plan import Swap, SwapPlan, width_of
from fts_bench.user_code.recorder import CallHook, tensors_in

Factory = Callable[[int | None], nn.Module]


class _Action(NamedTuple):
    """What to do at one intercepted call. `argument` says which of its tensors is the input."""

    activation: "SwappedActivation"
    argument: int | None  # None for a later step of a chain, which only passes the result on


class _Scope:
    """One running `forward`."""

    def __init__(self, actions: Mapping[Callee, list[_Action | None]]) -> None:
        self.actions = actions  # by occurrence. None leaves a call as it is
        self.calls_made: dict[Callee, int] = defaultdict(int)
        self.results: dict[SwappedActivation, Tensor] = {}


class Interceptor:
    """Follows which module's `forward` is running, and answers the calls that are swapped."""

    def __init__(self) -> None:
        self.functions: set[Any] = set()  # that some swapped call is made with
        self._scopes: list[_Scope] = []

    def run_in_scope(self, actions: Any, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call one module's `forward`, and apply these actions to the calls that it makes."""
        is_outermost = not self._scopes
        self._scopes.append(_Scope(actions))
        try:
            if self.functions and is_outermost:
                with CallHook(self._on_function):
                    return forward(*args, **kwargs)
            return forward(*args, **kwargs)
        finally:
            self._scopes.pop()

    def _on_function(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function in self.functions:
            return self.answer((caller_location(), function), function, *args, **kwargs)
        return function(*args, **kwargs)

    def answer(self, callee: Callee, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Return the new layer's result if this call is swapped, and otherwise the original's."""
        inputs = tensors_in((args, kwargs))
        if is_empty_call(inputs):
            return original(*args, **kwargs)
        scope = self._scopes[-1] if self._scopes else _Scope({})
        # A loop may run longer than it did in the passes that were surveyed.
        actions = scope.actions.get(callee, [None])
        action = actions[min(scope.calls_made[callee], len(actions) - 1)]
        scope.calls_made[callee] += 1
        if action and action.argument is not None:
            scope.results[action.activation] = action.activation(inputs[action.argument])
        if action and action.activation in scope.results:
            return scope.results[action.activation]
        return original(*args, **kwargs)


class SwappedActivation(nn.Module):
    """The layer under test, where the network had one of its own."""

    def __init__(self, swap: Swap, factory: Factory, interceptor: Interceptor) -> None:
        super().__init__()
        self.name, self.widths = swap.name, swap.widths
        self.unit_axis, self.in_place = swap.unit_axis, swap.in_place
        self.layers = nn.ModuleList(factory(width) for width in swap.widths)
        self.interceptor = interceptor

    def forward(self, x: Tensor) -> Tensor:
        layer = self._layer_for(x)
        # An empty scope, so that the layer's own calls are never taken for the network's.
        if self.in_place:
            return x.copy_(self.interceptor.run_in_scope({}, layer, x.clone()))
        return self.interceptor.run_in_scope({}, layer, x)

    def _layer_for(self, x: Tensor) -> nn.Module:
        """Return the layer for the width of `x`, or else the first."""
        if len(self.widths) > 1:
            width = width_of(x, self.unit_axis)
            if width in self.widths:
                return self.layers[self.widths.index(width)]
        return next(iter(self.layers))  # several times faster than indexing a ModuleList


def swap_activations(network: nn.Module, plan: SwapPlan, factory: Factory) -> nn.ModuleList:
    """Change the network as planned. Returns the new layers, in the order of a pass."""
    interceptor, modules = Interceptor(), dict(network.named_modules())
    activations = nn.ModuleList()
    actions: dict[Site, _Action] = {}
    for swap in plan.swaps:
        activation = SwappedActivation(swap, factory, interceptor)
        activations.append(activation)
        first, *rest = swap.sites
        if isinstance(first.callee, str) and not rest and plan.is_called_once(first.callee):
            # It needs no scope, and so works where checkpointing calls it a second time.
            wrap_forward(modules[first.callee], partial(_only, activation, swap.argument))
        else:
            actions[first] = _Action(activation, swap.argument)
            actions |= dict.fromkeys(rest, _Action(activation, None))

    intercepted = {site.callee for site in actions}
    for callee in intercepted:
        if isinstance(callee, str):
            wrap_forward(modules[callee], partial(interceptor.answer, callee))
        else:
            interceptor.functions.add(callee[1])
    tables: dict[str, dict[Callee, list[_Action | None]]] = defaultdict(dict)
    for (caller, callee), times in plan.calls.items():
        if callee in intercepted:
            tables[caller][callee] = [actions.get(Site(caller, callee, n)) for n in range(times)]
    for caller, table in tables.items():
        wrap_forward(modules[caller], partial(interceptor.run_in_scope, table))
    return activations


def _only(
    activation: SwappedActivation, argument: int, forward: Any, /, *args: Any, **kwargs: Any
) -> Tensor:
    """Stands in for the `forward` of an activation module that is called from just one place."""
    return activation(tensors_in((args, kwargs))[argument])
