"""The registry of supported libraries. Lower layers reach library-specific code only through it.

Each library has one package here and one row. A hook is a module of that package with an agreed
name, imported when it is first asked for. docs/internals/architecture.md lists the hooks.
"""

import sys
from functools import cache
from importlib import import_module
from types import FunctionType
from typing import Any, NamedTuple


class Library(NamedTuple):
    hooks: str
    """The names of its hooks, separated by spaces."""
    other_packages: tuple[str, ...] = ()
    """The other top-level packages that define its classes, such as `jaxlib` for jax."""
    function_maker: str | None = None
    """A module of the library that returns plain functions which need its reducers."""
    reads_files: bool = False
    """Whether its native code reads the files, folders and patterns that it is given."""


LIBRARIES = {
    "absl": Library("reducers"),
    "accelerate": Library("positions reducers state"),
    "attrs": Library("classes"),
    "datasets": Library("fingerprint positions reducers state"),
    "duckdb": Library("surroundings"),
    "flax": Library("fingerprint registries"),
    "gymnasium": Library("reducers", ("gym",)),
    "ipython": Library("fingerprint", ("IPython",)),
    "jax": Library("reducers registries surroundings", ("jaxlib",)),
    "keras": Library("generators reducers registries state surroundings"),
    "loguru": Library("reducers"),
    "matplotlib": Library("fingerprint surroundings"),
    "multiprocessing": Library("forwarding in_place reducers", ("_ctypes",)),
    "numba": Library("fingerprint"),
    "numpy": Library(
        "arrays generators in_place mapped positions reducers state surroundings trust"
    ),
    "pandas": Library("fingerprint reducers state surroundings trust"),
    "patsy": Library("reducers"),
    "polars": Library("fingerprint sources surroundings", reads_files=True),
    "pyarrow": Library("fingerprint reducers state trust", reads_files=True),
    "pydantic": Library("classes reducers", ("pydantic_core",)),
    "sacred": Library("fingerprint generators in_place proxies reducers"),
    "scipy": Library("fingerprint reducers trust"),
    "sklearn": Library("reducers review surroundings"),
    "stable_baselines3": Library("reducers"),
    "statsmodels": Library("reducers"),
    "tokenizers": Library("reducers"),
    "torch": Library(
        "accelerators arrays compile_cache export files generators in_place inline positions ranks "
        "reducers registries settings state surroundings trust uploads",
        function_maker="torch._dynamo",
    ),
    "tqdm": Library("positions"),
    "transformers": Library("fingerprint publishing reducers state"),
    "wrapt": Library("reducers", ("_wrappers",)),
}
_BY_PACKAGE = {
    package: name for name, row in LIBRARIES.items() for package in (name, *row.other_packages)
}
_FUNCTION_MAKERS = {
    row.function_maker: name for name, row in LIBRARIES.items() if row.function_maker
}


@cache
def hook(library: str, name: str) -> Any:
    """Return one library's hook module. This may import the library."""
    return import_module(f"{__name__}.{library}.{name}")


@cache
def offering(name: str) -> tuple[str, ...]:
    """Return the names of the libraries that have this hook, without importing anything."""
    return tuple(library for library, row in LIBRARIES.items() if name in row.hooks.split())


def imported(name: str) -> dict[str, Any]:
    """Return {library: hook} for the libraries that the program has already imported."""
    return {library: hook(library, name) for library in offering(name) if sys.modules.get(library)}


def ask(name: str, function: str, *args: Any) -> Any:
    """Call `function` in each `imported` hook, and return the first result that is not `None`."""
    for module in imported(name).values():
        if hasattr(module, function) and (answer := getattr(module, function)(*args)) is not None:
            return answer
    return None


def of_class(cls: type, name: str) -> list[Any]:
    """Return this hook for each library that defines `cls` or one of its bases."""
    if cls is FunctionType:
        owners: Any = function_makers()
    else:
        packages = (str(getattr(base, "__module__", "")).partition(".")[0] for base in cls.__mro__)
        owners = dict.fromkeys(map(_BY_PACKAGE.get, packages))
    return [hook(library, name) for library in owners if library in offering(name)]


def function_makers() -> tuple[str, ...]:
    """Return the libraries whose `function_maker` module has been imported."""
    return tuple([name for module, name in _FUNCTION_MAKERS.items() if module in sys.modules])
