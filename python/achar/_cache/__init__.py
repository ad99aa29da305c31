"""The disk cache of function results."""

from functools import partial

from achar._rebuild import former

__getattr__ = partial(former, __name__)
