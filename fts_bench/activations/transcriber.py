"""From a traced graph to a program's lines."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from fts_bench.activations import symbolic as s
from fts_bench.activations.operations import CONSTANTS, COPIES, ELEMENTWISE, op_name
from fts_bench.activations.slots import is_row
from fts_bench.core.activation import Learning
from fts_bench.core.program import NotElementwise, Program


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
            node: s.Value(self.listing, name) for node, name in zip(nodes, names, strict=False)
        }
        self.vectors = dict(zip(nodes[len(names) :], vectors, strict=True))
        self.summing = False

    def body(self) -> str:
        outputs: Any = self.graph.output_node().args[0]
        results = [self._result("value", outputs[0]), self._result("slope", outputs[1])]
        # A parameter's gradient is a sum over elements, which the engines take themselves.
        self.summing = True
        # Stored runs are found by bodies that have a `t_slope` even where `t` is fixed.
        for place in sorted({0, *self.program.learned}):
            results.append(self._result(f"{self.program.names[place]}_slope", outputs[2 + place]))
        self._require_plain_writes()
        return "\n".join(self.listing.lines() + results)

    def _result(self, name: str, node: fx.Node) -> str:
        result = s.as_number(self.read(node))
        if not isinstance(result, s.Value):
            result = s.Value(self.listing, "zero") + result
        return f"{name} = {result.name}"

    def _require_plain_writes(self) -> None:
        for node in self.graph.nodes:
            # Reading backwards would miss a write to a parameter, a buffer or part of the input.
            if _writes(node) and (node not in self.known or self.tensors[node].shape != self.shape):
                raise NotElementwise("it changes its own state, or part of a tensor, in place")

    def read(self, node: Any) -> s.Operand:
        if not isinstance(node, fx.Node):
            return node
        if node not in self.known:
            self.known[node] = self._transcribe(node)
        return self.known[node]

    def _transcribe(self, node: fx.Node) -> s.Operand:
        name, tensor = op_name(node.target), self.tensors[node]
        if node in self.vectors:
            raise NotElementwise(
                f"it uses its parameter {self.vectors[node]} as a vector, not value by value"
            )
        if node.op == "get_attr" or name in CONSTANTS:
            if node.op == "get_attr" and (tensor.numel() != 1 or tensor.requires_grad):
                raise NotElementwise("it holds a tensor of values")
            return tensor.flatten()[0].item()
        if name == "sum" and self.summing:
            return self.read(node.args[0])
        if name not in ELEMENTWISE and name not in COPIES:
            manner = " in place" * _writes(node)
            raise NotElementwise(f"it uses {name}{manner}, which the fast engines do not have")
        operands = [self.read(argument) for argument in node.args]
        if not self._lines_up(tensor):
            raise NotElementwise("it changes the input's shape")
        if tensor.is_floating_point() and tensor.dtype != torch.float32 and tensor.numel() != 1:
            raise NotElementwise(f"it computes in {tensor.dtype}")
        if name == "_to_copy" and tensor.dtype not in (torch.float32, torch.float64, torch.bool):
            raise NotElementwise(f"it rounds to {tensor.dtype}")
        if name in COPIES:
            return s.truth(operands[0]) if tensor.dtype == torch.bool else s.as_number(operands[0])
        options = {key: self.read(value) for key, value in node.kwargs.items()}
        return ELEMENTWISE[name](*operands, **options)

    def _lines_up(self, tensor: Tensor) -> bool:
        """Whether broadcasting gives each element of the input its own element of the tensor."""
        by_unit = "unit" in self.program.learning and is_row(tensor, self.shape[1])
        return by_unit or tensor.numel() == 1 or tensor.shape == self.shape


def _writes(node: fx.Node) -> bool:
    return getattr(getattr(node.target, "_schema", None), "is_mutable", False)
