"""Records what `load_into` needs to know about each top-level module, besides dense tensors.

Each module's record has `keys`, its `state_dict` names; `metadata`, torch's `_metadata`; and
`entries`, the values that are data but not dense tensors. None of it needs trust to load.
"""

from collections import OrderedDict
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from achar._libraries.torch.internals import modules as internals
from achar._libraries.torch.reducers import blank, layouts
from achar._libraries.torch.reducers.packed import packed_states
from achar._native.walk import Recipe, Walker
from achar._objects.walk.session import ArchiveSession, Session

_ATOMS = (type(None), bool, int, float, complex, str, bytes, bytearray)
_TORCH_ATOMS = (torch.dtype, torch.device, torch.Size, torch.qscheme)


class _NotData(Exception):
    """The value holds something that only code can rebuild."""


def note(module: Module, session: Session, state: dict[str, Any] | None = None) -> None:
    """Record a module. `state` is its own `state_dict` entries, if not just its tensors."""
    if isinstance(session, ArchiveSession):
        table = session.scratch.get(__name__, lambda: _ModuleTable(session))
        table.modules[id(module)] = (module, state)


def note_program(program: Any, session: Session) -> None:
    """Records an exported program, which has a `state_dict` and no modules."""

    def finish(walker: Walker) -> None:
        if (name := walker.name_of(program)) is not None:
            data[name] = {"keys": list(program.state_dict), "metadata": {}, "entries": {}}

    if isinstance(session, ArchiveSession):
        data = session.module_data
        session.after_walk.append(finish)


class _ModuleTable:
    def __init__(self, session: ArchiveSession) -> None:
        self.session = session
        session.after_walk.append(self.finish)
        self.modules: dict[int, tuple[Module, dict[str, Any] | None]] = {}

    def finish(self, walker: Walker) -> None:
        self.walker = walker
        modules = [module for module, _ in self.modules.values()]
        inner = {id(child) for module in modules for _, child in internals.children(module)}
        for module in modules:
            if id(module) not in inner and (name := walker.name_of(module)) is not None:
                self.session.module_data[name] = self._describe(module)

    def _describe(self, top: Module) -> dict[str, Any]:
        keys: list[str] = []
        metadata, entries = {}, {}
        for prefix, module in internals.descend(top):
            metadata[prefix[:-1]] = {"version": internals.version_of(module)}
            _, state = self.modules.get(id(module), (None, None))
            for key, value in (internals.own_tensors(module) if state is None else state).items():
                keys.append(prefix + key)
                if not _is_stored_dense(value):
                    with suppress(_NotData, RecursionError):
                        entries[prefix + key] = self._as_data(value)
        return {"keys": keys, "metadata": metadata, "entries": entries}

    @cached_property
    def _written_terms(self) -> dict[int, Any]:
        """Map a tensor's id to the term that the walk wrote for it. Reusing that adds no bytes."""
        reduced = layouts.reduced_data(self.session)
        views = {id(view.owner): view for view in self.walker.views()}
        return views | {key: answer for key, (_, answer) in reduced.items()}

    def _as_data(self, value: Any) -> Any:
        cls = type(value)
        if cls in _ATOMS or cls in _TORCH_ATOMS or isinstance(value, np.number | np.bool_):
            return value
        if cls in (list, tuple, set, frozenset):
            return cls(map(self._as_data, value))
        if cls in (dict, OrderedDict):
            return cls((self._as_data(key), self._as_data(item)) for key, item in value.items())
        if cls is torch.ScriptObject and id(value) in (states := packed_states(self.session)):
            return Recipe(*blank(cls), self._as_data(states[id(value)][1]))
        if id(value) in self._written_terms:
            return self._written_terms[id(value)]
        raise _NotData


def _is_stored_dense(value: object) -> bool:
    """Whether the archive stores this value as a dense tensor under its own name."""
    if not isinstance(value, Tensor):
        return False
    dense = value.layout is torch.strided and not value.is_nested and not value.is_quantized
    return dense or value.is_mkldnn
