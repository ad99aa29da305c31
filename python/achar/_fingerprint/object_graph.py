"""Takes a snapshot of everything that an object's fingerprint depends on."""

from collections.abc import Callable

from xxhash import xxh3_128, xxh3_128_digest

from achar._errors import SaveError
from achar._fingerprint.session import ADVICE, FingerprintSession
from achar._fingerprint.tensors import describe, tensors_of
from achar._native.digest import Graph
from achar._native.walk import Global, Walker
from achar._rebuild import FORMER_NAMES

_FIRST_NAMES = {
    (home, former.rpartition(".")[2]): Global(*former.rsplit(".", 1))
    for former, home in FORMER_NAMES.items()
}


def _first_name(name: Global) -> Global:
    """Map achar's own functions and classes to their 0.1.0 names, so a move changes no digest."""
    return _FIRST_NAMES.get((name.module, name.qualname), name)


class ObjectGraph:
    """Holds an object's graph, its tensors by description, and its libraries' versions."""

    def __init__(
        self,
        obj: object,
        *,
        shows_values: bool = False,
        make_session: Callable[[bool], FingerprintSession] = FingerprintSession,
    ) -> None:
        mentions: set[str] = set()
        # An import adds an attribute to its package, which the walk may have read. Walk again.
        while True:
            self.session = session = make_session(shows_values)
            session.mentions = mentions
            walker = Walker(session)
            stream = walker.dump(obj, None, _first_name)
            mentions = session.found_mentions()
            if not session.has_imported and mentions == session.mentions:
                break
        tensors = tensors_of(views) if (views := walker.views()) else []
        descriptions = describe(tensors) if tensors else ()
        self.tensors = dict(zip(descriptions, tensors, strict=True))
        self.versions = session.versions_of({name.module for name in walker.globals()})
        self.graph = Graph(stream, descriptions)
        if (failed_set := self.graph.order_sets()) is not None:
            raise self._too_symmetric(failed_set)

    def digest(self, node: int | None = None) -> str:
        """Return the digest of the whole graph, or of what one node leads to."""
        hasher = xxh3_128()
        self.graph.encode(hasher.update, xxh3_128_digest, node)
        if self.versions:
            hasher.update(ascii(self.versions).encode())
        return hasher.hexdigest()

    def _too_symmetric(self, node: int) -> SaveError:
        from achar._fingerprint.differences import path_to

        error = SaveError(
            "the members of this set are so many and so alike that no order was found for them. "
            f"Give them something that tells them apart. {ADVICE}"
        )
        error.path = path_to(self, node)
        return error
