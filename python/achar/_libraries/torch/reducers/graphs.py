"""Reduces fx graphs, node by node, and exported programs."""

from typing import TYPE_CHECKING, Any

from torch.fx import Graph, GraphModule, Node, map_arg

from achar._libraries.torch.internals import graphs as internals
from achar._libraries.torch.reducers import module_data
from achar._libraries.torch.reducers.modules import labelled
from achar._libraries.torch.reducers.trial import can_save
from achar._native.walk import Global, Named, Recipe
from achar._objects.functions.bytecode import is_literal
from achar._objects.functions.importability import require_by_value

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_EXPORTED = Global("achar._rebuild", "graph_exported")
_FILL = Global("achar._rebuild", "graph_fill")
_MODULE = Global("achar._rebuild", "graph_module")
_NODE = Global("achar._rebuild", "graph_node")
_NODES = Global("achar._rebuild", "graph_nodes")


def reducer_for(cls: type) -> "Reducer":
    if issubclass(cls, GraphModule):
        return _reduce_module
    if cls is Node:
        return _reduce_node
    return _reduce_graph if cls is Graph else _reduce_program


def _reduce_module(module: GraphModule, session: "Session") -> Recipe:
    name = type(module).__name__
    require_by_value(session, "fx module", name)
    module_data.note(module, session)
    attributes = internals.user_attributes(module)
    for unwanted in internals.SOURCE_ATTRIBUTES if session.is_archive else ():
        attributes.pop(unwanted, None)
    attributes = labelled(module, attributes, session)
    meta = attributes.get("meta", {})
    if session.is_fingerprint:
        attributes["meta"] = _plain_meta(meta, session)
    else:
        attributes["meta"] = {key: value for key, value in meta.items() if can_save(value, session)}
    return Recipe(_MODULE, (internals.declared_class(module), name), attributes, setter=_FILL)


def _reduce_graph(graph: Graph, session: "Session") -> Recipe:
    steps: dict[Node, Recipe] = {}
    for node in graph.nodes:
        arguments, keywords = map_arg((node.args, node.kwargs), steps.__getitem__)
        description = (node.op, node.target, tuple(arguments), dict(keywords), node.name, node.type)
        steps[node] = Recipe(_NODE, (graph, _plain_meta(node.meta, session), *description))
    return Recipe(Graph, (), (list(steps.values()), internals.generator_of(graph)), setter=_NODES)


def _reduce_node(node: Node, session: "Session") -> Recipe:
    """Reduce a node that is referenced from outside its graph, by its position in the graph."""
    position = list(node.graph.nodes).index(node)
    nodes = Recipe(list, (Recipe(getattr, (node.graph, "nodes")),))
    return Recipe(Global("operator", "getitem"), (nodes, position))


def _plain_meta(meta: dict[str, Any], session: "Session") -> dict[str, Any]:
    """Keep the plain values of a `meta` dict. The rest is tracing state, such as fake tensors."""
    unwanted: tuple[str, ...] = ("stack_trace", "seq_nr") if session.is_fingerprint else ()
    if session.is_archive:
        unwanted = internals.SOURCE_QUOTES
    return {key: value for key, value in meta.items() if key not in unwanted and _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if type(value) in (list, tuple, set):
        return all(map(_is_plain, value))
    return is_literal(value)


def _reduce_program(program: Any, session: "Session") -> Recipe:
    require_by_value(session, "exported program", type(program.graph_module).__name__)
    module_data.note_program(program, session)
    code = internals.program_json(program)
    if session.is_archive:
        code = internals.without_source(code)
    arguments = (
        internals.canonical_form(code) if session.is_fingerprint else code,
        Named(None, program.state_dict, "owned"),
        Named("constants", program.constants),
        Named("example_inputs", program.example_inputs),
    )
    return Recipe(_EXPORTED, arguments)
