"""Finds the part of a baseline that a saved object's code can reach."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from achar._checkpoints.script.variables import Globals, is_users_class
from achar._objects.attributes import instance_dict
from achar._objects.classes import declarations
from achar._objects.functions import wrapping
from achar._objects.functions.marshalling import facts_of
from achar._state.baseline import ROOT, Baseline, Node, linked
from achar._state.classify import is_users
from achar._state.kinds import Key


class Reach:
    """Follows the globals, closures and class attributes of the user's code.

    It enters only the baseline's objects. Any other is new, so the save has walked it.
    """

    def __init__(self, baseline: Baseline, left_out: Collection[int], ignored: set[str]) -> None:
        """Skip the objects whose ids are `left_out`, and the script's new `ignored` variables."""
        self._baseline, self._left_out, self._ignored = baseline, left_out, ignored
        self._roots = {linked(token): key for key, token in baseline.nodes[ROOT].tokens.items()}
        self._scopes = [node for node in baseline if type(node.kind) is Globals]
        self._variables: defaultdict[Node, set[Key]] = defaultdict(set)
        self._holders = {
            index: (scope, str(name))
            for scope in self._scopes
            for name, token in scope.tokens.items()
            if (index := linked(token)) is not None
        }
        self._seen: dict[int, Any] = {}
        self.nodes: dict[int, Node] = {}
        self.lacks_variables = False
        """Whether the code names a variable that a restart has yet to bind when it resumes."""

    def follow(self, definitions: Iterable[Any]) -> None:
        """Start from the functions, classes and partials that a save has met."""
        pending = [found for each in definitions for found in self._captured_by(each)]
        while pending:
            if id(obj := pending.pop()) in self._seen or id(obj) in self._left_out:
                continue
            self._seen[id(obj)] = obj
            if (node := self._baseline.node_of(obj)) and type(node.kind) is not Globals:
                self.nodes[node.index] = node
                pending += self._baseline.parts_of(node).values()
            pending += self._captured_by(obj)

    def baseline(self) -> Baseline:
        """Return a baseline of the reached nodes alone. They still record what has changed."""
        nodes = {node.index: node for node in self._baseline if node.index in self.nodes}
        for scope, names in self._variables.items():
            tokens = {key: token for key, token in scope.tokens.items() if key in names}
            nodes[scope.index] = replace(scope, kind=Globals(names), tokens=tokens)
        root = self._baseline.nodes[ROOT]
        tokens = {key: token for key, token in root.tokens.items() if linked(token) in nodes}
        return self._baseline.with_nodes(replace(root, tokens=tokens), nodes.values())

    def _captured_by(self, obj: Any) -> Iterator[Any]:
        held: list[Any] = []
        if type(obj) is FunctionType and is_users(obj.__globals__.get("__name__")):
            yield from self._globals_of(obj)
            defaults = *(obj.__defaults__ or ()), *(obj.__kwdefaults__ or {}).values()
            held = [obj, *wrapping.closure_of(obj).values(), *defaults]
        elif is_users_class(obj):
            yield from (*obj.__bases__, type(obj), *declarations.methods_of(obj))
            held = [obj]
        elif type(obj) is partial:
            held = [obj, *obj.args, *obj.keywords.values()]
        for value in held:
            if node := self._baseline.node_of(value):
                yield from self._if_variable(node)

    def _if_variable(self, node: Node) -> Iterator[Any]:
        """Reach a captured object through a variable, by which a restart can find it again."""
        if node.index in self._holders:
            scope, name = self._holders[node.index]
            yield from self._variable(scope, name) if scope.obj.get(name) is node.obj else ()
        elif node.index in self._roots:
            yield node.obj

    def _globals_of(self, function: FunctionType) -> Iterator[Any]:
        facts, namespace = facts_of(function.__code__), function.__globals__
        if scope := self._baseline.node_of(namespace):
            self._variables.setdefault(scope, set())
            for name in facts.names:
                yield from self._variable(scope, name)
        # The code may read any of its attribute names from a module that it names or imports.
        modules = [namespace.get(name) for name in facts.names]
        modules += (sys.modules.get(name) for name in facts.attributes)
        for module in modules:
            if type(module) is ModuleType and (scope := self._baseline.node_of(vars(module))):
                members = [instance_dict(module).get(name) for name in facts.attributes]
                modules += (m for m in members if type(m) is ModuleType and m not in modules)
                for name in facts.attributes:
                    yield from self._variable(scope, name)

    def _variable(self, scope: Node, name: str) -> Iterator[Any]:
        if name not in scope.obj or id(scope.obj[name]) in self._left_out:
            return
        if name in scope.tokens or scope.name or name not in self._ignored:
            self._variables[scope].add(name)
        else:
            self.lacks_variables = True
        yield scope.obj[name]
