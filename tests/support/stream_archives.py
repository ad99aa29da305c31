"""Archives around any pickle stream, so that a test's stream is loaded as a user's file is."""

import io

from achar._native.archive import Plan


def archive_of(stream, views=()):
    """An archive in memory in which the persistent id `i` is `views[i]`."""
    names = [((f"t{index}",), 0) for index in range(len(views))]
    file = io.BytesIO()
    plan = Plan(list(views), names, {}, stream, None, {}, b"{}")
    plan.write((file.write, None), "file", False, False, None)
    file.seek(0)
    return file
