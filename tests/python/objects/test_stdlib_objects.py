"""The standard library's objects: what comes back, and what is refused."""

import asyncio
import collections
import concurrent.futures
import contextvars
import dataclasses
import errno
import functools
import gc
import inspect
import io
import multiprocessing
import os
import pickle
import queue
import socket
import struct
import subprocess
import sys
import threading
import types
import weakref

import pytest

import achar

MARKER = object()
SETTING = contextvars.ContextVar("setting")
Point = collections.namedtuple("Point", "x y")


class Part:
    def work(self):
        return self


class Diverged(RuntimeError):
    def __init__(self, step, *, loss):
        super().__init__(f"loss {loss} at step {step}")
        self.step = step


class Missing(FileNotFoundError):
    def __init__(self, path):
        super().__init__(errno.ENOENT, "gone", path)


class Several(ExceptionGroup):
    def __new__(cls, errors):
        return super().__new__(cls, "several", errors)


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Inbox(queue.PriorityQueue):
    def __init__(self, owner):
        super().__init__(3)
        self.owner = owner


class Scratch(threading.local):
    def __init__(self, size, *, fill):
        self.cells = [fill] * size


def copied(obj):
    return pickle.loads(achar.pickle.dumps(obj))


def test_types_that_have_no_name():
    samples = None, ..., len, copied, {}.keys(), types, Part().work, vars(int), threading.Lock()
    kinds = [*map(type, samples), types.CellType, types.CodeType, weakref.ProxyType]
    assert copied(kinds) == kinds


def test_locks_come_back_released():
    lock, reentrant = threading.Lock(), threading.RLock()
    bounded = threading.BoundedSemaphore(2)
    with lock, reentrant, bounded:
        new_lock, new_reentrant, condition, new_bounded, counting, barrier = copied(
            [
                *(lock, reentrant, threading.Condition(lock), bounded),
                *(threading.Semaphore(1), threading.Barrier(3)),
            ]
        )
        assert lock.locked() and not new_lock.locked()
    with condition:
        assert new_lock.locked()
    with pytest.raises(RuntimeError):
        new_reentrant.release()
    assert [new_bounded.acquire(False) for _ in range(3)] == [True, True, False]
    assert [counting.acquire(False) for _ in range(2)] == [True, False]
    assert barrier.parties == 3


def test_queues_keep_their_items_and_are_left_alone():
    queues = queue.Queue(), queue.LifoQueue(), queue.SimpleQueue(), Inbox("me")
    for original in queues:
        for item in (0, 2, 1):
            original.put(item)
        original.get()
    loaded = copied(queues)
    for group in (loaded, queues):
        assert [[q.get_nowait() for _ in range(q.qsize())] for q in group] == [
            *([2, 1], [2, 0], [2, 1], [1, 2])
        ]
    assert (loaded[3].owner, loaded[3].maxsize, type(loaded[3])) == ("me", 3, Inbox)
    assert loaded[0].unfinished_tasks == 2
    assert copied(queue.SimpleQueue()).empty() and copied(queue.Queue()).empty()


def test_asyncio_objects_forget_their_loop():
    async def use(event, pending):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(event.wait(), 0.001)
        await pending.put(pending.qsize())
        return event, pending

    event, pending = asyncio.run(use(*copied(asyncio.run(use(asyncio.Event(), asyncio.Queue())))))
    event.set()
    event, pending, lock = copied((event, pending, asyncio.Lock()))
    assert event.is_set() and not lock.locked()
    assert [pending.get_nowait(), pending.get_nowait()] == [0, 1]


def test_state_of_a_thread_or_context_stays_behind():
    local, scratch = threading.local(), Scratch(2, fill="x")
    variable = contextvars.ContextVar("own", default=[1])  # noqa: B039
    local.value = scratch.cells = variable.set([2])
    local, scratch, variable, bare, setting = copied(
        (local, scratch, variable, contextvars.ContextVar("bare"), SETTING)
    )
    assert not hasattr(local, "value") and scratch.cells == ["x", "x"]
    assert variable.get() == [1] and bare.get("none") == "none" and setting is SETTING


def test_weak_things_stay_weak():
    part = Part()
    part.myself = weakref.ref(part)
    weak = weakref.proxy(part), weakref.WeakMethod(part.work), weakref.WeakSet([part])
    dead = weakref.ref(Part()), weakref.proxy(Part())
    (proxy, method, members), dead, kind, part = copied((weak, dead, weakref.proxy(Part), part))
    assert proxy.work() is method()() is part.myself() is part and list(members) == [part]
    assert dead[0]() is None and type(kind()) is Part
    del part
    gc.collect()
    assert method() is None and not members
    for gone in (proxy, dead[1]):
        with pytest.raises(ReferenceError):
            gone.work()


