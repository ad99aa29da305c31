"""Reimplements `load_state_dict` for keys without `module.`, reading each value on demand."""

import copy
from collections import UserDict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from achar._arrays import filling
from achar._errors import LoadError
from achar._libraries.torch.arrays import copy_into
from achar._libraries.torch.internals import modules, packing, tensors
from achar._libraries.torch.reducers.layouts import dense_view
from achar._load.inert_tree import Stored
from achar._native.archive import Reader
from achar._objects.attributes import definer


class Deferred(NamedTuple):
    """A `state_dict` value that takes no memory until it is read."""

    form: Any
    """The result of `form_of`."""
    read: Callable[[], Any]
    source: object
    """Identifies the tensor, so tied names have the same value. For a live one, its `id`."""
    stored: Stored | None = None
    """The file's entry, if the value is a dense tensor."""


class Form(NamedTuple):
    """The shape and kind, which must be equal for one tensor to be copied into another."""

    shape: tuple[int, ...]
    kind: str = ""

    def __repr__(self) -> str:
        return f"{self.kind} {self.shape}".strip()


def form_of(value: Any) -> Form | tuple[Any, ...] | None:
    """Return the form of a tensor, or of a packed weight's tuple. `None` matches any form."""
    if packing.is_packed(value):
        return packing.form_of(value)
    if type(value) is tuple:
        return tuple(map(form_of, value))
    if not isinstance(value, Tensor) or is_lazy(value) or value.is_nested:
        return None
    if value.is_quantized:
        return Form(tuple(value.shape), "quantized")
    is_dense = value.layout is torch.strided or value.is_mkldnn
    return Form(tuple(value.shape), "" if is_dense else "sparse")


def _unwrapped(root: Module) -> Iterator[tuple[str, Module]]:
    """Yield each module with its prefix, skipping wrappers that have no tensors of their own."""
    for prefix, module in modules.descend(root):
        if not modules.wrapped_name(type(module)) or modules.own_tensors(module):
            yield prefix, module


def expected_state(root: Module) -> dict[str, Deferred]:
    """Return the live `state_dict`. Packed weights are unpacked for one module at a time."""
    expected = {}
    for prefix, module in _unwrapped(root):
        held = modules.own_tensors(module)
        if modules.is_sharded(type(module)) or any(map(tensors.is_shard, map(type, held.values()))):
            raise LoadError(
                f"{prefix[:-1] or 'the module'} is sharded across ranks. Fill it before it is "
                "sharded, or with torch.distributed.checkpoint and achar.integrations.dcp.Reader."
            )
        state = modules.own_state(module) if modules.has_own_state(type(module)) else held
        for key, value in state.items():
            if value is held.get(key) is not None:
                entry = Deferred(form_of(value), partial(held.get, key), id(value))
            else:
                form = None if key == modules.EXTRA_STATE else form_of(value)
                entry = Deferred(form, partial(_own_entry, module, key), prefix + key)
            expected[prefix + key] = entry
    return expected


def _own_entry(module: Module, key: str) -> Any:
    return modules.own_state(module)[key]


def current_metadata(root: Module, complete: Callable[[str], bool]) -> dict[str, Any]:
    """Return a `_metadata` with the current version of each module for which `complete(prefix)`."""
    return {
        prefix[:-1]: {"version": modules.version_of(module)}
        for prefix, module in _unwrapped(root)
        if complete(prefix)
    }


class _State(UserDict[str, Any]):
    """A `state_dict` that reads a value on every access, and caches none."""

    def __init__(self, entries: dict[str, Deferred], read: Callable[[str, Deferred], Any]) -> None:
        self.data, self._read = dict(entries), read

    def __getitem__(self, key: str) -> Any:
        value = self.data[key]
        return self._read(key, value) if type(value) is Deferred else value


def _load_one(module: Module, state: _State, prefix: str, metadata: dict[str, Any]) -> list[str]:
    errors: list[str] = []
    local = dict(metadata.get(prefix[:-1], {}))
    module._load_from_state_dict(state, prefix, local, False, [], [], errors)
    return errors


