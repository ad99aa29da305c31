"""Fingerprints colour maps and norms the same before and after they are used."""

from itertools import count
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession


def _fill_table(twin: Any, session: "FingerprintSession") -> None:
    """Make the table that the first call would. It counts, since programs edit it."""
    if not twin._isinit:
        twin._init()


def _reset_counter(twin: Any, session: "FingerprintSession") -> None:
    """Give it a counter of its own, which its `__getstate__` advances."""
    twin._cid_gen = count()


REVISERS = {
    "CallbackRegistry": _reset_counter,
    "LinearSegmentedColormap": _fill_table,
    "ListedColormap": _fill_table,
}
