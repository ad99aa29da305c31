"""Decides which names a load may use, and raises the error that lists the others."""

from collections.abc import Iterable

from achar import _libraries
from achar._errors import LoadError, UntrustedError
from achar._trust import rebuilders, standard
from achar._trust.host import Name, dotted
from achar._trust.rule import Rule

# Harmless objects need some of these, but each lets a file run any code.
_RUNS_ANY_CODE = (
    *(f"builtins.{name}." for name in ("__import__", "eval", "exec", "getattr", "open", "setattr")),
    *(f"{package}." for package in ("importlib", "os", "pickle", "posix", "subprocess", "sys")),
    *(f"operator.{name}." for name in ("attrgetter", "methodcaller")),
    "builtins.vars.",
    "torch.storage._load_from_bytes.",
)


def trusted_names(trust: object) -> frozenset[str]:
    """Return the dotted names in `trust=`, which must not be `True`."""
    if trust is False:
        return frozenset()
    if not isinstance(trust, Iterable) or isinstance(trust, str | bytes):
        raise TypeError(f'trust is True, False or a list such as ["pkg.Class"], not {trust!r}')
    names = list(trust)
    if not all(isinstance(name, str) or hasattr(name, "__qualname__") for name in names):
        raise TypeError(f"trust lists dotted names, classes and functions, not {names!r}")
    return frozenset(
        name if isinstance(name, str) else f"{name.__module__}.{name.__qualname__}"
        for name in names
    )


def rule_for(module: str, qualname: str) -> Rule | None:
    """Return the rule for a name, or `None` if the name needs trust."""
    library = module.partition(".")[0]
    has_rules = library in _libraries.offering("trust")
    try:
        if module == rebuilders.MODULE:
            return rebuilders.rule_for(qualname)
        rules = _libraries.hook(library, "trust") if has_rules else standard
    except ModuleNotFoundError as error:
        raise LoadError(
            f"this file needs {error.name}, which is not installed; achar.open reads tensors "
            "with NumPy alone"
        ) from error
    rule: Rule | None = rules.RULES.get(module, {}).get(qualname)
    return rule


def check(
    label: str, names: Iterable[Name], trusted: frozenset[str], imports: Iterable[str] = ()
) -> None:
    """Raise unless every name is trusted or needs no trust, and all `imports` are trusted."""
    needed = {*imports, *(dotted(name) for name in names if rule_for(*name) is None)}
    others = sorted(text for text in needed if not rebuilders.makes_code(text))
    lacking = [text for text in others if text not in trusted]
    if len(others) < len(needed):
        besides = f" It also needs {others!r}." if others else ""
        raise UntrustedError(
            f"{label} carries code, which runs when it is loaded.{besides} If you trust its "
            "source, pass trust=True. achar.open and `achar info` read it without running anything."
        )
    if any(map(rebuilders.follows_a_path, others)):
        raise UntrustedError(
            f"{label} refers to data in other files, which a load would open. If you trust its "
            "source, pass trust=True."
        )
    if lacking:
        unsafe = [text for text in lacking if f"{text}.".startswith(_RUNS_ANY_CODE)]
        caution = f" With {', '.join(map(repr, unsafe))} it can run any code." if unsafe else ""
        raise UntrustedError(
            f"{label} needs more than data. A load would import these names and call them as the "
            f"file says.{caution} If you trust them, pass\n"
            f"    trust={sorted({*others, *trusted})!r}"
        )
