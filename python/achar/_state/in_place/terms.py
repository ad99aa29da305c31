"""Parses a pickle into terms: records of the calls that it would make, without making them.

The inert tree in `_load` keeps only what is worth displaying. Terms keep every step, so that any
part can be compared with a live object, or built later exactly as a load would build it.
"""

from typing import Any

from achar._errors import CorruptError
from achar._load.recovery import FileHost
from achar._trust import costs, rebuilders
from achar._trust.host import Policy


class Symbol:
    """A name that the stream would import."""

    __slots__ = ("module", "qualname")

    def __init__(self, module: str, qualname: str) -> None:
        self.module, self.qualname = module, qualname


class Term:
    """A call of `maker(*args)`, or of its `__new__` if `keywords` is set; then items and state."""

    __slots__ = ("args", "items", "keywords", "maker", "setter", "state")

    def __init__(self, maker: Any, args: tuple[Any, ...], keywords: Any = None) -> None:
        self.maker, self.args, self.keywords = maker, args, keywords
        self.items: Any = None
        self.state: Any = None
        self.setter: Any = None


class Kept:
    """Wraps an existing value that goes into the tree of saved values as it is."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Rebuilt(Kept):
    """Wraps a saved value that is built despite having a live counterpart, to be copied into it."""


def name_of(node: Any) -> str:
    """Return a symbol's dotted name, or the bare name of one of achar's rebuilding functions."""
    if type(node) is not Symbol:
        return ""
    return node.qualname if node.module == rebuilders.MODULE else f"{node.module}.{node.qualname}"


def maker_of(node: Any) -> str:
    return name_of(node.maker) if type(node) is Term else ""


def is_credential_in(node: Any, live: Any) -> bool:
    """Whether the node refers to the environment, and `live` has the same text around that."""
    if maker_of(node) != "std_from_environment" or type(live) is not str or not node.args:
        return False
    texts = node.args[0][::2] if type(node.args[0]) is tuple else [None]
    return all(type(text) is str and text in live for text in texts)


def parts_of(node: Any) -> tuple[Any, ...]:
    if type(node) is Term:
        return node.maker, node.args, node.keywords, node.items, node.state, node.setter
    if type(node) is dict:
        return (*node, *node.values())
    return tuple(node) if type(node) in (list, tuple, set, frozenset) else ()


def class_name(node: Any) -> tuple[str, str] | None:
    """Return the module and qualified name of a class that was saved by name or by value."""
    if type(node) is Symbol:
        return node.module, node.qualname
    if maker_of(node) == "cls_begin":
        module, _, qualname = node.args[2]
        return (module, qualname) if type(module) is type(qualname) is str else None
    return None


def read(stream: bytes, label: str, tensors: list[Any], made: list[Any] | None = None) -> Any:
    """Return the stream's object as terms. Add each symbol and term to `made`, in their order."""
    return _Host(label, _Recorder([] if made is None else made)).run(stream, tensors)


class _Recorder(Policy):
    def __init__(self, made: list[Any]) -> None:
        super().__init__()
        self._made = made

    def _note(self, node: Symbol | Term) -> Symbol | Term:
        self._made.append(node)
        return node

    def begin(self, stream_size: int) -> None:
        self.steps = costs.steps_for(stream_size)

    def find(self, module: str, qualname: str) -> Any:
        return self._note(Symbol(module, qualname))

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        return self._note(Term(function, args))

    def new(self, cls: Any, args: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> Any:
        return self._note(Term(cls, args, keywords or {}))

    def build(self, obj: Any, state: Any) -> Any:
        _made(obj).state = state
        return obj

    def filling(self, target: Any, usual: type) -> Any:
        if _made(target).items is None:
            target.items = usual()
        if type(target.items) is not usual or usual is set:
            raise CorruptError("the checkpoint fills an object in an unusual way")
        return target.items


def _made(obj: Any) -> Term:
    if type(obj) is not Term:
        raise CorruptError("the checkpoint changes something that no call has made")
    return obj


class _Host(FileHost):
    def popped(self, result: Any, below: Any) -> Any:
        if type(result) is Term and len(result.args) == 2 and result.args[0] is below:
            _made(below).setter, below.state = result.maker, result.args[1]
        return below
