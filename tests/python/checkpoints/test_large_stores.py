"""What a save costs in a folder with many steps or ranks, and what a network mount does to it."""

import errno
import fcntl
import os
import shutil
import sys
from collections import Counter

import numpy as np
import pytest

import achar
from achar._checkpoints import folders
from achar._io import files
from achar._run import lock

STEPS = 60


def state(value):
    return {"weights": np.full(2000, value, np.float32)}


def flip_a_weight(path):
    data = bytearray(path.read_bytes())
    data[data.index(np.load(path)["weights"].tobytes()) + 100] ^= 1
    path.write_bytes(data)


@pytest.fixture
def seen(monkeypatch):
    """How often each name has been opened, verified or listed."""
    counts = {kind: Counter() for kind in ("opened", "verified", "listed")}
    reader, head, scandir = files.Reader, folders.LocalFolder.head, os.scandir

    def note(kind, path):
        counts[kind][os.path.basename(path)] += 1

    def note_verify(frame, event, function):
        if event == "c_call" and function.__name__ == "verify":
            note("verified", function.__self__.label)

    def watch():
        sys.setprofile(note_verify)
        monkeypatch.setattr(files, "Reader", lambda *a: note("opened", a[1]) or reader(*a))
        monkeypatch.setattr(os, "scandir", lambda path: note("listed", path) or scandir(path))
        monkeypatch.setattr(
            folders.LocalFolder, "head", lambda f, n, size: note("opened", n) or head(f, n, size)
        )
        return counts

    yield watch
    sys.setprofile(None)


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    """Step 1 has the best metric, and step 3 is on the route of steps 4 to 10."""
    store = achar.Checkpoints(folder := tmp_path_factory.mktemp("long"), keep=None)
    for step in range(1, STEPS + 1):
        notes = {"route": [3] if 3 < step <= 10 else []}
        store._save(state(step), step, notes, step, False, False, {"durable": False})
    return folder


def resumed(long_run, tmp_path, **options):
    store = achar.Checkpoints(shutil.copytree(long_run, tmp_path / "run"), **options)
    assert store.resume()[1] == STEPS
    return store


@pytest.mark.parametrize("keep", [None, 1000, STEPS])
def test_a_first_save_opens_few_of_many_steps(long_run, tmp_path, seen, keep):
    store = resumed(long_run, tmp_path, keep=keep)
    counts = seen()
    store.save(state(0), STEPS + 1, metric=99)
    assert len(counts["opened"]) <= 12 and len(counts["verified"]) <= 6
    assert counts["listed"]["run"] == 2


def test_the_best_and_a_route_stay_although_most_steps_are_not_opened(long_run, tmp_path):
    store = resumed(long_run, tmp_path, keep=STEPS - 5)
    store.save(state(0), STEPS + 1, metric=99)
    assert store.steps() == [1, 3, *range(7, STEPS + 2)]


def test_the_last_valid_step_stays_behind_any_number_of_damaged_ones(long_run, tmp_path):
    store = resumed(long_run, tmp_path, keep=20)
    for step in range(21, STEPS + 1):
        flip_a_weight(store.path(step))
    store.save(state(np.nan), STEPS + 1)
    with pytest.warns(UserWarning):
        assert store.resume()[1] == 20


def test_an_incremental_save_opens_few_steps_and_unused_packs_still_go(tmp_path, seen):
    store = achar.Checkpoints(tmp_path, keep=None, incremental=True)
    for step in range(STEPS):
        store.save(state(step == 0), step, durable=False)
    store.path(0).unlink()
    store = achar.Checkpoints(tmp_path, incremental=True)
    store.resume()
    counts = seen()
    store.save(state(0), STEPS)
    assert len(counts["opened"]) < 45
    store.save(state(0), STEPS + 1)
    assert len(os.listdir(tmp_path / "shared-data")) == 1


def test_short_jobs_that_rotate_take_turns_to_remove_packs(tmp_path, seen):
    store = achar.Checkpoints(tmp_path, keep=STEPS, incremental=True)
    for step in range(STEPS):
        store.save(state(step == 0), step, durable=False)
    counts = seen()
    for step in (STEPS, STEPS + 1):
        store = achar.Checkpoints(tmp_path, incremental=True)
        store.resume()
        store.save(state(0), step)
        assert step > STEPS or len(counts["opened"]) < 50
    assert len(os.listdir(tmp_path / "shared-data")) == 1


@pytest.fixture
def on_rank(tmp_path, monkeypatch):
    def on(rank, keep=2):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "4")
        return achar.Checkpoints(tmp_path, keep=keep, per_rank=True)

    return on


def test_only_the_last_rank_opens_other_ranks_files_and_it_reads_no_data(on_rank, seen):
    for step in (1, 2):
        for rank in range(4):
            on_rank(rank).save(state(step), step, metric=-step)
    counts = seen()
    for rank in (3, 0, 2):
        on_rank(rank).save(state(3), 3, metric=-3)
        assert all(f"rank-{rank}-" in name for name in counts["opened"])
        counts["opened"].clear()
    on_rank(1).save(state(3), 3, metric=-3)
    assert counts["verified"] and all("rank-1-" in name for name in counts["verified"])
    assert on_rank(0).steps() == [2, 3]


def test_a_resume_opens_no_older_step_of_any_rank(on_rank, seen):
    for step in (1, 2):
        for rank in range(4):
            on_rank(rank).save(state(step), step)
    counts = seen()
    assert on_rank(0).resume()[1] == 2
    assert {name[:14] for name in counts["opened"]} == {"step-000000002"}


def test_when_one_rank_diverges_the_step_that_stays_is_valid_on_all(on_rank):
    for step in (1, 2):
        for rank in range(4):
            on_rank(rank).save(state(step), step)
    flip_a_weight(on_rank(2).path(2))
    for rank in range(4):
        on_rank(rank).save(state(np.nan if rank == 1 else 3), 3)
    with pytest.warns(UserWarning):
        assert on_rank(0).resume()[1] == 1


def stale(path):
    return OSError(errno.ESTALE, os.strerror(errno.ESTALE), str(path))


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("call", ["Reader", "sync_path", "open"])
def test_a_stale_handle_means_that_the_file_was_removed(tmp_path, monkeypatch, call, incremental):
    first = achar.Checkpoints(tmp_path, keep=3, incremental=incremental)
    for step in (1, 2, 3):
        first.save(state(step), step, metric=-step)
    store = achar.Checkpoints(tmp_path, keep=2, incremental=incremental)
    store.resume()
    module = files if call == "Reader" else folders
    original = getattr(module, call, open)

    def rotated_away(path, *rest):
        if str(path).endswith(("1.npz", "3.npz")) and "step-" in str(path):
            first._folder.remove(os.path.basename(path))
            raise stale(path)
        return original(path, *rest)

    monkeypatch.setattr(module, call, rotated_away, raising=False)
    store.save(state(4), 4, metric=-4)
    assert store.best_step() == store.resume()[1] == 4


def test_one_stale_handle_does_not_make_a_step_damaged(tmp_path, monkeypatch):
    def once(path, *rest):
        monkeypatch.undo()
        raise stale(path)

    achar.Checkpoints(tmp_path).save(state(1), 1)
    monkeypatch.setattr(files, "Reader", once)
    assert achar.Checkpoints(tmp_path).resume()[1] == 1


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_run_needs_no_locks(tmp_path, monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "lockf", refuse)
    with lock.holding(str(tmp_path)):
        lock.check_shared(str(tmp_path))
        with pytest.raises(achar.SaveError, match="another job"), lock.holding(str(tmp_path)):
            pass
