"""Stores the global random generators in a checkpoint, and restores them on any rank.

With one file for all ranks, only the saver's generators are stored. A rank that was seeded like the
saver takes them, since such ranks usually rely on drawing the same shuffle. Any other rank gets a
new seed, so that it does not repeat the numbers that it drew from step 0.
"""

import json
import random

from achar import _libraries
from achar._errors import CorruptError
from achar._io import ranks
from achar._state import random_state
from achar._state.digests import digest_of_text

ATTACHMENT = "generators"

_initial: dict[str, str] = {}
"""A digest of each library's generators, from when this process first asked to resume."""


def note_start() -> None:
    if not _initial and ranks.rank_and_size()[1] > 1:
        states = random_state.capture()
        if "torch" in states:  # Ranks that were seeded alike still differ in the GPU that they use.
            states["torch"] = {"cpu": states["torch"]["cpu"]}
        _initial.update((name, digest_of_text(json.dumps(each))) for name, each in states.items())


def capture() -> bytes:
    return json.dumps(random_state.capture() | ({"initial": _initial} if _initial else {})).encode()


def restore(attachment: bytes, step: object, label: str) -> None:
    try:
        saved = json.loads(attachment)
        if saved["rank"] == ranks.rank_and_size()[0]:
            random_state.restore(saved)
            return
        own = random_state.capture()
        for name, hook in {"python": None, **_libraries.imported("generators")}.items():
            is_alike = name in _initial and saved.get("initial", {}).get(name) == _initial[name]
            seed = int(digest_of_text(json.dumps([own[name], step]))[:8], 16)
            if hook:
                hook.reseed(seed, saved[name] if is_alike else None)
            elif is_alike:
                random_state.restore_python(saved[name])
            else:
                random.seed(seed)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise CorruptError(f"{label}: its generators cannot be restored: {error!r}") from error
