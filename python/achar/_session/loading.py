"""Implements `load_session`."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any, Unpack

from achar._errors import CorruptError, LoadError, UntrustedError, listing, warn
from achar._io import files
from achar._load.api import Load
from achar._load.options import LoadOptions
from achar._load.recovery import FileHost, error_text
from achar._native.archive import Reader
from achar._objects.placeholder import Placeholder, std_placeholder
from achar._objects.stdlib.sharing import std_share_dicts
from achar._session.holders import Holder
from achar._session.imports import Import
from achar._session.notebook import Notebook
from achar._session.saving import MANIFEST_KEY, Snapshot, variable_of
from achar._session.selection import Selection
from achar._session.variables import is_variable, listed, namespace_of, running_shell
from achar._trust import trust
from achar._trust.host import name_of

_LARGE = 1 << 20


def load_session(
    file: files.File, *, names: Iterable[str] | None = None, **load_options: Unpack[LoadOptions]
) -> list[str]:
    """Bind the variables of a `save_session` in the running notebook or script, and list them.

    `names` picks some of them. The other options are those of `load`. A `Placeholder` stands in
    for what cannot be rebuilt, and a warning names it. If the load raises, no variable has changed.
    """
    namespace = namespace_of(sys._getframe().f_back)
    notebook = Notebook(namespace, None if names is None else listed("names", names))
    try:
        with files.reading(file) as reader:
            load = _SessionLoad(reader, notebook, **load_options)
            restored = load.run()
    except BaseException:
        for name in list(notebook.bound):
            notebook.unbind(name)
        raise
    if running_shell() and "matplotlib.figure" in sys.modules:
        # Until a cell plots, IPython would show a figure as text. Other backends ignore this.
        import_module("matplotlib_inline")
    if load.report:
        warn(f"{load.report}\nThe rest has been loaded.")
    return restored


class _SessionLoad(Load):
    host: "_Host"

    def __init__(
        self, reader: Reader, notebook: Notebook, missing: str = "placeholder", **options: Any
    ) -> None:
        super().__init__(reader, missing=missing, **options)
        self._notebook, self._is_strict = notebook, missing == "error"
        self.host = _Host(reader.label, self.host.policy, self.host.moves, lenient=True)
        notebook.join(self.context)
        self.report = ""
        """Lists what could not be rebuilt."""

    def run(self) -> list[str]:
        notebook, stream = self._notebook, self.reader.pickle() or b""
        names, imports, holders = self._contents()
        if notebook.names is None:
            needed, indexes = self.host.names_in(stream), None
        else:
            if unknown := [repr(name) for name in notebook.names if name not in names]:
                raise LoadError(
                    f"{self.reader.label} has no variable {listing(unknown)}; "
                    f"it has {listing(names) or 'none'}"
                )
            names = list(dict.fromkeys(notebook.names))
            selection = Selection(self.reader, stream, names, notebook.wants)
            imports = {k: v for k, v in imports.items() if k in names or k in selection.variables}
            needed = [self.host.moves.current(name, 5) for name in selection.names]
            indexes, self.host.steps = selection.tensors, iter(selection.steps)
        if self.trusted is not None:
            unsafe = [v.name for k, v in imports.items() if v.needs_trust(k, notebook.namespace)]
            trust.check(self.reader.label, needed, self.trusted, unsafe)
        with self.context.activated():
            values = {name: self._imported(each) for name, each in imports.items()}
            saved = self._archive(stream, lambda: self._table(indexes))
        if type(saved) is not dict or not saved.keys() | values.keys() >= set(names):
            raise CorruptError(f"{self.reader.label} lacks variables that its manifest lists")
        values |= {name: saved[name] for name in names if name not in values}
        return self._bind(names, values, holders if self.context.trusts_code else [])

    def _bind(self, names: list[str], values: dict[str, Any], holders: list[Holder]) -> list[str]:
        notebook = self._notebook
        values = notebook.bound | values
        for name, value in values.items():
            notebook.bind(name, value)
        failures = self._locate_failures(values) if self.host.failed else {}
        if self.host.failed:
            self.report = _report(self.reader.label, failures, self.host.failed.values())
            if self._is_strict:
                raise LoadError(f'{self.report}\nTo load the rest, pass missing="placeholder".')
        whole = notebook.bound.keys() - set(map(variable_of, failures))
        for holder in holders:
            if holder.variable in whole:
                holder.give(notebook.bound[holder.variable])
        return [name for name in names if name in notebook.bound and name not in failures]

    def _contents(self) -> tuple[list[str], dict[str, Import], list[Holder]]:
        """Return the names of the variables, the imports among them, and the others' holders."""
        if (described := self.context.manifest.get(MANIFEST_KEY)) is None:
            raise LoadError(f"save_session did not write {self.reader.label}; use achar.load")
        try:
            names, rows = list(described["variables"]), dict(described["imports"])
            imports = {name: Import(a, b, tuple(c)) for name, (a, b, c) in rows.items()}
            holders = [Holder(*map(str, row)) for row in described.get("holders", ())]
            modules = (text for a, b, c in imports.values() for text in (a, b, *c))
            is_valid = all(map(is_variable, names)) and all(type(text) is str for text in modules)
            # Trust in a package covers its submodules, and must cover nothing else.
            is_valid &= all(c.startswith(f"{a}.") for a, _, cs in imports.values() for c in cs)
        except (KeyError, TypeError, ValueError):
            is_valid = False
        if not is_valid or not imports.keys() <= set(names):
            raise CorruptError(f"{self.reader.label} has a malformed list of variables")
        moved = self.context.moved
        holders = [each._replace(module=moved(each.module)) for each in holders]
        return names, {name: each.renamed(moved) for name, each in imports.items()}, holders

    def _imported(self, statement: Import) -> Any:
        try:
            return statement.run()
        except Exception as error:
            reason = f"it cannot be imported ({error_text(error)})"
            return self.host.noted(Placeholder(statement.dotted, reason))

    def _table(self, indexes: list[int] | None) -> list[Any]:
        """Read these tensors, or all, into their places in the table."""
        table: list[Any] = [None] * len(self.reader)
        places = list(range(len(table))) if indexes is None else indexes
        arrays = [index for index in places if self.reader.entry(index).kind != "torch"]
        if arrays != places and type(torch := self._imported(Import("torch"))) is Placeholder:
            table, places = [torch] * len(table), arrays
        for index, tensor in zip(places, self.tensors(places), strict=True):
            table[index] = self.host.noted(tensor)
        if not self.mmap:
            self.context.unshared = {id(table[at]): table[at] for at in self._unshared(arrays)}
        return table

    def _unshared(self, indexes: list[int]) -> Iterator[int]:
        """Yield the large entries among these that have one name and a member of their own."""
        entries = list(map(self.reader.entry, range(len(self.reader))))
        users = Counter(entry.member for entry in entries)
        for index in indexes:
            entry = entries[index]
            if entry.nbytes >= _LARGE and users[entry.member] == 1 and not entry.aliases:
                yield index

    def _locate_failures(self, values: dict[str, Any]) -> dict[str, Placeholder]:
        """Find the paths of this load's placeholders, among those that a save would report."""
        snapshot = Snapshot(self._notebook.namespace, values, {})
        snapshot.prepared(external=self.context.external).close()
        return {path: each for path, each in snapshot.lost.items() if id(each) in self.host.failed}


