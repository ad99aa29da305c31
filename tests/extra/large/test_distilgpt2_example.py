"""The example downloads distilgpt2."""

import os
import subprocess
import sys
from itertools import islice
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "distilgpt2" / "finetune.py"
# Read before any test runs, since others switch the Hub off.
OPTIONS = {"text": True, "env": dict(os.environ)}


def test_it_ends_with_the_same_losses_after_a_kill(tmp_path):
    def finish(folder):
        command = [sys.executable, EXAMPLE, tmp_path / folder]
        return subprocess.check_output(command, **OPTIONS).splitlines()

    unbroken = finish("unbroken")
    command = [sys.executable, EXAMPLE, tmp_path / "broken"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **OPTIONS) as process:
        next(line for line in process.stdout if "step 9 " in line)
        process.kill()
    resumed = finish("broken")
    assert 1 < len(resumed) < len(unbroken)
    assert resumed == unbroken[-len(resumed) :]


def test_three_incremental_checkpoints_take_little_more_than_one(tmp_path):
    script, folder = tmp_path / "finetune.py", tmp_path / "run"
    script.write_text(
        EXAMPLE.read_text().replace("every_steps=4", "every_steps=4, incremental=True")
    )
    command = [sys.executable, script, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **OPTIONS) as process:
        before = [line.rstrip() for line in islice(process.stdout, 11)]
        process.kill()
    resumed = subprocess.check_output(command, **OPTIONS).splitlines()
    assert 2 < len(resumed) < 13 and before[-1] == resumed[-3]

    steps = sorted(folder.glob("step-*.npz"))
    achar = Path(sys.executable).with_name("achar")
    subprocess.run([achar, "convert", steps[-1], one := tmp_path / "one.npz"], check=True)
    size = sum(path.stat().st_size for path in folder.rglob("*.npz"))
    print(len(steps), size, one.stat().st_size)
    assert len(steps) >= 3 and size < 1.05 * one.stat().st_size
