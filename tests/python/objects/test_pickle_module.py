"""`achar.pickle` where programs use it as they would cloudpickle or the standard pickler."""

import io
import pickle
import weakref

import pytest
from walk_samples import Plain

import achar.pickle


def test_dumps_share_a_memo_until_it_is_cleared():
    file, data = io.BytesIO(), [[1], lambda: 2]
    pickler = achar.pickle.CloudPickler(file)
    assert isinstance(pickler, pickle.Pickler)
    pickler.dump(data)
    pickler.dump([data, data[0]])
    start = file.tell()
    pickler.clear_memo()
    pickler.dump(data)
    unpickler = pickle.Unpickler(io.BytesIO(file.getvalue()))
    loaded, (again, part) = unpickler.load(), unpickler.load()
    assert again is loaded and part is loaded[0]
    assert pickle.loads(file.getvalue()[start:])[1]() == 2
    with pytest.raises(AttributeError, match="clear_memo"):
        pickler.memo.clear()


def test_loads_takes_the_standard_options():
    buffers, log = [], [{"step": 1}]
    stream = achar.pickle.dumps((log, pickle.PickleBuffer(b"raw")), 5, buffers.append)
    loaded, raw = achar.pickle.loads(memoryview(stream), buffers=buffers)
    assert loaded == log and bytes(raw) == b"raw"
    with pytest.raises(pickle.UnpicklingError):
        achar.pickle.loads(stream)


def test_a_weak_proxy_brings_a_target_that_nothing_else_does():
    target = Plain(a=1)
    assert pickle.loads(achar.pickle.dumps([weakref.proxy(target)]))[0].a == 1
    proxy, _ = pickle.loads(achar.pickle.dumps([weakref.proxy(target), target]))
    assert type(proxy) is weakref.ProxyType


def test_a_class_is_sent_on_as_it_came(run_script):
    run_script(
        """
        import subprocess, sys, achar.pickle
        class Sent:
            "With a docstring."
            def method(self): return "method"
        stream = achar.pickle.dumps(Sent)
        echo = "import sys, achar.pickle as p; p.dump(p.load(sys.stdin.buffer), sys.stdout.buffer)"
        assert subprocess.check_output([sys.executable, "-c", echo], input=stream) == stream
        """
    )


def test_endless_recursion_is_refused_in_cloudpickles_words():
    class Endless:
        def __getattr__(self, name):
            return getattr(self, name)

        def __reduce__(self):
            return self.missing

    with pytest.raises(pickle.PicklingError, match="deep recursion"):
        achar.pickle.dumps(Endless())


def test_a_fast_pickler_writes_each_object_as_it_is_now():
    file, row = io.BytesIO(), []
    pickler = achar.pickle.Pickler(file)
    pickler.fast = True
    for step in range(2):
        row.append(step)
        pickler.dump(row)
    file.seek(0)
    assert [pickle.load(file), pickle.load(file)] == [[0], [0, 1]]


def test_a_text_file_that_is_only_read_brings_its_text(tmp_path):
    (tmp_path / "words").write_text("été\nhiver\n", "utf-8")
    with open(tmp_path / "words", encoding="utf-8") as file:
        file.readline()
        copy = pickle.loads(achar.pickle.dumps(file))
        assert copy.read() == file.read() == "hiver\n" and copy.getvalue() == "été\nhiver\n"
