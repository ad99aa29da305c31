"""Decides which names a load may use, and raises the error that lists the others."""

from collections.abc import Iterable

from achar import _libraries
from achar._errors import LoadError, UntrustedError, printable
from achar._trust import hazards, idioms, rebuilders, standard, wildcards, zones
from achar._trust.host import Name, dotted
from achar._trust.rule import Rule

# The rules for these know the usual forms alone, so a name in `trust=` is used without its rule.
_RICH_DATA = ("numpy.random.", "pandas.", "pyarrow.", "pytz.", "scipy.", "zoneinfo.")


def trusted_names(trust: object) -> frozenset[str]:
    """Return the dotted names in `trust=`, which must not be `True`."""
    if trust is False:
        return frozenset()
    if not isinstance(trust, Iterable) or isinstance(trust, str | bytes):
        raise TypeError(f'trust is True, False or a list such as ["pkg.Class"], not {trust!r}')
    names = list(trust)
    if not all(isinstance(name, str) or hasattr(name, "__qualname__") for name in names):
        raise TypeError(f"trust lists dotted names, classes and functions, not {names!r}")
    for entry in (name for name in names if isinstance(name, str) and "*" in name):
        wildcards.check(entry)
    return frozenset(
        name if isinstance(name, str) else f"{name.__module__}.{name.__qualname__}"
        for name in names
    )


def is_rich_data(name: str) -> bool:
    """Whether a dotted name is for frames, sparse matrices, NumPy's generators or time zones."""
    return name.startswith(_RICH_DATA) and not name.startswith("numpy.random.mtrand._rand")


def is_trusted(name: Name, trusted: frozenset[str]) -> bool:
    """Whether `trust=` lists a name, or has a wildcard that covers it."""
    try:
        return dotted(name) in trusted or wildcards.covers(trusted, name)
    except Exception:  # It cannot be imported, which the gate reports when it is needed.
        return True


def rule_for(module: str, qualname: str) -> Rule | None:
    """Return the rule for a name, or `None` if the name needs trust."""
    library = module.partition(".")[0]
    has_rules = library in _libraries.offering("trust")
    try:
        if module == rebuilders.MODULE:
            return rebuilders.rule_for(qualname)
        builtin = zones if module in zones.RULES else standard
        rules = _libraries.hook(library, "trust") if has_rules else builtin
    except ModuleNotFoundError as error:
        raise LoadError(
            f"this file needs {error.name}, which is not installed; achar.open reads tensors "
            "with NumPy alone"
        ) from error
    rule: Rule | None = rules.RULES.get(module, {}).get(qualname)
    return rule


def check(
    label: str, names: Iterable[Name], trusted: frozenset[str], imports: Iterable[Name] = ()
) -> None:
    """Raise unless every name is trusted or needs no trust, and all `imports` are trusted."""
    needed = {*imports, *needing_trust(names, trusted)}
    texts = sorted(set(map(_text, needed)))
    if any(map(rebuilders.makes_code, texts)):
        others = [text for text in texts if not rebuilders.makes_code(text)]
        besides = f" It also needs {printable(', '.join(others))}." if others else ""
        raise UntrustedError(
            f"{label} carries code, which runs when it is loaded.{besides} If you trust its "
            "source, pass trust=True. achar.open and `achar info` read it without running anything."
        )
    if any(map(rebuilders.follows_a_path, texts)):
        raise UntrustedError(
            f"{label} refers to data in other files, which a load would open. If you trust its "
            "source, pass trust=True."
        )
    lacking = _lacking(needed, trusted)
    if harmful := sorted(printable(_text(name)) for name in lacking if hazards.is_full_trust(name)):
        raise UntrustedError(
            f"{label} needs full trust: it names {', '.join(harmful)}, with which a file may run "
            "any code or open any file. If you trust its source, pass trust=True. achar.open and "
            "`achar info` read it without running anything."
        )
    if lacking:
        raise UntrustedError(
            f"{label} needs more than data. A load would import these names and call them as the "
            f"file says. If you trust them, pass\n    trust={advice(lacking, trusted)!r}"
        )


def needing_trust(names: Iterable[Name], trusted: frozenset[str]) -> set[Name]:
    """Return those of a stream's names that the gate has no rule for."""
    names = set(names)
    return {name for name in names - idioms.among(names) if rule_in_force(name, trusted) is None}


def rule_in_force(name: Name, trusted: frozenset[str]) -> Rule | None:
    """Return the rule for a name, unless `trust=` lifts it."""
    is_lifted = dotted(name) in trusted and is_rich_data(dotted(name))
    return None if is_lifted else rule_for(*name)


def advice(needed: Iterable[Name], trusted: frozenset[str]) -> list[str] | bool:
    """Return the value of `trust=` that allows these names too."""
    entries = set(trusted)
    for name in _lacking(needed, trusted):
        text = _text(name)
        is_code = rebuilders.makes_code(text) or rebuilders.follows_a_path(text)
        if is_code or hazards.is_full_trust(name):
            return True
        wildcard = wildcards.suggestion_for(name)
        entries.add(text if wildcard is None or wildcard in trusted else wildcard)
    return sorted(entries)


def _lacking(names: Iterable[Name], trusted: frozenset[str]) -> list[Name]:
    return [name for name in names if _text(name) not in trusted and not is_trusted(name, trusted)]


def _text(name: Name) -> str:
    """Return a name as `trust=` lists it. A module that a session imports has no second part."""
    return dotted(name).removesuffix(".")
