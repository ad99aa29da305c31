"""Writing files: `save`, `save_async` and `export`."""

from functools import partial

from achar._rebuild import former

__getattr__ = partial(former, __name__)
