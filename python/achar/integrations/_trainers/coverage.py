"""Builds a baseline of the state that a trainer's own checkpoint leaves out."""

import copy
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch

from achar._io import ranks
from achar._objects.functions import bytecode
from achar._run import scopes
from achar._state import kinds
from achar._state.baseline import ROOT, Baseline, Node, Root
from achar._state.classify import is_users
from achar._state.frames import is_notebook, module_name
from achar._state.kinds import CONTENTS, Key, Kind, Parts
from achar.integrations._trainers.hooks import base_names

# The trainer restores these classes itself, or they cannot affect a result.
_TRAINERS_OWN = frozenset(
    {"LRScheduler", "GradScaler", "Accelerator", "PreTrainedTokenizerBase", "ProcessorMixin"}
)


class Subject(NamedTuple):
    """Describes one trainer's objects to `Coverage`."""

    roots: Callable[[], Mapping[str, Any]]
    """The objects to cover, by names that are stable across restarts."""
    weights: Callable[[], Mapping[str, Any]]
    """The tensors that the trainer saves itself, and restores on this rank."""
    optimizers: Callable[[], Iterable[Any]]
    kind_of: Callable[[Any], Kind | None]
    """The kind of one of the library's objects; `None` leaves it to the general rules."""
    transient: Collection[str] = ()
    """The library's own bookkeeping attributes on the user's objects, which are not saved."""


class Attributes(Kind):
    """An object of which only some attributes are state."""

    holds_state = True

    def __init__(self, is_covered: Callable[[str], bool], is_fixed: bool = False) -> None:
        """With `is_fixed`, it is an error if a restart sets up an attribute differently."""
        self._is_covered, self.has_state_dict = is_covered, is_fixed

    def parts(self, obj: Any) -> Parts:
        return {name: value for name, value in vars(obj).items() if self._is_covered(name)}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        vars(obj).update(changed)


_OPTIMIZER = Attributes(
    lambda name: (
        name not in ("state", "param_groups", "defaults", "step", "_opt_called")
        and not name.startswith(("_optimizer_", "_zero_grad_"))
    )
)


class _Weight(Kind):
    """A tensor whose values the trainer saves. Only `requires_grad` and `grad` are ours."""

    holds_state = True
    keeps_gradient = False

    def parts(self, obj: Any) -> Parts:
        gradient = obj.grad if obj.is_leaf else None
        # A gradient that is a view of a DDP bucket outlives its step.
        is_kept = self.keeps_gradient or getattr(gradient, "_base", None) is not None
        return {"requires_grad": obj.requires_grad, "grad": gradient if is_kept else None}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        for name, value in changed.items():
            setattr(obj, str(name), value)


class _Global(kinds.Variables):
    """One global variable. Its object is the pair of the module's namespace and the name."""

    def parts(self, obj: Any) -> Parts:
        namespace, name = obj
        return {name: namespace[name]} if name in namespace else {}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        obj[0].update(changed)


