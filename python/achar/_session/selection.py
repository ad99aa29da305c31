"""Finds the steps of a session's pickle that some of its variables need.

The pickle is first read as terms, which runs nothing. The load then runs it in its own order and
skips the other steps, so what the variables share, and their cycles, come out as in a whole load.
"""

from collections.abc import Callable, Iterable
from typing import Any

from achar._errors import CorruptError
from achar._load.inert_tree import Stored
from achar._native.archive import Reader
from achar._state.in_place import terms
from achar._state.in_place.terms import Symbol, Term
from achar._state.kinds import SIMPLE
from achar._trust.host import Name


class Selection:
    """`wants` says whether to follow a function to one of the variables that it names."""

    def __init__(
        self, reader: Reader, stream: bytes, names: Iterable[str], wants: Callable[[str], bool]
    ) -> None:
        made: list[Symbol | Term] = []
        root = terms.read(stream, reader.label, list(map(Stored, range(len(reader)))), made)
        if type(root) is not dict:
            raise CorruptError(f"{reader.label} has no dict of variables")
        self._reached: dict[int, Any] = {}
        self._wants = wants
        self.variables: set[str] = set()
        """The variables that are to be bound because the selected functions name them."""
        self._reach(root.get(name) for name in names)
        if made and terms.maker_of(made[-1]) == "std_share_dicts":
            self._reach_sharing(made[-1])
        reached = self._reached.values()
        self.steps = [id(node) in self._reached or self._sets_a_state(node) for node in made]
        """For each import and call in the pickle, whether to make it."""
        self.tensors = sorted(node.index for node in reached if type(node) is Stored)
        self.names: list[Name] = [(n.module, n.qualname) for n in reached if type(n) is Symbol]

    def _reach(self, roots: Iterable[Any]) -> None:
        pending = list(roots)
        while pending:
            if id(node := pending.pop()) in self._reached:
                continue
            self._reached[id(node)] = node
            parts = terms.parts_of(node)
            if terms.maker_of(node) == "session_variable" and node.args:
                if type(name := node.args[0]) is str and self._wants(name):
                    self.variables.add(name)
                else:
                    parts = (node.maker,)
            pending += (part for part in parts if type(part) not in SIMPLE)

    def _reach_sharing(self, call: Any) -> None:
        """Keep the call that joins instances' dicts, for those groups that have a member here."""
        for group in terms.parts_of(call.args[0] if call.args else None):
            members = terms.parts_of(group[0] if type(group) is tuple and group else None)
            if any(id(member) in self._reached for member in members):
                self._reached[id(call)] = call
                self._reach([call.maker, group])

    def _sets_a_state(self, node: Symbol | Term) -> bool:
        """Whether this is the call of a needed object's setter, whose result nothing holds."""
        if type(node) is not Term or len(node.args) != 2 or type(obj := node.args[0]) is not Term:
            return False
        return id(obj) in self._reached and obj.setter is node.maker and obj.state is node.args[1]
