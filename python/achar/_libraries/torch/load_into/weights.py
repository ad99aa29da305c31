"""Finds the `state_dict` entries in a file of any format, without running any of its code.

Dense tensors come from the tensor table. The rest (quantized and sparse tensors, extra state, the
versions of modules) come from the file's pickles, read as trees of placeholders.
"""

from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import torch

from achar._arrays.backends import read_entry
from achar._errors import CorruptError, LoadError, UntrustedError
from achar._io.progress import quiet_report
from achar._libraries.torch.arrays import torch_dtype
from achar._libraries.torch.internals import modules, packing
from achar._libraries.torch.load_into import pickled
from achar._libraries.torch.load_into.filling import Deferred, Form, form_of
from achar._load.inert_tree import Contents, Stored, children_of, saved_attributes
from achar._native.archive import Reader, tensor_call, unescape
from achar._objects.placeholder import Placeholder
from achar._trust.trust import is_rich_data, rule_for

_LONGEST_NAME = 1024


class Weights:
    """Lists a file's entries by their full names. `wanted` has the keys of the module to fill."""

    def __init__(self, reader: Reader, wanted: Collection[str]) -> None:
        self._reader = reader
        self._last_steps = {_last_step(key) for key in wanted}
        self.entries = {
            unescape(name) if reader.escapes_names else name: self._dense(index)
            for name, index in reader.names().items()
        }
        self.metadata: dict[str, dict[str, Any]] = {}
        """torch's `_metadata` for each module, by its full name."""
        self._modules: dict[str, set[str]] = {}
        """By the prefix of each outermost module, the full names in its `state_dict`."""
        self.roots: list[str] = []
        """The prefix of each module or `state_dict` that has `_metadata`."""
        self._composite: set[str] = set()
        if (stream := reader.module_data()) is not None:
            self._add_module_data(Contents(reader, stream))
        if reader.pickle_kind:
            # If the gate refuses the pickle, the tensor table still has the dense weights.
            with suppress(UntrustedError):
                self._add_tree(Contents(reader))
        for name in [name for name in self.entries if self._is_a_part(name)]:
            del self.entries[name]

    def non_state_names(self, prefix: str) -> set[str]:
        """Return the names under `prefix` that a `state_dict` would omit, such as a cache's."""
        names = [name for name in self.entries if name.startswith(prefix)]
        if owners := [start for start in self._modules if prefix.startswith(start)]:
            return set(names) - self._modules[max(owners, key=len)]
        if not self._reader.pickle_kind and self._is_nested_file(prefix[:-1]):
            # stable-baselines3 keeps policy.optimizer.pth beside policy.pth.
            steps = {name[len(prefix) :].partition(".")[0] for name in names}
            others = tuple(f"{prefix}{s}." for s in steps if self._is_nested_file(prefix + s))
            return {name for name in names if name.startswith(others)}
        # A submodule that is also saved outside its parent has other names for the same tensors.
        keys = set().union(*self._modules.values())
        inside = {e.source for n, e in self.entries.items() if n.startswith(tuple(self._modules))}
        non_state = inside - {self.entries[key].source for key in keys & self.entries.keys()}
        return {
            name
            for name in names
            if self.entries[name].source in non_state or self._is_gradient(name)
        }

    def _is_nested_file(self, name: str) -> bool:
        return self._reader.attachment(name) is not None

    def _is_gradient(self, name: str) -> bool:
        """Tell whether it names an entry's gradient, or a part of a sparse one."""
        owner, dot, _ = f"{name}.".rpartition(".grad.")
        return bool(dot) and owner in self.entries

    def verify(self, entries: Iterable[Deferred]) -> None:
        """Raise whatever reading these values would."""
        dense = []
        for entry in {entry.source: entry for entry in entries}.values():
            if entry.stored is None:
                entry.read()
            else:
                torch_dtype(self._reader.entry(entry.stored.index))
                dense.append(entry.stored.index)
        self._reader.check(tuple(dense), quiet_report())

    def _dense(self, index: int) -> Deferred:
        entry = self._reader.entry(index)
        # A quantized entry is useless without its scale, so give it a form that matches nothing.
        kind = entry.dtype if entry.dtype.startswith("q") else ""
        read = partial(read_entry, self._reader, index, "torch")
        return Deferred(Form(entry.shape, kind), read, index, Stored(index))

    def _add_module_data(self, contents: Contents) -> None:
        try:
            for name, data in contents.root.items():
                prefix = f"{name}." if name else ""
                self._modules[prefix] = keys = {prefix + key for key in data["keys"]}
                self._add_metadata(prefix, data["metadata"])
                for key, node in data["entries"].items():
                    self._add(prefix + key, contents, node)
                for key in keys - self.entries.keys():
                    if _last_step(key) == modules.EXTRA_STATE:
                        self.entries[key] = Deferred(None, partial(_refuse_object, key), key)
        except (AttributeError, LookupError, TypeError) as error:
            raise CorruptError(f"{self._reader.label} describes its modules wrongly") from error

    def _add_tree(self, contents: Contents) -> None:
        pending, seen = deque([("", contents.root)]), {id(contents.root)}
        while pending:
            prefix, node = pending.popleft()
            if prefix in self._modules:
                continue
            if isinstance(node, dict):
                self._add_metadata(prefix, saved_attributes(node).get(modules.METADATA))
            elif self._reader.pickle_kind == "storages" and pickled.is_module(node):
                self._add_pickled_module(prefix, contents, node)
                continue
            for key, child in children_of(node):
                if type(key) is not str and not _is_branch(child):
                    continue
                name = f"{prefix}{key}" if type(key) in (str, int) else None
                if name is None or len(name) > _LONGEST_NAME or _is_dense(contents, child):
                    continue
                if type(key) is str and self._is_entry(node, name, child):
                    self._add(name, contents, child)
                elif _is_branch(child) and id(child) not in seen:
                    seen.add(id(child))
                    pending.append((f"{name}.", child))

    def _is_entry(self, parent: Any, name: str, node: Any) -> bool:
        """Tell whether a value other than a dense tensor is one entry, or a container of them."""
        if type(node) is Placeholder and tensor_call(node.name):
            return True
        word = _last_step(name)
        if not isinstance(parent, dict) or word not in self._last_steps:
            return False
        is_container = isinstance(node, dict | list) or bool(saved_attributes(node))
        return word == modules.EXTRA_STATE or _is_packed(node) or not is_container

    def _add_pickled_module(self, prefix: str, contents: Contents, module: Any) -> None:
        state = {prefix + key: node for key, node in pickled.state_dict(module)}
        self._modules[prefix] = set(state)
        for name, node in state.items():
            if (index := contents.index_of(node)) is not None:
                self.entries[name] = self._dense(index)
            elif node is not None:
                self._add(name, contents, node)

    def _add_metadata(self, prefix: str, metadata: Any) -> None:
        if not isinstance(metadata, dict):
            return
        self.roots.append(prefix)
        for name, data in metadata.items():
            if type(name) is str and isinstance(data, dict):
                # Drop flags: `assign_to_params_buffers` would replace an optimizer's parameters.
                plain = {key: value for key, value in data.items() if type(value) in (int, str)}
                self.metadata[(prefix + name).removesuffix(".")] = plain

    def _add(self, name: str, contents: Contents, node: Any) -> None:
        self._composite.add(name)
        if _is_packed(node) and _last_step(name) != modules.EXTRA_STATE:
            read = partial(_unbuilt, contents, node)
        elif _holds_object(node):
            self.entries[name] = Deferred(None, partial(_refuse_object, name), name)
            return
        else:
            read = partial(contents.realize, node, None)
        value = read() if _last_step(name) in self._last_steps else None
        if not (isinstance(value, torch.Tensor) and value.is_meta):
            self.entries[name] = Deferred(form_of(value), read, name)

    def _is_a_part(self, name: str) -> bool:
        return bool(self._composite) and any(
            name[:end] in self._composite for end, letter in enumerate(name) if letter == "."
        )


