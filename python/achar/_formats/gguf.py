"""Reads GGUF files with the gguf package, which also dequantizes them."""

import os
import re
from typing import Any

import gguf
import numpy as np

from achar._errors import CorruptError, LoadError
from achar._formats.contents import Contents, Tensor, stored_at
from achar._formats.source import Source, check_limit
from achar._native.archive import LIMITS

_PLAIN_TYPES = {"F16": "f2", "F32": "f4", "F64": "f8"}
_PLAIN_TYPES |= {"I8": "i1", "I16": "i2", "I32": "i4", "I64": "i8"}
_FIRST_PART = re.compile(r"(.*)-00001-of-(\d{5})\.gguf", re.DOTALL)


class _Header(gguf.GGUFReader):  # type: ignore[misc]
    """The package's reader, over any source. Its own trusts every length, and maps the file."""

    def __init__(self, source: Source) -> None:
        self._source, self._held, self._items = source, b"", 0
        super().__init__(__file__)  # It needs some file to map, which `_get` never looks at.

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        dtype = np.dtype(dtype).newbyteorder(override_order or self.byte_order)
        self._hold(offset + dtype.itemsize * int(count))
        return np.frombuffer(self._held, dtype, int(count), offset)

    def _hold(self, end: int) -> None:
        if end > (held := len(self._held)):
            self._source.check_range(held, end - held)
            check_limit(end, "header", "bytes in its header")
            ahead = min(2 * end + 65536, self._source.size, LIMITS["header"])
            self._held += self._source.read_at(held, ahead - held)

    def _expect(self, offset: int, count: Any) -> None:
        """Refuse at once a count of items that would take too long to read."""
        self._source.check_range(offset, int(count))
        self._items += int(count)
        check_limit(self._items, "tensors", "items in its header")

    def _build_fields(self, offset: int, count: Any) -> int:
        self._expect(offset, count)
        self._expect(offset, self.value("GGUF.tensor_count"))
        return super()._build_fields(offset, count)

    def _get_field_parts(self, offset: int, raw_type: Any) -> Any:
        """Give an array as one list. The package's way takes seconds over a vocabulary."""
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(offset, raw_type)
        kind, count = int(self._get(offset, "u4")[0]), int(self._get(offset + 4, "u8")[0])
        self._expect(end := offset + 12, count)
        if kind in self.gguf_scalar_to_np:
            numbers = self._get(end, self.gguf_scalar_to_np[kind], count)
            return 12 + numbers.nbytes, [numbers], [0], [raw_type]
        items, order = [], self.endianess.name.lower()
        for _ in range(count):
            if kind == gguf.GGUFValueType.STRING:
                self._hold(start := end + 8)
                self._hold(end := start + int.from_bytes(self._held[end:start], order))
                items.append(self._held[start:end])
            else:
                size, parts, *_ = self._get_field_parts(end, kind)
                items.append(parts[0])
                end += size
        return end - offset, [items], [0], [raw_type]

    def _push_field(self, field: Any, skip_sum: bool = False) -> int:
        # Real files repeat keys. The first counts, as it did in llama.cpp.
        return 0 if field.name in self.fields else super()._push_field(field, skip_sum)

    def _build_tensors(self, start: int, fields: list[Any]) -> None:
        self.tensors = [
            (field.name, _tensor(self, int(start), *field.parts[3:])) for field in fields
        ]

    def value(self, key: str) -> Any:
        if (field := self.fields.get(key)) is None:
            return None
        kind, value = field.types[0], field.parts[-1]
        if kind == gguf.GGUFValueType.ARRAY:
            return value
        return value.tobytes() if kind == gguf.GGUFValueType.STRING else value.item()


def _tensor(header: _Header, start: int, sizes: Any, code: Any, place: Any) -> Tensor:
    source, offset, shape = header._source, start + int(place[0]), tuple(sizes.tolist()[::-1])
    if code[0] not in list(gguf.GGMLQuantizationType):
        raise LoadError(f"it has a tensor of type {code[0]}, which this version of gguf lacks")
    kind = gguf.GGMLQuantizationType(code[0])
    if kind.name in _PLAIN_TYPES:
        dtype = np.dtype(_PLAIN_TYPES[kind.name]).newbyteorder(header.byte_order)
        return stored_at(source, offset, dtype, shape)
    count, size = gguf.GGML_QUANT_SIZES[kind]
    bytes_shape = gguf.quant_shape_to_byte_shape(shape or (1,), kind)
    blocks = stored_at(source, offset, np.dtype(np.uint8), bytes_shape)
    dtype = np.dtype(np.float32)
    if kind.name == "BF16":
        import ml_dtypes

        dtype = np.dtype(ml_dtypes.bfloat16)
    is_big_endian = header.endianess == gguf.GGUFEndian.BIG

    def read(start: int, stop: int) -> Any:
        if is_big_endian:
            raise LoadError(
                f"writers differ on the order of {kind.name}'s bytes in a big-endian file"
            )
        data = blocks.read(start // count * size, stop // count * size)
        if kind.name == "BF16":
            return data.view(dtype)
        try:
            with np.errstate(all="ignore"):
                return gguf.dequantize(data, kind)
        except NotImplementedError:
            raise LoadError(f"this version of gguf cannot dequantize {kind.name}") from None

    return Tensor(dtype, shape, read, count, None if kind.name == "BF16" else kind.name)


def read(source: Source, contents: Contents) -> None:
    header = _Header(source)
    for key in header.fields:
        if not key.startswith("GGUF."):
            contents.add_value(key, header.value(key))
    tensors = header.tensors
    if header.value("split.no") == 0 and (count := header.value("split.count") or 1) > 1:
        tensors += _other_parts(source, count)
        if header.value("split.tensors.count") not in (None, len(tensors)):
            raise CorruptError(f"its parts have {len(tensors)} tensors, not the number it states")
    for name, tensor in tensors:
        contents.add(name, tensor)


def _other_parts(first: Source, count: int) -> list[tuple[str, Tensor]]:
    """The first part of a split model stands for all of it, as in llama.cpp."""
    match = _FIRST_PART.fullmatch(os.path.basename(first.path or ""))
    if not match:
        raise LoadError(
            f"it is the first of {count} parts, so it can be opened only by a path that ends in "
            f"-00001-of-{count:05}.gguf, with the others beside it"
        )
    tensors = []
    for number in range(1, count):
        name = f"{match[1]}-{number + 1:05}-of-{count:05}.gguf"
        header = _Header(first.beside(name))
        if (header.value("split.no"), header.value("split.count")) != (number, count):
            raise CorruptError(f"{name!r} is not part {number + 1} of {count}")
        tensors += header.tensors
    return tensors
