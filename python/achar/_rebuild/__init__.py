"""The functions that streams call by name. Their names and signatures are part of the format.

The first word of a name is the submodule that defines it, imported at first use: a stream's
`achar._rebuild.tensor_parameter` is `tensor_parameter` in `achar/_rebuild/tensor.py`.
"""

from importlib import import_module
from importlib.util import find_spec


def __getattr__(name: str) -> object:
    word, _, rest = name.partition("_")
    home = f"{__name__}.{word}"
    if word.isidentifier() and rest and find_spec(home):
        module = import_module(home)
        if name in module.__all__:
            value = globals()[name] = getattr(module, name)
            return value
    raise AttributeError(
        f"achar has no rebuilding function {name!r}; a newer version may have written this"
    )
