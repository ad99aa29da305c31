"""Implements `save_session`. The archive's object is a dict of the variables."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NoReturn, Unpack

from achar._errors import SaveError
from achar._fingerprint.usage import usage_of
from achar._io import files
from achar._native.walk import Global, Named, Recipe
from achar._objects import ADVICE, Reducer
from achar._objects.functions import importability
from achar._objects.functions.marshalling import facts_of, facts_of_function
from achar._objects.placeholder import Placeholder
from achar._objects.walk.session import Session
from achar._save.api import Prepared, SaveOptions, check_target, prepare
from achar._save.collect import SaveSession
from achar._save.credentials import VariableScreen
from achar._session.holders import Holder, holders_of
from achar._session.imports import Import, imports_among
from achar._session.variables import listed, namespace_of, running_shell, variables_in
from achar._trust.host import name_of

MANIFEST_KEY = "session"

_FROM_ENVIRONMENT = Global("achar._rebuild", "std_from_environment")
_GLOBALS = Global("achar._rebuild", "session_globals")
_PLACEHOLDER = Global("achar._rebuild", "std_placeholder")
_VARIABLE = Global("achar._rebuild", "session_variable")
_SHELL = Global("IPython", "get_ipython")

_LEFT_OUT = "the save left it out: "
# These lead to all of the running kernel, with its signing key, and a copy would be cut off.
_OF_THE_KERNEL = {
    "comm.base_comm.BaseComm",
    "ipykernel.kernelapp.IPKernelApp",
    "ipykernel.kernelbase.Kernel",
    "ipywidgets.widgets.widget.Widget",
    "jupyter_client.session.Session",
    "tqdm.notebook.tqdm_notebook",
}
# The state of these is bytes, with their own pickle of each function and the globals that it names.
_PICKLING_CODE = {"polars.expr.expr.Expr", "polars.lazyframe.frame.LazyFrame"}


def save_session(
    file: files.File, *, exclude: Iterable[str] = (), **save_options: Unpack[SaveOptions]
) -> dict[str, str]:
    """Save the variables of the running notebook or script, for `load_session`.

    `exclude` lists variables to leave out, and may have wildcards. The other options are those of
    `save`, but `grads` is on. A `Placeholder` stands in for each part that cannot be saved, and
    the result maps the paths of those parts to the reasons.
    """
    check_target(file)
    namespace = namespace_of(sys._getframe().f_back)
    variables = variables_in(namespace, listed("exclude", exclude))
    snapshot = Snapshot(namespace, variables, imports_among(variables))
    snapshot.holders = list(_whole_holders(snapshot, namespace, save_options.get("external")))
    snapshot.prepared(**{"grads": True, **save_options}).write(file)
    return {path: each.reason.removeprefix(_LEFT_OUT) for path, each in snapshot.lost.items()}


def _whole_holders(
    snapshot: "Snapshot", namespace: dict[str, Any], external: Any
) -> Iterator[Holder]:
    """Leave out what would load with placeholders in it, since a module's own value works."""
    values = {k: v for k, v in snapshot.variables.items() if k not in snapshot.imports}
    for holder in holders_of(values):
        trial = Snapshot(namespace, {holder.variable: values[holder.variable]}, {})
        trial.prepared(external=external).close()
        if not trial.lost:
            yield holder


class Snapshot:
    """Pickles a notebook's variables, leaving out no more than what cannot be saved."""

    def __init__(
        self, namespace: dict[str, Any], variables: dict[str, Any], imports: dict[str, Import]
    ) -> None:
        self.variables, self.imports = dict(variables), imports
        self.substitutes: list[tuple[object, Any]] = [(namespace, Recipe(_GLOBALS))]
        if shell := running_shell():  # It leads to the history.
            self.substitutes.append((shell, Recipe(_SHELL)))
        self.holders: list[Holder] = []
        self.lost: dict[str, Placeholder] = {}
        """By path, the stand-ins that the latest walk has written."""
        self.obstacle: tuple[str, object, SaveError] | None = None
        """Where the latest walk stopped, at what, and why."""

    def prepared(self, **options: Any) -> Prepared:
        """Walk until nothing stops the walk. Only a failure part way through an object does."""
        stops: Counter[str] = Counter()
        while True:
            values = {k: v for k, v in self.variables.items() if k not in self.imports}
            try:
                return prepare(Named(None, values), make_session=self._session, **options)
            except SaveError:
                if self.obstacle is None:
                    raise
                path, obj, error = self.obstacle
                name = variable_of(path)
                stops[path] += 1
                # The first may be chance, as when another thread has added to a dict.
                if stops[path] == 2 and obj is not values:
                    self.substitutes.append((obj, _placeholder_for(obj, error)))
                elif stops[path] == 3 and name in values:  # A reducer makes the object anew.
                    self.variables[name] = _placeholder_for(values[name], error)
                elif stops[path] > 1:
                    raise

    def _session(self, *args: Any, **options: Any) -> SaveSession:
        self.lost, self.obstacle = {}, None
        return _Session(self, *args, **options)


