"""Save a whole training program to one `.npz` and resume it bit for bit."""

# Importing `typing` would cost more than all the rest of `import achar`.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from achar import integrations as integrations
    from achar import pickle as pickle
    from achar._cache.decorator import cache as cache
    from achar._checkpoints import Checkpoints as Checkpoints
    from achar._errors import CorruptError as CorruptError
    from achar._errors import Error as Error
    from achar._errors import LoadError as LoadError
    from achar._errors import SaveError as SaveError
    from achar._errors import UntrustedError as UntrustedError
    from achar._fingerprint import fingerprint as fingerprint
    from achar._fingerprint import why_different as why_different
    from achar._libraries.multiprocessing.wrap import wrap as wrap
    from achar._libraries.torch.load_into.api import load_into as load_into
    from achar._load.api import load as load
    from achar._load.archive import Archive as Archive
    from achar._load.archive import open as open
    from achar._objects.placeholder import Placeholder as Placeholder
    from achar._objects.walk.registry import register as register
    from achar._run import Run as Run
    from achar._save.api import save as save
    from achar._save.background import save_async as save_async
    from achar._save.export import export as export
    from achar._session.loading import load_session as load_session
    from achar._session.saving import save_session as save_session
    from achar._state.random_state import RandomState as RandomState

__version__ = "0.1.0"

# Each public name and the module that defines it, imported at first use.
_HOMES = {
    "Archive": "_load.archive",
    "Checkpoints": "_checkpoints",
    "CorruptError": "_errors",
    "Error": "_errors",
    "LoadError": "_errors",
    "Placeholder": "_objects.placeholder",
    "RandomState": "_state.random_state",
    "Run": "_run",
    "SaveError": "_errors",
    "UntrustedError": "_errors",
    "cache": "_cache.decorator",
    "export": "_save.export",
    "fingerprint": "_fingerprint",
    "load": "_load.api",
    "load_into": "_libraries.torch.load_into.api",
    "load_session": "_session.loading",
    "open": "_load.archive",
    "register": "_objects.walk.registry",
    "save": "_save.api",
    "save_async": "_save.background",
    "save_session": "_session.saving",
    "why_different": "_fingerprint",
    "wrap": "_libraries.multiprocessing.wrap",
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
        value.__module__ = __name__  # Files and pickles store it under its public name.
        return value
