"""Computes content hashes: the walk's stream is read into a graph, whose encoding is hashed."""

from achar._fingerprint.object_graph import ObjectGraph


def fingerprint(obj: object) -> str:
    """Return 32 hex digits that are the same in every process until `obj`'s code or data changes.

    A class can say what identifies its instances with a method `__achar_fingerprint__(self)`.
    An object that cannot be hashed reliably raises `SaveError` with the path to it.
    """
    return ObjectGraph(obj).digest()


def why_different(a: object, b: object) -> list[str]:
    """Return a line for each path at which `a` and `b` differ; none if their fingerprints match."""
    from achar._fingerprint.differences import differences

    first, second = ObjectGraph(a, shows_values=True), ObjectGraph(b, shows_values=True)
    return [] if first.digest() == second.digest() else differences(first, second)
