"""Decides whether the parameters in a checkpoint are finite, and records that in its notes.

The notes get `finite`, and `scan`, which has one character for each entry of the tensor table.
Both are reserved in the manifest and filled in just before the write, so a background save scans
its snapshot on the writer thread.
"""

import re
from collections import OrderedDict
from functools import lru_cache
from itertools import compress, count, islice
from operator import attrgetter, not_
from typing import Any, Literal

from achar._checkpoints.catalog import MANIFEST_KEY, Catalog, File, RankInfo, retrying
from achar._checkpoints.folders import peeking
from achar._errors import LoadError, SaveError
from achar._native.archive import unescape
from achar._save.api import Prepared
from achar._save.collect import Pickled

# The characters of `scan`. The digits are what `Plan.scan` returns.
_SKIPPED, _FINITE, INFINITY, NAN = "-012"
_MOST_ITEMS = 1000  # A longer container is data, and is not searched for a `state_dict`.


def _words(pattern: str, end: str = "(?![a-z])") -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{pattern}){end}", re.IGNORECASE)


# Plain arrays have only their names to go by. The first pattern that matches gives a name its role.
_ROLES = {
    # The word has to end a step of the path, so that `mask_rcnn` and `metric_net` are models.
    "other": _words(
        r"loss(es)?|grad(ient)?s?|opt(im(izer)?)?(_state)?|scaler|history|metrics?|scores?|rewards?"
        r"|masks?|dataset|data(?=\.(?!weight|param))|inputs?|targets?|labels?|logs?|batch(es)?|buffers?|cache|stats"
        r"|(class|log|loss|sample)_weights?",
        r"\d*(?=[.@]|$)",
    ),
    "layer": re.compile(r"(^|[._])(weight|bias|running_mean|running_var)(@[^.]*)?$"),
    "parameter": _words(r"param(eter)?s?|weights?|kernel|bias(es)?|model|theta|coefs?|w"),
    "short": re.compile(r"(^|\.)b\d*$"),
}

Certainty = Literal["torch", "named", "held", "unknown"]
"""How sure it is that an array is a parameter: torch says so, or its name does; its name does, but
the object has surer ones; or nothing says so."""


class Scan:
    """Scans the parameters of one save. It keeps no tensor of a background save alive."""

    def __init__(self, obj: object, pickled: Pickled, of_snapshot: bool) -> None:
        # This runs while a background save blocks, so it only collects what `record` cannot.
        views, members = pickled.views, _state_dict_members(obj)
        self._names = pickled.names
        self._shapes = list(map(attrgetter("shape"), views))
        self._kinds = list(map(attrgetter("kind", "dtype"), views))
        owners = list(map(attrgetter("owner"), views))
        self._types = list(map(type, owners))
        self._in_state_dict = list(map(members.__contains__, map(id, owners)))
        self._trainable = {
            at
            for at in compress(count(), map(not_, self._in_state_dict))
            if views[at].kind == "torch" and owners[at].requires_grad and owners[at].is_leaf
        }
        self._on_device = (
            {} if of_snapshot else {at: v.owner for at, v in enumerate(views) if v.device != "cpu"}
        )
        self.reserved = {"finite": False, "scan": _SKIPPED * len(views)}
        self._measured: tuple[dict[int, Certainty], dict[int, str]] | None = None

    def measure(self, prepared: Prepared) -> tuple[dict[int, Certainty], dict[int, str]]:
        """Return the parameters and what is in each. Only the first call scans them."""
        if self._measured is None:
            parameters = self._parameters()
            in_memory = tuple(at for at in parameters if at not in self._on_device)
            found = dict(zip(in_memory, map(str, prepared.scan(in_memory)), strict=True))
            found |= {at: _scan_device(t) for at, t in self._on_device.items() if at in parameters}
            self._measured, self._on_device = (parameters, found), {}
        return self._measured

    def record(
        self, prepared: Prepared, notes: dict[str, Any], catalog: Catalog, me: RankInfo
    ) -> None:
        """Scan, and replace the reserved values in `notes` and in the manifest."""
        parameters, found = self.measure(prepared)
        suspects = {at: kind for at, kind in found.items() if kind != _FINITE}
        is_finite = True
        if suspects:
            step, before = _last_finite(catalog, me, notes)
            # What the last finite checkpoint had, such as a mask's infinities, is no divergence.
            worse = {}
            for at, kind in suspects.items():
                keys = ((name, self._shapes[at]) for name in self._names[at][0] or ("arr_0",))
                default = INFINITY if parameters[at] == "torch" else NAN
                if kind > next((before[key] for key in keys if key in before), default):
                    worse[at] = kind
            # Skipping a sound checkpoint loses work, so doubtful arrays need stronger evidence.
            is_finite = not any(
                parameters[at] in ("torch", "named")
                or (kind == NAN and (parameters[at] == "held" or len(suspects) == len(found)))
                for at, kind in worse.items()
            )
            if not is_finite and step == notes["step"]:
                raise SaveError(
                    f"step {step} in {catalog.folder} has finite parameters, and these are not, "
                    "so they do not replace it. Save them under a later step."
                )
        scan = "".join(found.get(at, _SKIPPED) for at in range(len(self._names)))
        old = _as_json(notes)
        notes |= {"finite": is_finite, "scan": scan}
        prepared.amend(old, _as_json(notes))

    def _parameters(self) -> dict[int, Certainty]:
        """Return the indexes of the arrays that may be parameters."""
        classes = {
            cls
            for cls in set(self._types)
            if "Parameter" in (base.__name__ for base in cls.__mro__)
        }
        declared = self._trainable | {at for at, cls in enumerate(self._types) if cls in classes}
        found: dict[int, Certainty] = dict.fromkeys(declared, "torch")
        has_torch_model, unknown = bool(declared) or any(self._in_state_dict), []
        for at, (own, _) in enumerate(self._names):
            if at in declared or (role := _role_of(own[0] if own else "")) == "other":
                continue
            if self._in_state_dict[at]:
                found[at] = "torch" if role == "layer" else "unknown"  # It may be a metric.
            elif has_torch_model:
                # Shards or an average may be plain tensors, but a variable `bias` may be a mask.
                is_array = role == "parameter" and self._kinds[at][0] != "torch"
                if is_array or (role == "layer" and "." in own[0]):
                    found[at] = "held"
            elif role in ("layer", "parameter"):
                found[at] = "named"
            elif role == "short" and found:
                found[at] = "held"
            elif self._shapes[at] and not re.search("int|bool", self._kinds[at][1]):
                unknown.append(at)
        return found or dict.fromkeys(unknown, "unknown")


