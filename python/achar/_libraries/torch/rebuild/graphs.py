"""Rebuilds fx graphs and exported programs."""

from typing import Any

from torch.fx import Graph, GraphModule, Node

from achar._libraries.torch.internals import graphs as internals


def graph_module(cls: Any, name: str) -> GraphModule:
    """Return a blank module for `graph_fill`."""
    module = cls.__new__(cls)
    type(module).__name__ = name
    return module


def graph_fill(module: GraphModule, attributes: dict[str, Any]) -> None:
    internals.fill_module(module, attributes)


def graph_node(graph: Graph, meta: dict[str, Any], *description: Any) -> Node:
    """Appends a node. `description` is the arguments of `Graph.create_node`."""
    node = graph.create_node(*description)
    node.meta.update(meta)
    return node


def graph_nodes(graph: Graph, state: tuple[list[Node], Any]) -> None:
    """Finishes a graph, to which the nodes added themselves as they were made."""
    graph.set_codegen(state[1])


def graph_exported(
    program: bytes, state: dict[str, Any], constants: dict[str, Any], inputs: Any
) -> Any:
    return internals.exported_program(program, state, constants, inputs)