class _Session(SaveSession):
    is_notebook = keeps_stand_ins = True

    def __init__(self, snapshot: Snapshot, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._snapshot = snapshot
        self.substitutes += tuple(snapshot.substitutes)
        self.screen = _Screen(snapshot.variables.values())
        self.manifest[MANIFEST_KEY] = {
            "variables": list(snapshot.variables),
            "imports": snapshot.imports,
            "holders": snapshot.holders,
        }
        modules = importability.named_modules(self)
        modules.update(each.module for each in snapshot.imports.values())
        modules.update(each.module for each in snapshot.holders)

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        bases = set(map(name_of, cls.__mro__))
        if bases & _OF_THE_KERNEL:
            return (_refuse_kernels,)
        reducers = super().reducers_for(cls)
        if bases & _PICKLING_CODE:
            return (_screen_state, *reducers)
        return (_screen_source, *reducers) if cls is FunctionType else reducers

    def substituted_globals(self, code: CodeType) -> dict[str, Any]:
        variables = self._snapshot.variables
        return {
            name: Named(f"{name}.<variable>", Recipe(_VARIABLE, (name, variables[name])))
            for name in (*facts_of(code).names, *usage_of(code).quoted)
            if name in variables
        }

    def captured(self, values: dict[str, Any], code: CodeType) -> dict[str, Any]:
        are_variables = all(type(value) is Named for value in values.values())
        return values if are_variables else super().captured(values, code)

    def go_on(self, error: Exception, path: str, obj: object) -> Recipe | None:
        def stand_in() -> tuple[Placeholder, Recipe] | None:
            if not isinstance(explained := self.explain(error, path, obj), SaveError):
                return None
            placeholder = _placeholder_for(obj, explained)
            return placeholder, Recipe(_PLACEHOLDER, (placeholder.name, placeholder.reason))

        if not (found := self.scratch.for_object(Placeholder, obj, stand_in)):
            return None
        self._snapshot.lost[_from_its_variable(path)] = found[0]
        return found[1]

    def stop(self, error: Exception, path: str, obj: object) -> Exception:
        if isinstance(explained := super().stop(error, path, obj), SaveError):
            self._snapshot.obstacle = _from_its_variable(path), obj, explained
        return explained


class _Screen(VariableScreen):
    """Gives a placeholder for a credential. That costs one string, so more is refused."""

    def __init__(self, values: Iterable[object]) -> None:
        super().__init__(_FROM_ENVIRONMENT)
        self._whole_variables = {value for value in values if type(value) is str}

    def refuses(self, data: str) -> bool:
        has_login = re.fullmatch(r"[\w+.:-]+://[^\s/@]+@\S+", data) is not None
        return has_login or data in self._whole_variables or super().refuses(data)

    def __call__(self, given: Any, in_code: bool) -> Any:
        try:
            return super().__call__(given, in_code)
        except SaveError as error:
            return _placeholder_for(given, error)


def _refuse_kernels(obj: object, session: object) -> NoReturn:
    raise SaveError("it is tied to the running kernel. Run the cell that made it again")


def _screen_source(function: FunctionType, session: Session) -> Any:
    """Refuse all of a function whose code holds a credential, as it could not be rebuilt."""
    if importability.global_for(function, session) is None:
        VariableScreen.__call__(session.screen, facts_of_function(function).publishable, True)
    return NotImplemented


def _screen_state(obj: Any, session: Session) -> Any:
    if b"cloudpickle" in (state := obj.__getstate__()):
        VariableScreen.__call__(session.screen, state, True)
    return NotImplemented


def _placeholder_for(obj: object, error: SaveError) -> Placeholder:
    if type(obj) is Placeholder:
        return obj
    reason = str(error.args[0] if error.args else error).replace(ADVICE, "")
    reason = reason.partition("; or leave it out")[0].strip(" .")
    return Placeholder(name_of(obj), _LEFT_OUT + reason)


def variable_of(path: str) -> str:
    return re.split(r"[.\[]", path, maxsplit=1)[0]


def _from_its_variable(path: str) -> str:
    """Start a path at its last variable, since the walk may have come there through a function."""
    before, found, after = path.rpartition(".<variable>.<args>[1]")
    return before.rpartition(".")[2] + after if found else path.removeprefix("obj.")
