"""The functions of `achar._rebuild`. Each submodule's `UNTRUSTED` lists those that make data."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from achar._gate.rule import NONE, Rule, expect

if TYPE_CHECKING:
    from achar._gate.gate import Gate

MODULE = "achar._rebuild"

# These submodules make, import or compile code, so no list of names can allow them.
_MAKERS_OF_CODE = frozenset(
    ("cls", "compiled", "function", "graph", "hint", "module", "operator", "torchscript", "wrapper")
)
# These change their first argument.
SETTERS = frozenset(("cycle_prime", "frame_annotate", "nn_join", "std_fill"))


def makes_code(name: str) -> bool:
    return not name.isidentifier() or name.partition("_")[0] in _MAKERS_OF_CODE


def rule_for(name: str) -> Rule | None:
    home = f"{MODULE}.{name.partition('_')[0]}"
    if makes_code(name) or name.startswith("_") or not find_spec(home):
        return None
    if name not in getattr(import_module(home), "UNTRUSTED", ()):
        return None
    return _PARTICULAR.get(name, _SELF_CHECKING)


def _call(gate: "Gate", function: Any, *args: Any) -> Any:
    return function(*args)


def _set_state(gate: "Gate", function: Any, obj: Any, state: Any) -> Any:
    gate.check_made(obj)
    return function(obj, state)


def _set_attributes(gate: "Gate", function: Any, obj: Any, attributes: Any) -> Any:
    gate.check_attributes(obj, attributes)
    return function(obj, attributes)


def set_tensor_attributes(gate: "Gate", function: Any, tensor: Any, attributes: Any) -> Any:
    gate.check_attributes(tensor, attributes)
    if (grad := attributes.get("grad")) is not None:
        # torch frees a chain of gradients by recursion.
        expect(not grad.is_leaf or grad.grad is None, "a gradient that has a gradient")
        gate.seal(grad)
    return function(tensor, attributes)


def _fill_array(gate: "Gate", function: Any, array: Any, state: Any) -> None:
    from achar._gate.numpy import fill

    fill(gate, function, array, state)


def _masked(gate: "Gate", function: Any, data: Any, *rest: Any) -> Any:
    # Its fill value takes room for one item, however few the array has.
    gate.budget.spend(data.itemsize // 8)
    return function(data, *rest)


def _copied(gate: "Gate", function: Any, array: Any, *rest: Any) -> Any:
    """Charges for what the copy holds beyond the memory of an array that repeats its values."""
    steps = zip(array.shape, array.strides, strict=True)
    span = array.itemsize + sum(max(size - 1, 0) * abs(step) for size, step in steps)
    gate.budget.spend(max(array.nbytes - span, 0) // 8)
    return function(array, *rest)


def _external(gate: "Gate", function: Any, name: Any) -> Any:
    expect(type(name) is str)
    return gate.seal(function(name))


_SELF_CHECKING = Rule(_call)
_PARTICULAR = {
    "array_attributes": Rule(_set_attributes, weighed=NONE),
    "array_fill": Rule(_fill_array, weighed=NONE),
    "array_masked": Rule(_masked, weighed=slice(2, None)),
    "array_view": Rule(_call, weighed=slice(1, None)),
    "external_object": Rule(_external),
    "jax_array": Rule(_copied),
    "jax_key": Rule(_copied),
    "nn_hooks": Rule(_call, weighed=slice(1, None)),
    "nn_repack": Rule(_set_state, weighed=NONE),
    "optimizer_scheduled": Rule(_set_state, weighed=NONE),
    "std_memoryview": Rule(_call, weighed=slice(1, None)),
    "tensor_attributes": Rule(set_tensor_attributes, weighed=NONE),
}
