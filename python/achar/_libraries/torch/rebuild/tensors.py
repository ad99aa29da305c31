"""Rebuilds tensors and generators. Every function checks its arguments and makes only data."""

from collections import OrderedDict
from typing import Any, NoReturn

import torch
from torch import Tensor

from achar._errors import LoadError
from achar._libraries.torch.internals import tensors as internals
from achar._libraries.torch.rebuild.devices import moved, placed
from achar._objects import load_context
from achar._objects.attributes import set_attributes

_COMPRESSED_LAYOUTS = ("sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc")


def tensor_parameter(data: Tensor, requires_grad: bool) -> Tensor:
    _check(type(data) is Tensor, "a parameter's data is not a tensor")
    return torch.nn.Parameter(data, requires_grad)


class _LostGraph(torch.autograd.Function):  # type: ignore[misc]
    """Stands for the graph that computed a tensor. A leaf would swallow gradients in silence."""

    @staticmethod
    def forward(context: Any, data: Tensor, leaf: Tensor) -> Tensor:
        context.mark_dirty(data)  # Otherwise the result is a view that refuses changes in place.
        return data

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> NoReturn:
        raise RuntimeError(
            "this tensor comes from a saved session, which has its values but not the graph that "
            "computed it. Compute it again, or detach it."
        )


def tensor_leaf(
    data: Tensor, requires_grad: bool, cls: type | None, had_graph: bool = False
) -> Tensor:
    """Return `data` as an instance of `cls`, or of its own class. No constructor runs."""
    _check(isinstance(data, Tensor), "a tensor's data is not a tensor")
    if had_graph:
        with torch.enable_grad():
            result = _LostGraph.apply(Tensor.detach(data), torch.empty(0, requires_grad=True))
        result.retain_grad()  # It may be given a saved gradient.
        return result
    if cls is None:
        return Tensor.detach(data).requires_grad_(requires_grad)
    _check(isinstance(cls, type) and issubclass(cls, Tensor), "expected a class of Tensor")
    return internals.leaf_of_class(cls, data, requires_grad)


def tensor_wrapper(
    dtype: str,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    place: Tensor | str,
    requires_grad: bool,
    cls: type,
) -> Tensor:
    """Make a wrapper subclass without data, on the device `place` or on that of a tensor."""
    _check(isinstance(cls, type) and internals.dispatches(cls), "expected a subclass of Tensor")
    device = place.device if isinstance(place, Tensor) else placed(place)
    layout = _sizes(shape), _sizes(strides), _sizes((offset,))[0]
    return internals.wrapper_of_class(cls, *layout, _dtype(dtype), device, requires_grad)


def tensor_attributes(tensor: Tensor, state: dict[str, Any]) -> Tensor:
    """Set the tensor's attributes, including `grad` and the hook tables."""
    _check(isinstance(tensor, Tensor) and type(state) is dict, "expected a tensor and attributes")
    attributes = dict(state)
    with internals.without_overrides():
        if "grad" in attributes:
            _set_gradient(tensor, attributes.pop("grad"))
        for name in internals.HOOK_TABLES:
            if name in attributes:
                table = attributes.pop(name)
                _check(type(table) is OrderedDict, "a tensor's hooks are not in an OrderedDict")
                setattr(tensor, name, table)
    set_attributes(tensor, attributes)
    return tensor


def _set_gradient(tensor: Tensor, grad: Any) -> None:
    if isinstance(grad, Tensor) and (grad.dtype, grad.device) != (tensor.dtype, tensor.device):
        # torch refuses to assign such a gradient, but a cast of `tensor.data` leaves one behind.
        _check(grad.shape == tensor.shape, "a gradient does not have its tensor's shape")
        tensor.grad = alias = tensor.detach()
        alias.data = grad
    else:
        tensor.grad = grad


def tensor_uninitialized(
    is_parameter: bool, requires_grad: bool, dtype: str, meta: bool, device: str = "cpu"
) -> Tensor:
    cls = torch.nn.UninitializedParameter if is_parameter else torch.nn.UninitializedBuffer
    return cls(requires_grad, "meta" if meta else placed(device), _dtype(dtype))


