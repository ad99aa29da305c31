import os
import random
import signal
import subprocess
import sys
import threading
import zipfile
import zlib

import fsspec
import numpy as np
import pytest

import achar
from achar._save.api import prepare


def state(step):
    return {"step": step, "weights": np.full(2000, step, np.float32)}


def filled(folder, *steps, **options):
    store = achar.Checkpoints(folder, **options)
    for step in steps:
        store.save(state(step), step)
    return store


def flip_a_weight(path):
    data = bytearray(path.read_bytes())
    data[data.index(np.load(path)["weights"].tobytes()) + 100] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flipped": flip_a_weight,
    "cut": lambda path: os.truncate(path, 5000),
    "stub": lambda path: os.truncate(path, 3),
    "empty": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


def test_there_is_nothing_to_resume_at_first(tmp_path):
    store = achar.Checkpoints(tmp_path / "new" / "run")
    assert (store.resume(), store.steps(), store.best_step()) == (None, [], None)
    assert not (tmp_path / "new").exists()


def test_the_newest_are_kept_and_any_of_them_resumes(tmp_path):
    store = filled(tmp_path / "new" / "run", 0, 9, 10, 11, 10**10)
    assert store.steps() == [10, 11, 10**10]
    assert sorted(os.listdir(tmp_path / "new" / "run")) == sorted(
        store.path(n).name for n in store.steps()
    )
    obj, step = store.resume()
    assert step == obj["step"] == 10**10
    assert store.resume(10)[0]["step"] == achar.load(store.path(10))["step"] == 10
    with pytest.raises(achar.LoadError, match=r"no step 9; it has \[10, 11"):
        store.resume(9)


class Drawing:
    def __reduce__(self):
        return random.random, ()


def test_generators_are_restored_after_the_object(tmp_path):
    store = achar.Checkpoints(tmp_path)
    store.save(Drawing(), 1)
    expected = random.random(), np.random.rand()
    store.resume(trust=True)
    assert (random.random(), np.random.rand()) == expected


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_resume_passes_damage_with_a_warning_and_the_run_goes_on(tmp_path, damage, mmap):
    DAMAGE[damage](filled(tmp_path, 10, 20, 30).path(30))
    store = achar.Checkpoints(tmp_path)
    with pytest.warns(UserWarning, match="step 30 is damaged"):
        assert store.resume(mmap=mmap)[1] == 20
    with pytest.raises(achar.CorruptError):
        store.resume(30, mmap=mmap)
    store.save(state(25), 25)
    store.save(state(30), 30)
    assert store.resume()[1] == 30


def test_resume_raises_when_all_are_damaged(tmp_path):
    store = filled(tmp_path, 1, 2)
    for step in store.steps():
        flip_a_weight(store.path(step))
    with pytest.warns(UserWarning), pytest.raises(achar.CorruptError, match="every checkpoint"):
        store.resume()


class ReadsADamagedFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return achar.load, (str(self.path),)


def test_a_whole_checkpoint_that_cannot_be_loaded_is_not_passed_over(tmp_path):
    store = filled(tmp_path, 1)
    achar.save(state(0), tmp_path / "other.npz")
    flip_a_weight(tmp_path / "other.npz")
    store.save(ReadsADamagedFile(tmp_path / "other.npz"), 2)
    with pytest.raises(achar.UntrustedError):
        store.resume()
    with pytest.raises(achar.LoadError, match="other.npz"):
        store.resume(trust=True)


def make_newer(path):
    with zipfile.ZipFile(path) as archive:
        old = archive.read("__achar__/manifest.npy")
    new = old.replace(b'"version":1', b'"version":2')
    checksums = (zlib.crc32(manifest).to_bytes(4, "little") for manifest in (old, new))
    path.write_bytes(path.read_bytes().replace(old, new).replace(*checksums))


def test_a_newer_format_is_not_passed_over_and_only_our_files_are_removed(tmp_path):
    store = filled(tmp_path, 1, 2, 3)
    DAMAGE["stub"](store.path(1))
    store.path(2).write_text("someone's notes")
    make_newer(store.path(3))
    store = achar.Checkpoints(tmp_path, keep=1)
    with pytest.raises(achar.LoadError, match="(?i)upgrade"):
        store.resume()
    store.save(state(4), 4)
    assert store.steps() == [2, 3, 4]


def test_damaged_files_do_not_count_toward_keep(tmp_path):
    store = filled(tmp_path, 1, 2, keep=2)
    flip_a_weight(store.path(2))
    store.save(state(3), 3)
    assert store.steps() == [1, 2, 3]
    store.save(state(4), 4)
    assert store.steps() == [3, 4]


