"""Wraps torch's private names for fx graphs and exported programs."""

import inspect
import json
from typing import Any

import torch
from torch.fx import Graph, GraphModule
from torch.nn import Module

from achar._errors import LoadError, SaveError
from achar._libraries.torch.internals import inherits, relies_on_internals

GRAPH = "_graph"
# The keys of a node's `meta` that quote the user's source, with its paths and comments.
SOURCE_QUOTES = ("stack_trace", "fwd_stack_trace")
# The attributes in which dynamo keeps such stack traces on a graph module.
SOURCE_ATTRIBUTES = ("compile_subgraph_reason", "_source_to_user_stacks")

# Generated from the graph, or left by the tracing that made it.
_DERIVED = frozenset({"_code", "_lineno_map", "_prologue_start"})
_TRACING_STATE: dict[str, Any] = {"_tracer_cls": None, "_tracer_extras": {}, "shape_env": None}


def is_tracing_state(cls: type) -> bool:
    """Whether instances are tracing state (fake tensors, say), useless after the trace."""
    return inherits(cls, "torch", "FakeTensor", "FakeTensorMode", "ShapeEnv", "SymNode", "Tracer")


def declared_class(module: GraphModule) -> type:
    """Return the module's class without the subclass that each GraphModule generates."""
    return next(cls for cls in type(module).__mro__ if not cls.__qualname__.endswith("ModuleImpl"))


def user_attributes(module: GraphModule) -> dict[str, Any]:
    attributes = {name: value for name, value in vars(module).items() if name not in _DERIVED}
    return attributes | {
        name: blank for name, blank in _TRACING_STATE.items() if name in attributes
    }


@relies_on_internals(SaveError, "save an fx graph")
def generator_of(graph: Graph) -> Any:
    """Return the `CodeGen` object that turns the graph into Python source."""
    return graph._codegen


@relies_on_internals(LoadError, "rebuild an fx graph")
def fill_module(module: GraphModule, attributes: dict[str, Any]) -> None:
    Module.__setstate__(module, attributes)
    module.graph = attributes[GRAPH]


@relies_on_internals(SaveError, "save an exported program")
def program_json(program: Any) -> bytes:
    """Serialize an exported program without its tensors, in torch's own schema."""
    from torch._export.serde.serialize import serialize

    takes = inspect.signature(serialize).parameters
    unwanted = ("serialize_state_dict", "serialize_constants", "serialize_example_inputs")
    return serialize(
        program, **{name: False for name in unwanted if name in takes}
    ).exported_program


def without_source(program: bytes) -> bytes:
    """Remove the stack traces from a serialized program."""

    def strip(fields: dict[str, Any]) -> dict[str, Any]:
        if type(metadata := fields.get("metadata")) is dict:
            fields["metadata"] = {k: v for k, v in metadata.items() if k not in SOURCE_QUOTES}
        return fields

    return json.dumps(json.loads(program, object_hook=strip)).encode()


def canonical_form(program: bytes) -> Any:
    """Parse a serialized program and drop its source locations, for fingerprinting."""

    def strip(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in pairs if key not in ("stack_trace", "from_node")}

    return json.loads(program, object_pairs_hook=strip)


@relies_on_internals(LoadError, "rebuild an exported program")
def exported_program(
    program: bytes, state: dict[str, Any], constants: dict[str, Any], inputs: Any
) -> torch.export.ExportedProgram:
    from torch._export.serde.serialize import SerializedArtifact, deserialize

    return deserialize(SerializedArtifact(program, state, constants, inputs or b""))
