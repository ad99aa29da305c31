"""Fingerprints an iterable dataset without the place that its last pass reached."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession


def _rewind(twin: object, session: "FingerprintSession") -> None:
    vars(twin).pop("_IterableDataset__hffs_cache", None)  # The process's clients of the Hub.
    # Each pass starts afresh, or from what `load_state_dict` has put in another attribute.
    if not session.is_mentioned("state_dict"):
        vars(twin).pop("_state_dict", None)


REVISERS = {"IterableDataset": _rewind, "_BaseExamplesIterable": _rewind}
