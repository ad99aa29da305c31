"""`load`: its options, other formats, and old checkpoints under new code."""

import importlib
import io
import struct
import sys
import textwrap
import zipfile
import zlib

import numpy as np
import pytest
from data_samples import assert_same

import achar

OLD = """
    import collections, enum

    class Net:
        class Part:
            pass

        def __init__(self):
            self.lr, self.part, self.log = 0.1, Net.Part(), [{"loss": 2.0}]

    class History(list):
        pass

    class Table(dict):
        pass

    class Mode(enum.Enum):
        FAST = 1

    Pair = collections.namedtuple("Pair", "a b")

    def schedule(step):
        return step
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes `source` the module of that name, in place of any other that it made."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    made = []

    def remove():
        while made:
            (tmp_path / f"{made[-1]}.py").unlink()
            sys.modules.pop(made.pop(), None)

    def write(name, source):
        remove()
        made.append(name)
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield write
    remove()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@pytest.fixture
def old_file(install, path):
    old = install("old_home", OLD)
    net = old.Net()
    net.weights, net.part.owner = np.arange(3.0), net
    obj = {"net": net, "again": net, "epoch": 3, "schedule": old.schedule, "mode": old.Mode.FAST}
    obj |= {"history": old.History([1, 2]), "table": old.Table(a=1), "pair": old.Pair(4, 5)}
    achar.save(obj, path)
    install("unrelated", "")
    return path


def test_a_name_that_is_gone_says_what_to_pass(old_file):
    with pytest.raises(achar.LoadError, match=r"old_home\.Net.*rename=.*missing="):
        achar.load(old_file, trust=True)


def test_rename_follows_a_module(old_file, install):
    new = install("new_home", OLD)
    got = achar.load(old_file, trust=True, rename={"old_home": "new_home", "old": "nowhere"})
    assert (type(got["net"].part), got["schedule"]) == (new.Net.Part, new.schedule)


def test_the_longest_rename_wins_and_trust_goes_by_the_new_name(old_file, install):
    new = install("new_home", OLD.replace("Net", "Model"))
    rename = {"old_home": "new_home", "old_home.Net": "new_home.Model"}
    with pytest.raises(achar.UntrustedError) as refusal:
        achar.load(old_file, rename=rename)
    trust = eval(str(refusal.value).rpartition("trust=")[2])
    assert "new_home.Model.Part" in trust
    net = achar.load(old_file, trust=trust, rename=rename)["net"]
    assert (type(net), type(net.part)) == (new.Model, new.Model.Part)


def test_rename_follows_a_module_that_saved_code_uses(install, path):
    helpers = install("old_home", OLD)
    achar.save(lambda: helpers.schedule(2), path)
    install("new_home", OLD)
    assert achar.load(path, trust=True, rename={"old_home": "new_home"})() == 2
    with pytest.raises(achar.LoadError, match=r"old_home.*rename="):
        achar.load(path, trust=True)
    function = achar.load(path, trust=True, missing="placeholder")
    with pytest.raises(achar.LoadError, match="placeholder for old_home"):
        function()


@pytest.mark.parametrize("trust_all", [True, False])
def test_placeholders_keep_all_that_the_file_had(old_file, trust_all):
    trust = trust_all or achar.open(old_file).needs
    got = achar.load(old_file, trust=trust, missing="placeholder")
    net = got["net"]
    assert (got["epoch"], net.name, net.state["lr"]) == (3, "old_home.Net", 0.1)
    assert got["again"] is net is net.state["part"].state["owner"]
    assert net.state["weights"].tolist() == [0, 1, 2]
    assert (got["history"].contents, got["table"].contents) == ([1, 2], {"a": 1})
    assert (got["mode"].args, got["pair"].args) == ((1,), (4, 5))
    assert "old_home.Net" in repr(net)
    assert "'lr': 0.1" in repr(net)


@pytest.mark.parametrize(
    "use", [lambda p: p.lr, lambda p: p(1), lambda p: p[0], lambda p: 1 + p, len, bool, np.asarray]
)
def test_a_placeholder_raises_when_used(old_file, use):
    got = achar.load(old_file, trust=True, missing="placeholder")
    for name in ("net", "schedule"):
        with pytest.raises(achar.LoadError, match="placeholder for old_home.*cannot be imported"):
            use(got[name])


def test_a_placeholder_cannot_be_saved(old_file):
    with pytest.raises(achar.SaveError, match=r"\['net'\].*placeholder"):
        achar.save(achar.load(old_file, trust=True, missing="placeholder"), io.BytesIO())


def test_a_failing_setstate(old_file, install):
    failing = "def __setstate__(self, state): self.half = state['absent']\n        def __init__"
    new = install("old_home", OLD.replace("def __init__", failing))
    with pytest.raises(achar.LoadError, match=r"old_home\.Net.*KeyError.*placeholder") as failure:
        achar.load(old_file, trust=True)
    assert isinstance(failure.value.__cause__, KeyError)
    got = achar.load(old_file, trust=True, missing="placeholder")
    net = got["net"]
    assert isinstance(net, achar.Placeholder)
    assert ("KeyError" in net.reason, hasattr(net, "half")) == (True, False)
    assert type(net.state["part"]) is new.Net.Part
    assert got["again"] is net is net.state["part"].owner


def test_a_failing_state_setter_leaves_no_half_built_object(install, path):
    source = """
        def fill(obj, state): {}
        class Slim:
            __slots__ = ()
            def __reduce__(self): return Slim, (), 5, None, None, fill
    """
    achar.save([install("old_home", source.format("pass")).Slim()] * 2, path)
    install("old_home", source.format("1 / 0"))
    first, second = achar.load(path, trust=True, missing="placeholder")
    assert (first.name, first.state, first is second) == ("old_home.Slim", 5, True)


def test_value_reads_inside_objects_whose_classes_are_gone(old_file):
    with achar.open(old_file) as archive:
        assert archive.value("epoch") == 3
        assert archive.value("net.log") == archive.value("net.part.owner.log") == [{"loss": 2.0}]
        assert archive.value("net.log.0.loss") == 2.0
        assert archive.value("net.weights").tolist() == [0, 1, 2]
        assert (archive.value("history"), archive.value("table.a")) == ([1, 2], 1)
        assert archive.value("net")["lr"] == 0.1
        assert archive.value("schedule").name == "old_home.schedule"
        for absent in ("nets", "net.log.1", "epoch.real"):
            with pytest.raises(KeyError):
                archive.value(absent)


def test_value_runs_no_saved_code_and_reads_only_its_arrays(path):
    class Local:
        def __setstate__(self, state):
            raise AssertionError

    local = Local()
    local.log = {"a.b": {7: np.float32(1)}, "a": {"c": np.ma.array([1, 2], mask=[1, 0])}}
    achar.save({"local": local, "large": np.full(1000, 0x55, np.uint8)}, path)
    path.write_bytes(path.read_bytes().replace(b"\x55" * 1000, bytes(1000)))
    with achar.open(path) as archive:
        assert_same(archive.value("local.log"), local.log)
        assert archive.value("local.log.a.b.7") == 1
        with pytest.raises(achar.CorruptError):
            archive.value("large")


def test_external_objects(path):
    data = object()
    achar.save({"data": data, "step": 1}, path, external={"set": data})
    assert achar.load(path, external={"set": data}) == {"data": data, "step": 1}
    with pytest.raises(achar.LoadError, match=r"external=\{'set'"):
        achar.load(path)


def test_mmap_is_copy_on_write(path):
    achar.save(np.arange(1 << 18), path)
    mapped = achar.load(path, mmap=True)
    mapped[:] = 0
    assert achar.load(path)[-1] == (1 << 18) - 1


def test_progress_draws_a_bar(path, capsys):
    achar.save(np.arange(1 << 18), path)
    achar.load(path, progress=True)
    assert "load" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [{"code": "new"}, {"missing": "skip"}, {"rename": {"a": 1}}, {"external": [1]}, {"device": id}],
)
def test_a_bad_option_is_named(path, options):
    achar.save(1, path)
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        achar.load(path, **options)


def edited(path, old, new):
    """Changes the manifest, keeping its length, and mends its CRC."""
    data = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        manifest = archive.read("__achar__/manifest.npy")
    assert old in manifest
    changed = manifest.replace(old, new.ljust(len(old)))
    checksums = (struct.pack("<I", zlib.crc32(member)) for member in (manifest, changed))
    path.write_bytes(data.replace(manifest, changed).replace(*checksums))


def test_a_newer_format_asks_for_an_upgrade(path):
    achar.save(1, path)
    edited(path, b'"version":1', b'"version":2')
    with pytest.raises(achar.LoadError, match=r"(?i)upgrade") as refusal:
        achar.load(path)
    assert not isinstance(refusal.value, achar.CorruptError)


def test_an_absent_tensor_is_named_or_stood_in_for(path, tmp_path, command):
    achar.save({"kept": np.ones(2), "lost": np.full(99, 0x55, np.uint8)}, path)
    path.write_bytes(path.read_bytes().replace(b"\x55" * 99, bytes(99)))
    assert command("repair", path, "mended.npz").returncode == 1
    with pytest.raises(achar.LoadError, match=r"'lost' is absent.*placeholder"):
        achar.load(tmp_path / "mended.npz")
    got = achar.load(tmp_path / "mended.npz", missing="placeholder")
    assert (got["kept"].tolist(), got["lost"].name) == ([1, 1], "lost")


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_an_npz_gives_a_dict_and_an_npy_its_array(path, write):
    arrays = {
        "f": np.asfortranarray(np.eye(2, 3, dtype=">f4")),
        "Objects": np.ones(2, [("O", "i1")]),
    }
    write(path, **arrays)
    assert_same(achar.load(path), arrays)
    with path.open("wb") as file:
        np.save(file, arrays["f"])
    assert_same(achar.load(path), arrays["f"])


def test_a_failing_hash_is_not_taken_for_damage(install, path):
    achar.save(frozenset({install("old_home", "class Key: pass").Key()}), path)
    install("old_home", "class Key:\n def __hash__(self): raise EOFError")
    with pytest.raises(achar.LoadError, match="EOFError") as failure:
        achar.load(path, trust=True)
    assert not isinstance(failure.value, achar.CorruptError)


@pytest.mark.memory
@pytest.mark.parametrize(
    "obj",
    [
        "[b'a' * (100 << 20), *(b'%9999d' % i for i in range(9999))]",
        "[types.SimpleNamespace(a=i, b=None) for i in range(500_000)]",
    ],
)
def test_a_load_needs_little_memory_beyond_its_result(run_script, obj):
    run_script(f"import achar, types; achar.save({obj}, 'saved')")
    printed = run_script(f"""
        import re, types, achar

        def mebibytes(field):
            return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

        got = achar.load("saved", trust=True)
        peak, loaded = mebibytes("VmHWM"), mebibytes("VmRSS")
        print(peak - loaded, got == {obj})
    """)
    beyond, equal = printed.split()
    assert (int(beyond) < 64, equal) == (True, "True")


def test_a_class_whose_base_is_gone_gives_placeholders(run_script, write_module, tmp_path):
    write_module("gone.py", "class Base: pass")
    run_script("""
        import achar, gone
        class Net(gone.Base):
            def forward(self): return super().forward()
        net = Net()
        net.width = 3
        achar.save({"net": net, "step": 7}, "run.npz")
    """)
    (tmp_path / "gone.py").unlink()
    got = achar.load(tmp_path / "run.npz", trust=True, missing="placeholder")
    assert (got["step"], got["net"].state) == (7, {"width": 3})
    with pytest.raises(achar.LoadError, match=r"gone\.Base"):
        got["net"].forward()
