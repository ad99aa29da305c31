"""Decides which members of a save are taken from existing packs, and how the rest are packed.

A pack is removed only as a whole. So packs are small, and one that is mostly unused is given up.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from achar._checkpoints.pack_pool import Item

_SMALLEST_PACK_BYTES = 1 << 20
_PACKS_IN_FULL_SAVE = 32
_MOST_REUSED = 128  # A reader holds each pack open.


class Layout(NamedTuple):
    reused: dict[str, dict[int, int]]
    """For each existing pack, the members that it serves, and its entry for each."""
    new: list[list[int]]
    """The members of each pack that has to be written."""


def lay_out(items: list[Item], packs: Mapping[str, list[Item]]) -> Layout:
    reused = _match(items, packs)
    found = {member for served in reused.values() for member in served}
    changed = [member for member in range(len(items)) if member not in found]
    total, changed_bytes = _size(items), _size(items[member] for member in changed)
    used = {name: _size(items[member] for member in served) for name, served in reused.items()}

    given_up = sorted(reused, key=used.__getitem__, reverse=True)[_MOST_REUSED:]
    # Moving unchanged data frees space, but must stay a small part of what this save writes.
    budget = max(changed_bytes // 2, total // 200)
    for name in sorted(reused, key=used.__getitem__):
        if name not in given_up and used[name] <= min(_size(packs[name]) // 2, budget):
            given_up.append(name)
            budget -= used[name]
    moved = sorted(member for name in given_up for member in reused.pop(name))
    limit = max(total // _PACKS_IN_FULL_SAVE, _SMALLEST_PACK_BYTES)
    # What has lasted is likely to last, and is kept apart from what has just changed.
    return Layout(reused, [*_grouped(changed, items, limit), *_grouped(moved, items, limit)])


def _size(items: Iterable[Item]) -> int:
    return sum(item.size for item in items)


def _match(items: list[Item], packs: Mapping[str, list[Item]]) -> dict[str, dict[int, int]]:
    """Serve members from the fullest packs first. Two with one entry would share memory."""
    wanted: dict[Item, list[int]] = defaultdict(list)
    for member in reversed(range(len(items))):
        wanted[items[member]].append(member)

    def waste(name: str) -> tuple[float, str]:
        unwanted = _size(item for item in packs[name] if item not in wanted)
        return unwanted / (_size(packs[name]) or 1), name

    reused = {}
    for name in sorted(packs, key=waste):
        entries = enumerate(packs[name])
        if served := {wanted[item].pop(): at for at, item in entries if wanted.get(item)}:
            reused[name] = served
    return reused


def _grouped(members: list[int], items: list[Item], limit: int) -> Iterator[list[int]]:
    """Fill packs of up to `limit` bytes in order. A member of over half that gets its own."""
    group: list[int] = []
    room = limit
    for member in members:
        size = items[member].size
        if size > limit // 2:
            yield [member]
            continue
        if size > room:
            yield group
            group, room = [], limit
        group.append(member)
        room -= size
    if group:
        yield group
