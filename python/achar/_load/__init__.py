"""Reads files: `load`, `open` and what they share."""

from functools import partial

from achar._rebuild import former

__getattr__ = partial(former, __name__)
