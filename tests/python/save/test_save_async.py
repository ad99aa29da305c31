"""Saving in the background."""

import io
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np
import pytest

import achar
from achar._save.api import prepare
from achar._save.background import submit


class Gate(io.BytesIO):
    """A file that holds up the writer until it is opened."""

    def __init__(self):
        super().__init__()
        self.reached, self.opened = threading.Event(), threading.Event()

    def write(self, data):
        self.reached.set()
        assert self.opened.wait(60)
        return super().write(data)


@pytest.fixture
def gate():
    """Keeps the writer busy with an earlier save."""
    gate = Gate()
    first = achar.save_async("first", gate)
    assert gate.reached.wait(60)
    yield gate
    gate.opened.set()
    first.result()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"


def test_the_object_may_change_at_once(gate, path):
    obj = {"dense": np.ones(500_000), "gaps": np.ones((100, 100))[::3].T, "log": [1]}
    future = achar.save_async(obj, path, metadata={"log": obj["log"]}, compress=True)
    obj["dense"][:] = obj["gaps"][:] = obj["log"][0] = 2
    dense = weakref.ref(obj.pop("dense"))
    assert isinstance(future, Future) and not future.done() and dense() is None
    gate.opened.set()
    assert future.result() is None
    loaded = achar.load(path)
    assert (loaded["dense"] == 1).all() and (loaded["gaps"] == 1).all() and loaded["log"] == [1]
    assert achar.open(path).metadata == {"log": [1]}


def test_at_most_one_snapshot_waits(gate, path):
    achar.save_async("second", path)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(achar.save_async, "third", path)
        assert wait([call], 0.2).not_done
        gate.opened.set()
        call.result().result()
    assert achar.load(path) == "third"


def test_saves_to_one_path_land_in_order(path):
    landed = []
    for number in range(20):
        future = achar.save_async(np.full(1 + number % 2 * 500_000, number), path, durable=False)
        future.add_done_callback(lambda _, number=number: landed.append(number))
    achar.save("last", path)
    assert future.done() and achar.load(path) == "last"
    achar.save_async("after the callbacks", path).result()
    assert landed == list(range(20))


def test_a_plain_save_waits_only_for_its_own_path(gate, path):
    earlier = achar.save_async("earlier", path)
    achar.save("elsewhere", path.with_name("other"))
    path.with_name("link").symlink_to(path)
    threading.Timer(0.1, gate.opened.set).start()
    achar.save("later", path.with_name("link"))
    assert earlier.done() and achar.load(path) == "later"


