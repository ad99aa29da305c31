"""What the ranks of a Run have to agree on, and how they stop if they cannot."""

import shutil

import pytest
from jobs import Job
from scripts import torch_starter

import achar

start = pytest.fixture(scope="module")(torch_starter)

SUMMING = """
total = torch.zeros(3)
torch.manual_seed(rank)
run = achar.Run("runs", every_steps=2, keep=1)
for epoch in run.loop(range(3)):
    for step in run.loop(range(4)):
        tick()
        total += torch.rand(3)
    total *= 0.5
print(digest(total))
"""


@pytest.fixture
def job(tmp_path, start):
    return Job(tmp_path, SUMMING, start)


def test_a_save_is_due_when_it_is_on_any_rank(job):
    job.edit("every_steps=2", "every_seconds=0 if rank == 2 else 600")
    job.resumes([3, 4])


def test_a_step_that_only_some_ranks_have_replaced_is_passed_over(job):
    """An epoch's last step is saved in the inner loop, and again after the lines below that."""
    job.edit("range(4)", "iter(range(4))")
    job.edit("    total *= 0.5", "    tick()\n    total *= 0.5")
    expected, own = job.without_achar(), job.folder / "runs/step-000000004.rank-1-of-3.npz"
    job.kill(5)
    shutil.copy(own, job.folder / "earlier")
    job.kill(2)
    shutil.copy(job.folder / "earlier", own)
    assert job.finish() == expected and "at step 2," in job.stderr


def test_a_step_that_one_rank_lacks_or_has_damaged_is_passed_over(job):
    job.edit("keep=1", "keep=3")
    expected = job.without_achar()
    job.kill(7)
    (job.folder / "runs/step-000000006.rank-0-of-3.npz").unlink()
    (job.folder / "runs/step-000000004.rank-2-of-3.npz").write_bytes(b"PK")
    assert job.may_warn().finish() == expected and "at step 2," in job.stderr


def test_a_rank_resumes_from_its_own_files_alone(job):
    watching = """
from achar._io import files
reader = files.Reader
def own_only(path, *rest):
    assert f"rank-{rank}-" in path, path
    return reader(path, *rest)
files.Reader = own_only
run = """
    job.kill(7)
    job.edit("run = ", watching)
    job.edit("tick()", "leave()")
    job.finish()
    assert "at step 6," in job.stderr


def test_each_step_is_logged_once(job):
    opening = """
common = open("common.log", "a", buffering=1)
first = open("first.log", "w") if rank == 0 else None
"""
    writing = """tick()
        print(rank, epoch, step, file=common)
        print(rank, epoch, step, file=open("named.log", "a"), flush=True)
        if first:
            print(epoch, step, file=first, flush=True)"""
    job.edit("total = ", f"{opening}total = ")
    job.edit("keep=1", "rewind_files=['named.log']")
    job.edit("tick()", writing)
    for at in (2, 4, 6):
        job.kill(at)
    job.finish()
    steps = [f"{epoch} {step}" for epoch in range(3) for step in range(4)]
    assert (job.folder / "first.log").read_text().splitlines() == steps
    for name in ("common.log", "named.log"):
        lines = sorted((job.folder / name).read_text().splitlines())
        assert lines == [f"{rank} {step}" for rank in range(3) for step in steps]


def test_another_world_size_is_refused_unless_it_starts_again(job):
    job.kill(6)
    for size in (1, 2):
        job.size = size
        for error in job.errors(env={"RANKS": str(size)}):
            assert f"saved by 3 rank(s), and cannot be resumed exactly by {size}" in error
    job.edit("keep=1", "resume='never'")
    job.finish(env={"RANKS": "2"})
    assert job.ticks == 2 * 12 and not list(job.folder.glob("runs/*-of-3.npz"))
    assert len(list(job.folder.glob("runs/set-aside/*/step-000000004.*"))) == 3
    assert achar.Checkpoints(job.folder / "runs").steps()[-1] == 12


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("range(4)", "range(4 + rank)", "has 4 items on one rank and 6 on another"),
        ("range(4)", "iter(range(4 + rank))", "different places"),
        ("tick()", "if step == 1 + rank: break", "different places"),
        ("total *= 0.5", "if rank == 0:\n        for _ in run.loop([1]): pass", "different places"),
        ("tick()", "if rank == 2: tick.rest = (x for x in 'ab'); next(tick.rest)", "run.stream"),
        ('"runs"', 'f"runs-{rank}"', "is not the folder that rank 0 has"),
    ],
)
def test_all_ranks_raise_if_one_cannot_go_on(job, old, new, message):
    job.edit(old, new)
    *others, last = job.errors(env={"TIMEOUT": "30"})
    assert message in last
    assert all("has failed" in error or message in error for error in others)


def test_a_rank_that_waits_alone_says_why(job):
    alone = "if rank == 0:\n        for _ in run.loop([1]): pass\n    dist.barrier()"
    job.edit("total *= 0.5", alone)
    assert job.launch(env={"TIMEOUT": "35"}) == 1
    assert job.stderr.count("rank 0 is still waiting for the others. Every rank has to") == 1
