"""Trains, kills and resumes a run, and checks that it ends exactly where an unbroken one does."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

import achar

HERE = Path(__file__).resolve().parent
COMMAND = Path(sys.executable).with_name("achar")
LINES_BEFORE_THE_KILL = 6


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def train_until_killed(folder: str) -> None:
    command = [sys.executable, "train.py", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as training:
        assert training.stdout
        for _ in range(LINES_BEFORE_THE_KILL):
            print(training.stdout.readline(), end="", flush=True)
        os.killpg(training.pid, signal.SIGKILL)  # Its workers too, as a scheduler does.
    if training.returncode != -signal.SIGKILL:
        sys.exit(f"the run ended by itself, with status {training.returncode}")
    print("killed with SIGKILL")


def last_checkpoint(folder: str) -> str:
    store = achar.Checkpoints(folder)
    return str(store.path(store.steps()[-1]))


def tensors_of(path: str) -> dict[str, bytes]:
    with np.load(path) as arrays:
        return {name: arrays[name].tobytes() for name in arrays if "__achar__/" not in name}


def main() -> None:
    shutil.copy(HERE / "train.py", "train.py")

    heading("An unbroken run")
    subprocess.run([sys.executable, "train.py", "unbroken"], check=True)
    heading("The same run, killed in the middle of an epoch")
    train_until_killed("broken")
    heading("The same command again")
    subprocess.run([sys.executable, "train.py", "broken"], check=True)

    resumed = last_checkpoint("broken")
    heading(f"achar ls {resumed}")
    subprocess.run([COMMAND, "ls", resumed], check=True)
    heading(f'numpy.load("{resumed}")["model.3.weight"][0, :4]')
    print(np.load(resumed)["model.3.weight"][0, :4])

    heading("The two runs compared")
    expected, found = tensors_of(last_checkpoint("unbroken")), tensors_of(resumed)
    if differing := [name for name in expected | found if expected.get(name) != found.get(name)]:
        sys.exit(f"these differ: {', '.join(differing)}")
    print(f"all {len(found)} tensors are identical, bit for bit")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main()
