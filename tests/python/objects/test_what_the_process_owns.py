"""Global generators and services stay the loader's, and shared dicts and memory stay shared."""

import argparse
import ctypes
import io
import multiprocessing
import os
import pickle
import random
import socket
import types
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
import scipy.stats
from sklearn.utils import check_random_state

import achar


def through_archive(obj, trust=True):
    achar.save(obj, file := io.BytesIO())
    file.seek(0)
    return achar.load(file, trust=trust)


@pytest.fixture(params=[through_archive, lambda obj: pickle.loads(achar.pickle.dumps(obj))])
def copy(request):
    return request.param


def test_global_generators_are_the_loaders(copy):
    own, shared = np.random.RandomState(0), check_random_state(None)
    held = [shared, np.random.get_bit_generator(), random.seed.__self__]
    assert all(a is b for a, b in zip(copy(held), held, strict=True))
    assert all(a is b for a, b in zip(through_archive(held, False), held, strict=True))
    assert copy(scipy.stats.norm(1, 2)).random_state is shared
    assert copy(scipy.stats.multivariate_normal([0, 1])).random_state is shared
    assert copy(shared.normal).__self__ is shared
    assert copy(random.random).__self__ is copy(random.shuffle).__self__ is held[2]
    assert copy(own).rand() == own.rand()


def test_a_librarys_service_is_the_loaders_and_its_settings_travel(travel, write_module):
    library = """
        import sys, threading
        class Reporter:
            def __init__(self): self.sinks = [sys.stderr]
        class Settings:
            def __init__(self): self.lock, self.out, self.digits = threading.Lock(), sys.stdout, 3
        reporter, settings = Reporter(), Settings()
    """
    write_module("site-packages/reports.py", library)
    start = "import sys; sys.path.insert(0, 'site-packages'); import reports\n"
    travel(
        start + "reports.settings.digits = 9; obj = reports.reporter, reports.settings",
        "assert obj[0] is reports.reporter and (obj[1].digits, reports.settings.digits) == (9, 3)",
        before=start,
    )


class Borg:
    state = {}

    def __init__(self):
        self.__dict__ = self.state


class Lenient(Borg):
    def __getattr__(self, name):
        raise AttributeError(name)


class Copying(Borg):
    def __getstate__(self):
        return dict(vars(self))


@pytest.mark.parametrize("cls", [Borg, Lenient, Copying])
@pytest.mark.parametrize("state", [{}, {"mode": "saved"}])
def test_instances_that_shared_a_dict_still_do(copy, cls, state):
    Borg.state.clear()
    Borg.state.update(state)
    first, second = copy([cls(), cls()])
    assert vars(first) == state
    first.mode = "changed"
    assert second.mode == "changed" and Borg.state == state


@pytest.mark.parametrize("cls", [argparse.Namespace, types.SimpleNamespace])
@pytest.mark.parametrize("order", [1, -1])
def test_vars_beside_its_object(copy, cls, order):
    args = cls(lr=0.1, weights=np.ones(2))
    for load in (copy, lambda obj: through_archive(obj, False)):
        loaded, options = load([args, vars(args)][::order])[::order]
        assert vars(loaded) is options and loaded.lr == 0.1


def test_convert_keeps_a_shared_dict_and_a_shared_value(tmp_path, command):
    args, value = argparse.Namespace(lr=0.1), multiprocessing.Value("i", 3)
    saved = {"old": np.ones(2), "args": args, "options": vars(args), "value": value}
    achar.save(saved, tmp_path / "a.npz")
    done = command("convert", "a.npz", "b.npz", "--exclude", "old")
    assert done.returncode == 0, done.stderr
    loaded = achar.load(tmp_path / "b.npz", trust=True)
    assert "old" not in loaded and vars(loaded["args"]) is loaded["options"]
    assert loaded["value"].value == 3


def test_sharing_a_dict_gives_an_untrusted_file_no_special_attribute():
    args = argparse.Namespace()
    options = vars(args)

    class Later:  # The dict gains its item only after the namespace has been written.
        def __reduce__(self):
            options["__array_interface__"] = {}
            return list, ()

    with pytest.raises(achar.UntrustedError, match="__array_interface__"):
        through_archive([args, Later(), options], False)


