"""Lists the files that a lazy frame scans, which its pickle holds in MessagePack."""

import os
import re
from collections.abc import Iterator
from typing import Any

import polars

_SOURCES = re.compile(rb"\xa5Paths")
_COLLECTION = re.compile(rb"[\x80-\x9f]|\xdc.{2}|\xdd.{4}", re.DOTALL)
_STRING = re.compile(rb"([\xa0-\xbf])|\xd9(.)|\xda(.{2})", re.DOTALL)

TYPE = polars.LazyFrame


def paths_of(frame: Any) -> Iterator[str]:
    """Yield the strings that follow the start of each list of paths, its keys included."""
    plan = frame.__getstate__()
    for found in _SOURCES.finditer(plan):
        at = found.end()
        while header := _COLLECTION.match(plan, at) or _STRING.match(plan, at):
            at = header.end()
            if header.lastindex:
                size = int.from_bytes(header[header.lastindex]) - (0xA0 if header[1] else 0)
                yield os.fsdecode(plan[at : at + size])
                at += size
