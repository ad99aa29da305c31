"""Builds the saved values that have no live counterpart, subject to the trust gate."""

import copyreg
import enum
import sys
from collections.abc import Generator, Iterable
from types import FunctionType
from typing import Any

from achar._errors import UntrustedError
from achar._load.inert_tree import Stored
from achar._load.recovery import FileHost
from achar._load.renames import MovedNames
from achar._objects.attributes import attributes_of
from achar._objects.classes import introspect
from achar._objects.functions.importability import look_up
from achar._state import rebuild
from achar._state.classify import is_users
from achar._state.in_place import terms
from achar._state.in_place.matching import Matching
from achar._state.in_place.terms import Kept, Rebuilt, Symbol, Term
from achar._state.kinds import SIMPLE
from achar._trust import trust
from achar._trust.gate import Gate
from achar._trust.host import Name, Policy, name_of

_CONSTRUCTORS = ("__new__", "__init__")
_Making = Generator[Any, Any, Any]


class _Gate(Gate):
    """Lets a file create blank instances of some live classes, but not run their constructors."""

    def __init__(self, label: str, trusted: frozenset[str]) -> None:
        super().__init__(label, trusted)
        self.never_called: set[int] = set()

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        is_by_base = function is vars(copyreg)["_reconstructor"] and len(args) > 1
        if id(called := args[1] if is_by_base else function) in self.never_called:
            raise self._refusal(f"calls {name_of(called)}")
        return super().call(function, args)


