"""The trust gate's rules for torch, which allow the data in `torch.save` files and archives."""

import math
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nested._internal.nested_tensor import NestedTensor
from torch.storage import TypedStorage

from achar._errors import CorruptError
from achar._libraries.torch.internals.tensors import QUANTIZED_SIZES, dispatches
from achar._libraries.torch.rebuild import tensors as rebuild
from achar._objects.attributes import flatten_state
from achar._trust.rule import NONE, VALUE, Rule, blank, expect, is_sizes, taking, unchecked

if TYPE_CHECKING:
    from achar._trust.gate import Gate

_JAGGED = frozenset(
    {"_lengths", "_metadata_cache", "_offsets", "_ragged_idx", "_size", "_strides", "_values"}
)


def _check_view(offset: Any, shape: Any, strides: Any, capacity: int) -> None:
    """Check that a view stays inside a storage of `capacity` elements."""
    valid = is_sizes(shape) and is_sizes(strides) and len(shape) == len(strides)
    if not (valid and type(offset) is int and offset >= 0):
        raise CorruptError("a tensor has an invalid shape, strides or offset")
    last = offset + sum([(size - 1) * step for size, step in zip(shape, strides, strict=True)])
    if last >= capacity and 0 not in shape:
        raise CorruptError(
            f"a tensor of shape {tuple(shape)} reaches element {last} of a storage of {capacity}"
        )


def _bytes_in(storage: Any) -> int:
    expect(type(storage) is TypedStorage, "something other than a storage")
    size: int = storage._untyped_storage.nbytes()
    return size


def _check_autograd(requires_grad: Any, hooks: Any) -> None:
    expect(type(requires_grad) is bool and (hooks is None or type(hooks) is OrderedDict))


