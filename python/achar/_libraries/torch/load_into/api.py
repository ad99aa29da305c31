"""Implements `load_into`: checks a file's weights against a module, and then fills it."""

from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from achar._errors import LoadError, listing
from achar._io import files
from achar._libraries.torch.internals import packing
from achar._libraries.torch.load_into import casts, filling
from achar._libraries.torch.load_into.filling import Deferred
from achar._libraries.torch.load_into.key_matching import best_prefixes, match
from achar._libraries.torch.load_into.weights import Weights
from achar._native.archive import Reader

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
    one prefix that fits. Names that match a glob in `exclude` are left as they are. It is a
    `LoadError`, and nothing has changed, if a shape is wrong, a cast would overflow or truncate, a
    tensor would stay on the meta device or, if `strict`, a name is missing or unexpected.
    Returns `missing_keys` and `unexpected_keys` as `load_state_dict` does.
    """
    if not isinstance(module, Module):
        raise TypeError(f"load_into fills a torch.nn.Module, not a {type(module).__name__}")
    globs = [exclude] if isinstance(exclude, str) else list(exclude)
    live = filling.expected_state(module)
    expected = {key: entry for key, entry in live.items() if not _matches(key, globs)}
    with files.reading(file, rereads=True) as reader:
        weights = Weights(reader, live)
        if prefix is None:
            prefix = _find_prefix(weights, live, expected, globs, strict)
        elif prefix := prefix and prefix.removesuffix(".") + ".":
            _check_prefix(prefix, weights)
        found = _under(prefix, weights, live, globs)
        found |= _tied(expected, found)
        metadata = _metadata(module, weights, prefix, expected.keys() - found.keys())
        mismatches = _compare(module, expected, found, metadata)
        if mismatches.wrong_shapes or (strict and (mismatches.missing or mismatches.unexpected)):
            raise LoadError(_describe(mismatches, reader.label, prefix))
        filled = expected.keys() - mismatches.missing
        if mismatches.missing:  # They get their current values, which are of the current version.
            metadata = _metadata(module, weights, prefix, filled - found.keys())
        _check_meta(filling.left_on_meta(module, filled), globs, "the module is unchanged")
        weights.verify(entry for key, entry in found.items() if key not in mismatches.unexpected)
        _check_ties(expected, found)
        _check_casts(module, reader, expected, found, metadata)
        found = _with_packed_built(found, expected)
        # A custom loading method may need every key, so unfilled keys get their current values.
        kept = {key: live[key] for key in (*mismatches.missing, *(live.keys() - expected.keys()))}
        kept = _not_tied_to(filled, kept, live)
        result = filling.incompatible_keys(mismatches.missing, mismatches.unexpected)
        filling.materialize(module, filled)
        filling.load(module, reader, found | kept, metadata, result)
    _check_meta(filling.left_on_meta(module), globs, "the rest of the module is filled")
    return result


def _matches(key: str, globs: list[str]) -> bool:
    return any(fnmatchcase(key, glob) for glob in globs)


def _under(prefix: str, weights: Weights, live: _Entries, globs: list[str]) -> _Entries:
    """Return the file's entries under `prefix`, keyed by the module's names for them."""
    non_state = weights.non_state_names(prefix)
    return {
        key: weights.entries[name]
        for name, key in match(weights.entries, prefix, live).items()
        if not _matches(key, globs) and (key in live or name not in non_state)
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
    """Return entries for tied weights that the file has only under another of their names."""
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


def _check_casts(
    module: Module, reader: Reader, expected: _Entries, found: _Entries, metadata: dict[str, Any]
) -> None:
    losses = {
        key: f"{key} {loss}"
        for key, live in expected.items()
        if key in found and (loss := casts.describe_loss(reader, found[key], live))
    }
    if losses:
        # A loading method that replaces an entry, say to quantize it, makes its own conversion.
        added, removed, _ = filling.dry_run(module, found, metadata)
        losses = {key: loss for key, loss in losses.items() if key not in {*added, *removed}}
    if losses:
        raise LoadError(
            f"values in {reader.label} would overflow or be truncated, so the module is unchanged: "
            f"{listing(losses.values(), '; ')}. Give those tensors the file's dtype, or leave them "
            "out with exclude=."
        )


def _check_meta(names: list[str], globs: list[str], outcome: str) -> None:
    if left := [name for name in names if not _matches(name, globs)]:
        raise LoadError(
            f"the file has no values for these tensors on the meta device, and {outcome}: "
            f"{listing(left)}. Create them on a real device first, or name them in exclude= and "
            "set them afterwards."
        )


def _equal(first: Deferred, second: Deferred) -> bool:
    a, b = (entry.read().to_dense().reshape(-1) for entry in (first, second))
    return a.dtype == b.dtype and torch.equal(a.view(torch.uint8), b.view(torch.uint8))


def _metadata(module: Module, weights: Weights, prefix: str, absent: set[str]) -> dict[str, Any]:
    """Return each module's saved version, or else its current one if the file has all its keys."""
    incomplete = {key[: key.rfind(".") + 1] for key in absent}
    assumed = filling.current_metadata(module, lambda prefix: prefix not in incomplete)
    # Append `.*`, so that `match` treats the names of modules as keys of tensors.
    saved = {f"{name}.*".lstrip("."): data for name, data in weights.metadata.items()}
    known = {f"{name}.*".lstrip(".") for name in filling.current_metadata(module, lambda _: True)}
    names = match(saved, prefix, known)
    return assumed | {key[:-2]: saved[name] for name, key in names.items() if key in known}


class _Mismatches(NamedTuple):
    missing: list[str]
    unexpected: list[str]
    wrong_shapes: list[str]


def _compare(
    module: Module, expected: _Entries, found: _Entries, metadata: dict[str, Any]
) -> _Mismatches:
    wanted = {key: entry.form for key, entry in expected.items()}
    given = {key: entry.form for key, entry in found.items()}
    mismatches = _mismatches(wanted, given)
    if not any(mismatches):
        return mismatches
    # A module's loading method may convert older names and shapes.
    added, removed, resized = filling.dry_run(module, found, metadata)
    wanted |= {key: form for key, form in resized.items() if key in wanted}
    given = {key: form for key, form in given.items() if key in wanted or key not in removed}
    return _mismatches(wanted, given | {key: form for key, form in added.items() if key in wanted})


def _mismatches(wanted: dict[str, Any], given: dict[str, Any]) -> _Mismatches:
    return _Mismatches(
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


def _describe(mismatches: _Mismatches, label: str, prefix: str) -> str:
    def with_near_match(key: str) -> str:
        near = get_close_matches(key, mismatches.unexpected, n=1)
        return f"{key} (the file has {near[0]})" if near else key

    shown = [*map(with_near_match, mismatches.missing[:10]), *mismatches.missing[10:]]
    sections = {
        "missing from the file": listing(shown),
        "unexpected in the file": listing(mismatches.unexpected),
        "wrong shapes": listing(mismatches.wrong_shapes, "; "),
    }
    place = f"{label}, under {prefix!r}," if prefix else label
    return "\n".join(
        [
            f"{place} does not fit the module, which is unchanged.",
            *(f"  {title}: {text}" for title, text in sections.items() if text),
            "exclude= leaves names out, and strict=False allows missing and unexpected ones.",
        ]
    )
