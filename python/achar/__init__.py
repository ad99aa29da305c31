"""Save a whole training program to one `.npz` and resume it bit for bit."""

# Importing `typing` would cost more than all the rest of `import achar`.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from achar import integrations as integrations
    from achar import pickle as pickle
    from achar._background import save_async as save_async
    from achar._cache import cache as cache
    from achar._checkpoints import Checkpoints as Checkpoints
    from achar._errors import CorruptError as CorruptError
    from achar._errors import Error as Error
    from achar._errors import LoadError as LoadError
    from achar._errors import SaveError as SaveError
    from achar._errors import UntrustedError as UntrustedError
    from achar._export import export as export
    from achar._fingerprint import fingerprint as fingerprint
    from achar._fingerprint import why_different as why_different
    from achar._load import load as load
    from achar._load_into import load_into as load_into
    from achar._open import Archive as Archive
    from achar._open import open as open
    from achar._placeholder import Placeholder as Placeholder
    from achar._random_state import RandomState as RandomState
    from achar._reducers import register as register
    from achar._save import save as save
    from achar._wrap import wrap as wrap

__version__ = "0.1.0"

# Each public name and the module that defines it, imported at first use.
_HOMES = {
    "Archive": "_open",
    "Checkpoints": "_checkpoints",
    "CorruptError": "_errors",
    "Error": "_errors",
    "LoadError": "_errors",
    "Placeholder": "_placeholder",
    "RandomState": "_random_state",
    "SaveError": "_errors",
    "UntrustedError": "_errors",
    "cache": "_cache",
    "export": "_export",
    "fingerprint": "_fingerprint",
    "load": "_load",
    "load_into": "_load_into",
    "open": "_open",
    "register": "_reducers",
    "save": "_save",
    "save_async": "_background",
    "why_different": "_fingerprint",
    "wrap": "_wrap",
}

__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("integrations", "pickle"):
            return import_module(f"achar.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'achar' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"achar.{_HOMES[name]}"), name)
        return value
