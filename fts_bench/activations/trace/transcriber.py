"""Write an activation's traced graph as the body of a program.

A program (`core/program.py`) is source code that computes an activation and its derivatives for a
single element. Each node of the graph therefore becomes a scalar expression. If the graph does
anything that is not elementwise, `NotElementwise` is raised, and the activation is left to PyTorch.

Indexing by a boolean mask, as in `y[x > 0] = x[x > 0].sqrt()`, can be written elementwise. We call
`x[mask]`, and anything computed from it, a selection. A program computes a selection for every
element, and applies the mask with `where` when the selection is written back or summed.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from fts_bench.activations.trace.composite_functions import logical_and
from fts_bench.activations.trace.graph_queries import (
    ancestors,
    has_data_dependent_shape,
    has_hidden_write,
    is_stored_tensor,
    writes_in_place,
)
from fts_bench.activations.trace.operations import COPIES, ELEMENTWISE, FILLS, op_name
from fts_bench.activations.trace.parameter_slots import has_value_per_unit
from fts_bench.activations.trace.symbolic import (
    Operand,
    SourceBuilder,
    SymbolicValue,
    as_boolean,
    as_number,
    where,
)
from fts_bench.core.activation import Learning
from fts_bench.core.program import NotElementwise, parameter_names

COUNTS_SELECTED = "what it computes may depend on how many values a mask selects"


class Transcriber:
    """Follows a graph back from its outputs, and writes source code for each node that they need.

    The graph's inputs are x, the parameters, and any vectors that hold some of those parameters as
    elements. Its outputs are the activation's value, and its gradients for x and each parameter.
    """

    def __init__(
        self,
        graph: fx.GraphModule,
        inputs: Sequence[Tensor],
        learning: tuple[Learning, ...],
        vector_names: Sequence[str],
    ) -> None:
        self.graph = graph.graph
        self.input_shape = inputs[0].shape  # [batch, units]
        self.learning = learning  # how each parameter is trained

        # Run the graph once, to learn each node's shape, dtype and storage.
        interpreter = fx.Interpreter(graph, garbage_collect_values=False)
        interpreter.run(*(tensor.detach() for tensor in inputs))
        self.tensors: dict[fx.Node, Any] = interpreter.env

        self.source = SourceBuilder()
        self.operands: dict[fx.Node, Operand] = {}  # for the nodes that are transcribed so far
        self.masks: dict[fx.Node, Operand] = {}  # a selection's mask; None for any other node
        self.in_parameter_gradient = False

        input_nodes = self.graph.find_nodes(op="placeholder")
        variables = ["x", *parameter_names(len(learning))]
        for node, variable in zip(input_nodes, variables, strict=False):
            self.operands[node] = SymbolicValue(self.source, variable)
        self.vector_names = dict(zip(input_nodes[len(variables) :], vector_names, strict=True))

    def body(self) -> str:
        """Return the program's source."""
        used_nodes = ancestors(self.graph.output_node())
        for node, name in self.vector_names.items():
            if node in used_nodes:
                raise NotElementwise(
                    f"it uses its parameter {name} as a vector, not value by value"
                )

        output_lines = self._transcribe_outputs()

        if has_hidden_write(self.graph, self.tensors, self.operands):
            raise NotElementwise("it changes its own state, or part of a tensor, in place")
        for node in self.graph.nodes:
            # If a selection is never used, the code may have branched on its length.
            if node not in used_nodes and has_data_dependent_shape(node):
                raise NotElementwise(COUNTS_SELECTED)
        return "\n".join(self.source.lines() + output_lines)

    def _transcribe_outputs(self) -> list[str]:
        """Return the lines that set `value`, `slope`, `t_slope` and so on."""
        outputs: Any = self.graph.output_node().args[0]
        value, slope, *parameter_slopes = outputs
        lines = [self._output_line("value", value), self._output_line("slope", slope)]

        self.in_parameter_gradient = True
        for index, name in enumerate(parameter_names(len(self.learning))):
            # The body is hashed into the keys of stored runs, and theirs always has a `t_slope`.
            if index == 0 or self.learning[index] != "fixed":
                lines.append(self._output_line(f"{name}_slope", parameter_slopes[index]))
        return lines

    def _output_line(self, variable: str, node: fx.Node) -> str:
        result = as_number(self._operand(node))
        if not isinstance(result, SymbolicValue):  # a constant needs the shape of x
            result = SymbolicValue(self.source, "zero") + result
        return f"{variable} = {result.name}"

    def _operand(self, argument: Any) -> Operand:
        """Return a node's symbolic value, transcribing it on first use. A constant stays as is."""
        if not isinstance(argument, fx.Node):
            return argument
        if argument not in self.operands:
            self.operands[argument] = self._transcribe(argument)
        return self.operands[argument]

    def _transcribe(self, node: fx.Node) -> Operand:
        name = op_name(node.target)
        tensor = self.tensors[node]
        if is_stored_tensor(node):
            if tensor.numel() != 1 or tensor.requires_grad:
                raise NotElementwise("it holds a tensor of values")
            return tensor.item()
        if name in FILLS:
            fill = node.args[-1] if FILLS[name] is None else FILLS[name]
            return torch.tensor(fill, dtype=tensor.dtype).item()  # rounded as PyTorch rounds it
        if name == "sum" and self.in_parameter_gradient:
            return self._terms_of_sum(node)
        if name == "index":
            return self._masked_read(node)
        if name == "index_put":
            return self._masked_write(node)
        if name == "getitem":
            # It picks one result of an operator with several. Let the error name that operator.
            return self._operand(node.args[0])
        if name in ELEMENTWISE or name in COPIES:
            return self._elementwise(node, name)
        if writes_in_place(node):
            name += " in place"
        raise NotElementwise(f"it uses {name}, which the fast engines do not have")

    def _elementwise(self, node: fx.Node, name: str) -> Operand:
        operands = [self._operand(argument) for argument in node.args]
        options = {key: self._operand(argument) for key, argument in node.kwargs.items()}
        self.masks[node] = self._mask_of(node.all_input_nodes)

        tensor = self.tensors[node]
        if not self._keeps_elements_aligned(node):
            raise NotElementwise("it changes the input's shape")
        if tensor.is_floating_point() and tensor.dtype != torch.float32 and tensor.numel() != 1:
            raise NotElementwise(f"it computes in {tensor.dtype}")
        if name == "_to_copy" and tensor.dtype not in (torch.float32, torch.float64, torch.bool):
            raise NotElementwise(f"it rounds to {tensor.dtype}")

        if name in ELEMENTWISE:
            return ELEMENTWISE[name](*operands, **options)
        return as_boolean(operands[0]) if tensor.dtype == torch.bool else as_number(operands[0])

    def _keeps_elements_aligned(self, node: fx.Node) -> bool:
        """Return whether the node's result still lines up with x, element for element."""
        result = self.tensors[node]
        arguments = [self.tensors[argument] for argument in node.all_input_nodes]
        if any(self._is_selection(tensor) for tensor in [result, *arguments]):
            # A selection can be combined only with scalars, and with selections of its size.
            return self._is_selection(result) and all(
                argument.numel() == 1 or argument.shape == result.shape for argument in arguments
            )
        if "unit" in self.learning and has_value_per_unit(result, width=self.input_shape[1]):
            return True
        return result.numel() == 1 or result.shape == self.input_shape

    def _terms_of_sum(self, node: fx.Node) -> Operand:
        """Return one element's share of a parameter's gradient. The engines add the shares up."""
        term = self._operand(node.args[0])
        mask = self._mask_of(node.all_input_nodes)
        return term if mask is None else where(mask, term, 0.0)

    def _masked_read(self, node: fx.Node) -> Operand:
        """Transcribe `tensor[mask]`."""
        tensor, mask = self._indexed_tensor_and_mask(node)
        values = self._operand(tensor)
        self.masks[node] = self._mask_after_indexing(tensor, mask)
        return values

    def _masked_write(self, node: fx.Node) -> Operand:
        """Transcribe `tensor[mask] = new`, or `tensor[mask] += new` as the backward pass has it."""
        tensor, mask = self._indexed_tensor_and_mask(node)
        new: Any = node.args[2]
        accumulates = len(node.args) > 3 and node.args[3]

        old_values = self._operand(tensor)
        written_mask = self._mask_after_indexing(tensor, mask)
        new_values = self._operand(new)
        _common_mask([written_mask, self.masks.get(new)])  # raises if `new` has another mask
        self.masks[node] = self._mask_of([tensor, mask])

        if accumulates:
            new_values = old_values + new_values
        result = where(self._operand(mask), new_values, old_values)
        return as_boolean(result) if self.tensors[node].dtype == torch.bool else result

    def _indexed_tensor_and_mask(self, node: Any) -> tuple[fx.Node, fx.Node]:
        """Return the two nodes in `tensor[mask]`, and refuse any other kind of indexing."""
        tensor_node, indices = node.args[:2]
        if len(indices) == 1 and indices[0] is not None:
            tensor, mask = self.tensors[tensor_node], self.tensors[indices[0]]
            lines_up_with_x = tensor.shape == self.input_shape or self._is_selection(tensor)
            if lines_up_with_x and mask.dtype == torch.bool and mask.shape == tensor.shape:
                return tensor_node, indices[0]
        raise NotElementwise("it indexes a tensor other than by a mask of the input's shape")

    def _mask_after_indexing(self, tensor: fx.Node, mask: fx.Node) -> Operand:
        """Return the condition for an element to be in `tensor[mask]`."""
        condition = self._operand(mask)
        outer_mask = self._mask_of([tensor, mask])  # set if `tensor` is itself a selection
        return condition if outer_mask is None else logical_and(outer_mask, condition)

    def _is_selection(self, tensor: Tensor) -> bool:
        # A selection is flat. The traced input is all ones, so a mask takes all of it or nothing.
        return tensor.shape in ((0,), (self.input_shape.numel(),))

    def _mask_of(self, nodes: Iterable[fx.Node]) -> Operand:
        """Return the mask of the selections among these nodes, or None if there are none."""
        return _common_mask([self.masks.get(node) for node in nodes])


def _common_mask(masks: list[Operand]) -> Operand:
    """Return the one mask in the list, ignoring None. Different masks do not line up."""
    # Compare symbolic masks by name, since == on them would write a line of source.
    distinct = {getattr(mask, "name", mask): mask for mask in masks if mask is not None}
    if len(distinct) > 1:
        raise NotElementwise("it combines values that different masks select")
    return next(iter(distinct.values()), None)