@pytest.mark.parametrize("background", [False, True])
def test_saving_below_the_highest_step_needs_rewind(tmp_path, background):
    store = achar.Checkpoints(tmp_path, keep=None)
    for step in (1, 5, 6):
        store.save(state(step), step, background=background)
    with pytest.raises(achar.SaveError, match="already has step 6.*rewind=True"):
        store.save(state(2), 2, background=background)
    with pytest.raises(achar.SaveError):
        store.save(threading.enumerate, 2, rewind=True, metadata={"bad": object()})
    assert store.steps() == [1, 5, 6]
    store.save(state(2), 2, rewind=True, background=background)
    store.save(state(3), 3, background=background)
    assert (store.resume()[1], store.steps()) == (3, [1, 2, 3])
    assert [achar.load(path)["step"] for path in sorted(tmp_path.glob("set-aside/*/*"))] == [5, 6]


def test_nothing_that_is_not_its_own_is_removed(tmp_path):
    np.savez(tmp_path / "step-000000001.npz", x=1)
    others = ["step-2.npz", "step-000000002.npz.bak", "notes.tmp", "step-000000003.npz"]
    for name in others:
        (tmp_path / name).write_text("mine")
    filled(tmp_path, 7, 8, keep=1)
    assert set(os.listdir(tmp_path)) == {*others, "step-000000001.npz", "step-000000008.npz"}


@pytest.mark.parametrize(("best", "expected"), [("min", 2), ("max", 4)])
def test_the_best_stays_across_processes(tmp_path, best, expected):
    for step, metric in enumerate([float("nan"), 3, 1, 1, float("inf"), 2, None]):
        store = achar.Checkpoints(tmp_path, keep=1, best=best)
        store.save(state(step), step, metric=metric)
    assert (store.steps(), store.best_step()) == ([expected, 6], expected)


def test_a_background_save_holds_the_state_at_its_call(tmp_path):
    store = achar.Checkpoints(tmp_path, keep=2)
    weights = np.zeros(1_000_000)
    for step in range(6):
        future = store.save(weights, step, background=True)
        weights += 1
    future.result()
    assert [set(store.resume(step)[0]) for step in store.steps()] == [{4}, {5}]


def test_a_failed_save_removes_nothing(tmp_path):
    store = filled(tmp_path, 1, keep=1)
    store.path(2).mkdir()
    with pytest.raises(IsADirectoryError):
        store.save(state(2), 2)
    store.save(state(2), 2, background=True)
    assert store.resume()[1] == 1
    store.save(state(3), 3, background=True)
    with pytest.raises(IsADirectoryError):
        store.wait()
    store.wait()


def test_a_trainer_may_hold_its_store(tmp_path):
    store = achar.Checkpoints(tmp_path, keep=1)
    store.save({"store": store}, 1, background=True)
    store.resume(trust=["achar.Checkpoints"])[0]["store"].save(None, 2)
    assert store.steps() == [2]


def test_a_signal_asks_for_one_save(tmp_path):
    store = achar.Checkpoints(tmp_path)
    store.watch_signals()
    answers = []
    for step in range(4):
        if step == 1:
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGUSR1)
        if step == 3:
            signal.raise_signal(signal.SIGUSR1)
        answers.append(store.save_if_signalled(state(step), step))
    store.unwatch_signals()
    assert answers == [None, signal.SIGTERM, None, signal.SIGUSR1]
    assert store.steps() == [1, 3]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_ctrl_c_can_be_watched_too(run_script):
    printed = run_script("""
        import achar, signal
        store = achar.Checkpoints("run")
        store.watch_signals(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        print(store.save_if_signalled("state", 1).name)
    """)
    assert printed == "SIGINT\n"


def test_sigterm_still_ends_a_forked_worker(run_script):
    printed = run_script("""
        import achar, os, signal
        achar.Checkpoints("run").watch_signals()
        if not os.fork():
            signal.raise_signal(signal.SIGTERM)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """)
    assert int(printed) == -signal.SIGTERM


def test_a_step_counts_once_every_rank_has_it(tmp_path, monkeypatch):
    def on(rank, size=2):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(size))
        return achar.Checkpoints(tmp_path, keep=2, per_rank=True)

    for step in (1, 2, 3, 4):
        on(0).save(state(step), step)
    assert on(0).steps() == []
    with pytest.raises(achar.LoadError, match="each of the 4 steps .* lacks some rank's file"):
        on(0).resume()
    for step in (1, 2, 3):
        on(1).save(state(-step), step)
    assert on(0).steps() == [2, 3]
    assert [on(rank).resume()[0]["step"] for rank in (0, 1)] == [3, -3]
    flip_a_weight(on(1).path(3))
    with pytest.warns(UserWarning, match="rank-1-of-2"):
        assert on(0).resume()[1] == 2
    with pytest.raises(achar.LoadError, match="by 2 rank.*by 3 rank"):
        on(0, 3).resume()
    with pytest.raises(achar.LoadError, match="cannot be resumed with per_rank=False"):
        achar.Checkpoints(tmp_path).resume()