class Coverage:
    """Covers the subject's roots, and the globals used by the user's code reachable from them.

    A first baseline is taken before the trainer loads anything. It is the outer baseline of a
    second one, taken when training starts. What differs between the two is always stored, since the
    trainer's start-up hooks see different state after a restart.
    """

    def __init__(self, subject: Subject, exclude: Collection[str]) -> None:
        self._subject, self._exclude = subject, exclude
        self.omitted: set[str] = set()
        self.words: set[str] = set()
        """The names that the covered code uses."""
        self.weight = _Weight()
        self._weights: dict[int, Any] = {}
        self._storages: set[int] = set()
        self._globals: dict[str, Root] = {}
        self._modules = {
            id(namespace)
            for _, namespace, *_ in scopes.Coverage(None, ()).modules((), sys._getframe())
        }
        self._renewed: dict[str, tuple[list[str], list[Node]]] = {}
        self.baseline = self._new_baseline(None)
        self.add(subject.roots())

    def start(self, made: Mapping[str, Any]) -> None:
        # The trainer creates these from the set-up alone, so their data need not be stored.
        self.add(made)
        self.baseline = self._new_baseline(self.baseline)
        self.add({**self._subject.roots(), **made})

    def renew(self, stage: str, objects: Mapping[str, Any]) -> None:
        """Cover a stage's new objects in place of its old ones, which a restart will not create."""
        baseline = self.baseline
        keys, nodes = self._renewed.get(stage, ((), ()))
        baseline.release([node for node in nodes if baseline.node_of(node.obj) is node])
        roots, known = baseline.nodes[ROOT].tokens, set(baseline)
        for key in keys:
            del roots[key]
        earlier = set(roots)
        self.add({f"new {name}": obj for name, obj in objects.items()})
        made = [node for node in baseline if node not in known]
        self._renewed[stage] = [str(key) for key in roots if key not in earlier], made

    def add(self, objects: Mapping[str, Any]) -> None:
        baseline = self.baseline
        self._weights = {id(each): each for each in self._subject.weights().values()}
        self._storages = set(filter(None, map(_storage_filled_by, self._weights.values())))
        roots: list[Root] = [
            (name, obj, kind, name)
            for name, obj in objects.items()
            if (kind := baseline.kind_of(obj))
        ]
        roots += scopes.library_roots()
        seen: set[int] = set()
        while roots:
            baseline.add(roots)
            functions = [
                node.obj
                for node in baseline
                if type(node.obj) is FunctionType and node.kind.holds_variables
                if id(node.obj) not in seen
            ]
            seen.update(map(id, functions))
            roots = [root for function in functions for root in self._globals_of(function)]
        baseline.seal()

    def _globals_of(self, function: FunctionType) -> Iterator[Root]:
        code = function.__code__
        words = sorted({word for part in bytecode.nested(code) for word in part.co_names})
        self.words.update(words)
        pending = [(function.__globals__, list(bytecode.global_names(code)))]
        visited = set()
        for namespace, names in pending:
            if id(namespace) not in self._modules and not is_notebook(namespace):
                continue
            module = module_name(namespace)
            for name in names:
                value, key = namespace.get(name), f"{module}.{name}"
                if not isinstance(value, ModuleType):
                    root = key, (namespace, name), _Global(), module.removeprefix("__main__")
                    yield self._globals.setdefault(key, root)
                elif id(vars(value)) in self._modules and value not in visited:
                    visited.add(value)
                    pending.append((vars(value), [word for word in words if word in vars(value)]))

    def _new_baseline(self, first: Baseline | None) -> Baseline:
        baseline = Baseline(self._is_excluded, first)
        general = baseline.kind_of
        baseline.kind_of = lambda obj: (kind := general(obj)) and self._kind_of(obj, kind, first)
        return baseline

    def _kind_of(self, obj: Any, general: Kind, first: Baseline | None) -> Kind:
        cls = type(obj)
        # `spectral_norm` keeps a plain alias of a weight, and writing it would undo the load.
        if id(obj) in self._weights or _storage_of(obj) in self._storages:
            return self.weight
        if cls.__module__ == "builtins" or issubclass(cls, type):
            return general
        if issubclass(cls, torch.optim.Optimizer):
            return _OPTIMIZER if is_users(cls.__module__) else kinds.LEFT_ALONE
        if kind := self._subject.kind_of(obj):
            return kind
        if not _TRAINERS_OWN.isdisjoint(base_names(obj)):
            return kinds.LEFT_ALONE
        if issubclass(cls, torch.nn.Module) and (not first or first.node_of(obj)):
            # Frozen tensors of the set-up, such as those under an adapter, are only hashed.
            general = copy.copy(general)
            vars(general)["weights"] = lambda module: {}
        return general

    def _is_excluded(self, node: Node, key: Key) -> bool:
        if key in self._subject.transient:
            return True
        if not (self._exclude or self.omitted) or key == CONTENTS:
            return False
        name = node.name_of(key)
        return name in self.omitted or any(fnmatchcase(name, each) for each in self._exclude)


def _storage_of(obj: Any) -> int | None:
    is_dense = type(obj) in (torch.Tensor, torch.nn.Parameter) and obj.layout is torch.strided
    return obj.untyped_storage().data_ptr() if is_dense else None


def _storage_filled_by(weight: Any) -> int | None:
    address = _storage_of(weight)
    return address if address and weight.nbytes == weight.untyped_storage().nbytes() else None


def named(callbacks: Iterable[Any]) -> dict[str, Any]:
    """Name callbacks by class, so that adding or removing one does not rename the others."""
    found: dict[str, Any] = {}
    for callback in callbacks:
        name = type(callback).__name__
        while name in found:
            name += "'"
        found[name] = callback
    return found


def stored_weights(model: Any) -> dict[str, Any]:
    """Return the tensors that a saved `state_dict` restores. It has only rank 0's buffers."""
    tensors = dict(model.named_parameters())
    if not ranks.rank_and_size()[0]:
        for prefix, module in model.named_modules():
            for name, buffer in module.named_buffers(recurse=False):
                if name not in module._non_persistent_buffers_set:
                    tensors[f"{prefix}.{name}".lstrip(".")] = buffer
    return {name: each for name, each in tensors.items() if not torch.nn.parameter.is_lazy(each)}
