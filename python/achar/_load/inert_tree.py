"""Reading part of a saved object, without its classes and without running anything.

The pickle is run behind the gate, with a placeholder for every tensor and for every name that is
not plain data. Only the part that is asked for is then made real.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from achar._arrays import backends
from achar._arrays.materialize import Framework
from achar._errors import LoadError
from achar._io.progress import quiet_report
from achar._load.recovery import FileHost, error_text
from achar._native.archive import Reader
from achar._objects import load_context
from achar._objects.placeholder import Placeholder
from achar._trust import rebuilders, trust
from achar._trust.gate import Gate

_UNREAD = "nothing was imported or run to read this"
_NEEDS_NO_TORCH = ("array_", "random_", "std_")
_TORCH_DATA = ("torch.", "achar._rebuild.tensor_")
_DENSE = tuple(f"torch._utils._rebuild_tensor{version}" for version in ("", "_v2", "_v3"))
_TYPED = ("torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2")
# The first argument of each of these is the tensor's values.
_WRAPPERS = (
    *(f"achar._rebuild.tensor_{word}" for word in ("attributes", "leaf", "parameter")),
    *(f"torch._utils._rebuild_parameter{ending}" for ending in ("", "_with_state")),
    "torch.nn.parameter.Parameter",
)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_MODULE_WRAPPERS = ("_orig_mod", "module")


class Stored(Placeholder):
    """A tensor, by its index in the table."""

    def __init__(self, index: int) -> None:
        super().__init__("a tensor", _UNREAD)
        self.index = index


class _Storage(Placeholder):
    """A storage of a torch file. Its arguments are its persistent id."""


class _Inert(Gate):
    """Gives a placeholder for every name that is not plain data."""

    def find(self, module: str, qualname: str) -> Any:
        is_rebuilder = module == rebuilders.MODULE
        needs_torch = module.partition(".")[0] == "torch" or (
            is_rebuilder and not qualname.startswith(_NEEDS_NO_TORCH)
        )
        if needs_torch or trust.rule_for(module, qualname) is None:
            return Placeholder(f"{module}.{qualname}", _UNREAD)
        return super().find(module, qualname)

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        # An array's data has yet to be read, so a call that needs it is put off.
        name = getattr(function, "__name__", None)
        if name in ("array_view", "array_masked") and isinstance(args[0], Placeholder):
            return Placeholder(f"{rebuilders.MODULE}.{name}", _UNREAD, args)
        return super().call(function, args)

    def _refusal(self, deed: str) -> Exception:
        """Any error but a refusal leaves a placeholder, and the rest can still be read."""
        return ValueError(f"the file {deed}")


class Contents:
    """A file's object as a tree of plain data and placeholders, to look into many times."""

    def __init__(self, reader: Reader, stream: bytes | None = None) -> None:
        """`stream` is another of the file's pickles to read instead."""
        self._reader = reader
        self._context = load_context.LoadContext()
        self._context.trusts_code = False
        tensors = [Stored(index) for index in range(len(reader))]
        stream = stream or reader.pickle()
        if stream is None:
            self.root: Any = {name: tensors[index] for name, index in reader.names().items()}
            return
        host = FileHost(reader.label, _Inert(reader.label), lenient=True)
        host.resolve_id = _storage
        with self._context.activated():
            self.root = host.run(stream, tensors if reader.format == "achar" else None, spend=True)

    def find(self, path: str) -> Any:
        """The node at a dotted path. A key may have dots of its own."""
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
        """A copy of `node` with its tensors read, and each object as the dict of its attributes."""
        try:
            with self._context.activated():
                return _Copier(self, framework).copy(node)
        except RecursionError:
            raise LoadError(f"that part of {self._reader.label} is nested too deeply") from None
        except (LoadError, MemoryError, OSError, Warning):
            raise
        except Exception as error:
            raise LoadError(
                f"that part of {self._reader.label} cannot be rebuilt ({error_text(error)})"
            ) from error

    def index_of(self, node: Any) -> int | None:
        """The entry that has the values of `node`, if that is a dense tensor or parameter."""
        while type(node) is Placeholder and node.args and node.name in _WRAPPERS:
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
        storage, offset, shape, strides, *rest = args
        key, view = storage.args[2], storage.args[5] if len(storage.args) > 5 else None
        bits = rest[-1] if rest and type(rest[-1]) is dict else {}
        place = (offset + (view[1] if view else 0), *strides) if all(shape) else ()
        conjugate, negative = (bool(bits.get(bit)) for bit in ("conj", "neg"))
        return self._views.get((self._members[key], tuple(shape), place, conjugate, negative))

    @cached_property
    def _members(self) -> dict[str, int]:
        return self._reader.storages()[0]

    @cached_property
    def _views(self) -> dict[tuple[Any, ...], int]:
        """A torch file's entries by what its pickle says of them, which counts in elements."""
        views = {}
        for index in range(len(self._reader)):
            entry = self._reader.entry(index)
            size = backends.of("numpy").numpy_dtype(entry, or_opaque=True).itemsize
            place = tuple(n // size for n in (entry.offset, *entry.strides)) if entry.nbytes else ()
            views[entry.member, entry.shape, place, entry.conjugate, entry.negative] = index
        return views

    def read(self, index: int, framework: Framework | None) -> Any:
        """An entry's values, in the library that it was saved from unless one is named."""
        entry = self._reader.entry(index)
        block = self._reader.values(index, None, quiet_report())
        return backends.dense_over(block, entry, entry.shape, framework or entry.kind)

    def storage(self, identifier: tuple[Any, ...]) -> Any:
        return backends.of("torch", "files").Storages(self._reader, "cpu").resolve(identifier)


def _storage(identifier: Any) -> Any:
    return (
        identifier[1] if identifier[0] == "module" else _Storage("a storage", _UNREAD, identifier)
    )


def attributes_of(node: Any) -> dict[Any, Any]:
    """The attributes of a placeholder or a namespace, from a state of any usual shape."""
    state = node.state if isinstance(node, Placeholder) else getattr(node, "__dict__", None)
    parts = state if type(state) is tuple else (state,)
    return {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}


def children_of(node: Any) -> Iterator[tuple[Any, Any]]:
    """Each key, index or attribute of `node`, with its value. A module's are its `state_dict`'s."""
    items = node
    if isinstance(node, Placeholder):
        items = node.args if node.contents is None and node.state is None else node.contents
    if isinstance(items, dict):
        yield from items.items()
    elif isinstance(items, list | tuple | deque):
        yield from enumerate(items)
    if isinstance(node, type):
        return
    attributes = attributes_of(node)
    for table in _MODULE_TABLES:
        if isinstance(attributes.get(table), dict):
            yield from attributes[table].items()
    yield from attributes.items()


def _steps(node: Any, path: str) -> Iterator[tuple[Any, str]]:
    """The children that `path` may lead through, each with the rest of the path."""
    spellings = dict.fromkeys((f"{path}.", unquote(f"{path}.")))
    for key, child in children_of(node):
        if type(key) in (str, int) and (type(key) is str or key.bit_length() < 1000):
            start = f"{key}."
            yield from ((child, s[len(start) : -1]) for s in spellings if s.startswith(start))
    modules = attributes_of(node).get("_modules") if isinstance(node, Placeholder) else None
    if isinstance(modules, dict):
        yield from ((modules[name], path) for name in _MODULE_WRAPPERS if name in modules)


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
            return self._contents.read(index, self._framework)
        if node.name.startswith(f"{rebuilders.MODULE}.array_"):
            return self._rebuilt(node)
        if node.name == "torch.Size" and node.args and self._framework == "numpy":
            return self.copy(node.args[0])
        if self._framework != "numpy" and (data := self._torch_data(node)) is not node:
            return data
        if isinstance(node.contents, dict | list):
            return self._filled(node, type(node.contents)(), node.contents)
        if attributes := attributes_of(node):
            return self._filled(node, {}, attributes)
        return node if node.contents is None else node.contents

    def _torch_data(self, node: Placeholder) -> Any:
        if isinstance(node, _Storage):
            return self._contents.storage(self.copy(node.args))
        if node.name in _WRAPPERS and node.args:
            return self.copy(node.args[0])
        module, _, word = node.name.rpartition(".")
        is_data = node.name.startswith(_TORCH_DATA) and trust.rule_for(module, word)
        return self._rebuilt(node) if is_data else node

    def _rebuilt(self, node: Placeholder) -> Any:
        """Makes the call that was put off, through the gate."""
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


def value_at(reader: Reader, path: str, framework: Framework = "numpy") -> Any:
    """The plain data at a dotted path; `KeyError` if there is none. The empty path is the root."""
    contents = Contents(reader)
    try:
        node = contents.find(path)
    except KeyError:
        # Some tensors' names are not their paths, as those of an optimizer's state.
        node = Stored(reader.names()[path])
    return contents.realize(node, framework)
