"""Writes and reads the compiled code that `compile_cache=True` adds to an archive.

The manifest's `compile_cache` lists its contents and says what they were built for. Each library is
an attachment named after its key, and torch's own artifacts are one more.
"""

import hashlib
import os
import platform
import re
import sys
import sysconfig
from contextlib import suppress
from itertools import takewhile
from typing import Any

from achar._errors import CorruptError, SaveError, warn
from achar._native.archive import Reader
from achar._objects.walk.session import ArchiveSession

_ARTIFACTS = "compile_cache.artifacts"
_AS_USUAL = "The model will compile as usual."
_KEY = re.compile(r"c[a-z2-7]{51}")
# The lines of /proc/cpuinfo that decide what `-march=native` may emit, on x86, Arm, POWER and Z.
_CPU_FIELDS = frozenset({"flags", "Features", "CPU part", "cpu", "features", "vendor_id"})


def bundle(session: ArchiveSession) -> None:
    """Attach everything that inductor has compiled in this process, if anything."""
    if "torch._inductor.codecache" not in sys.modules:
        return
    from achar._libraries.torch.internals import inductor

    artifacts, kernels = inductor.artifacts(), inductor.kernels()
    if not artifacts and not kernels:
        return
    if not session.by_value:
        raise SaveError("compile_cache=True stores machine code, which by_value=False forbids")
    if lost := [key for key in kernels if not inductor.kernel_path(key).exists()]:
        warn(
            f"{len(lost)} of {len(kernels)} compiled kernels are not in inductor's cache folder "
            f"(the first is {inductor.kernel_path(lost[0])}), so a load will compile them again."
        )
        kernels = {key: kind for key, kind in kernels.items() if key not in lost}
    probes = inductor.probes() if kernels else []
    for keys, path_of in ((kernels, inductor.kernel_path), (probes, inductor.probe_path)):
        session.attachments.update({_attachment(key): path_of(key).read_bytes() for key in keys})
    if artifacts:
        session.attachments[_ARTIFACTS] = artifacts
    contents = {"environment": _environment(), "kernels": kernels, "probes": probes}
    session.manifest["compile_cache"] = contents


def unpack(reader: Reader) -> None:
    """Install the bundle in inductor's cache. It will be run, so the file must be trusted."""
    try:
        from achar._libraries.torch.internals import inductor
    except ModuleNotFoundError:
        warn(f"the compiled code in {reader.label} is left unused: torch is not installed.")
        return
    contents = reader.manifest()["compile_cache"]
    if not _is_well_formed(contents):
        raise CorruptError(f"{reader.label}: the manifest's compile_cache is malformed")
    if difference := _difference(contents["environment"], _environment()):
        warn(f"the compiled code in {reader.label} is left unused: {difference}. {_AS_USUAL}")
        return
    kernels = {key: k for key, k in contents["kernels"].items() if k in inductor.KERNEL_KINDS}
    libraries = {inductor.probe_path(key): _library(reader, key) for key in contents["probes"]}
    libraries |= {inductor.kernel_path(key): _library(reader, key) for key in kernels}
    artifacts = reader.attachment(_ARTIFACTS)
    try:
        for path, library in libraries.items():
            inductor.put(path, library)
        if artifacts:
            inductor.adopt_artifacts(artifacts)
    except OSError as error:
        warn(f"the compiled code in {reader.label} cannot be unpacked: {error}. {_AS_USUAL}")
        return
    for key, kind in kernels.items():
        inductor.adopt_kernel(key, kind)


def _attachment(key: str) -> str:
    return f"compile_cache.{key}.so"


def _library(reader: Reader, key: str) -> bytes:
    library = reader.attachment(_attachment(key))
    if library is None:
        raise CorruptError(f"{reader.label}: the compiled library {key} is missing")
    return library


def _is_well_formed(contents: Any) -> bool:
    """Check the types, and that each key is a plain hash, since keys become file paths."""
    shape = {"environment": dict, "kernels": dict, "probes": list}
    if type(contents) is not dict or any(type(contents.get(k)) is not t for k, t in shape.items()):
        return False
    keys = [*contents["kernels"], *contents["probes"]]
    are_kinds = all(type(kind) is str for kind in contents["kernels"].values())
    return are_kinds and all(type(key) is str and _KEY.fullmatch(key) for key in keys)


def _environment() -> dict[str, str]:
    """Describe what the machine code depends on. Kernel keys also hash the include paths."""
    import torch

    from achar._libraries.torch.internals import inductor

    return {
        "torch": f"{torch.__version__} ({str(torch.version.git_version)[:10]})",
        "Python": str(sysconfig.get_config_var("SOABI")),
        "CPU": f"{_cpu()}, {torch.backends.cpu.get_cpu_capability()}",
        "compiler": inductor.compiler(),
        "torch folder": os.path.dirname(torch.__file__),
        "Python header folder": sysconfig.get_path("include"),
    }


def _cpu() -> str:
    fields = {}
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        pairs = (line.partition(":") for line in takewhile(str.strip, lines))
        fields = {name.strip(): value.strip() for name, _, value in pairs}
    features = repr(sorted((name, fields[name]) for name in _CPU_FIELDS & fields.keys()))
    digest = hashlib.sha256(features.encode()).hexdigest()[:12]
    return f"{fields.get('model name') or platform.machine()} (features {digest})"


def _difference(saved: dict[str, Any], here: dict[str, str]) -> str | None:
    for what, value in here.items():
        if saved.get(what) != value:
            return f"its {what} is {saved.get(what)!r:.200}, and this is {value!r}"
    return None
