"""Pairs each saved object with the live one in the same position. No live object is changed."""

import io
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable
from typing import Any

from achar import _libraries
from achar._arrays import externals
from achar._load.inert_tree import Stored
from achar._load.renames import MovedNames
from achar._native.archive import Reader
from achar._objects.attributes import attributes_of
from achar._state import kinds
from achar._state.classify import Classifier, copied_state, is_users
from achar._state.in_place import terms
from achar._state.in_place.arrays import Array, Arrays
from achar._state.in_place.comparing import is_unchanged
from achar._state.in_place.instances import all_kept, is_readable, match_instance, visit_attributes
from achar._state.in_place.pairs import WHOLE, Call, Pair, Role, Step, uses_state_dict
from achar._state.in_place.structure import Structure, structure_of
from achar._state.in_place.terms import Kept, Rebuilt, Symbol, Term
from achar._state.kinds import CONTENTS, SIMPLE, Kind, Parts
from achar._trust.trust import rule_for


class Matching:
    def __init__(self, reader: Reader, moves: MovedNames) -> None:
        self.reader, self._moves = reader, moves
        self.arrays = Arrays(reader)
        self.bound: dict[int, Any] = {}
        """Maps a saved node's id to the live object that takes its place."""
        self.code: dict[int, Any] = {}
        """The live objects that are left alone, such as functions and open files, by id."""
        self._left: dict[int, Any] = {}
        self._visited: dict[tuple[int, int], Pair] = {}
        self._replaced: list[Any] = []  # Kept alive, so that their ids are not reused.
        self.classes: set[type] = set()
        self.steps: list[Step] = []
        self.faults: list[str] = []
        self._classifier = Classifier()
        self._taken: dict[int, Pair] = {}
        self._found: list[Pair] = []
        self._postponed: deque[Callable[[], object]] = deque()
        self._loose: list[tuple[Array, Role]] = []

    def run(self, saved: Any, live: Any) -> Any:
        """Match everything, and return the node from which to build the root."""
        root = self.visit(saved, live, "", "named")
        pending: list[Pair] = []
        # Depth first: an object's owner is set up, and so paired, before mere references to it.
        while self._found or pending or self._postponed:
            pending += reversed(self._found)
            self._found.clear()
            self._match(pending.pop()) if pending else self._postponed.popleft()()
        self._loose.sort(key=lambda each: (-each[0].view.nbytes, each[0].memory != "own"))
        for array, role in self._loose:
            self._place(array, role)
        self.bound = self._left | self.bound
        return root

    # The libraries' hooks call these methods too.

    def visit(self, saved: Any, live: Any, name: str, role: Role = "loose") -> Any:
        """Queue a pair for matching, and return the node to build for that position."""
        if type(saved) is Kept:
            return saved
        if type(saved) is type(live) is tuple:
            pair = Pair(saved, live, kinds.LEFT_ALONE, name, role)
            return tuple(self._visit_items(pair, saved))
        kind = None if type(live) in SIMPLE else self._classifier.kind_of(live)
        if kind is None:
            if terms.is_credential_in(saved, live):
                return Kept(live)
            if type(saved) is Term and type(live) not in SIMPLE and not _is_data(saved):
                self._found.append(Pair(saved, live, kinds.OPAQUE, name, "loose"))
            return saved
        pair = Pair(saved, live, kind, name, role)
        if terms.maker_of(saved) == "external_object" or self.is_left_alone(live):
            self._leave(pair)
        elif not (hasattr(type(live), "load_state_dict") and self._match_indirectly(pair)):
            self._found.append(pair)
            return saved
        self._replaced.append(saved)
        return Kept(live)

    def bind(self, pair: Pair) -> None:
        self.bound[id(pair.saved)] = pair.live
        self._taken[id(pair.live)] = pair
        self.classes.add(type(pair.live))

    def is_free(self, pair: Pair) -> bool:
        """Return whether both sides are unpaired. If not, report sharing that has to match."""
        if id(pair.saved) not in self.bound and id(pair.live) not in self._taken:
            return True
        other = self.bound.get(id(pair.saved))
        if other is not pair.live and self._must_fit(pair):
            twin = self._taken.get(id(pair.live if other is None else other), pair).name
            where = "here but not in the checkpoint" if other is None else "only in the checkpoint"
            self.fault(pair.name, f"and {twin} are one object {where}")
        return False

    def add_step(self, pair: Pair, parts: Parts, kind: Kind | None = None) -> None:
        self.steps.append(Step(pair.live, kind or pair.kind, pair.name, parts))

    def postpone(self, work: Callable[[], object]) -> None:
        """Defer matching an object until the objects that it refers to have been paired."""
        self._postponed.append(work)

    def fault(self, name: str, text: str) -> None:
        self.faults.append(f"{name or 'the object'} {text}")

    def mismatch(self, pair: Pair) -> None:
        """Handle a saved object of another type: it replaces the live one, or is an error."""
        is_gone = pair.saved is None and pair.role == "loose"
        if self._must_fit(pair) or (pair.kind.has_state_dict and not is_gone):
            was, now = _described(pair.saved), type(pair.live).__name__
            self.fault(pair.name, f"is {was} in the checkpoint, which does not go into this {now}")

    def compare_names(self, pair: Pair, saved: Collection[Any], live: Collection[Any]) -> None:
        for key in (key for key in saved if key not in live):
            self.fault(pair.name_of(key), "is in the checkpoint but not here")
        for key in (key for key in live if key not in saved):
            self.fault(pair.name_of(key), "is here but not in the checkpoint")

    def is_left_alone(self, live: Any) -> bool:
        kind = self._classifier.kind_of(live)
        is_code = kind is not None and (kind.holds_variables or not kind.holds_state)
        is_file = isinstance(live, io.IOBase) and not isinstance(live, io.StringIO | io.BytesIO)
        return is_code or is_file or isinstance(live, threading.Thread)

    def is_class(self, node: Any, *classes: type | None) -> bool:
        """Compare class names, but not modules, which change when a script is imported instead."""
        if (name := terms.class_name(node)) is None:
            return False
        word = self._moves.current(name, 5)[1].rpartition(".")[2]
        return any(cls is not None and cls.__name__ == word for cls in classes)

    def match_parts(self, pair: Pair) -> None:
        """Match a container, or an object whose state is its attributes, part by part."""
        cls = type(pair.live)
        structure = structure_of(pair.saved, cls)
        alike = (dict, OrderedDict) if cls in (dict, OrderedDict) else (cls,)
        is_same_class = structure and self.is_class(structure.cls, *alike)
        if not (structure and is_same_class and is_readable(pair, structure)):
            return self.match_opaque(pair)
        if isinstance(pair.live, tuple) or (pair.name and _is_frozen(cls)):
            return self._match_value(pair, structure)
        if isinstance(pair.live, deque) and structure.maxlen != pair.live.maxlen:
            return self.fault(pair.name, "has another maxlen than in the checkpoint")
        self.bind(pair)
        if isinstance(pair.live, dict):
            self.add_step(pair, {CONTENTS: self._visit_dict(pair, structure.items)}, _DICT)
        elif isinstance(pair.live, list | deque):
            self.add_step(pair, {CONTENTS: self._visit_items(pair, structure.items)}, _SEQUENCE)
        if kinds.INSTANCE.parts(pair.live):
            match_instance(self, pair, structure.state)

    def match_array(self, pair: Pair, array: Array) -> None:
        if pair.role != "weight" or not array.view.nbytes:
            self._loose.append((array, pair.role))
        elif mismatch := self.arrays.mismatch(array):
            self.fault(pair.name, mismatch)
        elif self.arrays.is_tied_wrongly(array):
            self.fault(pair.name, "is tied to another tensor here, but not in the checkpoint")
        else:
            self.bind(pair)
            self.add_step(pair, array.attributes | self.arrays.write(array))

    def match_whole(self, pair: Pair) -> None:
        """Match an object that is built in one piece and copied in, such as a random generator."""
        if type(pair.saved) not in (Term, type(pair.live)):
            return self.mismatch(pair)
        self.bind(pair)
        return self.add_step(pair, {WHOLE: Rebuilt(pair.saved)})

    def match_opaque(self, pair: Pair) -> None:
        """Keep the live object if it equals the saved one, which avoids trust. Else replace it."""
        is_new = type(pair.saved) is Term and self._is_first_visit(pair)
        if is_new and is_unchanged(self.reader, pair.saved, pair.live):
            return self.bind(pair)
        return self.mismatch(pair)

    # Private methods.

    def _must_fit(self, pair: Pair) -> bool:
        return pair.role == "weight" or (pair.role == "named" and pair.kind.has_state_dict)

    def _leave(self, pair: Pair) -> None:
        saved = pair.saved
        self.code[id(pair.live)] = pair.live
        if terms.maker_of(saved) == "external_object" and id(saved) not in self._left:
            name = saved.args[0]
            if fault := externals.difference(self.reader.manifest(), name, pair.live):
                self.fault(pair.name, f"is not what was left out as external[{name!r}]: {fault}")
        if type(saved) is Term and terms.class_name(saved) is None:
            self._left.setdefault(id(saved), pair.live)
        elif callable(pair.live) and type(saved) not in (Term, Symbol, type(None)):
            self.fault(pair.name, f"is {_described(saved)} in the checkpoint and code here")

    def _match(self, pair: Pair) -> None:
        if not self.is_free(pair):
            return
        if any(hook.match(self, pair) for hook in _libraries.of_class(type(pair.live), "in_place")):
            return
        if _shows_its_parts(pair):
            self.match_parts(pair)
        elif pair.kind.is_writable:
            self.match_whole(pair)
        else:
            self.match_opaque(pair)

    def _match_value(self, pair: Pair, structure: Structure) -> None:
        """Match an immutable object. Others may share it, so only its contents change in place."""
        self.classes.add(cls := type(pair.live))
        saved, live, state = pair.saved, pair.live, structure.state
        if not self._is_first_visit(pair):
            return
        if isinstance(live, tuple):
            items = tuple(self._visit_items(pair, structure.items))
            inner = tuple(items if arg is structure.items else arg for arg in saved.args)
            saved.args = items if saved.args is structure.items else inner
        elif not is_users(cls.__module__) and is_unchanged(self.reader, saved, live):
            self.bind(pair)
        elif type(state) is dict:
            held = attributes_of(live)
            state |= all_kept(held) | state | visit_attributes(self, pair, state, held)
        elif type(state) is list:  # A dataclass with slots lists its fields.
            state[:] = self._visit_items(pair._replace(live=live.__getstate__()), state)

    def _is_first_visit(self, pair: Pair) -> bool:
        return self._visited.setdefault((id(pair.saved), id(pair.live)), pair) is pair

    def _visit_items(self, pair: Pair, saved: Any) -> list[Any]:
        live = list(pair.live)
        role = pair.role if pair.role == "weight" or not pair.name else "loose"
        if role == "named":
            self._check_dropped(pair, list(enumerate(live))[len(saved) :])
        if SIMPLE.issuperset(map(type, live)):
            return list(saved)
        both = enumerate(zip(saved, live, strict=False))
        visited = [self.visit(was, now, pair.name_of(at), role) for at, (was, now) in both]
        code = [Kept(value) for value in live[len(saved) :] if self.is_left_alone(value)]
        return [*visited, *saved[len(live) :], *(code if type(saved) is list else ())]

    def _visit_dict(self, pair: Pair, saved: dict[Any, Any]) -> dict[Any, Any]:
        live = dict(pair.live.items())
        # torch sets `_metadata` on a module's `state_dict`.
        is_weights = "_metadata" in attributes_of(pair.live)
        if is_weights:
            self.compare_names(pair, saved, live)
        visited, keys = {}, list(live)
        for at, (key, value) in enumerate(saved.items()):
            role: Role = "loose" if pair.role == "loose" else "named"
            if is_weights and type(key) is str and not key.endswith("_extra_state"):
                role = "weight"
            twin = self.bound.get(id(key), key)
            # A key that has yet to be built, such as an enum member, is matched by position.
            is_unbuilt = type(twin) in (Term, Symbol) and at < len(keys)
            if is_unbuilt and is_unchanged(self.reader, key, keys[at]):
                self._left.setdefault(id(key), twin := keys[at])
            visited[key] = self.visit(value, live.pop(twin, None), pair.name_of(key), role)
        if pair.role == "named":
            self._check_dropped(pair, live.items())
        code = ((key, value) for key, value in live.items() if self.is_left_alone(value))
        return visited | {Kept(key): Kept(value) for key, value in code}

    def _check_dropped(self, pair: Pair, dropped: Iterable[tuple[Any, Any]]) -> None:
        kinds_of = ((key, self._classifier.kind_of(value)) for key, value in dropped)
        self.compare_names(
            pair, (), [key for key, kind in kinds_of if kind and kind.has_state_dict]
        )

    def _match_indirectly(self, pair: Pair) -> bool:
        """Match a live object with a saved value of another type, such as its `state_dict`."""
        hooks = _libraries.of_class(type(pair.live), "in_place")
        if any(hook.match_indirectly(self, pair) for hook in hooks):
            return True
        if is_state_dict := is_dict(pair.saved) and not isinstance(pair.live, dict):
            self._match_state_dict(pair)
        return is_state_dict

    def _match_state_dict(self, pair: Pair) -> None:
        shown = copied_state(pair.live.state_dict())
        if "_metadata" not in attributes_of(shown):
            saved = pair.saved if type(pair.saved) is dict else pair.saved.items or {}
            self.compare_names(pair, (), [key for key in shown if key not in saved])
        state = self.visit(pair.saved, shown, pair.name, "named")
        self.add_step(pair, {CONTENTS: state}, Call(lambda obj, state: obj.load_state_dict(state)))

    def _place(self, array: Array, role: Role) -> None:
        pair = Pair(array.saved, array.live, array.kind, array.name, role)
        if not self.is_free(pair):
            return
        if mismatch := self.arrays.mismatch(array):
            # An empty array is expected to grow, and a view to be replaced, so neither is an error.
            if role != "loose" and array.view.nbytes and array.memory != "part":
                self.fault(array.name, mismatch)
        elif (parts := self.arrays.choose(array)) is not None:
            self.bind(pair)
            self.add_step(pair, array.attributes | parts)


_DICT, _SEQUENCE = kinds.Dict(), kinds.Sequence()


def _shows_its_parts(pair: Pair) -> bool:
    if type(pair.kind) in (kinds.Dict, kinds.Sequence, kinds.Tuple) or uses_state_dict(pair):
        return True
    return isinstance(pair.kind, kinds.Instance) and CONTENTS not in pair.kind.parts(pair.live)


def is_dict(saved: Any) -> bool:
    return type(saved) is dict or terms.maker_of(saved) == "collections.OrderedDict"


def _is_frozen(cls: Any) -> bool:
    return cls.__hash__ not in (None, object.__hash__) and cls.__setattr__ is not object.__setattr__


def _is_data(saved: Term) -> bool:
    return type(saved.maker) is Symbol and bool(rule_for(saved.maker.module, saved.maker.qualname))


def _described(saved: Any) -> str:
    if type(saved) is not Term:
        return {Stored: "an array", Symbol: "code"}.get(type(saved), f"a {type(saved).__name__}")
    if terms.maker_of(saved).startswith("tensor_"):
        return "a tensor"
    name = terms.class_name(saved.maker)
    return f"a {name[1][:200]}" if name else "an object"
