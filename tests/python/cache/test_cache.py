"""`achar.cache`: hits, misses, damage, limits, and several processes at once."""

import asyncio
import functools
import inspect
import os
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import achar


def scaled(values, factor=2, **options):
    """Multiplies."""
    print("called")
    return {"values": np.asarray(values) * factor, "options": options}


def test_a_call_is_made_once_however_it_is_spelled(folder, calls):
    cached = achar.cache(folder)(scaled)
    results = [cached([1, 2]), cached([1, 2], 2), cached(factor=2, values=[1, 2])]
    assert [result["values"].tolist() for result in results] == [[2, 4]] * 3
    assert calls() == 1
    cached([1, 2], 2.0), cached([1, 3]), cached([1, 2], more=1)
    assert calls() == 3
    assert (cached.__name__, cached.__doc__) == ("scaled", "Multiplies.")
    assert all("result.values" in np.load(path) for path in folder.iterdir())


def test_every_kind_of_parameter_is_bound(folder, calls):
    def gather(a, /, b=2, *rest, c=3, **others):
        print("called")
        return (lambda: a)(), b, rest, c, others

    for function in gather, functools.partial(gather):
        cached = achar.cache(folder)(function)
        assert cached(1) == cached(1, b=2) == cached(1, 2, c=3) == (1, 2, (), 3, {})
        assert cached(1, 2, 3, a=4) == (1, 2, (3,), 3, {"a": 4})
        assert calls() == 2
        with pytest.raises(TypeError, match="multiple values"):
            cached(1, 2, b=2)


def test_ignored_arguments_need_no_fingerprint(folder, calls):
    cached = achar.cache(folder, ignore=["factor", "client"])(scaled)
    cached([1], 2), cached([1], 3), cached([1], factor=4, client=(n for n in ()))
    assert calls() == 1
    cached([1], other=1)
    assert calls() == 1


def test_async_calls_run_together_and_keep_their_own_files(folder, calls):
    @achar.cache(folder)
    async def read(number):
        print("called")
        await asyncio.sleep(0)
        with open(f"{number}.txt") as file:
            return file.read()

    async def all_three():
        return await asyncio.gather(*map(read, range(3)))

    for number in range(3):
        (folder.parent / f"{number}.txt").write_text(str(number))
    assert inspect.iscoroutinefunction(read)
    assert asyncio.run(all_three()) == asyncio.run(all_three()) == ["0", "1", "2"]
    (folder.parent / "1.txt").write_text("one")
    assert asyncio.run(all_three()) == ["0", "one", "2"]
    assert calls() == 4


def test_none_is_a_result_and_an_exception_is_not(folder, calls):
    @achar.cache(folder)
    def check(value):
        print("called")
        if value:
            raise KeyError(value)

    for _ in range(2):
        assert check(0) is None
        with pytest.raises(KeyError):
            check(1)
    assert calls() == 3
    with pytest.raises(TypeError, match="missing 1 required"):
        check()


def test_what_the_function_reads_is_looked_at_on_each_call(folder):
    offsets = [1]
    shifted = achar.cache(folder)(lambda value: value + sum(offsets))
    assert shifted(1) == 2
    offsets.append(5)
    assert shifted(1) == 7


def test_recursion_and_methods(folder, calls):
    class Series:
        def __init__(self, first):
            self.first = first

        @achar.cache(folder)
        def term(self, n):
            print("called")
            return self.first if n < 2 else self.term(n - 1) + self.term(n - 2)

    assert (Series(1).term(10), Series(1).term(9), Series(2).term(1)) == (89, 55, 2)
    assert calls() == 12


def test_the_folder_is_no_part_of_a_fingerprint(tmp_path):
    first, second = (achar.cache(tmp_path / name)(scaled) for name in "ab")
    assert achar.fingerprint(first) == achar.fingerprint(second)
    copy = pickle.loads(achar.pickle.dumps(first))
    assert copy([1])["values"] == [2]
    assert len(os.listdir(tmp_path / "a")) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, other: b"",
        lambda data, other: data[: len(data) // 2],
        lambda data, other: data.replace(np.int64(14).tobytes(), np.int64(15).tobytes()),
        lambda data, other: other,
    ],
    ids=["empty", "cut", "flipped", "another call's"],
)
def test_a_damaged_entry_is_computed_again(folder, calls, damage):
    cached = achar.cache(folder)(scaled)
    cached([7])
    (entry,) = folder.iterdir()
    cached([8])
    (other,) = set(folder.iterdir()) - {entry}
    entry.write_bytes(damage(entry.read_bytes(), other.read_bytes()))
    assert cached([7])["values"] == cached([7])["values"] == [14]
    assert calls() == 3


def test_clear_removes_only_entries(folder, calls):
    store = achar.cache(folder)
    store.clear()
    first, second = store(scaled), store(lambda: print("called"))
    first([1]), second(), (folder / "notes.npz").write_text("mine")
    first.clear()
    first([1]), second()
    assert calls() == 3
    store.clear()
    assert os.listdir(folder) == ["notes.npz"]