def _dense(
    gate: "Gate", function: Any, storage: Any, offset: Any, shape: Any, strides: Any, *rest: Any
) -> Any:
    size = _bytes_in(storage)
    dtype, metadata = storage.dtype, rest[2:]
    if function is torch._utils._rebuild_tensor_v3:
        dtype, metadata = rest[2], rest[3:]
    expect(type(dtype) is torch.dtype and dtype not in QUANTIZED_SIZES)
    _check_view(offset, shape, strides, size // dtype.itemsize)
    if rest:
        _check_autograd(rest[0], rest[1])
    if metadata:
        gate.budget.weigh(metadata)
        expect(type(metadata[0]) is dict and metadata[0].keys() <= {"conj", "neg"})
    return function(storage, offset, shape, strides, *rest)


def _quantized(gate: "Gate", function: Any, *args: Any) -> Any:
    storage, offset, shape, strides, quantizer, requires_grad, hooks = args
    size = _bytes_in(storage)
    expect(storage.dtype in QUANTIZED_SIZES and type(quantizer) is tuple)
    values, width = QUANTIZED_SIZES[storage.dtype]
    _check_view(offset, shape, strides, size // width * values)
    expect(math.prod(shape) <= size * values and (values == 1 or offset == 0))
    for part in quantizer:
        if isinstance(part, Tensor):
            expect(rebuild.checked_part(part).ndim == 1)
    _check_autograd(requires_grad, hooks)
    return function(*args)


def _sparse(gate: "Gate", function: Any, layout: Any, data: Any) -> Any:
    expect(type(layout) is torch.layout and type(data) is tuple)
    count = 2 if layout is torch.sparse_coo else 3
    parts, (shape, *coalesced) = data[:count], data[count:]
    expect(is_sizes(shape) and all(type(flag) in (bool, type(None)) for flag in coalesced))
    name = str(layout).removeprefix("torch.")
    return rebuild.tensor_sparse(name, tuple(shape), coalesced == [True], *parts)


def _nested(gate: "Gate", function: Any, *parts: Any) -> Any:
    buffer, shapes, strides, offsets = map(rebuild.checked_part, parts)
    expect(buffer.ndim == 1 and buffer.is_contiguous() and buffer.storage_offset() == 0)
    expect(shapes.ndim == strides.ndim == 2 and offsets.ndim == 1)
    expect(len(shapes) == len(strides) == len(offsets))
    gate.budget.spend(len(offsets))
    for view in zip(offsets.tolist(), shapes.tolist(), strides.tolist(), strict=True):
        _check_view(*view, len(buffer))
    return function(*parts)


def _meta(gate: "Gate", function: Any, dtype: Any, shape: Any, strides: Any, grad: Any) -> Any:
    expect(type(dtype) is torch.dtype and dtype not in QUANTIZED_SIZES)
    expect(is_sizes(shape) and is_sizes(strides))
    return function(dtype, shape, strides, grad)


def _moved(gate: "Gate", function: Any, data: Any, dtype: Any, device: Any, grad: Any) -> Any:
    expect(type(dtype) is torch.dtype and type(device) is str)
    gate.check_made(data)  # torch sets `requires_grad` on it, if it need not be copied.
    return function(rebuild.checked_part(data), dtype, device, grad)


def _from_numpy(gate: "Gate", function: Any, data: Any, *rest: Any) -> Any:
    move = torch._utils._rebuild_device_tensor_from_cpu_tensor
    return _moved(gate, move, torch.from_numpy(data).clone(), *rest)


def _wrapper(gate: "Gate", function: Any, cls: Any, *args: Any) -> Any:
    dtype, shape, strides, offset, layout, *_ = args
    expect(gate.trusts(cls) and dispatches(cls), "a class that is not trusted")
    expect(type(dtype) is torch.dtype and dtype not in QUANTIZED_SIZES)
    expect(is_sizes(shape) and is_sizes(strides) and is_sizes([offset]) and layout is torch.strided)
    return function(cls, *args)


def _jagged(gate: "Gate", function: Any, parts: Any) -> Any:
    expect(type(parts) is dict)
    values, offsets, lengths = (parts[key] for key in ("values", "offsets", "lengths"))
    tensor = rebuild.tensor_jagged(values, offsets, lengths, parts["_ragged_idx"])
    return tensor.detach().requires_grad_(parts["requires_grad"])


def _range_state(gate: "Gate", bounds: Any, state: Any) -> Any:
    """Set the range of sizes for which a jagged tensor's dimension is compiled."""
    expect(type(state) is list and all(type(value) in (int, type(None)) for value in state))
    return type(bounds)(*state)


def _listed(gate: "Gate", cls: Any, values: Any) -> Any:
    expect(type(values) is list)
    return cls(values)


def _empty(gate: "Gate", cls: Any) -> Any:
    return cls()


def _tensor_state(gate: "Gate", empty: Any, state: Any) -> Any:
    expect(type(state) is tuple and len(state) == 4)
    return _dense(gate, torch._utils._rebuild_tensor, *state)


def _parameter_state(gate: "Gate", empty: Any, state: Any) -> Any:
    """Rebuild a parameter of torch 0.3 or earlier."""
    expect(type(state) is tuple and len(state) == 5)
    data, _, hooks, requires_grad, _ = state
    return _parameter(gate, None, data, requires_grad, hooks)


def _parameter(
    gate: "Gate", function: Any, data: Any, grad: Any = True, hooks: Any = None, state: Any = None
) -> Any:
    _check_autograd(grad, hooks)
    parameter = rebuild.tensor_parameter(data, grad)
    parameter._backward_hooks = hooks
    return _with_state(gate, parameter, state)


def _typed(gate: "Gate", function: Any, make: Any, cls: Any, args: Any, state: Any) -> Any:
    expect(type(args) is tuple and isinstance(cls, type) and issubclass(cls, Tensor))
    tensor = gate.call(make, args)
    expect(isinstance(tensor, Tensor))
    gate.check_made(tensor)
    if type(tensor) is not cls:
        tensor = rebuild.tensor_leaf(tensor, tensor.requires_grad, cls)
    if cls is NestedTensor and type(state) is dict:
        state = {name: value for name, value in state.items() if name not in _JAGGED}
    if cls.__setstate__ is not Tensor.__setstate__:
        return gate.build(tensor, state)
    return _with_state(gate, tensor, state)


def _with_state(gate: "Gate", tensor: Tensor, state: Any) -> Tensor:
    if state is not None:
        parts = state if type(state) is tuple else (state,)
        expect(all(type(part) in (dict, type(None)) for part in parts))
        _set_attributes(gate, rebuild.tensor_attributes, tensor, flatten_state(state))
    return tensor


def _size(gate: "Gate", cls: Any, sizes: Any) -> Any:
    expect(type(sizes) in (tuple, list) and all(type(size) is int for size in sizes))
    return cls(sizes)


def _set_state(gate: "Gate", function: Any, obj: Any, state: Any) -> Any:
    gate.check_made(obj)
    return function(obj, state)


def _recurrent(gate: "Gate", function: Any, module: Any, attributes: Any) -> Any:
    gate.check_attributes(module, attributes)
    return function(module, attributes)


def _set_attributes(gate: "Gate", function: Any, tensor: Any, attributes: Any) -> Any:
    gate.check_attributes(tensor, attributes)
    expect(type(tensor) is not NestedTensor or _JAGGED.isdisjoint(attributes), "unchecked rows")
    if (grad := attributes.get("grad")) is not None:
        # torch frees a chain of gradients by recursion.
        may_have_one = grad.is_leaf or grad.retains_grad
        expect(not may_have_one or grad.grad is None, "a gradient that has a gradient")
        gate.seal(grad)
    return function(tensor, attributes)


def _hooks(gate: "Gate", function: Any, table: Any, highest: Any) -> Any:
    # This advances torch's global hook counter, and a real hook needs trust anyway.
    expect(gate.has_found_trusted(), "hooks, though it has no trusted name")
    return function(table, highest)


_HOLDING_FIRST = Rule(unchecked, weighed=slice(1, None))
REBUILDERS = {
    "nn_hooks": Rule(_hooks, weighed=slice(1, None)),
    "nn_recurrent": Rule(_recurrent, weighed=NONE),
    "nn_repack": Rule(_set_state, weighed=NONE),
    "optimizer_scheduled": Rule(_set_state, weighed=NONE),
    "tensor_attributes": Rule(_set_attributes, weighed=NONE),
    "tensor_leaf": _HOLDING_FIRST,
    "tensor_parameter": _HOLDING_FIRST,
    "tensor_sparse": Rule(unchecked, weighed=slice(3)),
    "tensor_wrapper": Rule(unchecked, weighed=slice(4)),
}

_DENSE = Rule(_dense, weighed=NONE)
_PARAMETER = Rule(_parameter, weighed=NONE)
_TYPED = Rule(_typed, weighed=NONE)
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format, torch.qscheme)
_STORAGES = {cls.__name__: VALUE for cls in torch._storage_classes}


def _tensor_types(module: str, rule: Rule) -> dict[str, Rule]:
    return {cls.__name__: rule for cls in torch._tensor_classes if cls.__module__ == module}


RULES: dict[str, dict[str, Rule]] = {
    "torch": {
        **{name: VALUE for name, value in vars(torch).items() if type(value) in _CONSTANTS},
        **_STORAGES,
        **_tensor_types("torch", Rule(_listed)),
        "Size": Rule(_size),
        "Tensor": Rule(new=_empty, build=_tensor_state),
        "default_generator": VALUE,
        "device": Rule(taking((str,), (str, int))),
    },
    "torch._dynamo.decorators": {"_DimRange": Rule(new=blank, build=_range_state)},
    "torch._tensor": {"_rebuild_from_type": _TYPED, "_rebuild_from_type_v2": _TYPED},
    "torch._utils": {
        "_rebuild_device_tensor_from_cpu_tensor": Rule(_moved, weighed=slice(1, None)),
        "_rebuild_device_tensor_from_numpy": Rule(_from_numpy),
        "_rebuild_meta_tensor_no_storage": Rule(_meta),
        "_rebuild_nested_tensor": Rule(_nested),
        "_rebuild_parameter": _PARAMETER,
        "_rebuild_parameter_with_state": _PARAMETER,
        "_rebuild_qtensor": Rule(_quantized),
        "_rebuild_sparse_tensor": Rule(_sparse, weighed=NONE),
        "_rebuild_tensor": _DENSE,
        "_rebuild_tensor_v2": _DENSE,
        "_rebuild_tensor_v3": _DENSE,
        "_rebuild_wrapper_subclass": Rule(_wrapper),
    },
    "torch.cuda": _STORAGES | _tensor_types("torch.cuda", Rule(_listed)),
    "torch.cuda.sparse": _tensor_types("torch.cuda.sparse", VALUE),
    "torch.nested._internal.nested_tensor": {
        "NestedTensor": VALUE,
        "_rebuild_njt": Rule(_jagged, weighed=NONE),
    },
    "torch.nn.parameter": {"Parameter": _PARAMETER._replace(new=_empty, build=_parameter_state)},
    "torch.serialization": {"_get_layout": Rule(taking((str,)))},
    "torch.sparse": _tensor_types("torch.sparse", VALUE),
    "torch.storage": _STORAGES,
    "torch.torch_version": {"TorchVersion": Rule(new=taking((str,)))},
}
