"""Reads part of a saved object, without its classes and without running any of its code.

The pickle runs behind the gate, with a placeholder for every tensor and for every name that is not
plain data. Only the part that is asked for is then built. The C library's inert reader cannot do
this job: it makes no calls, and plain data such as a `datetime` or a `deque` is pickled as a call.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from achar._arrays import backends
from achar._arrays.materialize import Framework
from achar._errors import LoadError
from achar._load.recovery import FileHost, error_text
from achar._native.archive import WRAPPERS, Reader, tensor_call, unescape
from achar._objects import load_context
from achar._objects.placeholder import Placeholder
from achar._trust import rebuilders, trust
from achar._trust.gate import Gate

_UNREAD = "nothing was imported or run to read this"
_NEEDS_NO_TORCH = ("array_", "random_", "std_")
_TORCH_DATA = ("torch.", "achar._rebuild.tensor_")
_DENSE = tuple(f"torch._utils._rebuild_tensor{version}" for version in ("", "_v2", "_v3"))
_TYPED = ("torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2")
_COMPILED = "torch._dynamo.eval_frame.OptimizedModule"
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")


class Stored(Placeholder):
    """Stands for a tensor, by its index in the table."""

    def __init__(self, index: int) -> None:
        super().__init__("a tensor", _UNREAD)
        self.index = index


class _Storage(Placeholder):
    """Stands for a storage of a torch file. `args` is its persistent id."""


class _Inert(Gate):
    """Gives a placeholder for every name that is not plain data."""

    def find(self, module: str, qualname: str) -> Any:
        is_rebuilder = module == rebuilders.MODULE
        needs_torch = module.partition(".")[0] == "torch" or (
            is_rebuilder and not qualname.startswith(_NEEDS_NO_TORCH)
        )
        name = f"{module}.{qualname}"
        if needs_torch or trust.is_rich_data(name) or trust.rule_for(module, qualname) is None:
            return Placeholder(name, _UNREAD)
        return super().find(module, qualname)

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        # A call on an array that has not been read yet is deferred.
        if args and isinstance(args[0], Placeholder) and not isinstance(function, Placeholder):
            name = f"{rebuilders.MODULE}.{getattr(function, '__name__', '')}"
            if tensor_call(name):
                return Placeholder(name, _UNREAD, args)
        return super().call(function, args)

    def _refusal(self, deed: str) -> Exception:
        """Return an ordinary error, which leaves a placeholder. A refusal would end the read."""
        return ValueError(f"the file {deed}")


class Contents:
    """Holds a file's object as a tree of plain data and placeholders, for repeated look-ups."""

    def __init__(self, reader: Reader, stream: bytes | None = None) -> None:
        """`stream` replaces the main pickle, as for the file's module data."""
        self.reader = reader
        self._context = load_context.LoadContext()
        self._context.trusts_code = False
        tensors = [Stored(index) for index in range(len(reader))]
        stream = stream or reader.inert_pickle()
        if stream is None:
            self.root: Any = {name: tensors[index] for name, index in reader.names().items()}
            return
        host = FileHost(reader.label, _Inert(reader.label), lenient=True)
        host.resolve_id = _storage
        with self._context.activated():
            has_entries = reader.pickle_kind == "entries"
            self.root = host.run(stream, tensors if has_entries else None, spend=True)

    def find(self, path: str) -> Any:
        """Return the node at a dotted path. A key may itself contain dots."""
        pending, seen = [(self.root, path)], set()
        while pending:
            node, rest = pending.pop()
            if not rest:
                return node
            if (id(node), rest) not in seen:
                seen.add((id(node), rest))
                pending += reversed(list(_steps(node, rest)))
        raise KeyError(path)

    def realize(self, node: Any, framework: Framework | None) -> Any:
        """Copy `node`, reading its tensors and turning each object into a dict of attributes."""
        try:
            with self._context.activated():
                return _Copier(self, framework).copy(node)
        except RecursionError:
            raise LoadError(f"that part of {self.reader.label} is nested too deeply") from None
        except (LoadError, MemoryError, OSError, Warning):
            raise
        except Exception as error:
            raise LoadError(
                f"that part of {self.reader.label} cannot be rebuilt ({error_text(error)})"
            ) from error

    def index_of(self, node: Any) -> int | None:
        """Return the index of the entry with the values of `node`, if it is a dense tensor.

        A torch file's entry is found by its layout. A persistent id does not identify it, since
        views share a storage; nor does a path, since a tensor is not named under every path to it.
        """
        while type(node) is Placeholder and node.args and tensor_call(node.name) == "wraps":
            node = node.args[0]
        if isinstance(node, Stored):
            return node.index
        if type(node) is not Placeholder or not node.args:
            return None
        name, args = node.name, node.args
        if name in _TYPED:
            name, args = args[0].name, args[2]
        if name not in _DENSE:
            return None
        if not self.reader.pickle_kind:  # The pickle is a nested file's.
            raise LoadError(f"that part of {self.reader.label} has tensors; read each by its name")
        storage, offset, shape, strides, *rest = args
        key, view = storage.args[2], storage.args[5] if len(storage.args) > 5 else None
        bits = rest[-1] if rest and type(rest[-1]) is dict else {}
        place = (offset + (view[1] if view else 0), *strides) if all(shape) else ()
        conjugate, negative = (bool(bits.get(bit)) for bit in ("conj", "neg"))
        return self._views.get((self._members[key], tuple(shape), place, conjugate, negative))

    @cached_property
    def _members(self) -> dict[str, int]:
        return self.reader.storages()[0]

    @cached_property
    def _views(self) -> dict[tuple[Any, ...], int]:
        """Index a torch file's entries by layout, in elements as its pickle gives it."""
        views = {}
        for index in range(len(self.reader)):
            entry = self.reader.entry(index)
            size = backends.of("numpy").numpy_dtype(entry, or_opaque=True).itemsize
            place = tuple(n // size for n in (entry.offset, *entry.strides)) if entry.nbytes else ()
            views[entry.member, entry.shape, place, entry.conjugate, entry.negative] = index
        return views


def _storage(identifier: Any) -> Any:
    if type(identifier) is int:  # A plain pickle's array.
        return Stored(identifier)
    return (
        identifier[1] if identifier[0] == "module" else _Storage("a storage", _UNREAD, identifier)
    )


def saved_attributes(node: Any) -> dict[Any, Any]:
    """Return the attributes of a placeholder or a namespace, from any usual shape of state."""
    if type(node) is Placeholder and node.name == _COMPILED and node.args:
        # torch pickles a compiled module as a call, with no state.
        children = {WRAPPERS["OptimizedModule"]: node.args[0]}
        return dict(zip(_MODULE_TABLES, ({}, {}, children), strict=True))
    state = node.state if isinstance(node, Placeholder) else getattr(node, "__dict__", None)
    parts = state if type(state) is tuple else (state,)
    return {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}


def children_of(node: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each key, index or attribute with its value. A module's tensors and children too."""
    items = node
    if isinstance(node, Placeholder):
        items = node.args if node.contents is None and node.state is None else node.contents
    if isinstance(items, dict):
        yield from items.items()
    elif isinstance(items, list | tuple | deque):
        yield from enumerate(items)
    if isinstance(node, type):
        return
    attributes = saved_attributes(node)
    for table in _MODULE_TABLES:
        if isinstance(attributes.get(table), dict):
            yield from attributes[table].items()
    yield from attributes.items()


def _steps(node: Any, path: str) -> Iterator[tuple[Any, str]]:
    """Yield the children that `path` may lead through, each with the rest of the path."""
    forms = dict.fromkeys((f"{path}.", unescape(f"{path}.")))
    for key, child in children_of(node):
        if type(key) in (str, int) and (type(key) is str or key.bit_length() < 1000):
            start = f"{key}."
            yield from ((child, s[len(start) : -1]) for s in forms if s.startswith(start))
    modules = saved_attributes(node).get("_modules") if isinstance(node, Placeholder) else None
    if isinstance(modules, dict):
        yield from ((child, path) for name, child in modules.items() if name in WRAPPERS.values())


class _Copier:
    """Copies one node, keeping shared parts shared."""

    def __init__(self, contents: Contents, framework: Framework | None) -> None:
        self._contents, self._framework = contents, framework
        self._copies: dict[int, Any] = {}
        self._gate = Gate("the file")

    @cached_property
    def _as_saved(self) -> "_Copier":
        return self if self._framework is None else _Copier(self._contents, None)

    def copy(self, node: Any) -> Any:
        if node is None or type(node) in (str, int, float, bool):
            return node
        if id(node) not in self._copies:
            made = self._object(node) if isinstance(node, Placeholder) else self._container(node)
            self._copies.setdefault(id(node), made)
        return self._copies[id(node)]

    def _container(self, node: Any) -> Any:
        if type(node) is tuple:
            return tuple(map(self.copy, node))
        if isinstance(node, dict | list | deque):
            return self._filled(node, _emptied(node), node)
        if type(node).__module__ in ("argparse", "collections", "types"):
            blank = self._copies[id(node)] = type(node)()
            vars(blank).update({key: self.copy(value) for key, value in vars(node).items()})
            return blank
        return node

    def _filled(self, node: Any, blank: Any, items: Any) -> Any:
        self._copies[id(node)] = blank
        if isinstance(blank, dict):
            for key, value in items.items():
                blank[key] = self.copy(value)
        else:
            blank.extend(map(self.copy, items))
        if type(node) is OrderedDict:
            vars(blank).update({key: self.copy(value) for key, value in vars(node).items()})
        return blank

    def _object(self, node: Placeholder) -> Any:
        if (index := self._contents.index_of(node)) is not None:
            return backends.read_entry(self._contents.reader, index, self._framework)
        if node.args and tensor_call(node.name) == "wraps":
            return self.copy(node.args[0])
        if node.name.startswith(f"{rebuilders.MODULE}.array_"):
            return self._rebuilt(node)
        if node.name == "torch.Size" and node.args and self._framework == "numpy":
            return self.copy(node.args[0])
        if self._framework != "numpy" and (data := self._torch_data(node)) is not node:
            return data
        if isinstance(node.contents, dict | list):
            return self._filled(node, type(node.contents)(), node.contents)
        if attributes := saved_attributes(node):
            return self._filled(node, {}, attributes)
        return node if node.contents is None else node.contents

    def _torch_data(self, node: Placeholder) -> Any:
        if isinstance(node, _Storage):
            storages = backends.of("torch", "files").Storages(self._contents.reader, "cpu")
            return storages.resolve(self.copy(node.args))
        module, _, word = node.name.rpartition(".")
        is_data = node.name.startswith(_TORCH_DATA) and trust.rule_for(module, word)
        return self._rebuilt(node) if is_data else node

    def _rebuilt(self, node: Placeholder) -> Any:
        """Make the deferred call, through the gate."""
        module, _, word = node.name.rpartition(".")
        named = self._gate.find(module, word)
        if node.args is None:
            return named
        parts = self._as_saved.copy(node.args)
        if word == "TorchVersion":
            return self._gate.new(named, parts)
        return self._gate.call(named, parts)


def _emptied(container: Any) -> Any:
    if isinstance(container, deque):
        return deque(maxlen=container.maxlen)
    if isinstance(container, defaultdict) and isinstance(container.default_factory, type):
        return defaultdict(container.default_factory)
    return type(container)()


def _holder_of(reader: Reader, path: str) -> tuple[Contents, str]:
    """Return the pickle that has the path, which may be a nested file's, and the path in it."""
    is_nested = not reader.pickle_kind and path not in reader.names()
    name = path if is_nested else ""
    while name:
        if (stream := reader.inert_pickle(name)) is not None:
            return Contents(reader, stream), path[len(name) + 1 :]
        name = name.rpartition(".")[0]
    return Contents(reader), path


def value_at(reader: Reader, path: str, framework: Framework = "numpy") -> Any:
    """Return the plain data at a dotted path, or raise `KeyError`. The empty path is the root."""
    contents, inner = _holder_of(reader, path)
    try:
        node = contents.find(inner)
    except KeyError:
        # A tensor's name may differ from its path: an optimizer's state is named by parameter.
        node = Stored(reader.names()[path])
    return contents.realize(node, framework)
