"""Tells whether a module belongs to Python, to an installed library or to the user."""

import json
import os
import platform
import re
import sys
from functools import cache
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path

from xxhash import xxh3_128_hexdigest

import achar
from achar._objects.attributes import instance_dict
from achar._objects.functions.importability import SCRIPT_NAMES, find_spec, is_in_site, is_standard

_PYTHON = f"Python {platform.python_version()}"


def library_of(module: str) -> str | None:
    """Return the name and version of the library that has `module`, or `None`. Imports nothing."""
    top = module.partition(".")[0]
    if top in SCRIPT_NAMES:
        return None
    if top == "achar":
        return f"achar {achar.__version__}"
    package, file = _outermost_file(module)
    if is_standard(top, file):
        return _PYTHON
    if file is None:
        return None
    if distribution := _distribution_of(package, file):
        return distribution
    version = stated_version(package)
    is_copied_in = version and is_in_site(os.path.realpath(file))
    return f"{package} {version}" if is_copied_in else None


def stated_version(module: str) -> str:
    """Return a loaded module's `__version__`, which may be older than the one installed now."""
    version = instance_dict(sys.modules.get(module)).get("__version__")
    return str(version) if isinstance(version, str) else ""


def file_digest(module: str) -> str:
    """Hash the file of an extension module that the user compiled, in place of a version."""
    file = instance_dict(sys.modules.get(module)).get("__file__")
    return xxh3_128_hexdigest(Path(file).read_bytes()) if file else ""


def _outermost_file(module: str) -> tuple[str, str | None]:
    """Return the outermost non-namespace package of `module`, and its file."""
    name, path = "", None
    for part in module.split("."):
        name = f"{name}.{part}" if name else part
        if isinstance(file := instance_dict(sys.modules.get(name)).get("__file__"), str):
            return name, file
        spec = find_spec(name, path)
        if spec and spec.has_location:
            return name, spec.origin
        if not (path := spec and spec.submodule_search_locations):
            break
    return name, None


@cache
def _distribution_of(package: str, file: str) -> str | None:
    """Return the distribution that installed `file`, from the metadata in its site folder."""
    path = Path(file).absolute()
    depth = package.count(".") + path.name.startswith("__init__.")
    if depth >= len(path.parents):
        return None
    folder = path.parents[depth]
    records = sorted([*folder.glob("*.dist-info"), *folder.glob("*.egg-info")])
    same_name = [one for one in records if _plain(one.stem.partition("-")[0]) == _plain(package)]
    entry = f"\n{path.relative_to(folder)},"
    candidates = [PathDistribution(record) for record in (*same_name, *records)]
    # `Distribution.files` would make a path of each of torch's 12,000 lines.
    owners = (one for one in candidates if entry in f"\n{one.read_text('RECORD')}")
    # A system's package manager may strip the list of files.
    owner = next(owners, candidates[0] if same_name and is_in_site(str(folder)) else None)
    return _name_and_version(owner) if owner else None


def _name_and_version(distribution: Distribution) -> str | None:
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    about = distribution.metadata
    if origin.get("dir_info", {}).get("editable") or "Name" not in about or "Version" not in about:
        return None
    if not origin:
        return f"{about['Name']} {about['Version']}"
    # A package from a folder or a repository is often reinstalled under the same version.
    files = distribution.read_text("RECORD") or ""
    code = sorted(re.findall(r"^[^.\n].*\.(?:py|so),.*", files, re.M))
    return f"{about['Name']} {about['Version']} {xxh3_128_hexdigest(ascii(code).encode())}"


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
