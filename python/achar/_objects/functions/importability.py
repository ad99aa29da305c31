"""Chooses between saving by name and by value: by name only if importing it gives the object."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import TYPE_CHECKING, Any

from achar._errors import SaveError
from achar._native.walk import Global
from achar._objects.attributes import instance_dict

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

# A spawned worker runs its parent's script as `__mp_main__`.
SCRIPT_NAMES = ("__main__", "__mp_main__")
STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")

registered: set[str] = set()
"""The modules and packages that are saved by value although they can be imported."""

_findable: dict[str, tuple[object, bool]] = {}


def global_for(obj: Any, session: "Session") -> Global | None:
    """Return the name under which to save a function or class, or `None` to save it by value."""
    module = getattr(obj, "__module__", None)
    qualname = getattr(obj, "__qualname__", None) or getattr(obj, "__name__", None)
    if not isinstance(qualname, str) or "<" in qualname:
        return None
    is_class = issubclass(type(obj), type)
    if not isinstance(module, str):
        # A proxy class makes `__module__` a property of its instances.
        return (
            _search(obj, qualname, lambda home: goes_by_name(home, session)) if is_class else None
        )
    if module in SCRIPT_NAMES:
        return None
    if module not in sys.modules and (top := module.partition(".")[0]) in sys.modules:
        _import_lazy(module, top)
    if goes_by_name(module, session):
        found = look_up(sys.modules[module], qualname)
        if found is obj:
            return Global(module, qualname)
        # A decorator bound the name to a proxy, but instances need the class behind it.
        if is_class and type(found) is not type and look_up(found, "__wrapped__") is obj:
            return Global(module, f"{qualname}.__wrapped__")
    # A class written in C may name a module that does not hold it, or does not exist.
    return _search(obj, qualname, _is_extension) if is_class else None


def goes_by_name(module: str, session: "Session") -> bool:
    """Whether the load should import `module`, rather than get copies of what it defines."""
    if module in (named := named_modules(session)):
        return True
    if not is_importable(module) or _is_registered(module) or session.copies(module):
        return False
    named.add(module)
    return True


def named_modules(session: "Session") -> set[str]:
    """Return the modules that this walk has left for the load to import."""
    return session.scratch.get(named_modules, set)


def look_up(owner: object, qualname: str) -> object:
    """Follow a dotted name from `owner`. Return `None` if that fails."""
    try:
        for part in qualname.split("."):
            owner = getattr(owner, part)
    except Exception:  # A lazy module may raise anything.
        return None
    return owner


def is_importable(name: str) -> bool:
    """Whether `import name` would give another process what `sys.modules` holds here.

    Only the top-level package is searched for, since packages often make submodules as they load.
    """
    if name in SCRIPT_NAMES or sys.modules.get(name) is None:
        return False
    top = name.partition(".")[0]
    package = sys.modules.get(top)
    known = _findable.get(top)
    if known is None or known[0] is not package:
        known = _findable[top] = package, _is_findable(top, package)
    return known[1] or _is_extension(name)


def is_installed(name: str) -> bool:
    """Whether the module's file is in Python's own folder or in site-packages.

    Stored edit digests depend on this answer, so it goes by the path alone. A fingerprint needs
    a version too, and `_fingerprint.libraries` reads the distributions' records for that.
    """
    top = name.partition(".")[0]
    files = (instance_dict(sys.modules.get(one)).get("__file__") for one in (name, top))
    file = next((one for one in files if isinstance(one, str)), None)
    return is_standard(top, file) or is_in_site(file or "")


def is_users(name: str) -> bool:
    return name in SCRIPT_NAMES or not is_installed(name)


def is_standard(top: str, file: str | None) -> bool:
    """Whether a module is in the standard library, and is not the user's own `queue.py`."""
    is_in_python = file is None or file.startswith(STANDARD_LIBRARY) or "lib-dynload" in file
    return is_in_python and (top in sys.stdlib_module_names or top in sys.builtin_module_names)


def is_in_site(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split("/"))


def find_spec(name: str, path: Any = None) -> ModuleSpec | None:
    """Ask the finders, since `importlib.util.find_spec` would answer from `sys.modules`."""
    for finder in sys.meta_path:
        with suppress(Exception):  # Another library's finder must not stop a save.
            if spec := finder.find_spec(name, path):
                return spec
    return None


def require_by_value(session: "Session", kind: str, name: str) -> None:
    """Raise if this save may not store code."""
    if not session.by_value:
        raise SaveError(
            f"the {kind} {name} cannot be imported by its name, and by_value=False forbids storing "
            "its code. Define it at the top level of an importable module, or pass it as external=."
        )


def record(session: "Session", kind: str, name: str, module: object, reads: list[str]) -> None:
    """List code that is saved by value in the manifest, if there is one."""
    if (manifest := getattr(session, "manifest", None)) is not None:
        entry = {"kind": kind, "name": name, "module": str(module), "globals": reads}
        # A thousand closures of one definition make one entry.
        listed: set[tuple[object, ...]] = session.scratch.get(record, set)
        if (key := (kind, name, entry["module"], *reads)) not in listed:
            listed.add(key)
            manifest.setdefault("code", []).append(entry)


def _import_lazy(module: str, package: str) -> None:
    """Import a library module that an object names but that is not loaded yet, as `numpy.rec`."""
    if is_installed(package):
        with suppress(ImportError):
            import_module(module)


def _is_registered(name: str) -> bool:
    while name and registered:
        if name in registered:
            return True
        name = name.rpartition(".")[0]
    return False


def _is_extension(name: str) -> bool:
    """Whether this is a compiled extension module, which can only be saved by name."""
    return isinstance(instance_dict(sys.modules.get(name)).get("__loader__"), ExtensionFileLoader)


def _search(cls: type, name: str, is_fit: Callable[[str], bool]) -> Global | None:
    for home, module in list(sys.modules.items()):
        if instance_dict(module).get(name) is cls and is_fit(home):
            return Global(home, name)
    return None


def _is_findable(name: str, module: object) -> bool:
    if is_standard(name, None) or ((spec := find_spec(name)) and not _is_other(spec, module)):
        return True
    # A library may put its vendored packages on the path only while it imports them.
    return instance_dict(module).get("__spec__") is not None and is_installed(name)


def _is_other(spec: ModuleSpec, module: object) -> bool:
    """Whether `module` came from a folder that has left the path, and `spec` is a namesake."""
    own = instance_dict(module).get("__spec__")
    if not isinstance(own, ModuleSpec) or own.name != spec.name or not own.has_location:
        return False
    folders = (os.path.dirname(os.path.realpath(one.origin or os.sep)) for one in (own, spec))
    return len(set(folders)) > 1