def test_a_resumed_step_outlives_a_kill_between_two_ranks_saving_it_again(tmp_path, monkeypatch):
    def on(rank, job):
        monkeypatch.setattr("achar._io.ranks.place", lambda: (rank, 2))
        monkeypatch.setattr("achar._io.ranks.job_token", lambda: job)
        return achar.Checkpoints(tmp_path, keep=1, per_rank=True)

    for rank in (0, 1):
        on(rank, "first").save(state(5), 5)
    on(1, "first").save(state(6), 6)
    store = on(0, "second")
    store.save(*store.resume())
    store.save(state(6), 6)
    assert on(0, "third").steps() == [5]


def test_the_folder_may_be_a_url(tmp_path):
    store = filled(f"memory://{tmp_path.name}/run[0]", 1, 2, 3, keep=2)
    fsspec.filesystem("memory").pipe(store.path(3), b"")
    with pytest.warns(UserWarning, match="step 3"):
        assert store.resume()[1] == 2
    store.save(state(1), 1, rewind=True)
    assert store.steps() == [1]


LOOP = """
    import achar, random

    class Loop:
        def run(self):
            print(main(), random.random())

        def other(self):
            print("other")

    def main():
        return "carried on"

    achar.Checkpoints("run").save(Loop(), 7)
    Loop().run()
"""


def test_the_resume_command_needs_no_script(tmp_path, run_script):
    def resume(*arguments):
        command = [sys.executable, "-m", "achar", "resume", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    expected = run_script(LOOP)
    refused = resume("run")
    assert refused.returncode == 2
    assert "class Loop" in refused.stdout and "--trust" in refused.stderr
    assert "carried on" not in refused.stdout
    assert resume("run", "--trust").stdout == expected
    assert resume("run/step-000000007.npz", "--trust").stdout == expected
    assert resume("run", "--trust", "--call", "other").stdout == "other\n"
    assert "no method 'fit'" in resume("run", "--trust", "--call", "fit").stderr
    assert resume(".", "--trust").returncode == 2
    prepare(None, manifest={"code": [1, {}]}).write(tmp_path / "odd.npz")
    assert "pass --trust" in resume("odd.npz").stderr


@pytest.mark.parametrize("order", ["0101", "1010", "1100", "1001"])
@pytest.mark.parametrize("background", [False, True])
def test_with_one_file_the_lowest_rank_that_saves_wins(tmp_path, monkeypatch, order, background):
    monkeypatch.setenv("WORLD_SIZE", "2")
    stores = {rank: achar.Checkpoints(tmp_path, keep=1) for rank in "01"}
    for at, rank in enumerate(order, 1):
        monkeypatch.setenv("RANK", rank)
        stores[rank].save(rank, order[:at].count(rank), background=background)
        stores[rank].wait()
    assert stores["1"].resume() == ("0", 2)
    assert not list(tmp_path.glob("*.rank-*"))


def test_a_rank_that_is_still_writing_does_not_replace_a_lower_one(
    tmp_path, run_script, monkeypatch
):
    class Slow:
        def __reduce__(self):
            first = "import achar; achar.Checkpoints('.').save('first', 1)"
            run_script(first, env={"RANK": "0"})
            return str, ("second",)

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    achar.Checkpoints(tmp_path).save(Slow(), 1)
    assert achar.load(tmp_path / "step-000000001.npz") == "first"


def test_a_rank_with_a_folder_of_its_own_saves_there(tmp_path, monkeypatch):
    achar.Checkpoints(tmp_path).save("alone", 1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    store = achar.Checkpoints(tmp_path, keep=2)
    assert store.resume() == ("alone", 1)
    for step in (2, 3, 4):
        store.save("mine", step)
    assert (store.steps(), store.resume()) == ([3, 4], ("mine", 4))


def test_with_one_file_no_rank_repeats_its_draws_and_ranks_seeded_alike_stay_so(run_script):
    script = """
        import os, random, numpy as np, achar
        rank = int(os.environ["RANK"])
        random.seed(rank), np.random.seed(0)
        store = achar.Checkpoints("runs")
        _, step = store.resume() or (None, 0)
        print(random.random(), np.random.rand())
        if rank == 0:
            store.save(None, step + 1)
    """
    starts = [run_script(script, env={"RANK": rank, "WORLD_SIZE": "2"}) for rank in "101010"]
    own, shared = zip(*map(str.split, starts), strict=True)
    assert len(set(own)) == 6
    assert shared[::2] == shared[1::2] and len(set(shared)) == 3
