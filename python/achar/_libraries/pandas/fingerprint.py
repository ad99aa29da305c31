"""Fingerprints groupings and windows without the cached properties that pandas keeps in a dict."""

from functools import partial
from typing import TYPE_CHECKING, Any

from achar._fingerprint.cached_properties import gives, twin_of

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession


def _drop_cache(twin: Any, session: "FingerprintSession") -> None:
    """Keep only the entries that are out of date, as after a change to the grouped frame."""
    attributes = vars(twin)
    stale = {
        name: held
        for name, held in sorted(attributes.pop("_cache", {}).items())
        if session.is_nested
        or not gives(partial(getattr, twin_of(twin), name), held, attributes, (twin,), session)
    }
    if stale:
        attributes["_cache"] = stale


REVISERS = dict.fromkeys(("BaseGroupBy", "BaseGrouper", "BaseWindow", "Grouping"), _drop_cache)
