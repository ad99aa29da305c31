"""Makes Hugging Face Datasets use achar's fingerprints for caching, and its pickler for workers."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

from achar._errors import SaveError
from achar._fingerprint import fingerprint
from achar._libraries.multiprocessing.wrap import wrap
from achar._native.walk import Named
from achar.integrations._extras import require

__all__ = ["disable", "enable"]

# The library has no setting for either, so its own functions are replaced.
_originals: dict[tuple[str, str], Any] = {}
_UPDATE = "datasets.fingerprint", "update_fingerprint"
_MAP_IN_POOL = "datasets.arrow_dataset", "iflatmap_unordered"


def enable() -> None:
    """From now on, `map` and `filter` are cached by `achar.fingerprint`, and use its pickler."""
    require("datasets", "datasets")
    replacements = {
        _UPDATE: _update_fingerprint,
        ("datasets.arrow_dataset", "update_fingerprint"): _update_fingerprint,
        _MAP_IN_POOL: _map_in_pool,
    }
    # All are looked up first, so that a version which lacks one is left as it was.
    present = {(home, name): getattr(import_module(home), name) for home, name in replacements}
    for (home, name), replacement in replacements.items():
        _originals.setdefault((home, name), present[home, name])
        setattr(import_module(home), name, replacement)


def disable() -> None:
    """Undoes `enable`."""
    while _originals:
        (home, name), original = _originals.popitem()
        setattr(import_module(home), name, original)


def _update_fingerprint(parent: str, transform: Any, arguments: dict[str, Any]) -> str:
    """Fingerprint a transform. One that cannot be hashed gets a random value, and is not cached."""
    # Methods such as `select` take no code, and may be given a generator.
    if not any(map(callable, arguments.values())):
        return _originals[_UPDATE](parent, transform, arguments)
    datasets = import_module("datasets")
    named = Named(None, dict(sorted(arguments.items())))
    try:
        return fingerprint((datasets, parent, transform, named))
    except SaveError:
        return datasets.fingerprint.generate_random_fingerprint()


def _map_in_pool(pool: Any, work: Any, *, kwargs_iterable: Iterable[Any]) -> Iterator[Any]:
    jobs = map(_wrapped_job, kwargs_iterable)
    return _originals[_MAP_IN_POOL](pool, work, kwargs_iterable=jobs)


def _wrapped_job(job: dict[str, Any]) -> Any:
    """Wrap the entire job, since a dataset's format and `fn_kwargs` may hold code too."""
    return wrap(job) if "function" in job else job