def test_a_relative_path_is_taken_at_the_call(gate, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    future = achar.save_async(1, path.name)
    path.with_name("elsewhere").mkdir()
    os.chdir("elsewhere")
    gate.opened.set()
    future.result()
    assert achar.load(path) == 1


def test_a_waiting_save_can_be_cancelled(gate, path):
    assert achar.save_async(1, path).cancel()
    gate.opened.set()
    achar.save_async(2, path.with_name("next")).result()
    assert not path.exists()


def test_failures_reach_their_futures_and_hold_nothing_up(path):
    failed = [achar.save_async(np.ones(9), path / "no-folder") for _ in range(3)]
    achar.save_async(np.ones(9), path).result()
    assert all(isinstance(future.exception(), FileNotFoundError) for future in failed)
    with pytest.raises(achar.SaveError, match=r"obj\[0\]"):
        achar.save_async([(x for x in "")], path)


def test_a_callback_may_save(gate, path):
    def save_more(_):
        achar.save("plain", path)
        more.extend(achar.save_async(number, path) for number in range(3))
        called.set()

    more, called = [], threading.Event()
    achar.save_async(0, path).add_done_callback(save_more)
    gate.opened.set()
    assert called.wait(60)
    more[-1].result()
    assert achar.load(path) == 2


def test_a_callbacks_plain_save_lands_after_those_that_wait(path):
    gate = Gate()
    achar.save_async("first", gate).add_done_callback(lambda _: achar.save("latest", path))
    achar.save_async("earlier", path)
    gate.opened.set()
    achar.save_async("after the callback", io.BytesIO()).result()
    achar.save_async("and again", io.BytesIO()).result()
    assert achar.load(path) == "latest"


def test_a_callback_may_use_a_store_whose_saves_wait(tmp_path):
    gate, store, best = Gate(), achar.Checkpoints(tmp_path), Future()
    achar.save_async("first", gate).add_done_callback(lambda _: best.set_result(store.best_step()))
    store.save("waits", 7, metric=1, background=True)
    gate.opened.set()
    assert best.result(60) == 7


def test_a_signal_handler_may_save_while_a_writer_starts(run_script):
    run_script("""
        import _thread, signal, sys
        import achar

        def interrupt(frame, event, argument):
            if argument is _thread.start_new_thread:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGUSR1)

        signal.signal(signal.SIGUSR1, lambda *_: achar.save_async("later", "saved").result(60))
        sys.setprofile(interrupt)
        achar.save_async("earlier", "saved").result()
        assert achar.load("saved") == "later"
    """)


def test_ctrl_c_while_a_writer_starts_holds_nothing_up(path, monkeypatch):
    def interrupt(function, arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("achar._save.pending.start_new_thread", interrupt)
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                achar.save_async("called off", path)
    achar.save("plain", path)
    achar.save_async("next", path.with_name("next")).result(60)
    assert achar.load(path) == "plain"


def test_then_runs_between_the_write_and_the_result(path):
    future = submit(prepare(0), path, then=lambda: 1 / achar.load(path))
    assert isinstance(future.exception(), ZeroDivisionError)


IN_A_WORKER = "(p := multiprocessing.get_context('fork').Process(target=fail)).start(); p.join()"
IN_A_RUN = """
for i in achar.Run("run", every_steps=100).loop(range(9)):
    if i == 2:
        os.mkdir("run/step-000000003.npz")
        break
"""


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("fail()", 1),
        ("fail(); sys.exit(3)", 3),
        ("fail().exception()", 0),
        (f"{IN_A_WORKER}; sys.exit(p.exitcode)", 1),
        (IN_A_RUN, 1),
    ],
)
def test_a_failure_that_nobody_asks_for_fails_the_script(tmp_path, script, status):
    (tmp_path / "script.py").write_text(
        "import achar, multiprocessing, os, sys\n"
        "log = open('log', 'w'); log.write('flushed')\n"
        f"def fail(): return achar.save_async(1, 'no/folder.npz')\n{script}\n"
    )
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and "could not save" in done.stderr
    assert (tmp_path / "log").read_text().startswith("flushed")


def test_ctrl_c_at_any_moment_leaves_later_saves_working(run_script):
    run_script("""
        import faulthandler, itertools, sys
        import achar

        faulthandler.dump_traceback_later(60, exit=True)
        achar.save_async(0, "saved", durable=False).result()
        for moment in itertools.count(1):
            events = itertools.count(1)

            def interrupt(frame, event, argument):
                if event in ("call", "c_return") and next(events) == moment:
                    raise KeyboardInterrupt

            try:
                sys.setprofile(interrupt)
                achar.save_async(0, "saved", durable=False)
                sys.setprofile(None)
            except (KeyboardInterrupt, RuntimeError):  # An interrupted Event.wait raises either.
                pass
            achar.save_async(moment, "saved", durable=False).result()
            assert achar.load("saved") == moment
            if next(events) < moment:
                break
    """)


@pytest.mark.parametrize(
    "call",
    ["save()", "atexit.register(save)", "t = Thread(None, save, daemon=True); t.start(); t.join()"],
)
def test_the_exit_waits(run_script, path, call):
    run_script(f"""
        import atexit
        from threading import Thread
        import numpy as np
        import achar

        def save():
            for number in range(3):
                achar.save_async(np.arange(100_000) + number, "saved.npz", compress=True)

        {call}
    """)
    assert achar.load(path)[0] == 2
    assert os.listdir(path.parent) == [path.name]


def test_a_fork_meanwhile_is_safe(run_script, tmp_path):
    run_script("""
        import os, sys
        import numpy as np
        import achar

        os.mkfifo("fifo")
        ones = np.ones(1_000_000)
        achar.save_async(ones, "fifo")
        store = achar.Checkpoints("run")
        waiting = store.save(ones, 1, background=True)
        if not os.fork():
            store.wait()
            assert store.resume() is None
            achar.save("child", store.path(1))
            achar.save_async(ones + 1, "child.npz")
            sys.exit()
        assert os.wait()[1] == 0
        assert (achar.load("fifo") == 1).all()
        waiting.result()
        assert (store.resume()[0] == 1).all() and (achar.load("child.npz") == 2).all()
    """)
    assert sorted(os.listdir(tmp_path)) == ["child.npz", "fifo", "run"]