def test_the_limit_drops_what_was_used_longest_ago(folder, calls):
    @achar.cache(folder, max_bytes=250_000)
    def block(fill, size=100_000):
        print("called")
        return np.full(size, fill, "uint8")

    block(1), block(2), block(1), block(3)
    assert len(block(4, 300_000)) == 300_000
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 250_000
    assert calls() == 4
    block(1), block(3)
    assert calls() == 0
    block(2)
    assert calls() == 1


def test_the_limit_holds_for_all_writers_and_seldom_lists_the_folder(folder, run_script):
    output = run_script(
        """
        import achar, os, sys
        listings = []
        sys.addaudithook(lambda event, args: event == "os.listdir" and listings.append(args[0]))
        limited, free = achar.cache("results", max_bytes=500_000)(abs), achar.cache("results")(hex)
        for number in range(400):
            free(number), limited(number)
            if number == 50:
                listings.clear()
        print(sum("results" in str(path) for path in listings))
        assert limited.explain(399) == [] != limited.explain(0)
        """
    )
    assert 490_000 < sum(path.stat().st_size for path in folder.glob("*.npz")) <= 500_000
    assert int(output) < 40


def test_an_entry_of_the_first_release_is_harmless(folder):
    cached = achar.cache(folder, max_bytes=10**6)(abs)
    cached(-1)
    (entry,) = folder.glob("*.npz")
    achar.save({"key": entry.stem[-32:], "result": "old"}, entry)
    assert (cached.entries(), cached.explain(-1)) == ([], ["this function has no entries"])
    assert cached(-1) == 1


def test_a_result_that_cannot_be_saved_is_still_returned(folder):
    with pytest.warns(RuntimeWarning, match="not cached.*generator"):
        assert list(achar.cache(folder)(lambda: (n for n in [1]))()) == [1]


def test_misuse_is_refused(folder):
    def later():
        yield

    with pytest.raises(TypeError, match="needs a folder"):
        achar.cache(scaled)
    with pytest.raises(TypeError, match="returns its result"):
        achar.cache(folder)(later)
    with pytest.raises(ValueError, match="'verbos', which is no parameter"):
        achar.cache(folder, ignore=["verbos"])(lambda verbose: 0)
    with pytest.raises(ValueError, match="negative"):
        achar.cache(folder, max_bytes=-1)
    with pytest.raises(achar.SaveError, match=r"obj\.arguments\['values'\]"):
        achar.cache(folder)(scaled)(n for n in ())


SCRIPT = """
import achar, dataclasses, tools

@dataclasses.dataclass
class Score:
    value: int

@achar.cache("results")
def score(x):
    print("called")
    return Score(tools.weigh(x))

print(score(3) == Score(tools.weigh(3)))
"""


def test_another_process_hits_until_a_helper_is_edited(run_script, write_module):
    write_module("tools.py", "def weigh(x): return x * 2")
    assert run_script(SCRIPT).split() == ["called", "True"]
    assert run_script(SCRIPT, name="other.py").split() == ["True"]
    write_module("tools.py", "def weigh(x): return x * 3")
    assert run_script(SCRIPT).split() == ["called", "True"]


WORKER = """
import achar, itertools, numpy as np, sys, warnings
warnings.simplefilter("error")

@achar.cache("results", max_bytes=5_000_000)
def block(n):
    return np.full(1_000_000, n, "uint8")

for turn in range(int(sys.argv[1])):
    assert (block(turn % 7) == turn % 7).all()
    if turn % 20 == 19:
        block.clear()
    if turn == 3:
        print("working", flush=True)
"""


def test_processes_share_a_folder_while_some_are_killed(tmp_path, folder):
    def start(turns):
        command = [sys.executable, "-c", WORKER, str(turns)]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE)

    workers = [start(50), start(50), start(10**9), start(10**9)]
    try:
        for delay, victim in enumerate(workers[2:]):
            assert victim.stdout.readline() == b"working\n"
            time.sleep(delay / 100)
            victim.kill()
        assert [worker.wait() for worker in workers] == [0, 0, -signal.SIGKILL, -signal.SIGKILL]
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
    achar.cache(folder).clear()
    assert os.listdir(folder) == []


@pytest.mark.parametrize("change", ["owner", "mode", "symlink"])
def test_an_entry_that_another_user_may_have_written_is_not_loaded(tmp_path, change):
    if change == "owner" and os.geteuid():
        pytest.skip("giving a file away needs root")
    draw = achar.cache(tmp_path)(lambda: os.urandom(8))
    first = draw()
    [entry] = tmp_path.iterdir()
    if change == "owner":
        os.chown(entry, 65534, 65534)
    elif change == "mode":
        entry.chmod(0o664)
    else:
        entry.symlink_to(entry.rename(tmp_path / "elsewhere"))
    assert first != draw() == draw()
