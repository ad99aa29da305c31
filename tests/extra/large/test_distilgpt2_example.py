"""The example downloads distilgpt2."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "distilgpt2" / "finetune.py"
# Read before any test runs, since others switch the Hub off.
OPTIONS = {"text": True, "env": dict(os.environ)}


def test_it_ends_with_the_same_losses_after_a_kill_and_stores_frozen_weights_once(tmp_path):
    unbroken = subprocess.check_output([sys.executable, EXAMPLE, tmp_path / "plain"], **OPTIONS)

    script, folder = tmp_path / "finetune.py", tmp_path / "incremental"
    script.write_text(
        EXAMPLE.read_text().replace("every_steps=4", "every_steps=4, incremental=True")
    )
    command = [sys.executable, script, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **OPTIONS) as process:
        next(line for line in process.stdout if "step 11 " in line)
        process.kill()
    resumed = subprocess.check_output(command, **OPTIONS)
    assert 2 < resumed.count("\n") < unbroken.count("\n") and unbroken.endswith(resumed)

    steps = sorted(folder.glob("step-*.npz"))
    achar = Path(sys.executable).with_name("achar")
    subprocess.run([achar, "convert", steps[-1], one := tmp_path / "one.npz"], check=True)
    size = sum(path.stat().st_size for path in folder.rglob("*.npz"))
    print(len(steps), size, one.stat().st_size)
    assert len(steps) >= 3 and size < 1.05 * one.stat().st_size