def test_views_follow_what_they_show():
    ordered, buffer = collections.OrderedDict(a=1, b=2), bytearray(range(12))
    ordered.move_to_end("a")
    views = memoryview(buffer)[4:].cast("H", (2, 2)), memoryview(b"abcd")[::2], memoryview(b"")
    keys, ordered, (grid, strided, empty), buffer, namespace, packer = copied(
        (ordered.keys(), ordered, views, buffer, vars(Part), struct.Struct("<h"))
    )
    ordered["c"] = 3
    buffer[4:6] = b"\0\0"
    assert list(keys) == ["b", "a", "c"] and grid[0, 0] == 0 and grid[1, 1] == views[0][1, 1]
    assert (strided, strided.readonly, empty) == (b"ac", True, b"")
    assert namespace["work"] is Part.work and packer.pack(1) == b"\1\0"


def test_sentinels_and_what_belongs_to_the_process_go_by_name():
    named = [MARKER, dataclasses.MISSING, dataclasses.KW_ONLY, os.environ, sys.stdout, sys.stderr]
    assert all(new is old for new, old in zip(copied(named), named, strict=True))
    assert b"PATH" not in achar.pickle.dumps(os.environ)
    anonymous = object()
    first, second = copied([anonymous, anonymous])
    assert first is second is not anonymous
    assert copied(io.StringIO("text")).read() == "text"


def test_exceptions_keep_their_fields():
    diverged = Diverged(3, loss=9)
    diverged.add_note("again")
    diverged, missing, several, frozen = copied(
        (diverged, Missing("a.txt"), Several([KeyError(1)]), Frozen(4))
    )
    assert (str(diverged), diverged.step, diverged.__notes__) == ("loss 9 at step 3", 3, ["again"])
    assert (missing.errno, missing.filename) == (errno.ENOENT, "a.txt")
    assert str(missing) == str(Missing("a.txt"))
    assert (several.message, several.exceptions[0].args, frozen.code) == ("several", (1,), 4)


def test_what_pickle_can_save_needs_no_achar():
    ordinary = Point(1, 2), functools.partial(max, 1, key=abs), Part().work, KeyError(1), object()
    stream = achar.pickle.dumps((*ordinary, Diverged(1, loss=2), inspect.Parameter.empty))
    point, partial, *_ = pickle.loads(stream)
    assert b"achar" not in stream and point == Point(1, 2) and partial(-2) == -2


def test_paths_name_fields_and_arguments():
    with pytest.raises(achar.SaveError) as caught:
        achar.pickle.dumps(Point(1, functools.partial(max, key=(n for n in "a"))))
    assert caught.value.path == "obj.y.keywords.key"


async def idle():
    pass


UNSAVABLE = {
    "a file object": lambda: open(os.devnull, "w"),  # noqa: SIM115
    "a socket": lambda: socket.socket(socket.AF_UNIX),
    "a thread": threading.current_thread,
    "a process": lambda: subprocess.Popen([sys.executable, "-S", "-c", ""]),
    "a pool of workers": concurrent.futures.ThreadPoolExecutor,
    "a generator": lambda: (n for n in "a"),
    "a coroutine": idle,
    "a stack frame": sys._getframe,
}


@pytest.mark.parametrize("what", UNSAVABLE)
def test_what_cannot_travel_is_refused_with_its_path(what):
    thing = UNSAVABLE[what]()
    with pytest.raises(achar.SaveError, match=f"cannot save {what}.*external=") as caught:
        achar.pickle.dumps(types.SimpleNamespace(parts=[0, thing]))
    assert caught.value.path == "obj.parts[1]"
    for finish in ("close", "wait"):
        getattr(thing, finish, int)()


def test_a_process_of_multiprocessing_is_refused(tmp_path):
    with pytest.raises(achar.SaveError, match="cannot save a process"):
        achar.save(multiprocessing.Process(), tmp_path / "process.npz")


def test_odds_and_ends(travel, write_module):
    write_module(
        "marks.py",
        """
        class Mark:
            NONE = object()
            def __init__(self, name): self.name = name
        UNSET, OTHER = Mark("<unset>"), Mark("data")
        """,
    )
    travel(
        """
        import contextvars, ctypes, dataclasses, itertools, logging, threading
        from marks import Mark, OTHER, UNSET
        ended = threading.Timer(0, int)
        ended.start()
        ended.join()
        variable = contextvars.ContextVar("variable")
        context = contextvars.Context()
        context.run(variable.set, 3)
        field, = dataclasses.fields(dataclasses.make_dataclass("Row", [("size", int, 4)]))
        obj = (Mark.NONE, UNSET, OTHER), ended, (context, variable), field
        obj += itertools.count(5, 2), logging.Logger("own", 10), (ctypes.c_int * 2)(1, 2)
        """,
        """
        from marks import Mark, OTHER, UNSET
        (none, unset, other), ended, (context, variable), field, count, logger, pair = obj
        assert none is Mark.NONE and unset is UNSET and other is not OTHER
        ended.join()
        assert not ended.is_alive() and ended.finished.is_set() and context[variable] == 3
        assert (field.name, field.type, field.default) == ("size", int, 4)
        assert (next(count), next(count), logger.level, list(pair)) == (5, 7, 10, [1, 2])
        """,
    )