def _has_default_loading(module: Module) -> bool:
    is_inherited = definer(type(module), "_load_from_state_dict") is Module
    return is_inherited and not module._load_state_dict_pre_hooks


def _only_copies(module: Module) -> bool:
    return _has_default_loading(module) and definer(type(module), "set_extra_state") is Module


def load(
    root: Module, reader: Reader, entries: dict[str, Deferred], metadata: Any, result: Any
) -> None:
    """Pass `entries`, which have been verified, to each module's own loading method and hooks.

    Where that method would only copy a tensor, the tensor is read straight into its place.
    """
    held = {prefix + key: t for prefix, m in _unwrapped(root) for key, t in _held(m).items()}

    def read(key: str, entry: Deferred) -> Any:
        value, target = entry.read(), held.get(key)
        if isinstance(value, Tensor) and target is not None and not is_lazy(target):
            value = _in_layout_of(target, value)
        return value

    state = _State(entries, read)
    pending: dict[int, tuple[int, Tensor]] = {}

    def flush() -> None:
        """Apply the pending writes before a module's own code runs, since it may read them."""
        _read_into(reader, list(pending.values()))
        pending.clear()

    def defer(key: str, tensor: Tensor) -> bool:
        entry: Any = state.data.get(key)
        is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and dense_view(tensor)
        is_dense = type(entry) is Deferred and entry.stored is not None
        if not (is_plain and is_dense and entry.form == form_of(tensor)):
            return key not in state.data
        pending[id(tensor)] = entry.stored.index, tensor
        return True

    def fill(module: Module, prefix: str) -> None:
        own = modules.own_tensors(module)
        if _only_copies(module) and all(defer(prefix + key, tensor) for key, tensor in own.items()):
            return
        flush()
        if errors := _load_one(module, state, prefix, metadata):
            raise LoadError(f"the module is only partly filled: {' '.join(errors)}")

    def visit(module: Module, prefix: str) -> None:
        wrapped = modules.wrapped_name(type(module))
        # Skip a wrapper without tensors: its load hook may add `module.` to the keys again.
        if not wrapped or modules.own_tensors(module):
            fill(module, prefix)
        for name, child in modules.children(module):
            visit(child, prefix if name == wrapped else f"{prefix}{name}.")
        for hook in module._load_state_dict_post_hooks.values():
            flush()
            hook(module, result)

    visit(root, "")
    flush()


def _read_into(reader: Reader, targets: list[tuple[int, Tensor]]) -> None:
    for at in filling.fill(reader, [(index, dense_view(tensor)) for index, tensor in targets]):
        index, tensor = targets[at]
        with torch.inference_mode(tensor.is_inference()):
            for place, values in filling.pieces_of(reader, index, library="torch"):
                copy_into(tensor.detach()[place], values)


def _held(module: Module) -> dict[str, Tensor]:
    """Return the module's own parameters and buffers, non-persistent ones included."""
    pairs = (*module._parameters.items(), *module._buffers.items())
    return {name: tensor for name, tensor in pairs if tensor is not None}


def _in_layout_of(target: Tensor, value: Tensor) -> Tensor:
    if target.is_mkldnn and not value.is_mkldnn:
        return value.to(target.dtype).to_mkldnn()
    return value.to_dense() if value.is_mkldnn and not target.is_mkldnn else value


class DryRun(NamedTuple):
    """Describes how the modules' loading methods change a `state_dict`, as to upgrade it."""

    added: dict[str, Any]
    """The form of each entry that they add."""
    removed: set[str]
    resized: dict[str, Any]
    """The form that they give to each parameter and buffer."""


