"""Finds a module's `state_dict` names among those of a file."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from achar._libraries.torch.internals.state_dicts import without_reserved_steps
from achar._native.archive import WRAPPERS

_WRAPPER_STEPS = frozenset(WRAPPERS.values())
_PACKED_STATES = "__getstate__.", "_packed_params._packed_params."


def _bare(name: str) -> str:
    """Return the name without any step that a wrapper might have added."""
    *steps, last = name.split(".")
    return ".".join([step for step in steps if step not in _WRAPPER_STEPS] + [last])


def match(names: Iterable[str], prefix: str, expected: Collection[str]) -> dict[str, str]:
    """Map each name under `prefix` to the expected name that it matches, or else to its remainder.

    A file does not say whether a `module` is a wrapper's or the user's, so exact matches go first.
    """
    rests = {n: without_reserved_steps(n[len(prefix) :]) for n in names if n.startswith(prefix)}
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
    """Return the prefixes that contain the most expected names. Matching shapes break a tie.

    The values of both mappings have a `form`, and those of `saved` a `source`.
    """
    bare = {_bare(key): entry for key, entry in expected.items()}
    names, forms, exact = defaultdict(dict), Counter(), Counter()  # type: ignore[var-annotated]
    for name, entry in saved.items():
        for prefix, rest in _splits(name):
            if (wanted := bare.get(_bare(rest))) is not None:
                names[prefix][_bare(rest)] = entry.source
                forms[prefix] += wanted.form in (None, entry.form)
                exact[prefix] += without_reserved_steps(rest) in expected
    if not names:
        return []
    scores = {
        prefix: (len(found), min(forms[prefix], len(found))) for prefix, found in names.items()
    }
    best = max(scores.values())
    # Keep only one of the prefixes that lead to the same tensors, such as "" and "module.".
    distinct: list[str] = []
    for prefix in sorted(scores, key=lambda prefix: (-exact[prefix], len(prefix))):
        if scores[prefix] == best and all(names[prefix] != names[other] for other in distinct):
            distinct.append(prefix)
    return distinct


def _splits(name: str) -> Iterator[tuple[str, str]]:
    start = 0
    while True:
        yield name[:start], name[start:]
        # The keys in a TorchScript module's packed state need not mean its parameters.
        if name.startswith(_PACKED_STATES, start) or not (start := name.find(".", start) + 1):
            return
