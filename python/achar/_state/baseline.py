"""Records the objects that a script's set-up has created, and what each held when a loop began.

A checkpoint stores only what has changed since. A restarted script creates the same objects again,
so matching the two baselines tells which live object each change belongs to.
"""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from achar._arrays.view import View
from achar._errors import SaveError
from achar._native.walk import Global
from achar._state import digests
from achar._state.classify import Classifier
from achar._state.kinds import CONTENTS, LEFT_ALONE, SIMPLE, Key, Kind, Parts, Unrestorable, is_bulk

# A token is a short string for comparing a part: a number's repr, or one that starts with:
LINK = "@"
"""The part is a node, whose index follows."""
DIGEST = "#"
UNKNOWN = "?"
"""Equals nothing. The part is an object that the set-up did not create, or is always saved."""

ROOT = 0
Root = tuple[str, Any, Kind, str]
"""A key that is stable across restarts, the object, its kind and its name."""

_ID = "id"
_LARGE_BYTES = 1 << 20
# A larger read-only array, such as a memory-mapped corpus, is compared only by its shape.
MOST_READ_ONLY_BYTES = 64 << 20


@dataclass(eq=False, slots=True)
class Node:
    """One object of the set-up."""

    index: int
    obj: Any
    kind: Kind
    name: str
    type_name: str = ""
    is_in_state_dict: bool = False
    """Whether it is, or was reached through, an object that has a `state_dict`."""
    is_weight: bool = False
    tokens: dict[Key, str] = field(default_factory=dict)
    glance: str | None = None
    """A digest of a small part of its contents when the baseline was taken."""
    layout: tuple[Any, ...] | None = None
    """An array's device, address, dtype, shape and strides when the baseline was taken."""
    changed: set[Key] = field(default_factory=set)
    """The parts that the loop has changed at any save so far."""
    inherited: set[Key] = field(default_factory=set)
    """The parts that had changed before this baseline was taken, in an enclosing loop."""

    @property
    def form(self) -> str:
        """An array's dtype and shape, which must match for a restore in place."""
        return f"{self.layout[2]} {self.layout[3]}" if self.layout else ""

    def name_of(self, key: Key) -> str:
        return name_of(self.name, key)


def name_of(owner: str, key: Key) -> str:
    if key in (CONTENTS, ""):
        return owner
    word = key[0] if type(key) is tuple else key
    return f"{owner}.{word}" if owner else str(word)


def linked(token: str | None) -> int | None:
    return int(token[1:]) if token and token[0] == LINK else None


def layout_of(view: View | None) -> tuple[Any, ...] | None:
    return view and (view.device, view.address, view.dtype, view.shape, view.strides)