@lru_cache(maxsize=1 << 16)
def _role_of(name: str) -> str:
    return next((role for role, pattern in _ROLES.items() if pattern.search(name)), "unknown")


def _state_dict_members(obj: object) -> set[int]:
    """Return the ids of the values of each `state_dict` that `obj` is, or directly holds."""
    held: Any = obj.values() if type(obj) is dict else obj if type(obj) in (list, tuple) else ()
    found = (each for each in (obj, *islice(held, _MOST_ITEMS)) if type(each) is OrderedDict)
    return set().union(*(map(id, each.values()) for each in found if "_metadata" in vars(each)))


def _scan_device(tensor: Any) -> str:
    """Scan a torch tensor on its own device, so that only the answer is transferred."""
    if not (tensor.is_floating_point() or tensor.is_complex()) or "_x2" in str(tensor.dtype):
        return _FINITE
    values = tensor.detach().bfloat16() if tensor.element_size() == 1 else tensor.detach()
    if values.sum().isfinite():  # The usual case, which needs no temporary tensor.
        return _FINITE
    return NAN if values.isnan().any() else INFINITY if values.isinf().any() else _FINITE


def _as_json(notes: dict[str, Any]) -> bytes:
    """Format the two keys as the manifest does, with `true` padded to the length of `false`."""
    verdict = "true " if notes["finite"] else "false"
    return f'"finite":{verdict},"scan":"{notes["scan"]}"'.encode()


@retrying
def _last_finite(
    catalog: Catalog, me: RankInfo, notes: dict[str, Any]
) -> tuple[int | None, dict[tuple[str, tuple[int, ...]], str]]:
    """Return this run's last finite step, and what its scan found for each name and shape."""
    for checkpoint in catalog.checkpoints():
        file = checkpoint.files.get(me.rank)
        if not file or checkpoint.step > notes["step"] or checkpoint.ranks != me.ranks:
            continue
        if catalog.origin(file) == notes["origin"] and catalog.notes(file).get("finite"):
            try:
                return checkpoint.step, _scan_of(catalog, file)
            except (LoadError, FileNotFoundError):
                catalog.check_unchanged(file)
    return None, {}


def _scan_of(catalog: Catalog, file: File) -> dict[tuple[str, tuple[int, ...]], str]:
    with peeking(catalog.folder, file.name) as reader:
        scan = reader.manifest().get(MANIFEST_KEY, {}).get("scan", "")
        return {
            (unescape(name), reader.entry(at).shape): scan[at]
            for name, at in reader.names().items()
            if at < len(scan) and scan[at] != _SKIPPED
        }
