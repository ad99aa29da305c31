"""The trust gate's rules for Arrow's arrays of simple types, in which pandas keeps strings."""

from typing import TYPE_CHECKING, Any

import pyarrow as pa

from achar._trust.rule import NONE, Rule, expect

if TYPE_CHECKING:
    from achar._trust.gate import Gate


def _type(gate: "Gate", function: Any, alias: Any) -> Any:
    expect(type(alias) is str)
    return gate.seal(function(alias))


def _buffer(gate: "Gate", function: Any, data: Any) -> Any:
    expect(type(data) in (bytes, bytearray))
    return function(bytes(data))  # Nothing can change this copy after it has been checked.


def _array(gate: "Gate", function: Any, parts: Any) -> Any:
    expect(type(parts) is tuple and len(parts) == 7)
    kind, length, _, offset, buffers, children, dictionary = parts
    expect(isinstance(kind, pa.DataType) and type(buffers) is list)
    expect(all(isinstance(buffer, pa.Buffer | None) for buffer in buffers))
    # A check reads every buffer, and a stream may give the same ones many times.
    gate.budget.spend(len(buffers) + sum(buffer.size for buffer in buffers if buffer) // 64)
    if kind.num_fields or isinstance(kind, pa.DictionaryType | pa.BaseExtensionType):
        array = function(parts)  # Only a trusted function makes such a type.
    else:
        expect(type(length) is type(offset) is int and min(length, offset) >= 0)
        expect(type(children) is list and not children and dictionary is None)
        array = pa.Array.from_buffers(kind, length, buffers, offset=offset)
    array.validate(full=True)
    return array


RULES: dict[str, dict[str, Rule]] = {
    "pyarrow.lib": {
        "_restore_array": Rule(_array, weighed=NONE),
        "py_buffer": Rule(_buffer),
        "type_for_alias": Rule(_type),
    }
}
