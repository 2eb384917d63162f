"""Put the activation under test in place of a ready-made network's hidden activations.

A module that stands for one activation is simply replaced. For a shared module, a function or a
chain of calls, the calls are intercepted as the network makes them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from fts_bench.activations.trace.memory import memory_of
from fts_bench.user_code.analysis.dataflow import Callee, Site, wrap_forward
from fts_bench.user_code.analysis.elementwise import Nonlinearity
from fts_bench.user_code.analysis.roles import Role, Survey, name_of
from fts_bench.user_code.recorder import CallHook, caller_location, tensors_in

Factory = Callable[[int | None], nn.Module]


@dataclass(eq=False)
class Swap:
    """One hidden activation that is to be replaced."""

    name: str
    sites: list[Site]  # of its steps
    argument: int  # which tensor of the first step is its input
    unit_axis: int
    widths: list[int | None] = field(default_factory=list)  # several if its caller is shared
    in_place: bool = False  # the network counts on its input being overwritten


class SwapPlan:
    """What to replace, from passes of a network that was built alike."""

    def __init__(self, surveys: list[Survey]) -> None:
        # How often each module calls each callee in one `forward`, whether swapped or not.
        self.calls: dict[tuple[str, Callee], int] = defaultdict(int)
        self.swaps: list[Swap] = []
        self._decided: dict[Site | None, Swap | None] = {}
        for survey in surveys:
            for call in survey.flow.module_calls:
                for callee, times in call.calls_made.items():
                    self.calls[call.path, callee] = max(self.calls[call.path, callee], times)
        for survey in surveys:
            for nonlinearity, role in survey.others.items():
                self._decide(nonlinearity, role is Role.HIDDEN and self._can_swap(nonlinearity))

    def is_called_once(self, callee: Callee) -> bool:
        return sum(times for (_, other), times in self.calls.items() if other == callee) == 1

    def _can_swap(self, nonlinearity: Nonlinearity) -> bool:
        steps, entry = nonlinearity.steps, nonlinearity.entry.tensor
        if any(step.site is None for step in steps):
            return False
        if len(steps) == 1 and isinstance(steps[0].function, nn.Module):
            assert steps[0].site
            return self.is_called_once(steps[0].site.callee) or not steps[0].is_recomputed
        users = {user for step in steps[:-1] for user in step.outputs[0].users}
        if any(step.is_recomputed for step in steps) or not users.issubset(steps):
            return False
        # A bare `exp` or `log` is part of the network's mathematics, and no activation.
        return nonlinearity.result.tensor.dtype == entry.dtype and nonlinearity.is_moderate

    def _decide(self, nonlinearity: Nonlinearity, swapped: bool) -> None:
        """The first decision on a call stands for every later time that it is made."""
        first, result = nonlinearity.steps[0], nonlinearity.result
        sites = [step.site for step in nonlinearity.steps if step.site]
        entry = first.input_tensors[0]
        if swapped and self._decided.keys().isdisjoint(sites):
            argument = list(map(id, tensors_in((first.args, first.kwargs)))).index(id(entry))
            self.swaps.append(Swap(name_of(nonlinearity), sites, argument, first.unit_axis))
            self._decided |= dict.fromkeys(sites, self.swaps[-1])
        for site in sites:
            self._decided.setdefault(site, None)
        if swap := self._decided.get(first.site):
            width = _width(entry, swap.unit_axis)
            if width not in swap.widths:
                swap.widths.append(width)
            overwrites = memory_of(result.tensor) == memory_of(entry)
            swap.in_place |= overwrites and result.read_through_alias


class _Action(NamedTuple):
    activation: "SwappedActivation"
    argument: int | None  # None for a later step of a chain, which only passes the result on


@dataclass
class _Scope:
    """One running `forward`."""

    actions: Mapping[Callee, list[_Action | None]]  # by occurrence. None leaves a call as it is
    calls_made: Counter[Callee] = field(default_factory=Counter)
    results: dict["SwappedActivation", Tensor] = field(default_factory=dict)


class Interceptor:
    """Follows which module's `forward` is running, and answers the calls that are swapped."""

    def __init__(self) -> None:
        self.functions: set[Any] = set()  # that some swapped call is made with
        self._scopes: list[_Scope] = []

    @contextmanager
    def scope(self, actions: Mapping[Callee, list[_Action | None]]) -> Iterator[None]:
        with ExitStack() as stack:
            if self.functions and not self._scopes:
                stack.enter_context(CallHook(self._on_function))
            self._scopes.append(_Scope(actions))
            stack.callback(self._scopes.pop)
            yield

    def run_in_scope(self, actions: Any, forward: Any, *args: Any, **kwargs: Any) -> Any:
        with self.scope(actions):
            return forward(*args, **kwargs)

    def _on_function(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function in self.functions:
            return self.answer((caller_location(), function), function, args, kwargs)
        return function(*args, **kwargs)

    def answer(self, callee: Callee, original: Any, args: Any, kwargs: Any) -> Any:
        scope = self._scopes[-1] if self._scopes else _Scope({})
        # A loop may run longer than it did in the passes that were surveyed.
        actions = scope.actions.get(callee, [None])
        action = actions[min(scope.calls_made[callee], len(actions) - 1)]
        scope.calls_made[callee] += 1
        if action and action.argument is not None:
            x = tensors_in((args, kwargs))[action.argument]
            scope.results[action.activation] = action.activation(x)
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

    def forward(self, x: Tensor, *ignored: Any, **ignored_options: Any) -> Tensor:
        width = _width(x, self.unit_axis)
        layer = self.layers[self.widths.index(width) if width in self.widths else 0]
        # An empty scope, so that the layer's own calls are never taken for the network's.
        with self.interceptor.scope({}):
            return x.copy_(layer(x.clone())) if self.in_place else layer(x)


class _InterceptedModule(nn.Module):
    """Stands where an activation module did that is called from several places, or in a chain."""

    def __init__(self, path: str, original: nn.Module, interceptor: Interceptor) -> None:
        super().__init__()
        self.path, self.original, self.interceptor = path, original, interceptor

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.interceptor.answer(self.path, self.original, args, kwargs)


def swap_activations(network: nn.Module, plan: SwapPlan, factory: Factory) -> nn.ModuleList:
    """Change the network as planned. Returns the new layers, in the order of a pass."""
    interceptor, modules = Interceptor(), dict(network.named_modules())
    activations = nn.ModuleList()
    replacements: dict[nn.Module, nn.Module] = {}
    actions: dict[Site, _Action] = {}
    for swap in plan.swaps:
        activation = SwappedActivation(swap, factory, interceptor)
        activations.append(activation)
        first, *rest = swap.sites
        if isinstance(first.callee, str) and not rest and plan.is_called_once(first.callee):
            replacements[modules[first.callee]] = activation
        else:
            actions[first] = _Action(activation, swap.argument)
            actions |= dict.fromkeys(rest, _Action(activation, None))

    intercepted = {site.callee for site in actions}
    for callee in intercepted:
        if isinstance(callee, str):
            replacements[modules[callee]] = _InterceptedModule(callee, modules[callee], interceptor)
        else:
            interceptor.functions.add(callee[1])
    tables: dict[str, dict[Callee, list[_Action | None]]] = defaultdict(dict)
    for (caller, callee), times in plan.calls.items():
        if callee in intercepted:
            tables[caller][callee] = [actions.get(Site(caller, callee, n)) for n in range(times)]
    for caller, table in tables.items():
        wrap_forward(modules[caller], partial(interceptor.run_in_scope, table))
    replace_submodules(network, replacements)
    return activations


def replace_submodules(network: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> None:
    for parent in list(network.modules()):
        for name, child in parent._modules.items():
            if child is not None and child in replacements:
                parent._modules[name] = replacements[child]


def _width(x: Tensor, unit_axis: int) -> int | None:
    return x.shape[unit_axis] if x.dim() > 1 else None
