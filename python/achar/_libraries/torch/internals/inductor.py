"""Collects what inductor has compiled, and installs it in another process's cache.

torch's own cache artifacts hold graphs and C++ source but no machine code. That is in the cache
folder: a shared library for each *kernel*, and one for each *probe* (a test of a CPU feature). Each
is identified by a *key*, which hashes its source and the compiler's command line.
"""

import os
import zlib
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from achar._errors import LoadError, SaveError
from achar._libraries.torch.internals import relies_on_internals
from achar._libraries.torch.internals.stack_traces import without_folders_and_comments

KERNEL_KINDS = {
    "kernel": "CppPythonBindingsCodeCache",
    "library": "CppCodeCache",
    "wrapper": "CppWrapperCodeCache",
}

_BUNDLE = "bundle what inductor has compiled"
_UNPACK = "use the bundle of compiled code"


def _codecache() -> Any:
    from torch._inductor import codecache

    return codecache


@relies_on_internals(SaveError, _BUNDLE)
def compiler() -> str:
    """Return the C++ compiler's command and version."""
    from torch._inductor import cpp_builder, exc

    try:
        command = cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler:
        return "none"
    # torch gives the output of `-v` with an underscore for each line break.
    lines = cpp_builder.get_compiler_version_info(command).split("_")
    return f"{command}: {next((line for line in lines if ' version ' in line), lines[0]).strip()}"


@relies_on_internals(SaveError, _BUNDLE)
def kernel_path(key: str) -> Path:
    return Path(_codecache().get_path(key, "main.so")[2])


@relies_on_internals(SaveError, _BUNDLE)
def probe_path(key: str) -> Path:
    return Path(_codecache().get_path(key, "so")[2])


@relies_on_internals(SaveError, _BUNDLE)
def kernels() -> dict[str, str]:
    """Return {key: kind} for the kernels that this process has loaded."""
    tables = {kind: getattr(_codecache(), name).cache for kind, name in KERNEL_KINDS.items()}
    return {key: kind for kind, table in tables.items() for key in list(table)}


@relies_on_internals(SaveError, _BUNDLE)
def probes() -> list[str]:
    """Return the keys of the cached probes. torch keeps no list, so match their source files."""
    from torch._inductor import cpu_vec_isa

    sets = cpu_vec_isa.valid_vec_isa_list()
    sources = {getattr(isa, name) for isa in sets for name in dir(isa) if name.endswith("_code")}
    libraries = Path(_codecache().cache_dir()).glob(f"??/c{'?' * 51}.so")
    return sorted(path.stem for path in libraries if _text(path.with_suffix(".cpp")) in sources)


def _text(path: Path) -> str | None:
    return path.read_text(errors="replace") if path.exists() else None


@relies_on_internals(SaveError, _BUNDLE)
def artifacts() -> bytes | None:
    """Return torch's own cache artifacts for the graphs that this process has compiled."""
    from torch.compiler._cache import CacheArtifactManager as Manager

    if not (saved := torch.compiler.save_cache_artifacts()):
        return None
    blanked = without_folders_and_comments(saved[0])
    # Newer releases of torch begin with a CRC-32 of the rest.
    if saved[0][:4] == zlib.crc32(saved[0][4:]).to_bytes(4):
        blanked = zlib.crc32(blanked[4:]).to_bytes(4) + blanked[4:]
    if Manager.deserialize(blanked) is None:
        raise SaveError(f"achar cannot {_BUNDLE} with this torch; save without compile_cache=True")
    return blanked


@relies_on_internals(LoadError, _UNPACK)
def adopt_artifacts(saved: bytes) -> None:
    from torch.compiler._cache import CacheArtifactManager as Manager

    torch.compiler.load_cache_artifacts(saved)
    # Recorded, so that the next save has them even if no graph has run by then.
    for kind, group in (Manager.deserialize(saved) or {}).items():
        for artifact in group:
            if artifact not in Manager._seen_artifacts:
                Manager._seen_artifacts.add(artifact)
                Manager._new_cache_artifacts[kind].append(artifact)


@relies_on_internals(LoadError, _UNPACK)
def put(path: Path, library: bytes) -> None:
    """Write a library to the cache folder. Keep an existing one: a process may have it mapped."""
    if not path.exists():
        _codecache().write_atomic(os.fspath(path), library, make_dirs=True)


@relies_on_internals(LoadError, _UNPACK)
def adopt_kernel(key: str, kind: str) -> None:
    """Register a kernel in memory. If it were only on disk, inductor would precompile a header."""
    owner = getattr(_codecache(), KERNEL_KINDS[kind])
    load = partial(owner._load_library, os.fspath(kernel_path(key)), key)
    owner.cache.setdefault(key, cache(load))
