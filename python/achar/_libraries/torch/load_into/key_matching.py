"""Finding a module's `state_dict` names among those of a file."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

# A file does not say whether a `module` is a wrapper's or the user's, so exact matches go first.
_WRAPPER_STEPS = frozenset({"_checkpoint_wrapped_module", "_orig_mod", "module"})


def _bare(name: str) -> str:
    """The name without any step that a wrapper might have added."""
    *steps, last = name.split(".")
    return ".".join([step for step in steps if step not in _WRAPPER_STEPS] + [last])


def _uncompiled(name: str) -> str:
    return ".".join(step for step in name.split(".") if step != "_orig_mod")


def match(names: Iterable[str], prefix: str, expected: Collection[str]) -> dict[str, str]:
    """For each name under `prefix`, the expected name that it is, or else its rest."""
    rests = {name: _uncompiled(name[len(prefix) :]) for name in names if name.startswith(prefix)}
    unclaimed = defaultdict(list)
    for key in set(expected) - set(rests.values()):
        unclaimed[_bare(key)].append(key)
    taken = set()
    for name, rest in rests.items():
        if rest not in expected and len(unclaimed.get(_bare(rest), ())) == 1:
            (rest,) = unclaimed.pop(_bare(rest))
        rests[name] = name if rest in taken else rest
        taken.add(rest)
    return rests


def best_prefixes(saved: Mapping[str, Any], expected: Mapping[str, Any]) -> list[str]:
    """The prefixes under which the most expected names lie, in the right shapes if any has them.

    The values of both mappings have a `form`, and those of `saved` a `source`.
    """
    bare = {_bare(key): entry for key, entry in expected.items()}
    names, forms, exact = defaultdict(dict), Counter(), Counter()  # type: ignore[var-annotated]
    for name, entry in saved.items():
        for prefix, rest in _splits(name):
            if (wanted := bare.get(_bare(rest))) is not None:
                names[prefix][_bare(rest)] = entry.source
                forms[prefix] += wanted.form in (None, entry.form)
                exact[prefix] += _uncompiled(rest) in expected
    if not names:
        return []
    scores = {
        prefix: (len(found), min(forms[prefix], len(found))) for prefix, found in names.items()
    }
    best = max(scores.values())
    # Of prefixes that differ by a wrapper's step, or that lead to the same tensors, one will do.
    distinct: list[str] = []
    for prefix in sorted(scores, key=lambda prefix: (-exact[prefix], len(prefix))):
        if scores[prefix] == best and all(names[prefix] != names[other] for other in distinct):
            distinct.append(prefix)
    return distinct


def _splits(name: str) -> Iterator[tuple[str, str]]:
    start = 0
    while True:
        yield name[:start], name[start:]
        if not (start := name.find(".", start) + 1):
            return
