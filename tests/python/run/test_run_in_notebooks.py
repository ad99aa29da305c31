"""A `Run` in the cells of a real IPython shell."""

import os
import subprocess
import sys

SHELL = """
import sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in sys.argv[1:]:
    if not isinstance(error := shell.run_cell(cell).error_in_exec, KeyboardInterrupt | None):
        raise SystemExit(1)
"""
SET_UP = """
import os, random, achar, numpy as np
random.seed(0)
weights, history, unrelated = np.zeros(2), [], (n for n in range(9))
next(unrelated)
def train(batch):
    history.append(batch)
    weights[batch % 2] += random.random()
"""
LOOP = """
run = achar.Run("saved", every_steps=3, background=False)
for epoch in run.loop(range(4)):
    for batch in run.loop(range(5)):
        train(batch)
        if len(history) == int(os.environ.get("STOP", 0)):
            del os.environ["STOP"]
            raise KeyboardInterrupt
"""
RESULT = "print('result', weights.tolist(), history)"
STOP = "os.environ['STOP'] = '11'"


def run_cells(folder, *cells):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-c", SHELL, *cells]
    env = {**os.environ, "IPYTHONDIR": str(folder / "ipython")}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.rpartition("result")[2], done.stderr


def test_a_new_kernel_goes_on(tmp_path):
    expected, _ = run_cells(tmp_path / "unbroken", SET_UP, LOOP, RESULT)
    run_cells(tmp_path, SET_UP, STOP, LOOP)
    found, messages = run_cells(tmp_path, "other = 1", SET_UP, LOOP, RESULT)
    assert found == expected and "at step 10" in messages


def test_an_interrupted_cell_can_be_run_again(tmp_path):
    expected, _ = run_cells(tmp_path / "unbroken", SET_UP, LOOP, RESULT)
    found, messages = run_cells(tmp_path, SET_UP, STOP, LOOP, LOOP, RESULT)
    assert found == expected and "at step 10" in messages
