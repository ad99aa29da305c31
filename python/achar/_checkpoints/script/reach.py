"""Finds the part of a baseline that a saved object's code can reach."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

from achar._checkpoints.script.captures import held_by, is_users_function, table_behind
from achar._checkpoints.script.variables import Globals, is_users_class
from achar._objects.attributes import instance_dict
from achar._objects.classes import declarations
from achar._objects.functions.marshalling import facts_of
from achar._state.baseline import ROOT, Baseline, Node, is_large, linked
from achar._state.kinds import CONTENTS, LEFT_ALONE, Key


class Reach:
    """Follows the globals, closures and class attributes of the user's code.

    It enters only the baseline's objects. Any other is new, so the save has walked it.
    """

    def __init__(
        self,
        baseline: Baseline,
        script: dict[str, Any],
        left_out: Collection[int],
        ignored: set[str],
    ) -> None:
        """Skip the objects whose ids are `left_out`, and the script's new `ignored` variables."""
        self._baseline, self._left_out, self._ignored = baseline, left_out, ignored
        self._script = baseline.node_of(script)
        self._names = {id(value): name for name, value in list(script.items())}
        self._parents = _parents_in(baseline)
        self._variables: defaultdict[Node, set[Key]] = defaultdict(set)
        self._seen: dict[int, Any] = {}
        self._held: list[Any] = []
        self._nodes: dict[int, Node] = {}
        self.named: set[int] = set()
        """The nodes that the code finds by name. It holds the others, so copies could serve."""
        self.lacking: set[str] = set()
        """The variables that the code names, and a restart has yet to bind when it resumes."""

    def follow(self, definitions: Iterable[Any], taken_back: Collection[int]) -> None:
        """Start from the callables that a save has met, but hold no object that is `taken_back`."""
        self._enter([found for each in definitions for found in self._named_by(each)])
        self.named = {*self._nodes, *(scope.index for scope in self._variables)}
        while self._held:
            obj = self._held.pop()
            kind = self._baseline.kind_of(obj)
            if id(obj) in taken_back or not kind or not kind.holds_state or kind.holds_variables:
                continue
            if self._baseline.node_of(obj):
                self._enter([obj])
            elif self._script and id(obj) in self._names and id(obj) not in self._left_out:
                # The baseline lacks it, so a resume binds its variable to the saved object.
                name = self._names.pop(id(obj))
                if name not in self._ignored and not is_large(kind.parts(obj).get(CONTENTS)):
                    self._variables[self._script].add(name)

    def baseline(self) -> Baseline:
        """Return a baseline of the reached nodes alone. They still record what has changed."""
        nodes = {node.index: node for node in self._baseline if node.index in self._nodes}
        for scope, names in self._variables.items():
            tokens = {key: token for key, token in scope.tokens.items() if key in names}
            nodes[scope.index] = replace(scope, kind=Globals(names), tokens=tokens)
        # A restart finds each node along the path that led to it when the run began.
        ways = {ROOT: replace(self._baseline.nodes[ROOT], tokens={})}
        for index in nodes:
            while index != ROOT:
                holder, key = self._parents[index]
                index = holder.index
                if index not in nodes and index not in ways:
                    ways[index] = replace(holder, obj=None, kind=LEFT_ALONE, tokens={})
                tokens = (nodes.get(index) or ways[index]).tokens
                tokens[key] = holder.tokens[key]
        return self._baseline.with_nodes(nodes.values(), ways.values())

    def _enter(self, pending: list[Any]) -> None:
        while pending:
            if id(obj := pending.pop()) in self._seen or id(obj) in self._left_out:
                continue
            self._seen[id(obj)] = obj
            if (node := self._baseline.node_of(obj)) and type(node.kind) is not Globals:
                self._nodes[node.index] = node
                pending += self._baseline.parts_of(node).values()
                pending.append(table_behind(obj))
            pending += self._named_by(obj)

    def _named_by(self, obj: Any) -> Iterator[Any]:
        self._held += (held := held_by(obj))
        if is_users_function(obj):
            yield from self._globals_of(obj)
        elif is_users_class(obj):
            yield from (*obj.__bases__, type(obj), *declarations.methods_of(obj))
        for value in (obj, *held):
            if (node := self._baseline.node_of(value)) and node.kind.holds_variables:
                yield from self._if_variable(node)

    def _if_variable(self, node: Node) -> Iterator[Any]:
        """Reach a function or a class through its variable. One that has none is copied."""
        holder, key = self._parents[node.index]
        if holder.index == ROOT:
            yield node.obj
        elif type(holder.kind) is Globals and holder.obj.get(key) is node.obj:
            yield from self._variable(holder, str(key))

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
                if "getattr" in facts.names:
                    yield from filter(is_users_function, list(scope.obj.values()))

    def _variable(self, scope: Node, name: str) -> Iterator[Any]:
        if name not in scope.obj or id(scope.obj[name]) in self._left_out:
            return
        if name in scope.tokens or scope.name or name not in self._ignored:
            self._variables[scope].add(name)
        else:
            self.lacking.add(name)
        yield scope.obj[name]


def _parents_in(baseline: Baseline) -> dict[int, tuple[Node, Key]]:
    """Map each node to its holder and key on a shortest path from the root."""
    parents: dict[int, tuple[Node, Key]] = {}
    for holder in (pending := [baseline.nodes[ROOT]]):
        for key, token in holder.tokens.items():
            if (index := linked(token)) is not None and index not in parents:
                parents[index] = holder, key
                pending.append(baseline.nodes[index])
    return parents
