"""Questions about the nodes of a `torch.fx` graph that was traced from an activation."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, fx

from fts_bench.activations.trace.operations import FILLS, op_name
from fts_bench.activations.trace.tensor_storage import memory_of


def ancestors(node: fx.Node) -> set[fx.Node]:
    """Return every node that this one depends on, directly or not."""
    found: set[fx.Node] = set()
    to_visit = [node]
    while to_visit:
        for parent in to_visit.pop().all_input_nodes:
            if parent not in found:
                found.add(parent)
                to_visit.append(parent)
    return found


def is_stored_tensor(node: fx.Node) -> bool:
    """Return whether the node is all or part of a tensor that the module keeps, like a buffer."""
    if op_name(node.target) in ("select", "slice", "getitem"):
        depends_on_inputs = any(ancestor.op == "placeholder" for ancestor in ancestors(node))
        return not depends_on_inputs
    return node.op == "get_attr"


def writes_in_place(node: fx.Node) -> bool:
    """Return whether the node's operator modifies one of its arguments, as `add_` does."""
    schema = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable


def has_data_dependent_shape(node: fx.Node) -> bool:
    """Return whether the shape of the result depends on values, as that of `x[mask]` does."""
    return torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())


def has_hidden_write(
    graph: fx.Graph, results: Mapping[fx.Node, Any], transcribed: Collection[fx.Node]
) -> bool:
    """Return whether an in-place write has an effect that the graph's edges do not show.

    That is so if it changes an input or the module's state, or if a view that was made before the
    write is read after it. `results` holds what each node gave when the graph was run.
    `transcribed` holds the nodes that the outputs are computed from.
    """
    tensor_nodes = [node for node in graph.nodes if isinstance(results.get(node), Tensor)]
    memory = {node: memory_of(results[node]) for node in tensor_nodes}
    memory_outliving_call = {
        memory[node] for node in tensor_nodes if node.op == "placeholder" or is_stored_tensor(node)
    }

    overwritten: set[fx.Node] = set()
    for node in graph.nodes:
        # An operator such as zeros_like uses only the shape of its input.
        reads_values = node in transcribed and op_name(node.target) not in FILLS
        if (reads_values or node.op == "output") and overwritten.intersection(node.all_input_nodes):
            return True
        if writes_in_place(node):
            if node not in memory or memory[node] in memory_outliving_call:
                return True
            earlier_nodes = tensor_nodes[: tensor_nodes.index(node)]
            overwritten.update(other for other in earlier_nodes if memory[other] == memory[node])
    return False
