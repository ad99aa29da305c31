"""Filling a live module with weights alone."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from achar._errors import LoadError, listing
from achar._io import files
from achar._libraries.torch.internals import packing
from achar._libraries.torch.load_into import filling
from achar._libraries.torch.load_into.filling import Deferred
from achar._libraries.torch.load_into.key_matching import best_prefixes, match
from achar._libraries.torch.load_into.weights import Weights

_Entries = dict[str, Deferred]


def load_into(
    module: Module,
    file: files.File,
    *,
    prefix: str | None = None,
    exclude: str | Iterable[str] = (),
    strict: bool = True,
) -> Any:
    """Fill `module` with the weights in a file of any format, running none of its code.

    Either side may be compiled or wrapped. The weights are looked for under `prefix`, or under the
    one prefix that fits. Names that match a glob in `exclude` are left as they are. A wrong shape
    is a `LoadError`, as is a missing or unexpected name if `strict`, and then nothing has changed.
    Returns `missing_keys` and `unexpected_keys` as `load_state_dict` does.
    """
    if not isinstance(module, Module):
        raise TypeError(f"load_into fills a torch.nn.Module, not a {type(module).__name__}")
    globs = [exclude] if isinstance(exclude, str) else list(exclude)
    live = filling.expected_state(module)
    expected = {key: entry for key, entry in live.items() if not _matches(key, globs)}
    with files.reading(file) as reader:
        weights = Weights(reader, live)
        if prefix is None:
            prefix = _find_prefix(weights, live, expected, globs, strict)
        elif prefix := prefix and prefix.removesuffix(".") + ".":
            _check_prefix(prefix, weights)
        found = _under(prefix, weights, live, globs)
        found |= _tied(expected, found)
        metadata = _metadata(module, weights, prefix, expected.keys() - found.keys())
        faults = _compare(module, expected, found, metadata)
        if faults.misshapen or (strict and (faults.missing or faults.unexpected)):
            raise LoadError(_describe(faults, reader.label, prefix))
        weights.verify(entry for key, entry in found.items() if key not in faults.unexpected)
        _check_ties(expected, found)
        found = _with_packed_built(found, expected)
        # A module that loads itself may count on each of its names, so it gets back what it holds.
        kept = {key: live[key] for key in (*faults.missing, *(live.keys() - expected.keys()))}
        filled = expected.keys() - faults.missing
        kept = _not_tied_to(filled, kept, live)
        result = filling.incompatible_keys(faults.missing, faults.unexpected)
        filling.give_memory(module, filled)
        filling.load(module, reader, found | kept, metadata, result)
    if left := filling.left_on_meta(module):
        warnings.warn(
            f"the file has no values for these, which stay on the meta device: {listing(left)}",
            stacklevel=2,
        )
    return result


def _matches(key: str, globs: list[str]) -> bool:
    return any(fnmatchcase(key, glob) for glob in globs)


def _under(prefix: str, weights: Weights, live: _Entries, globs: list[str]) -> _Entries:
    """The file's entries under `prefix`, by the module's names for them."""
    bystanders = weights.bystanders(prefix)
    return {
        key: weights.entries[name]
        for name, key in match(weights.entries, prefix, live).items()
        if not _matches(key, globs) and (key in live or name not in bystanders)
    }


def _find_prefix(
    weights: Weights, live: _Entries, expected: _Entries, globs: list[str], strict: bool
) -> str:
    best = best_prefixes(weights.entries, expected)
    if not best:
        return weights.roots[0] if len(weights.roots) == 1 else ""
    if len(best) > 1 and strict:
        best = [p for p in best if _under(p, weights, live, globs).keys() <= live.keys()] or best
    if len(best) > 1:
        raise LoadError(
            f"the module's names lie under several prefixes: {listing(map(repr, best))}. "
            "Choose one with prefix=."
        )
    return best[0]


def _check_prefix(prefix: str, weights: Weights) -> None:
    if not any(name.startswith(prefix) for name in weights.entries):
        firsts = dict.fromkeys(f"{name.partition('.')[0]!r}" for name in weights.entries)
        raise LoadError(f"no name in the file begins with {prefix!r}; it has {listing(firsts)}")


def _tied(expected: _Entries, found: _Entries) -> _Entries:
    """Entries for the names that the file leaves out because it has the tensor under another."""
    by_tensor = {entry.source: found[key] for key, entry in expected.items() if key in found}
    return {
        key: by_tensor[entry.source]
        for key, entry in expected.items()
        if key not in found and entry.source in by_tensor
    }


def _with_packed_built(found: _Entries, expected: _Entries) -> _Entries:
    def built(entry: Deferred) -> Deferred:
        return entry._replace(read=lambda: packing.build(entry.read()))

    return found | {
        key: built(found[key])
        for key, entry in expected.items()
        if type(entry.form) is packing.PackedForm and key in found and found[key].form == entry.form
    }


def _not_tied_to(filled: set[str], kept: _Entries, live: _Entries) -> _Entries:
    sources = {live[key].source for key in filled}
    return {key: entry for key, entry in kept.items() if entry.source not in sources}


def _check_ties(expected: _Entries, found: _Entries) -> None:
    first: dict[object, str] = {}
    for key in expected:
        if key in found:
            other = first.setdefault(expected[key].source, key)
            if found[other].source != found[key].source and not _equal(found[other], found[key]):
                raise LoadError(
                    f"{other!r} and {key!r} are one tensor in the module but differ in the file. "
                    "Untie them, or leave one out with exclude=."
                )


def _equal(first: Deferred, second: Deferred) -> bool:
    a, b = (entry.read().to_dense().reshape(-1) for entry in (first, second))
    return a.dtype == b.dtype and torch.equal(a.view(torch.uint8), b.view(torch.uint8))


def _metadata(module: Module, weights: Weights, prefix: str, absent: set[str]) -> dict[str, Any]:
    """Each module's version as the file gives it; else its own, unless the file lacks its names."""
    incomplete = {key[: key.rfind(".") + 1] for key in absent}
    assumed = filling.current_metadata(module, lambda prefix: prefix not in incomplete)
    # The dot and the mark make a module's name read as a name within it, which `match` takes.
    saved = {f"{name}.*".lstrip("."): data for name, data in weights.metadata.items()}
    known = {f"{name}.*".lstrip(".") for name in filling.current_metadata(module, lambda _: True)}
    names = match(saved, prefix, known)
    return assumed | {key[:-2]: saved[name] for name, key in names.items() if key in known}


