"""Stores the shape of a call's graph, so that a later process can say how another call differs.

An outline is small whatever the call, and holds no text but names and keys.
"""

import marshal
import zlib
from typing import Any

from xxhash import xxh3_64_digest

from achar._fingerprint.differences import Comparison
from achar._fingerprint.nodes import DICT, GLOBAL, LABELS, SUMMARY, TENSOR, UNKNOWN, Nodes
from achar._fingerprint.object_graph import ObjectGraph
from achar._save.credentials import Screen

_MOST_NODES = 20_000
_MOST_CHILDREN = 1000
_LONGEST_NAME = 200
_TEXTS = {"S": "a string", "B": "a string of bytes"}


def outline_of(graph: ObjectGraph) -> bytes:
    """Copy the nodes nearest to the root. The others, and all data, are summarized or unknown."""
    nodes = Nodes.of(graph)
    order = [(nodes.root, False)]
    numbers = {order[0]: 0}
    rows: list[tuple[str, Any]] = []
    room = _MOST_NODES

    def number_of(index: int, is_name: bool) -> int:
        if (key := (index, is_name)) not in numbers:
            numbers[key] = len(order)
            order.append(key)
        return numbers[key]

    for index, is_name in order:
        kind, content = nodes.at(index)
        if type(content) is bytes:
            is_kept = len(content) <= _LONGEST_NAME and (is_name or kind not in _TEXTS)
            if kind == TENSOR or not is_kept:
                text = _TEXTS.get(kind) or nodes.text(index)
                kind, content = SUMMARY, f"{text}\0".encode() + xxh3_64_digest(content)
        elif room <= 0 and kind != GLOBAL:
            kind, content = UNKNOWN, b""
        elif len(content) > _MOST_CHILDREN:
            room -= _MOST_CHILDREN
            kind, content = SUMMARY, f"{nodes.text(index)}\0{graph.digest(index)}".encode()
        else:
            room -= len(content)
            content = tuple(
                number_of(child, _is_name(kind, at) and nodes.kind(child) == "S")
                for at, child in enumerate(content)
            )
        rows.append((kind, content))
    names = b"\n".join(content for kind, content in rows if kind == "S")
    if Screen().finds(names.decode(errors="replace")):
        rows = [(UNKNOWN, b"")]
    return zlib.compress(marshal.dumps((rows, graph.versions)), 1)


def differences(first: bytes, second: bytes, sides: tuple[str, str]) -> list[str]:
    """Return a line for each path at which two outlines differ."""
    (rows, versions), (other_rows, other_versions) = (
        marshal.loads(zlib.decompress(outline)) for outline in (first, second)
    )
    one, other = (Nodes(table.__getitem__, 0, {}) for table in (rows, other_rows))
    lines = [line.removeprefix("obj.") for line in Comparison(one, other, sides).run()]
    if versions != other_versions and not lines:
        was, now = set(versions) - set(other_versions), set(other_versions) - set(versions)
        return [f"libraries: {sorted(was)} in {sides[0]}, {sorted(now)} in {sides[1]}"]
    return lines


def _is_name(holder: str, position: int) -> bool:
    is_key, is_label = holder == DICT and position % 2 == 0, holder in LABELS and position == 1
    return holder == GLOBAL or is_key or is_label
