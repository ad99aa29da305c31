"""Kills, failing system calls, flipped bits and races never cost an incremental step its data."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import achar

# Each victim is forked from one warm process. `slow` changes at every third step, so that packs
# keep rotating out.
COMMON = """
    import ctypes, errno, glob, os, random, shutil, signal, sys, threading, time, warnings
    import numpy as np
    import achar

    warnings.simplefilter("error")  # a damaged checkpoint would show as a warning
    warnings.simplefilter("ignore", DeprecationWarning)

    def state(step):
        values = {"frozen": 7, "slow": 10 + step // 3, "quick": -step}
        return {name: np.full(70_000, value) for name, value in values.items()}

    def check_every_step():
        for path in glob.glob("run/**/step-*.npz", recursive=True):
            found, expected = achar.load(path), state(int(path[-13:-4]))
            assert all(np.array_equal(found[name], each) for name, each in expected.items()), path

    def check_that_nothing_is_left(step):
        store = achar.Checkpoints("run", keep=1)
        store.resume()
        store.save(None, step, rewind=True)
        assert not (left := os.listdir("run/shared-data")), left
"""

KILLER = """
    def save_for_ever(step, way, pipe):
        store = achar.Checkpoints("run", keep=way % 2 + 1, incremental=True)
        done = lambda step: os.write(pipe, step.to_bytes(8))
        while True:
            step += 1
            if way < 2:
                store.save(state(step), step)
                done(step)
            else:
                future = store.save(state(step), step, background=True)
                future.add_done_callback(lambda future, step=step: future.result() or done(step))

    achar.Checkpoints("run", incremental=True).save(state(0), 0)
    moments, step, littered = random.Random(0), 0, 0
    for kill in range(200):
        reports, pipe = os.pipe()
        if not (victim := os.fork()):
            save_for_ever(step, kill % 4, pipe)
        os.close(pipe)
        with open(reports, "rb") as reports:
            first = reports.read(8)
            time.sleep(moments.uniform(0, 0.03))
            os.kill(victim, signal.SIGKILL)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
            completed = int.from_bytes((first + reports.read())[-8:])
        littered += any(name.startswith(".") for name in os.listdir("run/shared-data"))
        step = achar.Checkpoints("run").resume()[1]
        assert step >= completed
        check_every_step()
    check_that_nothing_is_left(step + 1)
    print(littered)
"""

EACH_CALL = """
    plan_fault = ctypes.CDLL(None).plan_fault
    cause, target = int(sys.argv[1]), int(sys.argv[2])
    store = achar.Checkpoints("run", keep=2, incremental=True)
    for step in 1, 5:
        store.save(state(step), step)
    os.rename("run", "start")

    in_clean_up = 0
    for number in range(1, 1000):
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("start", "run")
        if not os.fork():
            store = achar.Checkpoints("run", keep=1, incremental=True)
            store.resume()
            plan_fault(number, cause)
            try:
                store.save(state(target), target, rewind=True)
            except OSError as error:
                assert error.errno == cause
                plan_fault(0, 0)
                os._exit(3)
            has_come = plan_fault(0, 0)
            assert store.resume()[1] == target
            os._exit(4 if has_come else 0)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        assert status in ((0, 3, 4) if cause else (0, -signal.SIGKILL)), number
        in_clean_up += bool(glob.glob("run/shared-data/.removing-*"))
        check_every_step()
        assert achar.Checkpoints("run").resume()[1] in (5, target)
        check_that_nothing_is_left(9)
        if status == 0:
            break
    print(number, in_clean_up)
"""

RACE = """
    achar.Checkpoints("run", incremental=True).save(state(0), 0)
    achar.Checkpoints("run").resume()
    for worker in range(4):
        if not os.fork():
            store = achar.Checkpoints("run", keep=2, incremental=worker > 0)
            for _ in range(30):
                step = store.resume()[1] + 1
                try:
                    store.save(state(step), step)
                except achar.SaveError as error:
                    assert "already has step" in str(error)
            os._exit(0)
    assert [os.wait()[1] for _ in range(4)] == [0] * 4
    check_every_step()
    check_that_nothing_is_left(1000)
"""

CHANGING = """
    weights, store = np.zeros(2_000_000, "u1"), achar.Checkpoints("run", incremental=True)
    def toggle():
        while True:
            weights.fill(1), weights.fill(0)
    threading.Thread(target=toggle, daemon=True).start()
    for step in range(0, 60, 3):
        store.save(weights, step, background=step % 2 == 1)
        for value in 0, 1:
            store.save(np.full_like(weights, value), step + 1 + value)
            assert (achar.load(store.path(step + 1 + value)) == value).all()
        achar.load(store.path(step))
"""


def test_every_step_is_whole_after_each_of_200_kills(run_script):
    killed_mid_save = int(run_script(COMMON + KILLER))
    assert killed_mid_save > 0


@pytest.fixture(scope="module")
def failing_calls(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "failing_calls.so"
    source = Path(__file__).with_name("failing_calls.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library], check=True)
    return {"LD_PRELOAD": str(library)}


@pytest.mark.parametrize("step", [6, 3], ids=["rotating", "rewinding"])
@pytest.mark.parametrize("cause", [0, 28], ids=["kill", "full disk"])
def test_each_call_of_a_save_and_its_clean_up_in_turn(run_script, failing_calls, cause, step):
    output = run_script(COMMON + EACH_CALL, cause, step, env=failing_calls)
    calls, in_clean_up = map(int, output.split())
    assert 40 < calls < 999 and (cause or in_clean_up > 3)


def test_four_processes_save_to_one_folder(run_script):
    run_script(COMMON + RACE)


def test_a_thread_that_changes_a_tensor_spoils_no_later_step(run_script):
    run_script(COMMON + CHANGING)


def test_a_flipped_bit_in_each_byte_of_a_step_and_its_packs(tmp_path):
    grid = np.arange(12, dtype=np.int16).reshape(3, 4)
    store = achar.Checkpoints(tmp_path, keep=1, incremental=True)
    for step in range(2):
        store.save({"grid": grid, "row": grid[1], "step": np.array([step])}, step)
    wanted, refusals, total = repr(achar.load(store.path(1))), 0, 0
    for path in tmp_path.rglob("*.npz"):
        with open(path, "r+b", buffering=0) as file:
            for at, byte in enumerate(file.read()):
                file.seek(at), file.write(bytes([byte ^ 1 << at % 8]))
                try:
                    assert repr(achar.load(store.path(1))) == wanted
                except achar.LoadError:
                    refusals += 1
                file.seek(at), file.write(bytes([byte]))
                total += 1
    assert 1000 < refusals < total
