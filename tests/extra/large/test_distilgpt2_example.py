"""The example downloads distilgpt2."""

import os
import subprocess
import sys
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
