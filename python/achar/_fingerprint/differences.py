"""Implements `why_different`: traverses two graphs together and reports where they differ."""

import math
import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from achar._fingerprint import values
from achar._fingerprint.nodes import (
    DICT,
    GLOBAL,
    ITEMS,
    LABELS,
    OBJECTS,
    PAIRS,
    SETS,
    SETTER,
    STATE,
    SUMMARY,
    TENSOR,
    TUPLE,
    UNKNOWN,
    WRAPPED,
    Nodes,
)
from achar._fingerprint.object_graph import ObjectGraph

_STEPS_SHOWN_AT_EACH_END = 24
_LONGEST_SHOWN_WHOLE = 50
_ARGUMENT_NAMES = {
    ("achar._rebuild", maker): {1: ".requires_grad"}
    for maker in ("tensor_leaf", "tensor_parameter")
}


class Place(NamedTuple):
    """A path, as a linked list: its last step and the path before that."""

    before: "Place | None"
    step: str

    def then(self, step: str) -> "Place":
        return Place(self, step) if step else self

    def __str__(self) -> str:
        steps: list[str] = []
        place: Place | None = self
        while place:
            steps.append(place.step)
            place = place.before
        shown = _STEPS_SHOWN_AT_EACH_END
        if len(steps) > 2 * shown + 1:
            steps[shown:-shown] = [f".<{len(steps) - 2 * shown} more steps>"]
        return "".join(reversed(steps))


class Pair(NamedTuple):
    """Two nodes to compare."""

    place: Place
    first: int
    second: int
    keys: str = "[{!r}]"
    """The format that turns a dict's string key into a step of the path."""


_ATTRIBUTE, _SILENT = ".{}", ""


def differences(first: ObjectGraph, second: ObjectGraph) -> list[str]:
    """Return the lines of `why_different`, shortest path first, for graphs whose digests differ."""
    comparison = Comparison(Nodes.of(first), Nodes.of(second))
    return comparison.run() or ["obj: the members of its sets are linked differently"]


def path_to(graph: ObjectGraph, node: int) -> str:
    """Return the shortest path to a set's node."""
    nodes = Nodes.of(graph)
    comparison = Comparison(nodes, nodes)
    comparison.run()
    return str(comparison.places.get(node, "obj"))


