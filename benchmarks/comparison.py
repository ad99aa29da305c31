"""Tries achar and its peers on the same objects and faults, and prints a Markdown table."""

import os
import resource
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import dill
import safetensors.torch
import torch

import achar

FILE = Path("saved")


class Tool(NamedTuple):
    save: Callable[[Any, Path], object]
    load: Callable[..., Any]
    full_trust: dict[str, bool]
    """The options with which `load` builds any object."""

    def round_trip(self, obj: Any) -> Any:
        self.save(obj, FILE)
        return self.load(FILE, **self.full_trust)


def pickler(module: Any) -> Tool:
    def save(obj: Any, path: Path) -> None:
        with path.open("wb") as file:
            module.dump(obj, file)

    return Tool(save, lambda path: module.loads(path.read_bytes()), {})


TOOLS = {
    "achar": Tool(achar.save, achar.load, {"trust": True}),
    "torch.save": Tool(torch.save, torch.load, {"weights_only": False}),
    "safetensors": Tool(safetensors.torch.save_file, safetensors.torch.load_file, {}),
    "cloudpickle": pickler(cloudpickle),
    "dill": pickler(dill),
}


def keeps(obj: Any, tool: Tool) -> str:
    return "kept" if type(tool.round_trip({"x": obj})["x"]) is type(obj) else "changed"


def class_of_a_script(tool: Tool) -> str:
    script = sys.modules["__main__"]
    script.Config = type("Config", (), {"__module__": "__main__", "rate": 0.1})
    tool.save({"x": script.Config()}, FILE)
    del script.Config
    return "kept" if tool.load(FILE, **tool.full_trust)["x"].rate == 0.1 else "changed"


def compiled_model(tool: Tool) -> str:
    model = torch.compile(torch.nn.Linear(2, 2), backend="eager", dynamic=True)
    loaded = tool.round_trip({"x": model})["x"]
    inputs = torch.ones(2)
    if not torch.equal(loaded(inputs), model(inputs)):
        return "changed"
    return "kept" if loaded.dynamo_ctx._dynamic else "loses `dynamic`"


def views(tool: Tool) -> str:
    weight = torch.zeros(4, 4)
    loaded = tool.round_trip({"weight": weight, "row": weight[1]})
    loaded["weight"] += 1
    return "shared" if loaded["row"].all() else "copied"


def size_of_a_slice(tool: Tool) -> str:
    tool.save({"x": torch.zeros(1000, 1000)[0]}, FILE)
    return f"{FILE.stat().st_size / 1000:,.0f} kB"


def call_in_a_file(tool: Tool) -> str:
    class Call:
        def __reduce__(self) -> tuple[Any, ...]:
            return os.getpid, ()

    tool.save({"x": Call()}, FILE)
    return "runs it" if tool.load(FILE)["x"] == os.getpid() else "ignores it"


def flipped_bit(tool: Tool) -> str:
    tool.save({"x": torch.ones(100_000)}, FILE)
    data = bytearray(FILE.read_bytes())
    data[len(data) // 2] ^= 1
    FILE.write_bytes(data)
    return "unharmed" if tool.load(FILE)["x"].eq(1).all() else "wrong value"


def failed_save(tool: Tool) -> str:
    tool.save({"x": torch.ones(10)}, FILE)
    old = FILE.read_bytes()
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, hard))
    try:
        tool.save({"x": torch.zeros(100_000)}, FILE)
    except Exception:
        return "kept" if FILE.read_bytes() == old else "lost"
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    return "replaced"


TRIALS = {
    "a lambda": partial(keeps, lambda x: x),
    "a lock": partial(keeps, threading.Lock()),
    "a `__main__` class that the loader lacks": class_of_a_script,
    "`torch.compile(model, dynamic=True)`": compiled_model,
    "a tensor and a view of it": views,
    "file size for a 4 kB slice of 4 MB": size_of_a_slice,
    "default load of a file that calls a function": call_in_a_file,
    "a flipped bit in a weight": flipped_bit,
    "the old file, after a write fails": failed_save,
}


def outcome(trial: Callable[[Tool], str], tool: Tool) -> str:
    try:
        return trial(tool)
    except Exception:
        return "raises"


def main() -> None:
    print(f"| | {' | '.join(TOOLS)} |\n|{' --- |' * (len(TOOLS) + 1)}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, trial in TRIALS.items():
            print(f"| {name} | {' | '.join(outcome(trial, tool) for tool in TOOLS.values())} |")


if __name__ == "__main__":
    main()
