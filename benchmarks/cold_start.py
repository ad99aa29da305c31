"""How long a new process takes from loading a compiled model to its first result.

Each contestant but the warm cache starts with empty cache and temporary folders. All load the same
model with achar. The clock starts once torch is imported.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import OURS, Row, Seconds

WARM = "warm cache"
# The archive that each contestant loads, and the artifacts that it is given first.
CONTESTANTS = {
    "no cache": ("plain.npz",),
    "torch's artifacts": ("plain.npz", "artifacts.bin"),
    OURS: ("bundled.npz",),
    WARM: ("plain.npz",),
}


def cold_start(folder: Path) -> Iterator[Row]:
    yield Row("a compiled model's first result, `compile_cache=True`", 1 / 1.5, measure())


def measure(repeats: int = 3) -> dict[str, float]:
    """The median seconds of each contestant."""
    seconds: dict[str, list[float]] = {name: [] for name in CONTESTANTS}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as warm:
        in_new_process(folder, warm, "prepare")
        for _ in range(repeats):
            for name, files in CONTESTANTS.items():
                with tempfile.TemporaryDirectory() as empty:
                    scratch = warm if name == WARM else empty
                    seconds[name].append(float(in_new_process(folder, scratch, "start", *files)))
    return {name: Seconds(times) for name, times in seconds.items()}


def in_new_process(folder: str, scratch: str, *arguments: str) -> str:
    caches = {"TMPDIR": scratch, "TORCHINDUCTOR_CACHE_DIR": os.path.join(scratch, "inductor")}
    command = [sys.executable, os.path.abspath(__file__), *arguments]
    return subprocess.check_output(command, cwd=folder, env=os.environ | caches, text=True)


def prepare() -> None:
    import torch
    from torch import nn

    import achar

    torch.manual_seed(0)
    layers = nn.Linear(64, 256), nn.LayerNorm(256), nn.GELU(), nn.Linear(256, 10), nn.Softmax(-1)
    model, batch = torch.compile(nn.Sequential(*layers).eval()), torch.randn(32, 64)
    with torch.no_grad():
        saved = (model, batch, model(batch))
    achar.save(saved, "plain.npz")
    achar.save(saved, "bundled.npz", compile_cache=True)
    Path("artifacts.bin").write_bytes(torch.compiler.save_cache_artifacts()[0])


def start(archive: str, artifacts: str | None = None) -> None:
    import torch

    import achar

    began = time.perf_counter()
    if artifacts:
        torch.compiler.load_cache_artifacts(Path(artifacts).read_bytes())
    model, batch, expected = achar.load(archive, trust=True)
    with torch.no_grad():
        result = model(batch)
    print(time.perf_counter() - began)
    assert torch.equal(result, expected)


if __name__ == "__main__":
    {"prepare": prepare, "start": start}[sys.argv[1]](*sys.argv[2:])