def _last_step(name: str) -> str:
    return name.rpartition(".")[2]


def _is_branch(node: Any) -> bool:
    return isinstance(node, dict | list | tuple | Placeholder) or bool(saved_attributes(node))


def _is_dense(contents: Contents, node: Any) -> bool:
    return isinstance(node, Placeholder) and contents.index_of(node) is not None


def _is_packed(node: Any) -> bool:
    return type(node) is Placeholder and node.name == packing.PICKLED_NAME


def _unbuilt(contents: Contents, root: Any) -> Any:
    # A real state has a few dozen nodes; a file's could be a cycle.
    budget = iter(range(1000))

    def copy(node: Any, depth: int) -> Any:
        if depth > 16 or next(budget, None) is None:
            raise CorruptError("a packed weight has a malformed state")
        if _is_packed(node):
            return packing.Unbuilt(copy(node.state, depth + 1))
        if type(node) in (list, tuple):
            return type(node)(copy(item, depth + 1) for item in node)
        return contents.realize(node, None) if isinstance(node, Placeholder) else node

    return copy(root, 0)


def _holds_object(root: Any) -> bool:
    """Tell whether it contains an object that only the file's code can rebuild."""
    pending, seen = [root], set()
    while pending:
        node = pending.pop()
        if isinstance(node, Placeholder):
            module, _, word = node.name.rpartition(".")
            is_rich = is_rich_data(node.name) or word.startswith(("frame_", "sparse_make"))
            if not isinstance(node, Stored) and (is_rich or not rule_for(module, word)):
                return True
        elif id(node) not in seen:
            seen.add(id(node))
            pending += (child for _, child in children_of(node) if _is_branch(child))
    return False


def _refuse_object(name: str) -> NoReturn:
    raise LoadError(
        f"{name!r} holds an object that only the file's code can rebuild, so the module is "
        "unchanged. Leave it out with exclude=, or use achar.load with trust=."
    )
