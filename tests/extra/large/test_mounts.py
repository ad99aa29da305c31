"""Saves to mounts that take only sequential writes, which a preloaded library imitates."""

import subprocess
from pathlib import Path

import pytest

COMMON = """
import os, subprocess, sys
import numpy as np
import achar

os.makedirs("mount", exist_ok=True)

def state(step, size=300_000):
    return {"w": np.full(size, step, "f4"), "b": np.arange(size, dtype="f4")}

def check(found, step):
    assert (found["w"] == step).all() and found["b"][-1] == len(found["b"]) - 1

def command(*arguments):
    subprocess.run([os.path.join(os.path.dirname(sys.executable), "achar"), *arguments], check=True)

def failure(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except OSError as error:
        return str(error)
    raise AssertionError("it succeeded")
"""

NEW_FILES = """
for name, options in {"a": {}, "b": {"compress": True}, "c": {"compress": "floats"}}.items():
    achar.save(state(1), f"mount/{name}.npz", **options)
achar.save(state(1, 3), "mount/d.npz", durable=False)
achar.save_async(state(1), "mount/e.npz").result()
achar.export(state(1), "mount/f.safetensors")
command("convert", "mount/a.npz", "mount/g.npz")
command("convert", "mount/a.npz", "mount/h.safetensors")
command("repair", "mount/a.npz", "mount/i.npz")
assert len(os.listdir("mount")) == 9
for name in os.listdir("mount"):
    check(achar.load(f"mount/{name}"), 1)
check(np.load("mount/a.npz"), 1)
command("convert", "mount/a.npz", "mount/j.pt")
command("diff", "mount/a.npz", "mount/j.pt")
command("convert", "mount/a.npz", "mount/k.safetensors", "--shard-size", "1200000")
check(achar.load("mount/k.safetensors.index.json"), 1)
assert len(os.listdir("mount")) == 13
"""

REPLACING = """
for name, write in {"a.npz": achar.save, "b.safetensors": achar.export}.items():
    write(state(1), f"mount/{name}")
    if sys.argv[1] == "works":
        write(state(2), f"mount/{name}")
    else:
        assert "give another name" in failure(write, state(2), f"mount/{name}")
    check(achar.load(f"mount/{name}"), 2 if sys.argv[1] == "works" else 1)
assert sorted(os.listdir("mount")) == ["a.npz", "b.safetensors"]
"""

FAILING = """
achar.save(state(1), "mount/full.npz")
os.environ["MOUNT_ALLOWS"] += " full"
assert "No space" in failure(achar.save, state(2), "mount/full-new.npz")
message = failure(achar.save, state(2), "mount/full.npz")
kept, mark = sorted(set(os.listdir("mount")) - {"full.npz"})
assert kept in message and mark == f"{kept}.keep"
os.utime(f"mount/{kept}", (0, 0))
assert achar._native.archive.sweep("mount", "full.npz") == 0
check(achar.load(f"mount/{kept}"), 2)
os.remove(f"mount/{mark}")
assert achar._native.archive.sweep("mount", "full.npz") == 1
"""

CHECKPOINTS = """
for incremental in (False, True):
    folder = f"mount/run-{incremental}"
    store = achar.Checkpoints(folder, keep=2, incremental=incremental)
    for step in range(1, 5):
        store.save(state(step), step)
    store = achar.Checkpoints(folder, keep=2, incremental=incremental)
    check(store.resume()[0], 4)
    assert len([name for name in os.listdir(folder) if name != "shared-data"]) == 2
    # Going back sets the later step aside.
    check(store.resume(step=3)[0], 3)
    store.save(state(5), 4)
    check(achar.Checkpoints(folder).resume()[0], 5)
    (aside,) = os.listdir(f"{folder}/set-aside")
    (name,) = set(os.listdir(f"{folder}/set-aside/{aside}")) - {"shared-data"}
    check(achar.load(f"{folder}/set-aside/{aside}/{name}"), 4)
"""

NO_DELETING = """
import warnings
store = achar.Checkpoints("mount/run", keep=1)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for step in range(3):
        store.save(state(step, 3), step)
assert "does not let them be deleted" in str(caught[0].message)
check(store.resume()[0], 2)
"""

RUN = """
total = np.zeros(3)
run = achar.Run("mount/run", every_steps=1, background=False)
for step in run.loop(range(6)):
    total += step
    print(step, flush=True)
    if step == 3 and not os.path.exists("stopped"):
        os.mkdir("stopped")
        os._exit(0)
assert total[0] == 15
"""

TRAINERS = """
import io
from pathlib import Path
from achar.integrations._transformers import folders

run = Path("mount")
for version in "12":
    draft = run / folders.STAGING / "checkpoint-5"
    (draft / "adapter").mkdir(parents=True)
    (draft / "adapter/weights").write_text(version)
    (draft / folders.STATE).write_text("{}")
    achar.save(version, record := io.BytesIO())
    folders.write_record(draft, 0, record.getvalue())
    folders.commit(draft, run / "checkpoint-5")
    assert folders.newest_valid(run) == (run / "checkpoint-5", [])
    assert (run / "checkpoint-5/adapter/weights").read_text() == version
    (run / f"checkpoint-5/notes{version}").write_text("mine")
assert (run / "checkpoint-5/notes1").exists()
folders.set_aside(run / "checkpoint-5")
assert sorted(os.listdir(run)) == ["_damaged-checkpoint-5", folders.STAGING]
"""

# Mountpoint uploads a file when it is closed, unless it is empty.
LOCKING = """
import fcntl, glob
for _ in achar.Run("mount/run").loop(range(1)):
    (held,) = (fd for fd in glob.glob("/proc/self/fd/*") if os.path.realpath(fd).endswith(".lock"))
    assert fcntl.fcntl(int(os.path.basename(held)), fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    assert os.path.getsize(held)
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("preload") / "object_mount.so"
    source = Path(__file__).with_name("object_mount.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", built], check=True)
    return str(built)


@pytest.fixture
def on_mount(run_script, library):
    def run(source, allows, *arguments):
        env = {"LD_PRELOAD": library, "MOUNT_ALLOWS": allows}
        return run_script(COMMON + source, *arguments, env=env)

    return run


@pytest.mark.parametrize("allows", ["locks", "rename delete fallocate"])
def test_new_files_leave_nothing_else(on_mount, allows):
    on_mount(NEW_FILES, allows)


@pytest.mark.parametrize(
    ("allows", "outcome"),
    [("rename delete", "works"), ("overwrite delete", "works"), ("delete", "is refused")],
)
def test_a_file_is_replaced_or_left_whole(on_mount, allows, outcome):
    on_mount(REPLACING, allows, outcome)


def test_a_failed_overwrite_keeps_the_new_file(on_mount):
    on_mount(FAILING, "overwrite delete")


@pytest.mark.parametrize("allows", ["rename overwrite delete", "overwrite delete"])
def test_checkpoints(on_mount, allows):
    on_mount(CHECKPOINTS, allows)


def test_checkpoints_go_on_where_nothing_may_be_deleted(on_mount):
    on_mount(NO_DELETING, "locks")


def test_other_machines_can_see_the_lock_of_a_run(on_mount):
    on_mount(LOCKING, "delete")


def test_a_run_resumes(on_mount):
    on_mount(RUN, "delete")
    assert on_mount(RUN, "delete").split() == ["3", "4", "5"]


def test_a_trainers_folder_is_published_without_a_rename(on_mount):
    on_mount(TRAINERS, "delete")
