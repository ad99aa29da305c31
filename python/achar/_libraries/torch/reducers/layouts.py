"""Reduces a tensor's values, for each layout: dense, sparse, nested, quantized and others."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from achar._arrays.view import View
from achar._errors import SaveError
from achar._libraries.torch.internals import tensors as internals
from achar._native.walk import Global, Named, Recipe

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_JAGGED = Global("achar._rebuild", "tensor_jagged")
_META = Global("achar._rebuild", "tensor_meta")
_MKLDNN = Global("achar._rebuild", "tensor_mkldnn")
_NESTED = Global("achar._rebuild", "tensor_nested")
_QUANTIZED = Global("achar._rebuild", "tensor_quantized")
_SPARSE = Global("achar._rebuild", "tensor_sparse")

_COMPRESSED_ROWS = ("crow_indices", "col_indices", "values")
_COMPRESSED_COLUMNS = ("ccol_indices", "row_indices", "values")
_COMPRESSED_PARTS = {
    torch.sparse_csr: _COMPRESSED_ROWS,
    torch.sparse_bsr: _COMPRESSED_ROWS,
    torch.sparse_csc: _COMPRESSED_COLUMNS,
    torch.sparse_bsc: _COMPRESSED_COLUMNS,
}
# Other devices expose no address, so their tensors are saved through a copy on the CPU.
ADDRESSABLE_DEVICES = ("cuda", "mps", "xpu")
_STRIDED = torch.strided
_new_tuple = tuple.__new__


def name_of(constant: torch.dtype | torch.layout | torch.memory_format) -> str:
    return str(constant).removeprefix("torch.")


_DENSE_DTYPES = {
    dtype: (name_of(dtype), dtype.itemsize)
    for dtype in vars(torch).values()
    if type(dtype) is torch.dtype and dtype not in internals.QUANTIZED_SIZES
}


@lru_cache(maxsize=256)
def _in_bytes(strides: tuple[int, ...], size: int) -> tuple[int, ...]:
    return tuple(stride * size for stride in strides)


def dense_view(tensor: Tensor) -> View | None:
    """Return the view of a tensor whose memory holds its values, or `None` for any other.

    This runs once for every tensor, so it makes as few calls as it can.
    """
    if tensor.layout is not _STRIDED or tensor.is_nested or tensor.is_quantized:
        return None
    if tensor.is_cpu:
        device = "cpu"
    elif tensor.device.type in ADDRESSABLE_DEVICES:
        device = str(tensor.device)
    else:
        return None
    dtype, size = _DENSE_DTYPES[tensor.dtype]
    address, nbytes = tensor.data_ptr(), tensor.nbytes
    if nbytes and address <= tensor.storage_offset() * size:
        return None
    shape, strides = tuple(tensor.shape), _in_bytes(tensor.stride(), size)
    conjugate, negative = tensor.is_conj(), tensor.is_neg()
    fields = (tensor, "torch", dtype, address, shape, strides, nbytes, device, conjugate, negative)
    return _new_tuple(View, (*fields, False, tensor.untyped_storage()))


def reduce_data(tensor: Tensor, session: "Session") -> Any:
    """Reduce the values of a subclass, or of a tensor that has no `dense_view`."""
    if internals.is_jagged(type(tensor)):
        answer: Any = _reduce_jagged(tensor, session)
    else:
        data = internals.plain_alias(tensor)
        answer = dense_view(data) or _reduce_without_view(data, session)
    reduced_data(session)[id(tensor)] = (tensor, answer)
    return answer


def reduced_data(session: "Session") -> dict[int, tuple[Tensor, Any]]:
    """Return {id: (tensor, result)} for the tensors that `reduce_data` has seen."""
    return session.scratch.get(__name__, dict)


def _reduce_without_view(tensor: Tensor, session: "Session") -> Any:
    if tensor.is_mkldnn:
        return Recipe(_MKLDNN, (dense_view(tensor.to_dense()),))
    if tensor.is_meta and tensor.layout is _STRIDED and not session.is_pickle:
        strides = None if session.is_fingerprint else tensor.stride()
        return Recipe(_META, (name_of(tensor.dtype), tuple(tensor.shape), strides))
    if tensor.is_cpu or tensor.device.type in ADDRESSABLE_DEVICES:
        if tensor.layout is _STRIDED and not tensor.is_nested and not tensor.is_quantized:
            return _reduce_memoryless(tensor)
        # torch's own pickle of a quantized tensor treats float zero points as integers.
        if tensor.is_quantized and (not session.is_pickle or _has_float_offsets(tensor)):
            return _reduce_quantized(tensor)
        if not session.is_pickle:
            return _reduce_nested(tensor) if tensor.is_nested else _reduce_sparse(tensor)
    return Recipe(*tensor.__reduce_ex__(5))


def _reduce_memoryless(tensor: Tensor) -> View | None:
    if not internals.is_virtual_zeros(tensor):
        raise SaveError(
            "this tensor's memory has been freed, as sharded training does between steps. "
            "Save it with torch.distributed.checkpoint and achar.integrations.dcp.Writer."
        )
    return dense_view(torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device))


def _part(name: str, tensor: Tensor) -> Named:
    return Named(name, dense_view(tensor.detach()), "part")


def _reduce_sparse(tensor: Tensor) -> Recipe:
    if tensor.is_sparse:
        coalesced = tensor.is_coalesced()
        parts = map(_part, ("indices", "values"), internals.coo_parts(tensor))
    else:
        coalesced = True
        names = _COMPRESSED_PARTS[tensor.layout]
        parts = map(_part, names, [getattr(tensor, name)() for name in names])
    return Recipe(_SPARSE, (name_of(tensor.layout), tuple(tensor.shape), coalesced, *parts))


def _reduce_nested(tensor: Tensor) -> Recipe:
    rows = tensor.unbind() if tensor.size(0) else ()
    parts = [_part(str(index), row) for index, row in enumerate(rows)]
    return Recipe(_NESTED, (name_of(tensor.dtype), *parts))


def _reduce_jagged(tensor: Tensor, session: "Session") -> Recipe:
    values, offsets, lengths, dimension = internals.jagged_parts(tensor)
    if lengths is not None and not (session.is_fingerprint or values.is_meta):
        # `torch.nested.narrow` leaves what it cut off between the rows.
        rows = torch.zeros_like(values := values.detach())
        for start, length in zip(offsets.tolist(), lengths.tolist(), strict=False):
            place = dimension - 1, start, length
            rows.narrow(*place).copy_(values.narrow(*place))
        values = rows
    # Jagged tensors can be combined only if they share the same offsets and lengths objects.
    shared = Named("offsets", offsets, "part"), Named("lengths", lengths, "part")
    return Recipe(_JAGGED, (_part("values", values), *shared, dimension))


def _has_float_offsets(tensor: Tensor) -> bool:
    return tensor.qscheme() == torch.per_channel_affine_float_qparams


def _reduce_quantized(tensor: Tensor) -> Recipe:
    if tensor.qscheme() == torch.per_tensor_affine:
        axis = None
        scale = torch.tensor(tensor.q_scale(), dtype=torch.float64, device="cpu")
        zero_point = torch.tensor(tensor.q_zero_point(), dtype=torch.int64, device="cpu")
    else:
        axis = tensor.q_per_channel_axis()
        scale, zero_point = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    parts = (
        _part("int_repr", tensor.int_repr()),
        _part("scale", scale),
        _part("zero_point", zero_point),
    )
    return Recipe(_QUANTIZED, (name_of(tensor.dtype), tuple(tensor.shape), *parts, axis))