def test_a_resume_joins_the_dict_of_the_class(tmp_path):
    store = achar.Checkpoints(tmp_path)
    Borg().mode = "saved"
    store.save(Borg(), 1)
    Borg.state.clear()
    assert achar.load(store.path(1), trust=True).mode == "saved" and not Borg.state
    assert vars(store.resume(trust=True)[0]) is Borg.state and Borg().mode == "saved"


def test_multiprocessings_values_and_locks_are_shared_again():
    context = multiprocessing.get_context("fork")
    array, event = context.Array("f", [1, 2, 3]), context.Event()
    event.set()
    saved = {
        "value": context.Value("i", 4),
        "array": array,
        "view": np.frombuffer(array.get_obj(), np.float32)[1:],
        "raw": context.RawValue(ctypes.c_double, 0.5),
        "text": context.Array("c", b"abc"),
        "count": context.Semaphore(2),
        "lock": context.Lock(),
        "event": event,
    }
    with saved["lock"]:
        loaded = through_archive(saved)
    assert (loaded["text"].value, loaded["event"].is_set()) == (b"abc", True)

    def work():
        with loaded["lock"], loaded["value"].get_lock():
            loaded["value"].value += 1
        loaded["raw"].value *= 4
        loaded["view"][0] = 9
        loaded["count"].acquire()
        loaded["event"].clear()

    (child := context.Process(target=work)).start()
    child.join()
    assert (loaded["value"].value, loaded["raw"].value, loaded["array"][:]) == (5, 2, [1, 9, 3])
    assert (loaded["count"].get_value(), loaded["event"].is_set()) == (1, False)
    assert saved["value"].value == 4
    with pytest.raises(RuntimeError, match="inheritance"):
        achar.pickle.dumps(saved["value"])


def test_a_shared_value_is_restored_in_place(tmp_path):
    store, value = achar.Checkpoints(tmp_path), multiprocessing.Value("i", 4)
    store.save({"epoch": value}, 1)
    value.value = 0
    store.restore(state := {"epoch": value})
    assert state["epoch"] is value and value.value == 4


def test_what_a_manager_holds_outlives_it(run_script):
    run_script("""
        import achar, multiprocessing
        manager = multiprocessing.get_context("fork").Manager()
        seen = manager.list([1])
        held = manager.dict(seen=seen), manager.Namespace(best=0.5), manager.Value("i", 3)
        achar.save([*held, manager.Lock(), seen, manager], "cache.npz")
    """)
    printed = run_script("""
        import achar, multiprocessing
        multiprocessing.set_start_method("fork")
        cache, scores, count, lock, seen, manager = achar.load("cache.npz", trust=True)
        def work():
            with lock:
                cache["seen"].append(2)
                scores.best, count.value = 2 * scores.best, count.value + 1
        (child := multiprocessing.Process(target=work)).start()
        child.join()
        print(seen, scores.best, count.value, manager.list("a"))
    """)
    assert printed == "[1, 2] 1.0 4 ['a']\n"


def test_what_a_load_would_find_gone_is_refused():
    block = SharedMemory(create=True, size=8)
    try:
        with multiprocessing.Manager() as manager, pytest.raises(achar.SaveError) as caught:
            through_archive([block, manager.Queue()])
    finally:
        block.close(), block.unlink()
    assert block.name in str(caught.value) and "a manager's Queue" in str(caught.value)


@pytest.mark.parametrize("dump", [through_archive, achar.pickle.dumps])
def test_one_error_lists_all_that_cannot_be_saved(dump):
    with open(os.devnull, "w") as file, socket.socket() as link:
        streams = [(item for item in "ab") for _ in range(1000)]
        with pytest.raises(achar.SaveError) as caught:
            dump({"log": file, "again": file, "streams": streams, "a": np.ones(3), "link": link})
    text = str(caught.value)
    assert caught.value.path == "obj['log']" and text.startswith("obj['log']: cannot save a file")
    assert "obj['streams'][0]: cannot save a generator" in text and "and 995 more" in text
    assert "obj['link']: cannot save a socket" in text and "again']" not in text