def dry_run(root: Module, entries: dict[str, Deferred], metadata: dict[str, Any]) -> DryRun:
    """Load meta tensors into a meta copy of the modules, and report what the loading changed."""

    def read(key: str, entry: Deferred) -> Any:
        is_dense = type(entry.form) is Form and not entry.form.kind
        return torch.empty(entry.form.shape, device="meta") if is_dense else entry.read()

    state = _State(entries, read)
    resized = {}
    for prefix, module in _unwrapped(_meta_copy(root)):
        if isinstance(module, torch.jit.ScriptModule) or _has_default_loading(module):
            continue
        # A method that needs real values fails here. Its changes up to that point still count.
        with suppress(Exception):
            _load_one(module, state, prefix, metadata)
            resized.update({prefix + key: form_of(t) for key, t in _held(module).items()})
    added = {key: form_of(v) for key, v in state.data.items() if type(v) is not Deferred}
    return DryRun(added, entries.keys() - state.data.keys(), resized)


def _meta_copy(module: Module) -> Module:
    if isinstance(module, torch.jit.ScriptModule):
        return module
    clone = object.__new__(type(module))
    vars(clone).update({name: _meta_value(value) for name, value in vars(module).items()})
    for name, tensor in _held(module).items():
        modules.replace_tensor(clone, name, _meta_value(tensor))
    clone._modules.update({name: _meta_copy(child) for name, child in modules.children(module)})
    for key, hook in module._load_state_dict_pre_hooks.items():
        function, with_module = getattr(hook, "hook", hook), getattr(hook, "with_module", False)
        if getattr(function, "__self__", None) is module:
            function = MethodType(function.__func__, clone)
        clone._load_state_dict_pre_hooks[key] = partial(function, *[clone] * with_module)
    vars(clone)["set_extra_state"] = lambda state: None
    return clone


def _meta_value(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return copy.copy(value) if isinstance(value, dict | list | set) else value
    if is_lazy(value):
        return type(value)(device="meta")
    meta = torch.empty(value.shape, device="meta")
    return torch.nn.Parameter(meta) if isinstance(value, torch.nn.Parameter) else meta


def materialize(root: Module, keys: set[str]) -> None:
    """Replace the meta tensors that have these names with empty CPU ones, keeping their ties."""
    places = [
        (module, prefix, name, tensor)
        for prefix, module in _unwrapped(root)
        for name, tensor in _held(module).items()
        if not is_lazy(tensor) and tensor.is_meta
    ]
    wanted = {id(tensor): tensor for _, prefix, name, tensor in places if prefix + name in keys}
    real = {key: _with_memory(tensor) for key, tensor in wanted.items()}
    for module, _, name, tensor in places:
        if id(tensor) in real:
            setattr(module, name, real[id(tensor)])


def _with_memory(meta: Tensor) -> Tensor:
    data = torch.empty_like(tensors.plain_alias(meta), device="cpu")
    real = tensors.leaf_of_class(type(meta), data, meta.requires_grad)
    vars(real).update(vars(meta))
    return real


def left_on_meta(root: Module, filled: Collection[str] | None = None) -> list[str]:
    """List the parameters, buffers and attributes on the meta device.

    With `filled`, list only those that are sure to stay there when these keys are loaded.
    """
    places = list(_unwrapped(root))
    tied = {
        id(tensor)
        for prefix, module in places
        for name, tensor in _held(module).items()
        if prefix + name in (filled or ())
    }
    has_hooks = any(module._load_state_dict_post_hooks for module in root.modules())
    left = []
    for prefix, module in places:
        held = _held(module)
        if filled is not None and (has_hooks or not _only_copies(module)):
            # The module's own code may compute the tensors that are not in its `state_dict`.
            values = modules.own_tensors(module)
        else:
            values = {**vars(module), **held}
        # weight_norm, spectral_norm and pruning compute an attribute before each forward.
        hooks = module._forward_pre_hooks.values()
        computed = [getattr(hook, key, None) for hook in hooks for key in ("name", "_tensor_name")]
        left += [
            prefix + name
            for name, value in values.items()
            if isinstance(value, Tensor) and not is_lazy(value) and value.is_meta
            if (id(value) not in tied if name in held else name not in computed)
        ]
    return left


def incompatible_keys(missing: list[str], unexpected: list[str]) -> Any:
    """Return the same named tuple as `load_state_dict`."""
    return torch.nn.modules.module._IncompatibleKeys(missing, unexpected)