class Builder:
    """Builds values from terms. Call `scan` on each before `build`. `trusted=None` trusts all."""

    def __init__(
        self, matching: Matching, moves: MovedNames, trusted: frozenset[str] | None
    ) -> None:
        self._matching, self._moves, self._trusted = matching, moves, trusted
        self._label = matching.reader.label
        # With full trust the gate is not the policy, so it refuses nothing.
        self._gate = _Gate(self._label, trusted or frozenset())
        self.policy = Policy() if trusted is None else self._gate
        self._host = FileHost(self._label, self.policy, moves)
        self._host.protocol = 5
        self._made = {key: self._gate.seal(live) for key, live in matching.bound.items()}
        self._classes: dict[Name, type | None] = {}
        self._scanned: set[int] = set()
        self._stand_ins: dict[int, Any] = {}
        self.arrays: dict[int, Any] = {}
        """The entries to read. The caller fills in their arrays between `scan` and `build`."""
        self._needed: dict[Name, str] = {}

    def scan(self, root: Any, name: str) -> None:
        """Collect the arrays and the trusted names that building this value needs."""
        fresh = root.value if type(root) is Rebuilt else None
        pending = [root if fresh is None else fresh]
        while pending:
            node = pending.pop()
            if type(node) in SIMPLE or id(node) in self._scanned:
                continue
            if id(node) in self._made and node is not fresh:
                continue
            self._scanned.add(id(node))
            if type(node) is Stored:
                self.arrays[node.index] = None
            elif type(node) in (Symbol, Term) and (simpler := self._simplified(node)) is not None:
                self._stand_ins[id(node)] = simpler
                pending.append(simpler)
            else:
                for needed in self._names_needed_by(node):
                    self._needed.setdefault(needed, name)
                pending += terms.parts_of(node)

    def check_trust(self) -> None:
        if self._trusted is None:
            return
        try:
            trust.check(self._label, self._needed, self._trusted)
        except UntrustedError as error:
            names = trust.needing_trust(self._needed, self._trusted)
            lacking = (at for n, at in self._needed.items() if n in names and self._is_untrusted(n))
            places = ", ".join(list(dict.fromkeys(lacking))[:10])
            raise UntrustedError(
                f"nothing has changed, since {places} would have to be built anew. {error}"
            ) from None

    def check_attributes(self, obj: Any, names: Iterable[Any]) -> None:
        """Refuse attributes that would shadow a method, and special ones such as `__class__`."""
        fields = getattr(type(obj), "__dataclass_fields__", ())
        for name in names if self._trusted is not None else ():
            is_special = type(name) is not str or (name.startswith("__") and name.endswith("__"))
            if is_special or (name not in fields and callable(getattr(type(obj), name, None))):
                raise self._gate._refusal(f"sets {name!r:.80} of a {name_of(obj)}")

    def build(self, root: Any) -> Any:
        """Build a value. It uses an explicit stack, so a long chain of objects cannot overflow."""
        if type(root) in SIMPLE:
            return root
        is_fresh = type(root) is Rebuilt
        live = self._made.pop(id(root.value), self) if is_fresh else self
        stack, value = [self._make(root.value if is_fresh else root)], None
        while stack:
            try:
                node = stack[-1].send(value)
            except StopIteration as done:
                stack.pop()
                value = done.value
                continue
            if type(node) not in SIMPLE:
                stack.append(self._make(node))
                node = None
            value = node
        if live is not self:
            self._made[id(root.value)] = live
        return value

    def _make(self, node: Any) -> _Making:
        """Build one node, as a coroutine that yields each part and is sent that part's value."""
        made, cls = self._made, type(node)
        if id(node) in made:
            return made[id(node)]
        if id(node) in self._stand_ins:
            return made.setdefault(id(node), (yield self._stand_ins[id(node)]))
        if cls is Kept:
            return self._gate.seal(node.value)
        if cls is bytearray:
            return node
        if cls is Stored:
            return self.arrays[node.index]
        if cls is Symbol:
            return made.setdefault(id(node), self._host.find(node.module, node.qualname))
        if cls is Term:
            return (yield from self._call(node))
        if cls in (list, dict):
            made[id(node)] = cls()
            return (yield from self._fill(made[id(node)], node))
        items = yield from self._fill([], node)
        if cls is not tuple:
            self._admit(items)
        return made.setdefault(id(node), cls(items))

    def _fill(self, target: Any, items: Any) -> _Making:
        values, is_dict = [], type(items) is dict
        for part in terms.parts_of(items):
            values.append(part if type(part) in SIMPLE else (yield part))
        if not is_dict:
            target.extend(values)
            return target
        self._admit(keys := values[: len(items)])
        for key, value in zip(keys, values[len(items) :], strict=True):
            target[key] = value
        return target

    def _admit(self, keys: list[Any]) -> None:
        if self._trusted is not None and not SIMPLE.issuperset(map(type, keys)):
            self._gate.budget.admit_keys(keys)

    def _call(self, term: Term) -> _Making:
        host, is_ours = self._host, type(term.maker) is FunctionType
        maker = term.maker if is_ours else (yield term.maker)
        args = yield term.args
        keywords = (yield term.keywords) if term.keywords else None
        if id(term) in self._made:  # A cycle through its arguments has built it already.
            return self._made[id(term)]
        if is_ours:
            obj = maker(*args)
        else:
            obj = (
                host.call(maker, args) if term.keywords is None else host.new(maker, args, keywords)
            )
        self._made[id(term)] = obj
        if term.items is not None:
            yield from self._fill(host.filling(obj, type(term.items)), term.items)
        if term.setter is not None:
            host.call((yield term.setter), (obj, (yield term.state)))
        elif term.state is not None:
            state = yield term.state
            obj = self._made[id(term)] = host.build(obj, state)
        if term.state is not None and not self._trusts_class(type(obj)):
            held = attributes_of(obj).items()
            code = (name for name, value in held if id(value) in self._matching.code)
            self.check_attributes(obj, code)
        return obj

    def _simplified(self, node: Symbol | Term) -> Any:
        """Return an equivalent node that needs no trust, or `None`."""
        if (cls := self._class_of(node)) is not None:
            return Kept(cls)
        if type(node) is Symbol:
            # The live object already holds this function or class, so the file may refer to it.
            name = self._current(node)
            is_held = id(found := _loaded(name)) in self._matching.code
            return Kept(found) if is_held and self._is_untrusted(name) else None
        assert type(node) is Term
        maker, args = terms.maker_of(node), node.args
        is_by_name = maker in ("operator.getitem", "builtins.getattr") and len(args) == 2
        cls = self._class_of(args[0] if is_by_name else node.maker)
        if isinstance(cls, enum.EnumType) and args:
            return Term(rebuild.member, (Kept(cls), args[1] if is_by_name else args[:1]))
        if maker == "random.Random" and node.setter is None:
            return Term(rebuild.generator, (node.state,))
        return None

    def _names_needed_by(self, node: Any) -> list[Name]:
        name = self._current(node) if type(node) is Symbol else None
        if type(node) is Term and (cls := self._class_of(node.maker)) is not None:
            is_refused = node.keywords is None and id(cls) in self._gate.never_called
            name = (cls.__module__, cls.__qualname__) if is_refused else None
        elif type(node) is Term and type(node.maker) is Symbol:
            name = self._current(node.maker)
        return [name] if name and not self._is_trusted(name) else []

    def _current(self, node: Symbol) -> Name:
        return self._moves.current((node.module, node.qualname), 5)

    def _is_trusted(self, name: Name) -> bool:
        return self._trusted is None or trust.is_trusted(name, self._trusted)

    def _trusts_class(self, cls: type) -> bool:
        return self._is_trusted((cls.__module__, cls.__qualname__))

    def _is_untrusted(self, name: Name) -> bool:
        return not self._is_trusted(name) and trust.rule_for(*name) is None

    def _class_of(self, node: Any) -> type | None:
        """Return the live class that a node names, if the file may create blank instances of it."""
        if (name := terms.class_name(node)) is None:
            return None
        if name not in self._classes:
            self._classes[name] = cls = self._find_class(self._moves.current(name, 5))
            if cls is not None:
                self._gate.allow(self._gate.seal(cls))
                is_native = all(introspect.is_native(getattr(cls, word)) for word in _CONSTRUCTORS)
                if not (is_native or self._trusts_class(cls)):
                    self._gate.never_called.add(id(cls))
        return self._classes[name]

    def _find_class(self, name: Name) -> type | None:
        matched = self._matching.classes
        cls = _only(matched, name) or _loaded(name)
        if cls is None and is_users(name[0]):  # The class may be local to a function.
            cls = _only(_all_classes(), name)
        if not isinstance(cls, type) or trust.rule_for(*name):
            return None
        has_twin = cls in matched and (hasattr(cls, "state_dict") or issubclass(cls, tuple))
        is_own = is_users(cls.__module__)
        return cls if is_own or has_twin or isinstance(cls, enum.EnumType) else None


def _loaded(name: Name) -> Any:
    """Look up a name in an already imported module, without calling the module's `__getattr__`."""
    first, _, rest = name[1].partition(".")
    found = getattr(sys.modules.get(name[0]), "__dict__", {}).get(first)
    return (look_up(found, rest) if isinstance(found, type) else None) if rest else found


def _only(classes: Iterable[type], name: Name) -> type | None:
    found = [cls for cls in classes if cls.__qualname__ == name[1] and cls.__module__ == name[0]]
    return found[0] if len(found) == 1 else None


def _all_classes() -> Iterable[type]:
    found: dict[int, type] = {}
    pending: list[type] = [object]
    while pending:
        if id(cls := pending.pop()) not in found:
            found[id(cls)] = cls
            pending += type.__subclasses__(cls)
    return found.values()
