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
_BUILD_IN_POOL = "datasets.builder", "iflatmap_unordered"
_GENERATOR = "datasets.io.generator", "Generator"


def enable() -> None:
    """From now on, `map`, `filter` and `from_generator` use achar's fingerprints and pickler."""
    require("datasets", "datasets")
    replacements = {
        _UPDATE: _update_fingerprint,
        ("datasets.arrow_dataset", "update_fingerprint"): _update_fingerprint,
        _MAP_IN_POOL: _map_in_pool,
        _BUILD_IN_POOL: _build_in_pool,
        _GENERATOR: _generator_builder,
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
    return _key(arguments, parent, transform)


def _generator_builder(*, config_id: str | None = None, **arguments: Any) -> Any:
    """Make the builder of `from_generator`. A `config_id` comes from its `fingerprint=`."""
    if config_id is None:
        settings = {name: value for name, value in arguments.items() if name != "cache_dir"}
        config_id = f"default-{_key(settings)}"
    return _originals[_GENERATOR](config_id=config_id, **arguments)


def _key(arguments: dict[str, Any], *others: Any) -> str:
    datasets = import_module("datasets")
    try:
        return fingerprint((datasets, *others, Named(None, dict(sorted(arguments.items())))))
    except SaveError:
        return datasets.fingerprint.generate_random_fingerprint()


def _map_in_pool(pool: Any, work: Any, *, kwargs_iterable: Iterable[Any]) -> Iterator[Any]:
    jobs = map(_wrapped_job, kwargs_iterable)
    return _originals[_MAP_IN_POOL](pool, work, kwargs_iterable=jobs)


def _build_in_pool(pool: Any, work: Any, *, kwargs_iterable: Iterable[Any]) -> Iterator[Any]:
    """Wrap a generator's work, which is a method of the builder that holds the generator."""
    if isinstance(work.__self__, _originals[_GENERATOR]):
        work, kwargs_iterable = wrap(work), map(wrap, kwargs_iterable)
    return _originals[_BUILD_IN_POOL](pool, work, kwargs_iterable=kwargs_iterable)


def _wrapped_job(job: dict[str, Any]) -> Any:
    """Wrap the entire job, since a dataset's format and `fn_kwargs` may hold code too."""
    return wrap(job) if "function" in job else job