def _report(label: str, located: dict[str, Placeholder], failed: Iterable[Placeholder]) -> str:
    """Give a line to each variable that has lost something, and to each other kind of failure."""
    paths: dict[str, list[str]] = {}
    for path in located:
        paths.setdefault(variable_of(path), []).append(path)
    lines = [f"parts of {label} could not be rebuilt:"]
    for first, *others in paths.values():
        more = f" (and {len(others)} more in that variable)" if others else ""
        lines.append(f"{first}: {located[first].name}, as {located[first].reason}{more}")
    # A constructor may have taken a placeholder in, or a step in making a class may have failed.
    reasons = {each.reason for each in located.values()}
    if hidden := {
        f"{each.name}, as {each.reason}" for each in failed if each.reason not in reasons
    }:
        lines.append(f"inside other objects: {listing(sorted(hidden), '; ')}")
    return "\n  ".join(lines)


class _Skipped(Placeholder):
    """Stands for the result of a step that the selected variables do not need."""


class _Host(FileHost):
    """Notes what fails, and skips the steps that a `Selection` has left out."""

    steps: Iterator[bool] | None = None

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.failed: dict[int, Placeholder] = {}

    def noted(self, result: Any) -> Any:
        if type(result) is Placeholder:
            self.failed[id(result)] = result
        return result

    def _skips(self) -> bool:
        return self.steps is not None and not next(self.steps, True)

    def find(self, module: str, qualname: str) -> Any:
        if self._skips():
            return _Skipped(qualname, "it was not asked for")
        found = self.noted(super().find(module, qualname))
        if self.steps is not None:
            self.policy.plain.clear()  # The machine must not take a step without asking.
        return found

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        if self._skips():
            return _Skipped("an object", "it was not asked for")
        if function is std_share_dicts and self.steps is not None:
            args = (tuple(group for group in args[0] if type(group[0][0]) is not _Skipped),)
        try:
            result = super().call(function, args)
        except (CorruptError, UntrustedError):
            raise
        except LoadError as error:  # As when a file that the object refers to has changed.
            result = self._failed_call = Placeholder(name_of(function), str(error), args)
        # A placeholder of the save, or a method of one, has been reported already.
        is_known = function is std_placeholder or any(result is arg for arg in args)
        if function is getattr and args and type(args[0]) is Placeholder:
            is_known = id(args[0]) not in self.failed
        return result if is_known else self.noted(result)

    def new(self, cls: Any, args: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> Any:
        if self._skips():
            return _Skipped("an object", "it was not asked for")
        return self.noted(super().new(cls, args, keywords))

    def _replace(self, obj: Any, reason: str) -> Placeholder:
        replacement: Placeholder = self.noted(super()._replace(obj, reason))
        return replacement
