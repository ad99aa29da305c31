"""With default settings a store keeps other runs, its last finite step, and its settings."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from scripts import Script

import achar
from achar._checkpoints import origins
from achar._io import files


@pytest.fixture(params=["path", "url"])
def folder(request, tmp_path):
    return tmp_path if request.param == "path" else f"local://{tmp_path}"


def restart():
    """Forget what a new process would not know."""
    origins._by_folder.clear()
    files.recently_read.clear()


def saved(folder, steps, obj="old", **options):
    store = achar.Checkpoints(folder, **options)
    for step in steps:
        store.save(obj, step)
    return store


def set_aside(folder):
    return sorted(achar.load(path) for path in folder.glob("set-aside/*/*"))


@pytest.mark.parametrize("steps", [[3], [3, 4, 5, 6], [10, 20, 30, 40]])
def test_a_run_that_was_not_resumed_is_set_aside(folder, tmp_path, steps):
    saved(folder, [1, 2, 3])
    restart()
    assert saved(folder, steps, "new").steps() == steps[-3:]
    assert set_aside(tmp_path) == ["old"] * 3


def test_a_second_run_of_one_process_is_a_run_of_its_own(tmp_path):
    achar.open(saved(tmp_path, [1, 2, 3], best="max").path(3)).close()
    store = achar.Checkpoints(tmp_path)
    for step, loss in enumerate([1, 2, 3, 4], 10):
        store.save("new", step, metric=loss)
    assert (store.steps(), set_aside(tmp_path)) == ([10, 11, 12, 13], ["old"] * 3)


def test_a_read_only_checkpoint_stays(tmp_path):
    store = saved(tmp_path, [1], keep=1)
    store.path(1).chmod(0o444)
    store.save("new", 2), store.save("new", 3)
    assert store.steps() == [1, 3]


def test_a_failed_load_is_no_resume(tmp_path):
    saved(tmp_path, [1], restart)
    restart()
    with pytest.raises(achar.UntrustedError):
        achar.Checkpoints(tmp_path).resume()
    saved(tmp_path, [2], keep=1)
    assert len(list(tmp_path.glob("set-aside/*/*"))) == 1


@pytest.mark.parametrize("way", ["resume", "load", "pickle", "a store for each save"])
def test_a_continued_run_is_rotated(folder, tmp_path, way):
    pickled = pickle.dumps([saved(folder, [step]) for step in (1, 2, 3)][-1])
    if way != "a store for each save":
        restart()
    store = pickle.loads(pickled) if way == "pickle" else achar.Checkpoints(folder)
    if way == "resume":
        store.resume()
    elif way == "load":
        achar.load(store.path(3))
    store.save("new", 4)
    assert (store.steps(), set_aside(tmp_path)) == ([2, 3, 4], [])


def test_the_folder_remembers_its_settings_and_a_step_its_metric(folder):
    store = achar.Checkpoints(folder, keep=1, best="max")
    store.save(0, 1, metric=9, background=True)
    store.save(0, 1, background=True)
    store.wait()
    restart()
    store = achar.Checkpoints(folder)
    store.resume()
    for step in (2, 3):
        store.save(0, step, metric=step)
    assert (store.steps(), store.best_step()) == ([1, 3], 1)


def trained(folder, state_at, background=False):
    store = achar.Checkpoints(folder, keep=2)
    for step in range(1, 6):
        store.save(state_at(step), step, background=background)
    store.wait()
    return store


LAYOUTS = {
    "dense": lambda a: {"params": {"dense": a}},
    "unnamed": lambda a: [a],
    "transposed": lambda a: {"w": a.T},
    "strided": lambda a: {"w": a[::-1, 1::2]},
    "a view of a table": lambda a: {"data": a[:-1], "w": a[1:]},
}
DTYPES = ["f2", "f4", ">f4", "f8", "c8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    ("layout", "dtype", "bad"),
    [(layout, "f4", np.nan) for layout in LAYOUTS] + [("dense", d, -np.inf) for d in DTYPES],
)
def test_the_last_finite_step_stays_and_is_resumed(tmp_path, layout, dtype, bad, background):
    def state_at(step):
        array = np.ones((61, 50), dtype)
        array[-1 if step % 2 else 2, -1] = bad if step > 2 else 3
        return LAYOUTS[layout](array)

    store = trained(tmp_path, state_at, background)
    assert store.steps() == [2, 4, 5]
    with pytest.warns(UserWarning, match="not finite: 5, 4") as caught:
        assert store.resume()[1] == 2
    assert caught[0].filename == __file__ and store.resume(5)[1] == 5
    with pytest.raises(achar.SaveError, match="step 2 .* has finite parameters"):
        store.save(state_at(5), 2)
    store.save(state_at(1), 3)
    assert store.steps() == [2, 3]


@pytest.mark.parametrize("name", ["w", "unnamed"])
def test_masks_logs_and_data_are_no_divergence(tmp_path, name):
    def state_at(step):
        late = np.array([1, np.nan if step > 2 else 0])
        others = dict.fromkeys(["losses", "batch", "grads"], late)
        growing = np.array([1, 1, np.nan, 1, 1][:step])
        bias = np.array([0, -np.inf])
        model = {name: np.ones(2), f"{name}2": bias}
        return {**model, **others, "curve": growing, "best": np.array(np.inf)}

    store = trained(tmp_path, state_at)
    # If no name marks the parameters, the last step before any NaN stays too, to be safe.
    assert (store.steps(), store.resume()[1]) == ([4, 5] if name == "w" else [2, 4, 5], 5)


@pytest.mark.parametrize(
    "state_at",
    [
        lambda step: {"weights": np.array([1.0] * step + [np.nan] * (6 - step))},
        lambda step: {"q": np.array([0, -np.inf if step > 2 else 0])},
        lambda step: {"q": np.ones(2), "returns": np.array([0, np.nan if step > 2 else 0])},
    ],
    ids=["a history filled in", "an illegal move", "a result that is missing"],
)
def test_a_sound_run_resumes_from_its_newest_step(tmp_path, state_at):
    assert trained(tmp_path, state_at).resume()[1] == 5


def test_a_run_goes_back_to_its_last_finite_step_and_stores_no_path(tmp_path):
    (folder := tmp_path / "an odd name").mkdir()
    source = """
        import logging, os, numpy
        logging.basicConfig(filename="log")
        class Trainer: pass
        trainer, w, rows = Trainer(), numpy.zeros(3), open("rows", "a")
        trainer.run = achar.Run("saved", every_steps=2, rewind_files=["events"])
        for i in trainer.run.loop(range(20)):
            w += float(os.environ.get("BAD", 1)) if i > 4 else 1
            trainer.report = lambda: logging.error(i)
            trainer.report(), print(i, file=rows), print(i, file=open("events", "a"))
            tick()
        print(w[0])
        """
    script = Script(folder, source)
    script.kill(18, env={"BAD": "nan"})
    assert script.may_warn().finish() == "20.0\n" and "at step 4" in script.stderr
    stored = [path for path in (folder / "saved").rglob("*") if path.is_file()]
    assert not [path for path in stored if b"an odd name" in path.read_bytes()]


def test_a_mistyped_option_raises_at_once(tmp_path):
    store = achar.Checkpoints(tmp_path)
    for call in (store.resume, lambda **o: store.restore({}, **o)):
        with pytest.raises(TypeError, match="trsut"):
            call(trsut=True)
        with pytest.raises(ValueError, match="newest"):
            call(code="newest")
    with pytest.raises(TypeError, match="metrci"):
        store.save_if_signalled({}, 1, metrci=1)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    store = saved("~/runs", [1])
    achar.save_async(achar.load("~/runs/step-000000001.npz"), "~/copy").result()
    assert achar.Run("~/runs").checkpoints.steps() == [1]
    assert sorted(os.listdir(tmp_path)) == ["copy", "runs"]
    assert os.fsencode(tmp_path) not in pickle.dumps(store)


@pytest.mark.parametrize("ask", [achar.Checkpoints.best_step, lambda store: store.resume()[1]])
def test_a_rotation_between_the_listing_and_the_read(tmp_path, monkeypatch, ask):
    def late_reading(*args, **options):
        monkeypatch.undo()
        writer.save(0, 2, metric=0)
        return files.reading(*args, **options)

    writer, reader = (
        achar.Checkpoints(tmp_path, keep=1),
        achar.Checkpoints(tmp_path, best="min", keep=1),
    )
    writer.save(0, 1, metric=1)
    monkeypatch.setattr(files, "reading", late_reading)
    assert ask(reader) == 2


@pytest.mark.filterwarnings("error")
def test_readers_and_writers_share_a_folder(tmp_path):
    writer = """if True:
        import achar, contextlib, time
        store = achar.Checkpoints(".", keep=1)
        store.resume()
        end = time.monotonic() + 1
        while time.monotonic() < end:
            with contextlib.suppress(achar.SaveError):  # The other writer is ahead.
                step = time.monotonic_ns()
                store.save(step, step, metric=-step, durable=False)
        """
    store = achar.Checkpoints(tmp_path)
    store.save(0, 0, metric=0)
    writers = [subprocess.Popen([sys.executable, "-c", writer], cwd=tmp_path) for _ in range(2)]
    with writers[0], writers[1]:
        while any(each.poll() is None for each in writers):
            obj, step = store.resume()
            assert obj == step and store.steps() and store.best_step() is not None
            try:
                store.resume(step)
            except achar.LoadError as error:
                assert "has no step" in str(error)
    assert [each.returncode for each in writers] == [0, 0]


def test_going_back_sets_aside_the_step_that_it_replaces(tmp_path):
    store = saved(tmp_path, [1, 2, 3])
    store.resume(1)
    store.save("new", 2, rewind=True)
    assert (store.steps(), set_aside(tmp_path)) == ([1, 2], ["old"] * 2)


@pytest.mark.filterwarnings("ignore:results may round")
@pytest.mark.parametrize(("weight", "steps"), [(1.0, [6]), (np.nan, [5, 6])])
@pytest.mark.filterwarnings("ignore:achar. results may round")  # This may be another CPU.
def test_a_step_of_the_first_release_stays_until_a_finite_one_follows(tmp_path, weight, steps):
    shutil.copy(Path(__file__).parents[2] / "golden/1/checkpoints/step-000000005.npz", tmp_path)
    store = achar.Checkpoints(tmp_path, keep=1)
    store.resume()
    store.save({"w": np.array([weight])}, 6, metric=-np.inf)
    assert store.steps() == steps
