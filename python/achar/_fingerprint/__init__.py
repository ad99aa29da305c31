"""Content hashes: the walk's stream becomes a graph, and the graph's canonical bytes a digest."""

from achar._fingerprint.object_graph import ObjectGraph


def fingerprint(obj: object) -> str:
    """32 hex digits that are the same in every process until `obj`'s code or data changes.

    A class can say what identifies its instances with a method `__achar_fingerprint__(self)`.
    What cannot be hashed soundly raises `SaveError` with the path to it.
    """
    return ObjectGraph(obj).digest()


def why_different(a: object, b: object) -> list[str]:
    """A line for each path at which `a` and `b` differ; none if their fingerprints are equal."""
    from achar._fingerprint.differences import differences

    first, second = ObjectGraph(a, shows_values=True), ObjectGraph(b, shows_values=True)
    return [] if first.digest() == second.digest() else differences(first, second)