class _Faults(NamedTuple):
    missing: list[str]
    unexpected: list[str]
    misshapen: list[str]


def _compare(
    module: Module, expected: _Entries, found: _Entries, metadata: dict[str, Any]
) -> _Faults:
    wanted = {key: entry.form for key, entry in expected.items()}
    given = {key: entry.form for key, entry in found.items()}
    faults = _faults(wanted, given)
    if not any(faults):
        return faults
    # The modules may know older names and shapes.
    added, removed, resized = filling.rehearse(module, found, metadata)
    wanted |= {key: form for key, form in resized.items() if key in wanted}
    given = {key: form for key, form in given.items() if key in wanted or key not in removed}
    return _faults(wanted, given | {key: form for key, form in added.items() if key in wanted})


def _faults(wanted: dict[str, Any], given: dict[str, Any]) -> _Faults:
    return _Faults(
        [key for key in wanted if key not in given],
        [key for key in given if key not in wanted],
        [
            f"{key} is {given[key]} in the file and {form} in the module"
            for key, form in wanted.items()
            if key in given and form is not None and not _fits(given[key], form)
        ],
    )


def _fits(given: Any, wanted: Any) -> bool:
    # torch once saved a scalar as a vector of one.
    return bool(given == wanted or (given, wanted) == (filling.Form((1,)), filling.Form(())))


def _describe(faults: _Faults, label: str, prefix: str) -> str:
    def with_near_match(key: str) -> str:
        near = get_close_matches(key, faults.unexpected, n=1)
        return f"{key} (the file has {near[0]})" if near else key

    shown = [*map(with_near_match, faults.missing[:10]), *faults.missing[10:]]
    sections = {
        "missing from the file": listing(shown),
        "unexpected in the file": listing(faults.unexpected),
        "wrong shapes": listing(faults.misshapen, "; "),
    }
    place = f"{label}, under {prefix!r}," if prefix else label
    return "\n".join(
        [
            f"{place} does not fit the module, which is unchanged.",
            *(f"  {title}: {text}" for title, text in sections.items() if text),
            "exclude= leaves names out, and strict=False allows missing and unexpected ones.",
        ]
    )
