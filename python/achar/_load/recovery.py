"""Runs a file's pickle, applying `rename=` and `missing=` and explaining any failure."""

import pickle
from collections.abc import Callable
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

from achar._errors import CorruptError, LoadError, UntrustedError, printable
from achar._load.renames import MovedNames
from achar._native.loader import list_imports, run
from achar._objects import placeholder
from achar._objects.placeholder import Placeholder
from achar._trust import idioms, trust
from achar._trust.gate import Gate
from achar._trust.host import Host, Name, Policy, dotted, name_of

# These are not failures of one object, so a placeholder never replaces them.
_FATAL = (CorruptError, UntrustedError, MemoryError, Warning)
_TAKE_BYTES_AS_TEXT = ("numpy", "datetime")


class FileHost(Host):
    """Applies `rename=` and `missing=`, and leaves the rest to a policy."""

    def __init__(
        self, label: str, policy: Policy, moves: MovedNames | None = None, lenient: bool = False
    ) -> None:
        super().__init__()
        self.label = label
        self.policy = policy
        self.resolve_id: Callable[[Any], Any] = super().persistent
        self.moves = moves or MovedNames()
        self.lenient = lenient
        self._absent: dict[Name, Placeholder] = {}
        self._python2_bytes: dict[str, bytes] = {}
        self._failed_call: Placeholder | None = None

    def names_in(self, stream: bytes) -> list[Name]:
        return imports_of(stream, self.label, self.moves)

    def check_trust(self, stream: bytes, trusted: frozenset[str]) -> None:
        """Report all untrusted names at once, before loading. The gate still checks every step."""
        names, survey = set(self.names_in(stream)), _Survey(self.label, self.moves)
        # A list that leaves out a misused name would fail too.
        if idioms.among(names) and trust.needing_trust(names, trusted):
            survey.run(stream)
        trust.check(self.label, names, trusted, survey.unusual)

    def run(self, stream: bytes, tensors: list[Any] | None = None, *, spend: bool = False) -> Any:
        """Return the stream's object. With `spend`, free the stream's memory as it is read."""
        policy = self.policy
        policy.begin(len(stream))
        self.protocol, self.culprit = 0, None
        may_be_python2 = stream[:2] < b"\x80\x03"
        supervised = self.lenient or not policy.is_trusting or may_be_python2
        supervision = (policy.foreign, policy.plain, policy.steps) if supervised else None
        try:
            return run(stream, self, tensors, supervision, spend)
        except (LoadError, MemoryError, Warning):
            raise
        except Exception as error:
            raise self._explained(error) from error
        finally:
            policy.end()

    def _explained(self, error: Exception) -> LoadError:
        """Convert `error`. Only a malformed pickle is corrupt, since callers skip such files."""
        if self.culprit is None:
            from_machine = error.__traceback__ is not None and error.__traceback__.tb_next is None
            if from_machine:
                return _malformed(self.label, error)
            return LoadError(f"{self.label} could not be loaded ({error_text(error)})")
        moved = " If code has moved, pass rename=." if isinstance(error, ImportError) else ""
        return LoadError(
            f"{self.label}: {printable(name_of(self.culprit))} failed while an object was rebuilt "
            f'({error_text(error)}).{moved} To load the rest, pass missing="placeholder".'
        )

    def find(self, module: str, qualname: str) -> Any:
        name = self.moves.current((module, qualname), self.protocol)
        if name in self._absent:
            return self._absent[name]
        try:
            return (
                self._find_moved(*name) if name != (module, qualname) else self.policy.find(*name)
            )
        except _FATAL:
            raise
        except Exception as error:
            if isinstance(error, LoadError) and module.startswith("achar."):
                raise
            if not self.lenient:
                raise LoadError(
                    f"{self.label} needs {printable(dotted(name))}, which cannot be imported "
                    f"({error_text(error)}). If it has moved, pass "
                    f"rename={{{dotted((module, qualname))!r}: 'new.place'}}; "
                    'to load the rest without it, pass missing="placeholder".'
                ) from error
            reason = f"it cannot be imported ({error_text(error)})"
            return self._absent.setdefault(name, Placeholder(dotted(name), reason))

    def _find_moved(self, module: str, qualname: str) -> Any:
        """Find a moved name, where `module` may end in a class, as `pkg.Outer` does."""
        try:
            return self.policy.find(module, qualname)
        except ModuleNotFoundError as error:
            parent, _, word = module.rpartition(".")
            if not parent or not f"{module}.".startswith(f"{error.name}."):
                raise
        return self._find_moved(parent, f"{word}.{qualname}")

    def extension(self, code: int) -> Any:
        if not self.policy.is_trusting:
            raise UntrustedError(
                f"{self.label} uses copyreg's extension codes; it needs trust=True"
            )
        return super().extension(code)

    def persistent(self, identifier: Any) -> Any:
        return self.resolve_id(identifier)

    def decode(self, string: bytes) -> str | bytes:
        """Decode a Python 2 string as UTF-8 if possible. Keep its bytes for NumPy and datetime."""
        try:
            text = string.decode()
        except UnicodeDecodeError:
            return string
        if not text.isascii():
            self._python2_bytes[text] = string
        return text

    def _restore_bytes(self, maker: Any, values: Any) -> Any:
        if type(values) is tuple and name_of(maker).partition(".")[0] in _TAKE_BYTES_AS_TEXT:
            return tuple(self._python2_bytes.get(v, v) if type(v) is str else v for v in values)
        return values

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        if self._python2_bytes:
            args = self._restore_bytes(function, args)
        if self.lenient:
            return self._attempt(self.policy.call, function, args)
        return self.policy.call(function, args)

    def new(self, cls: Any, args: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> Any:
        if self.lenient:
            return self._attempt(self.policy.new, cls, args, keywords)
        return self.policy.new(cls, args, keywords)

    def _attempt(self, make: Any, maker: Any, args: tuple[Any, ...], *keywords: Any) -> Any:
        if isinstance(maker, Placeholder):
            made = Placeholder(maker.name, maker.reason, args)
            made.state = keywords[0] if keywords else None
        else:
            try:
                return make(maker, args, *keywords)
            except Exception as error:
                made = _failed_result(maker, args, error)
        self._failed_call = made
        return made

    def build(self, obj: Any, state: Any) -> Any:
        if self._python2_bytes:
            state = self._restore_bytes(obj, state)
        if not isinstance(obj, Placeholder):
            try:
                return self.policy.build(obj, state)
            except Exception as error:
                if not self.lenient or isinstance(error, _FATAL):
                    raise
                obj = self._replace(obj, f"setting its state failed ({error_text(error)})")
        obj.state = state
        return obj

    def popped(self, result: Any, below: Any) -> Any:
        """The POP hook: if a state setter failed, replace its target with a placeholder."""
        failed = self._failed_call
        if failed is None or result is not failed or len(failed.args or ()) != 2:
            return below
        target, state = failed.args or ()
        if target is not below:
            return below
        if not isinstance(below, Placeholder):
            below = self._replace(below, failed.reason)
        below.state = state
        return below

    def _replace(self, obj: Any, reason: str) -> Placeholder:
        shared = isinstance(obj, type | FunctionType | ModuleType | Enum)
        if shared or id(obj) in self.policy.foreign:
            return Placeholder(name_of(obj), reason)
        return placeholder.in_place_of(obj, name_of(type(obj)), reason)

    def filling(self, target: Any, usual: type) -> Any:
        if not isinstance(target, Placeholder):
            return self.policy.filling(target, usual)
        if target.contents is None:
            target.contents = usual()
        if type(target.contents) is not usual:
            raise pickle.UnpicklingError(f"{target.name} is filled in two ways")
        return target.contents


class _Survey(FileHost):
    """Runs a stream with a placeholder for every name, to see how it uses the idioms' names."""

    def __init__(self, label: str, moves: MovedNames) -> None:
        super().__init__(label, Gate(label), moves, lenient=True)
        self.unusual: set[Name] = set()
        self.resolve_id = lambda identifier: Placeholder("a tensor", "")

    def find(self, module: str, qualname: str) -> Any:
        return Placeholder(dotted(self.moves.current((module, qualname), self.protocol)), "")

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        for name, idiom in idioms.IDIOMS.items():
            if _is_global(function, name) and not (args and _is_global(args[0], idiom.argument)):
                self.unusual.add(name)
        return super().call(function, args)


def _is_global(value: Any, name: Name) -> bool:
    return type(value) is Placeholder and value.args is None and value.name == dotted(name)


def imports_of(stream: bytes, label: str, moves: MovedNames | None = None) -> list[Name]:
    """List the names that a load of the stream would import, without running it."""
    current = (moves or MovedNames()).current
    try:
        return [current(name, protocol) for name, protocol in list_imports(stream).items()]
    except (pickle.UnpicklingError, UnicodeError) as error:
        raise _malformed(label, error) from error


def _malformed(label: str, error: Exception) -> CorruptError:
    return CorruptError(f"{label} has a malformed pickle ({error_text(error)})")


def _failed_result(maker: Any, args: tuple[Any, ...], error: Exception) -> Placeholder:
    """Replace a failed call's result. Re-raise achar's errors unless a placeholder caused them."""
    cause = placeholder.cause_of(error, args)
    if cause is not None and not isinstance(error, MemoryError):
        return Placeholder(cause.name, cause.reason, args)
    if isinstance(error, (*_FATAL, LoadError)):
        raise error
    if isinstance(error, ModuleNotFoundError) and [type(arg) for arg in args] == [str]:
        return Placeholder(args[0], f"it cannot be imported ({error_text(error)})")
    return Placeholder(name_of(maker), f"making it failed ({error_text(error)})", args)


def error_text(error: BaseException) -> str:
    """Format an error. Omit its message if that may be huge, as a `KeyError`'s key can be."""
    cheap = all(isinstance(arg, str | int | bytes | BaseException | None) for arg in error.args)
    name = type(error).__name__
    return f"{name}: {printable(str(error)[:500])}" if cheap else name
