"""Decides which calls in a user's network are to be replaced by the activation under test.

It works from surveys (`analysis/roles.py`), each of which lists the nonlinearities in one forward
pass. A *step* is one recorded call, and its `Site` identifies that call on every pass.
`swapping.py` carries the plan out.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor, nn

from fts_bench.activations.trace.tensor_storage import memory_of
from fts_bench.user_code.analysis.dataflow import Callee, Site
from fts_bench.user_code.analysis.elementwise import Nonlinearity, acts_like_an_activation
from fts_bench.user_code.analysis.roles import Role, Survey, name_of
from fts_bench.user_code.recorder import tensors_in


@dataclass(eq=False)
class Swap:
    """One hidden activation that is to be replaced."""

    name: str  # of the original, such as ReLU
    sites: list[Site]  # of its steps: `x * sigmoid(x)` has two
    argument: int  # which tensor of the first step is its input
    unit_axis: int
    widths: list[int | None] = field(default_factory=list)  # several if its caller is shared
    in_place: bool = False  # the network counts on its input being overwritten


class SwapPlan:
    """The `swaps` to make. They hold for any network that is built like the surveyed one."""

    def __init__(self, network: nn.Module, surveys: list[Survey]) -> None:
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
        called = {call.module for survey in surveys for call in survey.flow.module_calls}
        known = called | self._extend_to_idle_siblings(network, called)
        # The paths of activation modules whose role is unknown, since no pass called them.
        self.idle = [
            path
            for path, module in network.named_modules()
            if module not in known and acts_like_an_activation(module)
        ]

    def is_called_once(self, callee: Callee) -> bool:
        return sum(times for (_, other), times in self.calls.items() if other == callee) == 1

    def _can_swap(self, nonlinearity: Nonlinearity) -> bool:
        """Whether its calls can be intercepted and replaced, without changing anything else."""
        steps, entry = nonlinearity.steps, nonlinearity.entry.tensor
        if any(step.site is None for step in steps):
            return False
        if len(steps) == 1 and isinstance(steps[0].function, nn.Module):
            assert steps[0].site
            return self.is_called_once(steps[0].site.callee) or not steps[0].is_recomputed
        users = {user for step in steps[:-1] for user in step.outputs[0].users}
        if any(step.is_recomputed for step in steps) or not users.issubset(steps):
            return False
        return nonlinearity.result.tensor.dtype == entry.dtype

    def _decide(self, nonlinearity: Nonlinearity, swapped: bool) -> None:
        """Record whether to swap it. The first decision on a call holds for every later pass."""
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
            width = width_of(entry, swap.unit_axis)
            if width not in swap.widths:
                swap.widths.append(width)
            overwrites = memory_of(result.tensor) == memory_of(entry)
            swap.in_place |= overwrites and result.read_through_alias

    def _extend_to_idle_siblings(
        self, network: nn.Module, called: set[nn.Module]
    ) -> set[nn.Module]:
        """In a mixture of experts, give an expert that never ran the swaps of an identical one.

        Returns the modules that this covers.
        """
        covered: set[nn.Module] = set()
        for path, container in network.named_modules():
            if not isinstance(container, nn.ModuleList | nn.ModuleDict):
                continue
            members = {f"{path}.{name}".lstrip("."): m for name, m in container.named_children()}
            ran = {name for name, m in members.items() if not called.isdisjoint(m.modules())}
            examples = {repr(members[name]): name for name in reversed(members) if name in ran}
            for name, member in members.items():
                if name not in ran and repr(member) in examples:
                    self._copy_swaps(examples[repr(member)], name)
                    covered.update(member.modules())
        return covered

    def _copy_swaps(self, source: str, target: str) -> None:
        """Copy the swaps inside the module at the path `source` to the module at `target`."""

        def moved(callee: Any) -> Any:
            is_inside = isinstance(callee, str) and f"{callee}.".startswith(f"{source}.")
            return target + callee.removeprefix(source) if is_inside else callee

        for (caller, callee), times in list(self.calls.items()):
            self.calls.setdefault((moved(caller), moved(callee)), times)
        for swap in list(self.swaps):
            sites = [Site(moved(caller), moved(callee), n) for caller, callee, n in swap.sites]
            if sites != swap.sites:
                self.swaps.append(replace(swap, sites=sites))


def width_of(x: Tensor, unit_axis: int) -> int | None:
    """Return the number of units in `x`, or None if it has only a batch axis."""
    return x.shape[unit_axis] if x.dim() > 1 else None
