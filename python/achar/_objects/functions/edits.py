"""Digests functions, to tell whether the loading script has edited one since it was saved."""

import ast
import sys
from functools import lru_cache
from hashlib import blake2b
from types import CodeType, FunctionType
from typing import Any

from achar._errors import LoadError
from achar._objects import load_context
from achar._objects.attributes import instance_dict
from achar._objects.functions import bytecode, finding
from achar._objects.functions.importability import SCRIPT_NAMES
from achar._objects.functions.marshalling import Facts, facts_of, facts_of_function
from achar._objects.functions.source import Source


def function_digest(function: FunctionType) -> str:
    """Digest a function's body, defaults and decorators. Compare two digests with `same_code`.

    Files, lines and comments do not count. Nor does the Python version, if there is source.
    """
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items())
    return _digest_of(facts_of_function(function), defaults)


def code_digest(code: CodeType) -> str:
    """Digest code that has no function object yet, and so no values for its defaults."""
    return _digest_of(facts_of(code), ())


def _digest_of(facts: Facts, defaults: tuple[Any, ...]) -> str:
    """Return `syntax:bytecode`, two digests. The first is empty if there is no source."""
    written = _source_digest(facts.source) if facts.source else ""
    return f"{written}:{_digest((facts.canonical, bytecode.describe(defaults)))}"


def syntax_digest(node: ast.AST) -> str:
    return _digest(_flatten(node))


def same_code(saved: str, current: str) -> bool:
    """Compare two digests: by syntax if both had source, and otherwise by bytecode."""
    (saved_syntax, saved_bytecode), (syntax, compiled) = _parts(saved), _parts(current)
    return saved_syntax == syntax if saved_syntax and syntax else saved_bytecode == compiled


def times_written(digest: str, file: str, name: str) -> int:
    """Count the definitions of `name` in a file that have the syntax of `digest`."""
    return list(map(_written_digest, finding.written(file, name))).count(_parts(digest)[0])


def check_version(version: int | str) -> None:
    """Refuse an unknown version. Files store digests, so any change to them needs a new version."""
    if str(version) != "1":
        raise LoadError(
            f"the saved code has digests of version {version}, which only a newer achar can "
            'compare with this script. Upgrade, or pass code="saved".'
        )


def _parts(digest: str) -> list[str]:
    """Split `syntax:bytecode[:version]` into its two digests, checking the version."""
    parts = digest.split(":")
    check_version(parts[2] if len(parts) > 2 else 1)
    return parts[:2]


def script_object(name: str) -> Any:
    """Return the value of a global of the running script, or `None`."""
    # While a spawned worker runs its parent's script, only `__mp_main__` names that script.
    for script in reversed(SCRIPT_NAMES):
        if (value := instance_dict(sys.modules.get(script)).get(name)) is not None:
            return value
    return None


def renamed(module: str, qualname: str) -> Any:
    """Import what `rename=` substitutes for a definition saved by value, or return `None`."""
    moved, old = load_context.current().moved, f"{module}.{qualname}"
    if "<" in qualname or (new := moved(old)) == old:
        return None
    from pkgutil import resolve_name

    try:
        return resolve_name(new)
    except (ImportError, AttributeError, ValueError) as error:
        # If the whole script was renamed, some of its definitions may not be in the new module.
        if isinstance(error, AttributeError) and new == f"{moved(module)}.{qualname}":
            return None
        raise LoadError(f"rename= sends {old} to {new}, which cannot be found ({error})") from error


def edited_error(kind: str, name: str, detail: str = "", place: str = "this script") -> LoadError:
    """Make the error for a `kind` ("class" or "function") that differs from the saved one."""
    return LoadError(
        f"the {kind} {name} in {place} differs from the saved one"
        f'{f" ({detail})" if detail else ""}. Pass code="current" to use the new one, or '
        'code="saved" to use the one in the file.'
    )


@lru_cache(maxsize=1024)
def _source_digest(source: Source) -> str:
    return syntax_digest(source.parse())


@lru_cache(maxsize=1024)
def _written_digest(node: ast.AST) -> str:
    return syntax_digest(node)


def _digest(value: object) -> str:
    return blake2b(ascii(value).encode(), digest_size=12).hexdigest()


def _flatten(tree: ast.AST) -> list[Any]:
    """Flatten a syntax tree to a list that, unlike `ast.dump`, is the same on every Python."""
    flat: list[Any] = []
    pending: list[Any] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant):
            flat.append(("constant", bytecode.describe(node.value)))
        elif isinstance(node, ast.AST):
            fields = {name: value for name, value in ast.iter_fields(node) if value}
            flat.append((type(node).__name__, *sorted(fields)))
            pending += (fields[name] for name in sorted(fields))
        elif isinstance(node, list):
            items = [item for item in node if not _is_empty_text(item, node)]
            flat.append(len(items))
            pending += items
        else:
            flat.append(node)
    return flat


def _is_empty_text(item: object, siblings: list[Any]) -> bool:
    """Whether `item` is one of the empty strings that some Pythons leave in an f-string's AST."""
    return (
        isinstance(item, ast.Constant)
        and item.value == ""
        and any(isinstance(other, ast.FormattedValue) for other in siblings)
    )
