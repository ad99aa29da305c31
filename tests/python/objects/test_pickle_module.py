"""`achar.pickle` where programs use it as they would cloudpickle or the standard pickler."""

import copyreg
import io
import pickle
import pickletools
import weakref

import pytest
from walk_samples import Plain

import achar.pickle


@pytest.mark.parametrize(("code", "opcode"), [(255, "EXT1"), (256, "EXT2"), (65536, "EXT4")])
def test_extension_codes(code, opcode):
    copyreg.add_extension("walk_samples", "Plain", code)
    try:
        stream = achar.pickle.dumps(Plain(a=1))
        assert opcode in [op.name for op, *_ in pickletools.genops(stream)]
        assert b"Plain" not in stream and pickle.loads(stream).a == 1
    finally:
        copyreg.remove_extension("walk_samples", "Plain", code)


def test_protocol_2_has_the_names_of_python_2_unless_told_not_to():
    assert b"c__builtin__\nxrange\n" in achar.pickle.dumps(range(3), 2)
    file = io.BytesIO()
    achar.pickle.Pickler(file, 2, fix_imports=False).dump(range(3))
    assert b"cbuiltins\nrange\n" in file.getvalue()


def test_a_memo_can_be_handed_on_and_cleared():
    file, data = io.BytesIO(), [[1], lambda: 2]
    first, second = achar.pickle.Pickler(file), achar.pickle.CloudPickler(file)
    assert isinstance(first, pickle.Pickler)
    first.dump(data)
    second.memo = first.memo
    second.dump([data, data[0]])
    start = file.tell()
    second.memo.clear()
    second.dump(data)
    unpickler = pickle.Unpickler(io.BytesIO(file.getvalue()))
    loaded, (again, part) = unpickler.load(), unpickler.load()
    assert again is loaded and part is loaded[0]
    assert pickle.loads(file.getvalue()[start:])[1]() == 2


@pytest.mark.parametrize("rows", [1, 20_000])
def test_loads_takes_the_standard_options_at_any_length(rows):
    buffers, log = [], [{"step": step} for step in range(rows)]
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


def test_is_tornado_coroutine_is_deprecated():
    with pytest.deprecated_call():
        assert not achar.pickle.is_tornado_coroutine(len)