def tensor_meta(dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
    return torch.empty_strided(_sizes(shape), _sizes(strides), dtype=_dtype(dtype), device="meta")


def tensor_mkldnn(dense: Tensor) -> Tensor:
    return checked_part(dense).cpu().to_mkldnn()


def tensor_sparse(layout: str, shape: tuple[int, ...], coalesced: bool, *parts: Tensor) -> Tensor:
    """`parts` are the indices, or the compressed and the plain indices, and then the values."""
    *indices, values = parts
    indices = [checked_part(part).contiguous() for part in indices]
    options: dict[str, Any] = {"size": _sizes(shape), "check_invariants": True}
    try:
        if layout == "sparse_coo":
            return torch.sparse_coo_tensor(
                *indices, _dense(values), is_coalesced=bool(coalesced), **options
            )
        _check(layout in _COMPRESSED_LAYOUTS, "a sparse tensor has an unknown layout")
        return torch.sparse_compressed_tensor(
            *indices, _dense(values), layout=getattr(torch, layout), **options
        )
    except RuntimeError as error:
        raise LoadError(f"a sparse tensor is invalid: {error}") from error


def tensor_nested(dtype: str, *rows: Tensor) -> Tensor:
    device = _dense(rows[0]).device if rows else "cpu"
    return torch.nested.nested_tensor(
        list(map(checked_part, rows)), dtype=_dtype(dtype), device=device
    )


def tensor_jagged(
    values: Tensor, offsets: Tensor, lengths: Tensor | None, dimension: int
) -> Tensor:
    _check(type(dimension) is int and 1 <= dimension <= _dense(values).ndim, "no such dimension")
    _check(checked_part(offsets).ndim == 1 and len(offsets), "a jagged tensor lacks offsets")
    starts, ends = offsets[:-1], offsets[1:]
    if lengths is not None:
        _check(checked_part(lengths).shape == starts.shape, "a jagged tensor's lengths do not fit")
        ends = starts + lengths
    inside = (starts >= 0) & (starts <= ends) & (ends <= values.shape[dimension - 1])
    _check(inside.all(), "a jagged tensor's rows lie outside its values")
    return torch.nested.nested_tensor_from_jagged(values, offsets, lengths, jagged_dim=dimension)


def tensor_quantized(
    dtype: str,
    shape: tuple[int, ...],
    integers: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    axis: int | None,
) -> Tensor:
    """With an `axis`, there is a scale and a zero point for each of its channels."""
    _check(_dtype(dtype) in internals.QUANTIZED_SIZES, f"{dtype} is not a quantized type")
    _sizes(shape)
    _check(axis is None or (type(axis) is int and 0 <= axis < len(shape)), "no such axis")
    channels = () if axis is None else (shape[axis],)
    fits = checked_part(scale).shape == checked_part(zero_point).shape == channels
    _check(fits, "a quantized tensor's scales do not fit its shape")
    return internals.quantized(
        _dtype(dtype), shape, checked_part(integers), scale, zero_point, axis
    )


def tensor_generator(device: str, state: bytes) -> torch.Generator:
    _check(type(device) is str and type(state) is bytes and state, "a generator has no state")
    try:
        generator = torch.Generator(_generator_device(torch.device(device)))
    except RuntimeError as error:
        raise LoadError(
            f"a torch.Generator of {device} cannot be made here, and its state means nothing on "
            f"another kind of device ({error})"
        ) from error
    generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    return generator


def tensor_generator_default(device: str) -> torch.Generator:
    """Return this process's global generator for an accelerator."""
    place = _generator_device(torch.device(device))
    backend = getattr(torch, place.type)
    if not backend.is_available():
        raise LoadError(f"the default generator of {device} was saved, and there is none here")
    backend.init()
    index = backend.current_device() if place.index is None else place.index
    generator: torch.Generator = backend.default_generators[index]
    return generator


def _generator_device(saved: torch.device) -> torch.device:
    """Apply the load's `device=` to a generator, unless that would change the device type."""
    place = moved(str(saved))
    return place if place.type == saved.type else saved


def _dtype(name: str) -> torch.dtype:
    _check(type(name) is str, "a tensor's dtype has no name")
    dtype = vars(torch).get(name)
    if type(dtype) is not torch.dtype:
        raise LoadError(f"torch {torch.__version__} has no dtype {name!r:.40}")
    return dtype


def _sizes(sizes: tuple[int, ...]) -> tuple[int, ...]:
    valid = type(sizes) is tuple and all(type(size) is int and size >= 0 for size in sizes)
    _check(valid, "a tensor has an invalid shape")
    return sizes


def _dense(part: Tensor) -> Tensor:
    plain = type(part) is Tensor and part.layout is torch.strided and not part.is_nested
    _check(plain and not part.is_quantized and not part.is_meta, "a part of a tensor is not dense")
    return part


def checked_part(part: Tensor) -> Tensor:
    """Check a tensor before it is copied: with zero strides, a few bytes could fill all memory."""
    repeats = _dense(part).nbytes > Tensor.untyped_storage(part).nbytes()
    _check(
        not repeats or load_context.current().trusts_code, "a part of a tensor repeats its values"
    )
    return part


def _check(condition: object, fault: str) -> None:
    if not condition:
        raise LoadError(fault)
