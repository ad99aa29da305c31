"""How much memory a call takes, as Linux counts it."""

import re
from pathlib import Path

MB = 1_000_000


def status(key, file="status"):
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self", file).read_text())[1])


def peak_of(function, *arguments, **options):
    """The call's result, and by how many bytes the resident set grew at most."""
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    result = function(*arguments, **options)
    return result, status("VmHWM") - before
