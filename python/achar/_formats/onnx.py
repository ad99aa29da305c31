"""Reads the weights of ONNX models with the onnx package."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from achar._errors import CorruptError, LoadError
from achar._formats.contents import Contents, Tensor, stored_at
from achar._formats.source import Source

_LONGEST_OPERAND = 8
_PACKED_BITS = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4}
_PACKED_BITS |= {"FLOAT6E2M3": 6, "FLOAT6E3M2": 6}


def read(source: Source, contents: Contents) -> None:
    if source.size >= 2**31:
        raise CorruptError(f"it has {source.size} bytes, and an ONNX model has less than 2 GiB")
    model = onnx.ModelProto.FromString(memoryview(source.read_at(0, source.size)))
    if not model.HasField("graph"):
        raise CorruptError("the ONNX model has no graph")
    for key in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        if value := getattr(model, key):
            contents.add_value(key, value)
    for entry in model.metadata_props:
        contents.add_value(entry.key, entry.value)
    graphs = list(_graphs(model))
    found = [(each.name, each) for graph in graphs for each in graph.initializer]
    found += [(each.values.name, each) for graph in graphs for each in graph.sparse_initializer]
    constants = [each for scope in (*graphs, *model.functions) for each in _constants(scope)]
    found += [(name, each) for name, each in constants if not (found and _is_operand(each))]
    found += [each for graph in graphs for each in _fitted(graph)]
    if not found:
        raise LoadError("the ONNX model has no weights")
    for name, proto in found:
        if isinstance(proto, onnx.SparseTensorProto):
            contents.add_value(f"{name}.shape", list(proto.dims))
            contents.add(f"{name}.values", _tensor(source, proto.values))
            contents.add(f"{name}.indices", _tensor(source, proto.indices))
        elif proto.data_type == onnx.TensorProto.STRING:
            contents.add_value(name, list(proto.string_data))
        else:
            contents.add(name, _tensor(source, proto))


def _graphs(model: Any) -> Iterator[Any]:
    """Yield the main graph first, so that its tensors keep their names."""
    pending = deque([model.graph, *model.functions])
    for training in model.training_info:
        pending += training.initialization, training.algorithm
    while pending:
        scope = pending.popleft()
        if isinstance(scope, onnx.GraphProto):
            yield scope
        for attribute in (attribute for node in scope.node for attribute in node.attribute):
            pending += [attribute.g] if attribute.HasField("g") else attribute.graphs


def _constants(scope: Any) -> Iterator[tuple[str, Any]]:
    for node in scope.node:
        for attribute in node.attribute if node.op_type == "Constant" else ():
            if attribute.ref_attr_name:  # A function's caller gives the value.
                continue
            yield node.output[0], _proto_of(attribute)


def _fitted(graph: Any) -> Iterator[tuple[str, Any]]:
    """The operators for linear models, trees and the like keep their weights in attributes."""
    for node in graph.node:
        for attribute in node.attribute if node.domain == "ai.onnx.ml" else ():
            if attribute.floats or attribute.ints or attribute.HasField("t"):
                yield f"{node.name or node.output[0]}.{attribute.name}", _proto_of(attribute)


def _proto_of(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    kind = onnx.AttributeProto.AttributeType.Name(attribute.type).removesuffix("S")
    dtype = {"FLOAT": np.float32, "INT": np.int64, "STRING": object}.get(kind)
    return onnx.numpy_helper.from_array(np.array(value, dtype)) if dtype else value


def _is_operand(proto: Any) -> bool:
    """Whether it is a scalar, a shape or a list of axes, of which a graph has hundreds."""
    if isinstance(proto, onnx.SparseTensorProto) or len(proto.dims) > 1:
        return False
    is_integer = proto.data_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    return not proto.dims or (is_integer and proto.dims[0] <= _LONGEST_OPERAND)


def _tensor(source: Source, proto: Any) -> Tensor:
    if proto.data_type not in onnx.helper.get_all_tensor_dtypes():
        raise LoadError(f"{proto.name!r} has type {proto.data_type}, which this onnx does not know")
    dtype, shape = onnx.helper.tensor_dtype_to_np_dtype(proto.data_type), tuple(proto.dims)
    count = math.prod(shape)
    if proto.data_location != onnx.TensorProto.EXTERNAL:
        return Tensor(dtype, shape, lambda *_: onnx.numpy_helper.to_array(proto), count)

    # onnx's own loader refuses every link, and so all of Hugging Face's cache.
    place = {entry.key: entry.value for entry in proto.external_data}
    file, offset = source.beside(place["location"]), int(place.get("offset", 0))
    bits = _PACKED_BITS.get(onnx.TensorProto.DataType.Name(proto.data_type))
    size = -(-count * bits // 8) if bits else count * dtype.itemsize
    if int(place.get("length", size)) != size:
        raise CorruptError(
            f"{proto.name!r} has {place['length']} bytes, but its shape needs {size}"
        )
    if not bits:
        return stored_at(file, offset, dtype, shape)
    file.require(offset, size)

    def unpack(start: int, stop: int) -> Any:
        data = file.read_at(offset + start * bits // 8, -(-(stop - start) * bits // 8))
        part = onnx.TensorProto(
            data_type=proto.data_type, dims=[stop - start], raw_data=bytes(data)
        )
        return onnx.numpy_helper.to_array(part)

    return Tensor(dtype, shape, unpack, step=4)