class Comparison:
    """Compares two graphs breadth first, so that each difference is named by its shortest path."""

    def __init__(
        self, first: Nodes, second: Nodes, sides: tuple[str, str] = ("the first", "the second")
    ) -> None:
        self.a, self.b, self._sides = first, second, sides
        self.places: dict[int, Place] = {}
        """The path at which each container and object of the first graph was first reached."""
        self._second_places: dict[int, Place] = {}
        self._seen: set[tuple[int, int]] = set()
        self._pending = deque([Pair(Place(None, "obj"), first.root, second.root)])
        self._lines: list[str] = []

    def run(self) -> list[str]:
        while self._pending:
            self._compare(self._pending.popleft())
        return list(dict.fromkeys(self._lines))

    def _say(self, place: Place, what: str) -> None:
        self._lines.append(f"{place}: {what}")

    def _contrast(self, place: Place, first: object, second: object, what: str = "") -> None:
        self._say(place, f"{what}{first} in {self._sides[0]}, {second} in {self._sides[1]}")

    def _say_only(self, place: Place, side: int, what: str = "") -> None:
        self._say(place, f"{what}only in {self._sides[side]}")

    def _unlike(self, pair: Pair) -> None:
        self._contrast(pair.place, self.a.text(pair.first), self.b.text(pair.second))

    def _descend(self, place: Place, step: str, first: int, second: int, keys: str = "") -> None:
        """Queue two children for comparison. If both are labelled, the label replaces `step`."""
        if type((atom := self.a.at(first))[1]) is bytes and atom == self.b.at(second):
            return
        is_labelled = self.a.is_label(first) and self.b.is_label(second)
        pair = Pair(place if is_labelled else place.then(step), first, second)
        pair = pair._replace(keys=keys) if keys else pair
        if pair.place is place:
            self._pending.appendleft(pair)
        else:
            self._pending.append(pair)

    def _compare(self, pair: Pair) -> None:
        (kind, first), (other_kind, second) = self.a.at(pair.first), self.b.at(pair.second)
        if UNKNOWN in (kind, other_kind):
            return
        if kind != other_kind:
            self._unlike(pair)
        elif type(first) is bytes:
            if first != second:
                self._compare_atoms(pair, kind, first, second)
        elif kind == GLOBAL:
            if self.a.name(pair.first) != self.b.name(pair.second):
                self._unlike(pair)
        elif (pair.first, pair.second) not in self._seen:
            self._seen.add((pair.first, pair.second))
            self._note_sharing(pair, is_entity=kind.islower())
            if kind in LABELS:
                self._compare_labelled(pair, kind)
            elif kind in OBJECTS:
                self._compare_objects(pair)
            elif kind in SETS:
                self._compare_members(pair.place, first, second)
            elif kind == DICT:
                self._compare_pairs(pair.place, first, second, pair.keys)
            elif kind == "b":
                self._descend(pair.place, "", *first, *second)
            else:
                self._compare_items(pair.place, first, second, "[{}]")

    def _note_sharing(self, pair: Pair, *, is_entity: bool) -> None:
        sides = (self.places, pair.first), (self._second_places, pair.second)
        for side, (places, index) in enumerate(sides):
            if is_entity and index in places:
                self._say_only(pair.place, side, f"the same object as {places[index]} ")
            places.setdefault(index, pair.place)

    def _compare_atoms(self, pair: Pair, kind: str, first: bytes, second: bytes) -> None:
        if kind == TENSOR:
            self._compare_tensors(pair.place, first, second)
        elif pair.place.step == ".<code>":
            self._say(pair.place, "the code or the docstring differs")
        elif kind == SUMMARY and self.a.text(pair.first) == self.b.text(pair.second):
            self._say(pair.place, f"{self.a.text(pair.first)} that differs")
        elif kind in "SB" and max(len(first), len(second)) > _LONGEST_SHOWN_WHOLE:
            one, other = self.a.atom(pair.first), self.b.atom(pair.second)
            start = len(os.path.commonprefix([one, other]))  # noqa: RUF071
            shown = (repr(text[start : start + _LONGEST_SHOWN_WHOLE]) for text in (one, other))
            self._contrast(pair.place, next(shown), next(shown), f"from position {start}, ")
        else:
            self._unlike(pair)

    def _compare_tensors(self, place: Place, first: bytes, second: bytes) -> None:
        one, other = self.a.tensors[first], self.b.tensors[second]
        facts, other_facts = one.facts(), other.facts()
        for name, fact in facts.items():
            if fact != other_facts[name]:
                self._contrast(place, fact, other_facts[name], f"{name} ")
        is_comparable = all(facts[name] == other_facts[name] for name in ("dtype", "shape"))
        if is_comparable and (count := one.count_differences(other)):
            self._say(place, f"{count} of {math.prod(one.view.shape)} values differ")

    def _compare_labelled(self, pair: Pair, kind: str) -> None:
        reading, other_reading = self.a.reading(pair.first), self.b.reading(pair.second)
        if reading != other_reading:
            return self._unlike(pair)
        if reading:
            return self._compare_objects(pair, is_shown=reading != values.MARK)
        (first, label), (second, other_label) = self.a.at(pair.first)[1], self.b.at(pair.second)[1]
        name, other_name = self.a.atom(label), self.b.atom(other_label)
        if name != other_name:
            return self._contrast(pair.place, name, other_name)
        place = pair.place.then(f".{name}" if name else "")
        inner = Pair(place, first, second, _SILENT if kind == WRAPPED else _ATTRIBUTE)
        return self._pending.append(inner) if name else self._pending.appendleft(inner)

    def _compare_objects(self, pair: Pair, *, is_shown: bool = False) -> None:
        place, one, other = pair.place, self.a.parts(pair.first), self.b.parts(pair.second)
        maker = self.a.name(one.maker)
        is_renamed = not is_shown and self.a.text(pair.first) != self.b.text(pair.second)
        if is_renamed or (maker and maker != self.b.name(other.maker)):
            return self._unlike(pair)
        self._descend(place, ".<class>", one.maker, other.maker)
        if len(one.arguments) != len(other.arguments):
            self._contrast(place, len(one.arguments), len(other.arguments), "arguments: ")
        names = _ARGUMENT_NAMES.get(maker, {})  # type: ignore[arg-type]
        for at, (first, second) in enumerate(zip(one.arguments, other.arguments, strict=False)):
            step = "" if self.a.is_tensor(first) else names.get(at, f".<args>[{at}]")
            self._descend(place, step, first, second)
        items, pairs, setters, states = (
            (one.later.get(heading, []), other.later.get(heading, []))
            for heading in (ITEMS, PAIRS, SETTER, STATE)
        )
        self._compare_items(place, *items, "[{}]")
        self._compare_pairs(place, *pairs, "[{!r}]")
        for first, second in zip(*setters, strict=False):
            self._descend(place, ".<setter>", first, second)
        return self._compare_states(place, *states)

    def _compare_states(self, place: Place, first: list[int], second: list[int]) -> None:
        if not (first and second):
            # An instance without attributes has no state at all.
            nodes, side = (self.a, 0) if first else (self.b, 1)
            for kind, content in map(nodes.at, first or second):
                for key in content[::2] if kind == DICT else ():
                    self._say_only(place.then(_key_step(nodes, key, _ATTRIBUTE)), side)
                if kind != DICT or not content:
                    self._say_only(place, side, "has a state ")
            return
        (kind, one), (other_kind, other) = self.a.at(first[0]), self.b.at(second[0])
        if kind == other_kind == TUPLE and len(one) == len(other):
            for at, (part, other_part) in enumerate(zip(one, other, strict=True)):
                is_silent = self.a.kind(part) == DICT or self.a.is_tensor(part)
                step = "" if is_silent else f".<state>[{at}]"
                self._descend(place, step, part, other_part, _ATTRIBUTE)
        else:
            self._descend(place, "", first[0], second[0], _ATTRIBUTE)

    def _compare_items(
        self, place: Place, first: Sequence[int], second: Sequence[int], step: str
    ) -> None:
        if len(first) != len(second):
            self._contrast(place, len(first), len(second), "length ")
        for at, (one, other) in enumerate(zip(first, second, strict=False)):
            self._descend(place, step.format(at), one, other)

    def _compare_members(self, place: Place, first: Sequence[int], second: Sequence[int]) -> None:
        for at, other_at in self._match(first, second):
            if other_at is None:
                self._say_only(place, 0, f"{self.a.text(first[at or 0])} is ")
            elif at is None:
                self._say_only(place, 1, f"{self.b.text(second[other_at])} is ")
            else:
                self._descend(place, f".<members>[{at}]", first[at], second[other_at])

    def _compare_pairs(
        self, place: Place, first: Sequence[int], second: Sequence[int], form: str
    ) -> None:
        keys, other_keys = first[::2], second[::2]
        order = []
        for at, other_at in self._match(keys, other_keys):
            if other_at is None:
                self._say_only(place.then(_key_step(self.a, keys[at or 0], form)), 0)
            elif at is None:
                self._say_only(place.then(_key_step(self.b, other_keys[other_at], form)), 1)
            else:
                order.append((at, other_at))
                step = _key_step(self.a, keys[at], form)
                if self.a.kind(keys[at]) in OBJECTS:
                    step = f".<values>[{at}]"
                self._descend(place, f".<keys>[{at}]", keys[at], other_keys[other_at])
                self._descend(place, step, first[2 * at + 1], second[2 * other_at + 1])
        if sorted(order) != sorted(order, key=lambda both: both[1]):
            noun = "attributes" if form == _ATTRIBUTE else "keys"
            self._say(place, f"the {noun} are in another order")

    def _match(
        self, first: Sequence[int], second: Sequence[int]
    ) -> Iterator[tuple[int | None, int | None]]:
        """Pair up positions by similarity hash, then leftover objects. Others get `None`."""
        waiting: defaultdict[int, list[int]] = defaultdict(list)
        for at in reversed(range(len(second))):
            waiting[self.b.similarity_hash(second[at])].append(at)
        unmatched = []
        for at, index in enumerate(first):
            if alike := waiting[self.a.similarity_hash(index)]:
                yield at, alike.pop()
            else:
                unmatched.append(at)
        left = sorted(at for alike in waiting.values() for at in alike)
        objects = deque(at for at in left if self.b.kind(second[at]) in OBJECTS)
        for at in unmatched:
            is_paired = objects and self.a.kind(first[at]) in OBJECTS
            yield at, objects.popleft() if is_paired else None
        others = (at for at in left if self.b.kind(second[at]) not in OBJECTS)
        yield from ((None, at) for at in (*objects, *others))


def _key_step(nodes: Nodes, key: int, form: str) -> str:
    return form.format(nodes.atom(key)) if nodes.kind(key) == "S" else f"[{nodes.text(key)}]"
