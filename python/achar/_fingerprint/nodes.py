"""Decodes a graph's nodes and describes them, for the messages of `why_different`."""

import reprlib
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from achar._fingerprint import values
from achar._fingerprint.object_graph import ObjectGraph
from achar._fingerprint.tensors import Tensor

# Node kinds, as defined in `graph.h`.
TENSOR, TUPLE, GLOBAL, NAMED, WRAPPED, DICT = "AUGLWd"
ITEMS, PAIRS, STATE, SETTER = "1234"
OBJECTS, SETS, LABELS = "co", "sZ", "LW"
# Two more stand for what an outline leaves out: a description, NUL and a digest; and nothing.
SUMMARY, UNKNOWN = "#?"

_CONSTANTS = {"N": None, "T": True, "F": False}
_NOUNS = {"U": "tuple", "Z": "frozenset", "l": "list", "d": "dict", "s": "set", "b": "bytearray"}
_SIMILARITY_DEPTH = 8

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60


class Parts(NamedTuple):
    """The children of an object, or of an immutable value."""

    maker: int
    arguments: tuple[int, ...]
    later: dict[str, list[int]]
    """The children that follow the arguments, by heading: ITEMS, PAIRS, STATE or SETTER."""


class Nodes:
    """Gives access to one graph's nodes by index."""

    def __init__(
        self, at: Callable[[int], tuple[str, Any]], root: int, tensors: Mapping[bytes, Tensor]
    ) -> None:
        self.at, self.root, self.tensors = at, root, tensors
        self._similarity_hashes: dict[tuple[int, int], int] = {}

    @classmethod
    def of(cls, source: ObjectGraph) -> "Nodes":
        return cls(source.graph.node, source.graph.root(), source.tensors)

    def kind(self, index: int) -> str:
        return self.at(index)[0]

    def is_tensor(self, index: int) -> bool:
        kind, content = self.at(index)
        return kind == TENSOR or (
            kind == SUMMARY and content.startswith((b"a tensor", b"an array"))
        )

    def atom(self, index: int) -> Any:
        """Return the value of a leaf node."""
        kind, data = self.at(index)
        if kind == "I":
            return int.from_bytes(data, "little", signed=True)
        if kind == "D":
            return struct.unpack("<d", data)[0]
        return data.decode(errors="surrogatepass") if kind == "S" else _CONSTANTS.get(kind, data)

    def name(self, index: int) -> tuple[str, ...] | None:
        """Return the module and name of a global, or `None` for another node."""
        kind, children = self.at(index)
        return tuple(map(self.atom, children)) if kind == GLOBAL else None

    def reading(self, index: int) -> str | None:
        """Return an immutable value's `repr` or `values.MARK`, or `None` for another node."""
        kind, children = self.at(index)
        if kind != NAMED:
            return None
        kind, members = self.at(children[0])
        name = self.name(members[0]) if kind == TUPLE and members else None
        return name[1] if name and not name[0] else None

    def is_label(self, index: int) -> bool:
        return self.kind(index) in LABELS and self.reading(index) is None

    def parts(self, index: int) -> Parts:
        kind, children = self.at(index)
        if kind == NAMED:
            _, maker, *rest = self.at(children[0])[1]
            return Parts(maker, tuple(rest), {})
        maker, arguments, *rest = children
        later: dict[str, list[int]] = {}
        current = list(self.at(arguments)[1]) if self.kind(arguments) == TUPLE else [arguments]
        given = current
        for child in rest:
            if self.kind(child) in (ITEMS, PAIRS, STATE, SETTER):
                current = later.setdefault(self.kind(child), [])
            else:
                current.append(child)
        return Parts(maker, tuple(given), later)

    def similarity_hash(self, index: int, depth: int = _SIMILARITY_DEPTH) -> int:
        """Hash a node's neighbourhood, to pair it with a similar node of the other graph."""
        kind, content = self.at(index)
        if type(content) is bytes:
            return hash((kind, content))
        if (index, depth) not in self._similarity_hashes:
            # Skip a by-value class, so that editing it does not unpair all its instances.
            skipped = kind in OBJECTS and self.kind(content[0]) != GLOBAL
            near = [self.similarity_hash(child, depth - 1) for child in content[skipped:] if depth]
            content = tuple(sorted(near) if kind in SETS else near)
            self._similarity_hashes[index, depth] = hash((kind, content))
        return self._similarity_hashes[index, depth]

    def text(self, index: int, depth: int = 2) -> str:
        kind, content = self.at(index)
        if kind == TENSOR:
            view = self.tensors[content].view
            return f"{'a tensor' if view.kind == 'torch' else 'an array'} of shape {view.shape}"
        if kind in (SUMMARY, UNKNOWN):
            return content.partition(b"\0")[0].decode() or "..."
        if type(content) is bytes:
            value = self.atom(index)
            is_huge = type(value) is int and value.bit_length() > 1000
            return f"an int of {value.bit_length()} bits" if is_huge else _short.repr(value)
        if name := self.name(index):
            return ".".join(name).removeprefix("builtins.").removesuffix(".<module>")
        if (reading := self.reading(index)) and reading != values.MARK:
            return reading
        if self.is_label(index):
            return self.text(content[0], depth)
        if kind == TUPLE and depth and len(content) <= 4:
            members = ", ".join(self.text(child, depth - 1) for child in content)
            return f"({members}{',' * (len(content) == 1)})"
        return f"a {_NOUNS[kind]}" if kind in _NOUNS else self._object_text(index)

    def _object_text(self, index: int) -> str:
        maker, arguments, _ = self.parts(index)
        name = self.name(maker)
        if name == ("", "class"):
            return f"the class {self.text(arguments[1])}".replace("'", "")
        if name and name[0] in ("", "achar._rebuild"):
            return f"a {name[1].removesuffix('_make').replace('_', ' ')}"
        if name and name[1] in ("__newobj__", "_reconstructor"):
            maker = arguments[0]
        return f"an instance of {self.text(maker)}"
