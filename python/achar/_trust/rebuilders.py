"""The functions of `achar._rebuild`. Each submodule's `UNTRUSTED` lists those that make data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from achar._gate.rule import NONE, Rule, expect, unchecked

if TYPE_CHECKING:
    from achar._gate.gate import Gate

MODULE = "achar._rebuild"

# These submodules make, import or compile code, so no list of names can allow them.
_MAKERS_OF_CODE = frozenset(
    ("cls", "compiled", "function", "graph", "hint", "module", "operator", "torchscript", "wrapper")
)
# To ask any other for its `UNTRUSTED` would be to import a library that only trust may.
_MAKERS_OF_DATA = frozenset(
    ("array", "external", "jax", "nn", "optimizer", "random", "sampler", "std", "tensor")
)
# These change their first argument.
SETTERS = frozenset(("cycle_prime", "frame_annotate", "nn_join", "std_fill"))


def makes_code(name: str) -> bool:
    return not name.isidentifier() or name.partition("_")[0] in _MAKERS_OF_CODE


def rule_for(name: str) -> Rule | None:
    home = name.partition("_")[0]
    if home not in _MAKERS_OF_DATA or name not in import_module(f"{MODULE}.{home}").UNTRUSTED:
        return None
    if home == "array":
        from achar._gate.numpy import REBUILDERS

        return REBUILDERS.get(name, _SELF_CHECKING)
    return _PARTICULAR.get(name, _SELF_CHECKING)


def _set_state(gate: "Gate", function: Any, obj: Any, state: Any) -> Any:
    gate.check_made(obj)
    return function(obj, state)


def set_tensor_attributes(gate: "Gate", function: Any, tensor: Any, attributes: Any) -> Any:
    gate.check_attributes(tensor, attributes)
    if (grad := attributes.get("grad")) is not None:
        # torch frees a chain of gradients by recursion.
        expect(not grad.is_leaf or grad.grad is None, "a gradient that has a gradient")
        gate.seal(grad)
    return function(tensor, attributes)


def _hooks(gate: "Gate", function: Any, table: Any, highest: Any) -> Any:
    # It moves torch's counter of hooks, and a real hook needs trust anyway.
    expect(gate.has_found_trusted(), "hooks, though it has no trusted name")
    return function(table, highest)


def _external(gate: "Gate", function: Any, name: Any) -> Any:
    expect(type(name) is str)
    given = gate.seal(function(name))
    gate.budget.externals.add(id(given))
    return given


_SELF_CHECKING = Rule(unchecked)
_HOLDING_FIRST = Rule(unchecked, weighed=slice(1, None))
_PARTICULAR = {
    "external_object": Rule(_external),
    "nn_hooks": Rule(_hooks, weighed=slice(1, None)),
    "nn_repack": Rule(_set_state, weighed=NONE),
    "optimizer_scheduled": Rule(_set_state, weighed=NONE),
    "std_memoryview": _HOLDING_FIRST,
    "tensor_attributes": Rule(set_tensor_attributes, weighed=NONE),
    "tensor_leaf": _HOLDING_FIRST,
    "tensor_parameter": _HOLDING_FIRST,
    "tensor_sparse": Rule(unchecked, weighed=slice(3)),
    "tensor_wrapper": Rule(unchecked, weighed=slice(4)),
}
