"""From a traced graph to a program's lines."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from fts_bench.activations.trace import symbolic as s
from fts_bench.activations.trace.operations import COPIES, ELEMENTWISE, FILLS, op_name
from fts_bench.activations.trace.parameter_slots import is_row
from fts_bench.activations.trace.tensor_storage import memory_of
from fts_bench.core.activation import Learning
from fts_bench.core.program import NotElementwise, Program

COUNTS_SELECTED = "what it computes may depend on how many values a mask selects"


class Transcriber:
    """Reads a traced graph backwards from its results, writing one line per operation.

    The graph takes x, the parameters, and the `vectors` of which some parameters are elements. It
    gives the value, and the slopes by x and by each parameter.
    """

    def __init__(
        self,
        graph: fx.GraphModule,
        inputs: Sequence[Tensor],
        learning: tuple[Learning, ...],
        vectors: Sequence[str],
    ) -> None:
        self.graph, self.shape, self.program = graph.graph, inputs[0].shape, Program("", learning)
        interpreter = fx.Interpreter(graph, garbage_collect_values=False)
        interpreter.run(*(tensor.detach() for tensor in inputs))
        self.tensors: dict[fx.Node, Any] = interpreter.env
        self.listing = s.Listing()
        names, nodes = ["x", *self.program.names], self.graph.find_nodes(op="placeholder")
        self.known: dict[fx.Node, s.Operand] = {
            node: s.SymbolicValue(self.listing, name)
            for node, name in zip(nodes, names, strict=False)
        }
        self.vectors = dict(zip(nodes[len(names) :], vectors, strict=True))
        self.masks: dict[fx.Node, s.Operand] = {}  # None, unless the node is a selection
        self.summing = False

    def body(self) -> str:
        used = _sources(self.graph.output_node())
        if names := [name for node, name in self.vectors.items() if node in used]:
            raise NotElementwise(
                f"it uses its parameter {names[0]} as a vector, not value by value"
            )
        outputs: Any = self.graph.output_node().args[0]
        results = [self._result("value", outputs[0]), self._result("slope", outputs[1])]
        # A parameter's gradient is a sum over elements, which the engines take themselves.
        self.summing = True
        # Stored runs are found by bodies that have a `t_slope` even where `t` is fixed.
        for place in sorted({0, *self.program.learned}):
            results.append(self._result(f"{self.program.names[place]}_slope", outputs[2 + place]))
        self._require_plain_writes()
        for node in set(self.graph.nodes) - used:
            # Its length may have chosen the branch that left it unused.
            if torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ()):
                raise NotElementwise(COUNTS_SELECTED)
        return "\n".join(self.listing.lines() + results)

    def _result(self, name: str, node: fx.Node) -> str:
        result = s.as_number(self.read(node))
        if not isinstance(result, s.SymbolicValue):
            result = s.SymbolicValue(self.listing, "zero") + result
        return f"{name} = {result.name}"

    def _require_plain_writes(self) -> None:
        """Reading backwards misses a write that outlasts the call, or shows through a view."""
        nodes = [node for node in self.graph.nodes if isinstance(self.tensors.get(node), Tensor)]
        memory = {node: memory_of(self.tensors[node]) for node in nodes}
        lasting = {memory[node] for node in nodes if node.op == "placeholder" or _is_held(node)}
        outdated: set[fx.Node] = set()
        for node in self.graph.nodes:
            is_read = node.op == "output" or (
                node in self.known and op_name(node.target) not in FILLS
            )
            if (is_read and not outdated.isdisjoint(node.all_input_nodes)) or (
                _writes(node) and (node not in memory or memory[node] in lasting)
            ):
                raise NotElementwise("it changes its own state, or part of a tensor, in place")
            if _writes(node):
                outdated |= {n for n in nodes[: nodes.index(node)] if memory[n] == memory[node]}

    def read(self, node: Any) -> s.Operand:
        if not isinstance(node, fx.Node):
            return node
        if node not in self.known:
            self.known[node] = self._transcribe(node)
        return self.known[node]

    def _transcribe(self, node: fx.Node) -> s.Operand:
        name, tensor = op_name(node.target), self.tensors[node]
        if _is_held(node):
            if tensor.numel() != 1 or tensor.requires_grad:
                raise NotElementwise("it holds a tensor of values")
            return tensor.item()
        if name in FILLS:
            fill = node.args[-1] if FILLS[name] is None else FILLS[name]
            return torch.tensor(fill, dtype=tensor.dtype).item()
        if name == "sum" and self.summing:
            terms, mask = self.read(node.args[0]), self._mask_of(node.all_input_nodes)
            return terms if mask is None else s.where(mask, terms, 0.0)
        if name in ("index", "index_put"):
            if not self._has_one_mask(node):
                raise NotElementwise(
                    "it indexes a tensor other than by a mask of the input's shape"
                )
            return self._masked(node, *node.args)
        if name == "getitem":  # one result of an operation with several, which is the one to name
            return self.read(node.args[0])
        if name not in ELEMENTWISE and name not in COPIES:
            manner = " in place" * _writes(node)
            raise NotElementwise(f"it uses {name}{manner}, which the fast engines do not have")
        operands = [self.read(argument) for argument in node.args]
        options = {key: self.read(value) for key, value in node.kwargs.items()}
        self.masks[node] = self._mask_of(node.all_input_nodes)
        if not self._lines_up(node):
            raise NotElementwise("it changes the input's shape")
        if tensor.is_floating_point() and tensor.dtype != torch.float32 and tensor.numel() != 1:
            raise NotElementwise(f"it computes in {tensor.dtype}")
        if name == "_to_copy" and tensor.dtype not in (torch.float32, torch.float64, torch.bool):
            raise NotElementwise(f"it rounds to {tensor.dtype}")
        if name in COPIES:
            return s.truth(operands[0]) if tensor.dtype == torch.bool else s.as_number(operands[0])
        return ELEMENTWISE[name](*operands, **options)

    def _lines_up(self, node: fx.Node) -> bool:
        """Whether broadcasting gives each element of the input its own element of the result."""
        tensor, given = self.tensors[node], [self.tensors[n] for n in node.all_input_nodes]
        if any(map(self._is_selection, [tensor, *given])):
            return self._is_selection(tensor) and all(
                other.numel() == 1 or other.shape == tensor.shape for other in given
            )
        by_unit = "unit" in self.program.learning and is_row(tensor, self.shape[1])
        return by_unit or tensor.numel() == 1 or tensor.shape == self.shape

    def _is_selection(self, tensor: Tensor) -> bool:
        # The traced input is one value throughout, so a mask takes all of it or nothing.
        return tensor.shape in ((0,), (self.shape.numel(),))

    def _has_one_mask(self, node: Any) -> bool:
        whole, (mask, *more) = self.tensors[node.args[0]], map(self.tensors.get, node.args[1])
        fits = whole.shape == self.shape or self._is_selection(whole)
        if more or mask is None:
            return False
        return fits and mask.dtype == torch.bool and mask.shape == whole.shape

    def _masked(
        self, node: fx.Node, whole: Any, indices: Any, part: Any = None, accumulate: Any = False
    ) -> s.Operand:
        """`whole[mask]`, or `whole[mask] = part`.

        What a mask selects is computed for every element, and carries its mask along until it is
        put back or summed.
        """
        old, test = self.read(whole), self.read(indices[0])
        outer = self._mask_of([whole, indices[0]])
        mask = test if outer is None else s.both(outer, test)
        if part is None:
            self.masks[node] = mask
            return old
        new = self.read(part)
        _one_mask([mask, self.masks.get(part)])
        self.masks[node] = outer
        result = s.where(test, old + new if accumulate else new, old)
        return s.truth(result) if self.tensors[node].dtype == torch.bool else result

    def _mask_of(self, nodes: Sequence[fx.Node]) -> s.Operand:
        return _one_mask([self.masks.get(node) for node in nodes])


def _one_mask(masks: list[s.Operand]) -> s.Operand:
    by_name = {getattr(mask, "name", mask): mask for mask in masks if mask is not None}
    if len(by_name) > 1:
        raise NotElementwise("it combines values that different masks select")
    return next(iter(by_name.values()), None)


def _is_held(node: fx.Node) -> bool:
    """A tensor that the module keeps, or a piece of one that no input goes into."""
    if op_name(node.target) in ("select", "slice", "getitem"):
        return all(source.op != "placeholder" for source in _sources(node))
    return node.op == "get_attr"


def _sources(node: fx.Node) -> set[fx.Node]:
    found: set[fx.Node] = set()
    waiting = [node]
    while waiting:
        fresh = set(waiting.pop().all_input_nodes) - found
        found |= fresh
        waiting += fresh
    return found


def _writes(node: fx.Node) -> bool:
    return getattr(getattr(node.target, "_schema", None), "is_mutable", False)
