"""`python -m achar check`."""

import subprocess
import sys

import pytest

SCRIPT = """
import os, sys, time, achar, numpy as np
weights, generator, hidden = np.zeros(3), np.random.default_rng(), [0]
log = open("log", "a")
run = achar.Run("saved", exclude=["hidden"])
for epoch in run.loop(range(int(sys.argv[1]))):
    for batch in run.loop(range(3)):
        weights += generator.random(3)
        print(epoch, batch, file=log, flush=True)
        BODY
        weights += scale
    np.save("best.npy", weights)
    achar.save(weights, "best.npz")
"""


def check(folder, body, *options, epochs="4"):
    (folder / "train.py").write_text(SCRIPT.replace("BODY", body))
    command = [sys.executable, "-m", "achar", "check", *options, "train.py", epochs]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout or done.stderr


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_exact_script_passes_and_its_files_stay(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT.replace("BODY", "scale = 1"))
    subprocess.run([sys.executable, "train.py", "4"], cwd=tmp_path, check=True)
    before = files_in(tmp_path)
    verdict = "train.py resumes exactly: from step 3, steps 4 to 8 were as in an unbroken run.\n"
    assert check(tmp_path, "scale = 1") == (0, verdict)
    assert files_in(tmp_path) == before


def test_it_leaves_no_run_and_no_log(tmp_path):
    assert check(tmp_path, "scale = 1", "--at", "4", "--steps", "50")[0] == 0
    assert not (tmp_path / "saved").exists() and not (tmp_path / "log").exists()


def test_a_file_that_the_script_creates_and_removes_stays_removed(tmp_path):
    body = "open('new', 'w').close(); os.rename('new', 'newer'); os.remove('newer'); scale = 1"
    assert check(tmp_path, body)[0] == 0
    assert not list(tmp_path.glob("new*"))


def test_the_first_variable_to_differ_is_named(tmp_path):
    status, verdict = check(tmp_path, "hidden[0] += 1; late = hidden[0] > 4; scale = hidden[0] > 6")
    assert status == 1
    assert "from step 3, late differs after step 5. Look for state that is excluded" in verdict


def test_a_clock_is_told_from_state(tmp_path):
    status, verdict = check(tmp_path, "now = time.time(); scale = 1")
    assert status == 0 and verdict.endswith("differ in every start, as a clock does: now.\n")
    status, verdict = check(tmp_path, "scale = time.time()")
    assert status == 1 and "weights" in verdict and "not deterministic" in verdict


@pytest.mark.parametrize(
    ("body", "epochs", "message"),
    [
        ("scale = 1 / (2 - epoch)", "4", "ZeroDivisionError"),
        ("scale = 1", "1", "took no step after step 3; pass a lower --at"),
    ],
)
def test_a_check_that_cannot_be_made_says_why(tmp_path, body, epochs, message):
    status, verdict = check(tmp_path, body, epochs=epochs)
    assert status == 2 and message in verdict