class Baseline:
    """The graph of nodes reachable from some roots, which are usually scopes of variables.

    `is_excluded(node, key)` filters the parts. An `outer` baseline, taken earlier in an enclosing
    loop, supplies the indexes of the nodes that both have, so that their tokens can be compared.
    """

    def __init__(
        self, is_excluded: Callable[[Node, Key], bool], outer: "Baseline | None" = None
    ) -> None:
        self.nodes = {ROOT: Node(ROOT, self, LEFT_ALONE, "")}
        self.is_excluded = is_excluded
        self.kind_of = Classifier().kind_of
        self._outer = outer
        self._next_index: int = outer._next_index if outer else ROOT + 1
        self._by_id: dict[int, Node] = {}
        self._exempt: dict[int, Any] = {}
        self._unread: deque[Node] = deque()
        self._unsealed: list[tuple[Node, Parts]] = []
        self._substitutes: digests.Substitutes | None = None

    def add(self, roots: Iterable[Root]) -> None:
        """Add the roots and everything reachable from them. Call `seal` afterwards."""
        for key, obj, kind, name in roots:
            node = self._by_id.get(id(obj)) or self._admit(obj, kind, name)
            self.nodes[ROOT].tokens[key] = f"{LINK}{node.index}"
        while self._unread:
            self._read(self._unread.popleft())

    def seal(self, is_late: bool = False, rewritten: Container[str] = ()) -> None:
        """Compute the new nodes' tokens. With `is_late`, the loop may already have changed them.

        A restore is about to replace the contents of the `rewritten` nodes, so large ones are not
        hashed.
        """
        unsealed, self._unsealed, self._substitutes = self._unsealed, [], None
        for model in outermost_models(node for node, _ in unsealed):
            for weight in model.kind.weights(model.obj).values():
                if held := self.node_of(weight):
                    held.is_weight = True
        for node, parts in unsealed:
            node.layout = layout_of(node.kind.view(node.obj))
            before = self._outer.node_of(node.obj) if self._outer else None
            node.inherited = before.changed | before.inherited if before else set()
            parts = self._portable(node, parts)
            if node.name in rewritten and not self._outer and is_large(parts.get(CONTENTS)):
                node.changed.add(CONTENTS)
            node.tokens = self.tokens_of(node, parts)
            if (self._outer or is_late) and node.kind.is_writable:
                node.inherited |= _differences(node, before, parts)

    def with_nodes(self, nodes: Iterable[Node], ways: Iterable[Node]) -> "Baseline":
        """Return a baseline of some of this one's nodes. Its `ways` only link them to the root."""
        part = Baseline(self.is_excluded)
        part._by_id = {id(node.obj): node for node in nodes}
        part.nodes = {node.index: node for node in (*ways, *part._by_id.values())}
        # The digests of long containers name the nodes in them, so the names have to stay.
        part._substitutes = self.named_nodes()
        return part

    def node_of(self, obj: object) -> Node | None:
        return self._by_id.get(id(obj))

    def parts_of(self, node: Node) -> Parts:
        parts = node.kind.parts(node.obj)
        covered = {key: value for key, value in parts.items() if not self.is_excluded(node, key)}
        return self._portable(node, covered)

    def _portable(self, node: Node, parts: Parts) -> Parts:
        """Replace dict keys that are the `id` of a node by its name, which survives a restart."""
        # Test only int keys: a tensor hashes like its `id`, and would be compared with it.
        keys = node.obj if isinstance(node.obj, dict) else ()
        if self._by_id.keys().isdisjoint(key for key in keys if type(key) is int):
            return parts
        owners = ((key, type(key) is tuple and key and self._by_id.get(key[0])) for key in parts)
        return {(owner.name, _ID) if owner else key: parts[key] for key, owner in owners}

    def live_key(self, key: Key) -> Key:
        if type(key) is not tuple or key[1:] != (_ID,):
            return key
        return next((id(node.obj),) for node in self._by_id.values() if node.name == key[0])

    def tokens_of(self, node: Node, parts: Parts) -> dict[Key, str]:
        return {
            key: self._token_of_contents(node, value) if key == CONTENTS else self.token_of(value)
            for key, value in parts.items()
        }

    def token_of(self, value: Any) -> str:
        if node := self._by_id.get(id(value)):
            return f"{LINK}{node.index}"
        cls = type(value)
        if cls is int and value.bit_length() > 64:
            return DIGEST + digests.digest_of_simple([value])
        if cls in SIMPLE and cls not in (str, bytes):
            return repr(value)
        if self.kind_of(value):
            return UNKNOWN
        if cls is tuple and not any(type(item) in (str, bytes) for item in value):
            return repr(value)
        return DIGEST + digests.digest_of_text(repr(value))

    def release(self, nodes: Iterable[Node]) -> None:
        """Drop our references to objects that the script has dropped. Their tokens are kept."""
        for node in nodes:
            del self._by_id[id(node.obj)]
            node.obj, node.kind, self._substitutes = None, LEFT_ALONE, None

    def __iter__(self) -> Iterator[Node]:
        """Iterate over the nodes that have not been released, nearest the roots first."""
        return iter(list(self._by_id.values()))

    def _admit(self, obj: Any, kind: Kind, name: str) -> Node:
        before = self._outer.node_of(obj) if self._outer else None
        index, name = (before.index, before.name) if before else (self._next_index, name)
        node = Node(index, obj, kind, name, type(obj).__qualname__)
        self._next_index += before is None
        self.nodes[node.index] = self._by_id[id(obj)] = node
        self._unread.append(node)
        return node

    def _read(self, node: Node) -> None:
        parts = {}
        node.is_in_state_dict |= node.kind.has_state_dict
        for key, value in node.kind.parts(node.obj).items():
            if self.is_excluded(node, key):
                self._exempt[id(value)] = value
                continue
            parts[key] = value
            if key == CONTENTS or id(value) in self._by_id or not (kind := self.kind_of(value)):
                continue
            # Excluded data stays excluded behind a loader, but not in a variable or a model.
            is_owned = node.kind.holds_variables or node.is_in_state_dict
            if id(value) in self._exempt and not is_owned:
                kind = LEFT_ALONE
            name = node.name if key in node.kind.tables else node.name_of(key)
            child = self._admit(value, kind, name)
            child.is_in_state_dict = node.is_in_state_dict and not kind.holds_variables
        self._unsealed.append((node, parts))

    def _token_of_contents(self, node: Node, value: Any) -> str:
        is_saved = node.is_weight or CONTENTS in node.changed or CONTENTS in node.inherited
        if is_saved or node.kind.is_always_saved or type(value) is Unrestorable:
            return UNKNOWN
        if node.kind.is_constant and node.tokens:
            return node.tokens[CONTENTS]
        try:
            glance = self._glance_at(value)
            if not node.tokens:
                node.glance = glance
            elif glance != node.glance:
                return UNKNOWN
            return DIGEST + self._digest(value, is_opaque=value is node.obj)
        except SaveError:
            return UNKNOWN

    def _glance_at(self, value: Any) -> str | None:
        """Hash the ends of a long list of objects, which show that a replay buffer has moved on."""
        if type(value) is not list or not is_bulk(value) or type(value[0]) in SIMPLE:
            return None
        return digests.digest_of([len(value), value[0], value[-1]], self.named_nodes)

    def _digest(self, value: Any, is_opaque: bool) -> str:
        cls = type(value)
        if cls is View:
            is_exempt = value.read_only and value.nbytes > MOST_READ_ONLY_BYTES
            return repr(value.shape) if is_exempt else digests.digest_of_view(value)
        if is_opaque or cls not in (list, dict, set):
            return digests.digest_of(value)
        items = [*value, *value.values()] if cls is dict else list(value)
        if SIMPLE.issuperset(map(type, items)):
            return digests.digest_of_simple(sorted(items, key=repr) if cls is set else items)
        if cls is set or is_bulk(value.values() if cls is dict else value):
            return digests.digest_of(value, self.named_nodes)
        # Items that are nodes have tokens of their own.
        return digests.digest_of_simple([x if type(x) in SIMPLE else ... for x in items])

    def named_nodes(self) -> digests.Substitutes:
        if self._substitutes is None:
            self._substitutes = tuple((node.obj, Global("", node.name)) for node in self)
        return self._substitutes


def outermost_models(nodes: Iterable[Node]) -> list[Node]:
    """Return the nodes that have weights and are not inside another such node."""
    models: dict[str, Node] = {}
    for node in nodes:
        if node.kind.has_state_dict:
            owners = (node.name[:end] for end, letter in enumerate(node.name) if letter == ".")
            if models.keys().isdisjoint(owners) and node.kind.weights(node.obj):
                models[node.name] = node
    return list(models.values())


def _differences(node: Node, before: Node | None, parts: Parts) -> set[Key]:
    """Find what an outer loop changed or made. Its own restore covers links and large data."""
    earlier = before.tokens if before else {}
    return {
        key
        for key, token in node.tokens.items()
        if token != earlier.get(key)
        and linked(token) is None
        and type(key) is not int
        and (before or key != CONTENTS or not is_large(parts[key]))
        and (before or not node.kind.holds_variables or type(parts[key]) is not str)
    }


def is_large(contents: Any) -> bool:
    if type(contents) is View:
        return contents.read_only or contents.nbytes > _LARGE_BYTES
    return type(contents) in (list, dict, set) and is_bulk(contents)
