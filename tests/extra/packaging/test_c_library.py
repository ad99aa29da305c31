"""The C library as `meson install` leaves it. Needs pkg-config, nm, c++ and Debian's locales."""

import argparse
import collections
import ctypes
import dataclasses
import json
import locale
import math
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from manual import BLOCK

import achar

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]


def run(*command, **env):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path} | {name: str(value) for name, value in env.items()}
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    build, prefix = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("prefix")
    run("meson", "setup", build, ROOT, f"--prefix={prefix}", "--libdir=lib", "-Doptimization=0")
    run("meson", "install", "-C", build)
    assert not re.search(r"include/python3", (build / "compile_commands.json").read_text())
    return prefix


def test_the_manual_and_the_completions_are_installed(prefix):
    places = "man/man1/achar.1", "bash-completion/completions/achar", "zsh/site-functions/_achar"
    for kind, place in zip(["man", "bash", "zsh"], places, strict=True):
        assert (prefix / "share" / place).read_text() == run(prefix / "bin/achar", "--print", kind)


def test_the_shared_library_exports_the_header_and_nothing_else(prefix):
    header = (prefix / "include/achar.h").read_text()
    declared = re.findall(r"^ACHAR_API [^(]*?(\w+)\(", header, re.MULTILINE)
    symbols = run("nm", "--dynamic", "--defined-only", prefix / "lib/libachar.so")
    assert sorted(re.findall(r"\b[a-z]\w+$", symbols, re.MULTILINE)) == sorted(declared)


@pytest.mark.parametrize("static", [False, True])
def test_the_example_reads_a_checkpoint_saved_from_python(static, prefix, tmp_path):
    query = ["pkg-config", "--cflags", "--libs", "achar", *["--static"] * static]
    flags = run(*query, PKG_CONFIG_PATH=prefix / "lib/pkgconfig").split()
    if static:
        flags[flags.index("-lachar")] = prefix / "lib/libachar.a"
    program, source = tmp_path / "summarize", ROOT / "examples/c/summarize.c"
    run("cc", "-std=c99", *STRICT, source, *flags, "-o", program)

    weight = np.arange(600_000, dtype="f4").reshape(1000, 600).T
    achar.save({"model": {"weight": weight}, "steps": np.arange(3)}, tmp_path / "run.npz")
    printed = run(program, tmp_path / "run.npz", LD_LIBRARY_PATH="" if static else prefix / "lib")
    assert printed == "model.weight float32 [600, 1000] mean 300000\nsteps int64 [3]\n"


def build(source, prefix, program, *compiler):
    link = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lachar"]
    compiler = compiler or ("cc", "-std=c99", f"-I{prefix}/include")
    run(*compiler, *STRICT, source, *link, "-o", program)
    return program


def test_the_example_of_the_manual(prefix, tmp_path):
    source = tmp_path / "first.c"
    source.write_text(dict(BLOCK.findall((ROOT / "docs/c-api.md").read_text()))["c"])
    program = build(source, prefix, tmp_path / "first")
    achar.save({"model": {"weight": np.array([1.5, 2])}}, tmp_path / "model.npz")
    assert run(program, tmp_path / "model.npz", "model.weight") == "1.5\n"


@pytest.mark.parametrize("language", ["c99", "c++11", "c++20"])
def test_the_header_stands_alone_and_has_the_version(language, prefix, tmp_path):
    source = tmp_path / ("version.c" if language == "c99" else "version.cpp")
    source.write_text("""#include <achar.h>
        #include <stdio.h>
        int main(void) {
            printf("%s %s %d.%d.%d", achar_version(), ACHAR_VERSION,
                   ACHAR_VERSION_MAJOR, ACHAR_VERSION_MINOR, ACHAR_VERSION_PATCH);
        }
    """)
    compiler = ["cc" if language == "c99" else "c++", f"-std={language}", f"-I{prefix}/include"]
    program = build(source, prefix, tmp_path / "version", *compiler)
    assert run(program).split() == [achar.__version__] * 3


def test_the_build_refuses_a_header_of_another_version(tmp_path):
    shutil.copytree(ROOT / "include", tmp_path / "include")
    shutil.copy(ROOT / "meson.options", tmp_path)
    text = (ROOT / "meson.build").read_text()
    (tmp_path / "meson.build").write_text(text.replace(achar.__version__, "98.0.0"))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run("meson", "setup", tmp_path / "build", tmp_path)
    assert 'has to say: #define ACHAR_VERSION "98.0.0"' in failure.value.stdout


def test_a_program_built_with_the_released_header_runs(prefix, tmp_path):
    program = build(HERE / "released/program.c", prefix, tmp_path / "old", "cc", "-std=c99")
    assert run(program, tmp_path / "state.dat").strip() == achar.__version__


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_the_simulation_resumes_bit_for_bit(suffix, prefix, tmp_path):
    program = build(ROOT / "examples/c/simulate.c", prefix, tmp_path / "simulate")
    whole, resumed = tmp_path / f"whole{suffix}", tmp_path / f"resumed{suffix}"
    assert run(program, whole, "450") == "ran from step 0 to 450\n"
    for first, last in [(0, 137), (137, 300), (300, 450)]:
        assert run(program, resumed, str(last)) == f"ran from step {first} to {last}\n"
    assert resumed.read_bytes() == whole.read_bytes()
    (heat,) = achar.load(resumed).values()
    assert len(np.unique(heat)) > 2000


class Network(torch.nn.Module):
    def __init__(self, vocabulary, width, layers, scale):
        super().__init__()
        self.embed = torch.nn.Embedding(vocabulary, width)
        self.layers = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(layers))
        self.head = torch.nn.Linear(width, vocabulary, bias=False)
        self.head.weight, self.scale = self.embed.weight, scale

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = x + layer(x).tanh()
        return self.head(x) * self.scale


def test_a_cmake_project_runs_a_bfloat16_network_as_torch_does(prefix, tmp_path):
    torch.manual_seed(0)
    config = {"vocabulary": 50, "width": 24, "layers": 3, "scale": 24**-0.5}
    model = Network(**config).bfloat16()
    model.layers[1].weight.data = model.layers[1].weight.data.T
    torch.save({"config": config, "model": model.state_dict()}, tmp_path / "model.pt")

    source = shutil.copytree(HERE / "engine", tmp_path / "engine")
    moved = prefix.rename(tmp_path / "moved elsewhere")
    try:
        configure = ["cmake", "-S", source, "-B", source / "build", f"-DCMAKE_PREFIX_PATH={moved}"]
        for unmet in ["98", f"0...<{achar.__version__}"]:
            with pytest.raises(subprocess.CalledProcessError):
                run(*configure, f"-DWANTED={unmet}")
        run(*configure, "-DWANTED=0.1")
        run("cmake", "--build", source / "build")
        printed = run(source / "build/engine", tmp_path / "model.pt", "0", "7", "49")
    finally:
        moved.rename(prefix)
    count, *rows = printed.splitlines()
    assert int(count) == sum(parameter.numel() for parameter in model.parameters())
    logits = torch.tensor([[float(word) for word in row.split()] for row in rows])
    torch.testing.assert_close(logits, model.float()(torch.tensor([0, 7, 49])))


class Library:
    """Calls libachar, and raises the message of a failure as a ValueError."""

    def __init__(self, path):
        self.functions = ctypes.CDLL(path)

    def call(self, name, *arguments):
        err = ctypes.create_string_buffer(512)
        if getattr(self.functions, f"achar_{name}")(*arguments, err):
            raise ValueError(ctypes.string_at(ctypes.addressof(err) + 16).decode())

    def open(self, path):
        archive = ctypes.c_void_p()
        self.call("archive_open", ctypes.byref(archive), bytes(path))
        return archive

    def floats(self, archive, name, first, count):
        index, values = ctypes.c_size_t(), np.empty(count, "f4")
        self.call("archive_find", archive, name.encode(), ctypes.byref(index))
        span = ctypes.c_uint64(first), values.ctypes, ctypes.c_size_t(count)
        self.call("tensor_read_float32", archive, index, *span)
        return values

    def get(self, kind, archive, name, scope=0):
        value = getattr(ctypes, "c_char_p" if kind in ("text", "json") else f"c_{kind}")()
        self.call(f"archive_get_{kind}", archive, scope, name.encode(), ctypes.byref(value))
        return json.loads(value.value) if kind == "json" else value.value


@pytest.fixture(scope="module")
def library(prefix):
    return Library(prefix / "lib/libachar.so")


def save_legacy(value, path):
    torch.save(value, path, _use_new_zipfile_serialization=False)


def save_compressed(value, path):
    achar.save(value, path, compress=True)


REAL_TYPES = [
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
    *("bool", "float16", "bfloat16", "float32", "float64"),
]


def random_bits(name, rows, columns):
    dtype, generator = getattr(torch, name), torch.Generator().manual_seed(0)
    size = rows, columns * dtype.itemsize
    limit = 2 if name == "bool" else 256
    return torch.randint(limit, size, dtype=torch.uint8, generator=generator).view(dtype)


@pytest.mark.parametrize("save", [achar.save, save_compressed, torch.save])
def test_every_real_tensor_reads_as_torch_converts_it(save, library, tmp_path):
    tensors = {name: random_bits(name, 37, 61) for name in REAL_TYPES}
    tensors |= {f"{name} strided": tensor.T[1::2, 3:] for name, tensor in tensors.items()}
    tensors |= {f"{name} large": random_bits(name, 700, 801) for name in ("bfloat16", "float64")}
    tensors["negated"] = torch.randn(40, dtype=torch.complex64).conj().imag
    tensors["just past a tie"] = torch.full([9], 2**62 + 2**38 + 1)
    expected = {name: tensor.float().resolve_neg().numpy() for name, tensor in tensors.items()}
    for code in (">f2", ">f4", ">f8", ">i2", ">u8"):
        tensors[code] = np.arange(600).astype(code).reshape(20, 30)[::-1]
        expected[code] = tensors[code].astype("f4")
    save(tensors, tmp_path / "file")
    archive = library.open(tmp_path / "file")
    for name, values in expected.items():
        for first, last in [(0, values.size), (3, values.size - 2), (values.size, values.size)]:
            found = library.floats(archive, name, first, last - first)
            np.testing.assert_array_equal(found, values.ravel()[first:last], err_msg=name)


@dataclasses.dataclass
class Settings:
    width: int
    name: str


@dataclasses.dataclass(slots=True)
class Slotted:
    depth: int


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


Pair = collections.namedtuple("Pair", "low high")


@pytest.mark.parametrize("save", [achar.save, torch.save, save_legacy])
def test_plain_values_come_back_in_full(save, library, tmp_path):
    shared = {"x": 1}
    same = {
        "integers": [-(2**63), 2**63 - 1, 2**64 - 1, -(2**63) - 1, -(2**127), 10**40],
        "floats": [0.1 + 0.2, 5e-324, -0.0, 1e300],
        "long": {"text": 'é"\\\n😀' * 2000, "list": list(range(5000)), "nul": "a\0b"},
        "a": shared,
        "a.b": shared,
        "flags": [True, None, [], {}],
        "generator": np.random.default_rng(0).bit_generator.state,
    }
    translated = {
        "args": (argparse.Namespace(lr=3e-4, betas=(1, 2)), {"lr": 3e-4, "betas": [1, 2]}),
        "settings": (Settings(8, "s"), {"width": 8, "name": "s"}),
        "slotted": (Slotted(2), {"depth": 2}),
        "pair": (Pair(1, 2), [1, 2]),
        "ordered": (collections.OrderedDict({3: "c", "d": {4}}), {"3": "c", "d": [4]}),
        "counter": (collections.Counter("aab"), {"a": 2, "b": 1}),
        "default": (collections.defaultdict(list, a=[1]), {"a": [1]}),
        "deque": (collections.deque([1, 2], 5), [1, 2]),
        "size": (torch.Size([2, 3]), [2, 3]),
        "dtype": (torch.bfloat16, "torch.bfloat16"),
        "scalars": ([np.uint64(2**64 - 1), np.float32(0.5), np.True_], [2**64 - 1, 0.5, True]),
        "attributes": (Attributes(rate=22050), {"rate": 22050}),
        "version": (torch.__version__, str(torch.__version__)),
        "device": (torch.device("cuda", 1), {"torch.device": ["cuda", 1]}),
        "best": (-math.inf, "-inf"),
    }
    translated["list"] = tuple(map(list, zip(*translated.values(), strict=True)))
    cycle = []
    cycle.append(cycle)
    refused = {
        "weights": {"w": torch.ones(2)},
        "array": np.ones(2),
        "bytes": b"abc",
        "complex": np.complex64(1j),
        "odd keys": {0.5: 1},
        "surrogate": "\udc80",
        "cycle": cycle,
    }
    saved = {name: pair[0] for name, pair in translated.items()}
    save(same | saved | refused | {"model": Network(5, 4, 1, 0.25)}, tmp_path / "file")
    archive = library.open(tmp_path / "file")

    for name, value in (same | {name: pair[1] for name, pair in translated.items()}).items():
        assert repr(library.get("json", archive, name)) == repr(value), name
    for name in refused:
        with pytest.raises(ValueError, match=f"'{name}' (is|holds) "):
            library.get("json", archive, name)
    for kind, name, value in [
        ("int64", "integers.0", -(2**63)),
        ("int64", "integers.1", 2**63 - 1),
        ("uint64", "integers.2", 2**64 - 1),
        ("uint64", "scalars.0", 2**64 - 1),
        ("int64", "long.list.4999", 4999),
        ("int64", "a.b.x", 1),
        ("int64", "flags.0", 1),
        ("int64", "settings.width", 8),
        ("int64", "slotted.depth", 2),
        ("int64", "size.1", 3),
        ("int64", "attributes.rate", 22050),
        ("int64", "ordered.d.0", 4),
        ("int64", "model.layers.0.in_features", 4),
        ("double", "model.scale", 0.25),
        ("double", "args.lr", 3e-4),
        ("double", "floats.1", 5e-324),
        ("double", "best", -math.inf),
        ("text", "long.text", same["long"]["text"].encode()),
        ("text", "ordered.3", b"c"),
    ]:
        assert library.get(kind, archive, name) == value, name
    for kind, name in [("int64", "integers.2"), ("int64", "integers.3"), ("text", "long.nul")]:
        with pytest.raises(ValueError, match=f"'{name}' is not"):
            library.get(kind, archive, name)
    for name in ["odd keys.0", "long.list.5000", "lon", "long.", "weights.w.0"]:
        with pytest.raises(ValueError, match="has no value"):
            library.get("json", archive, name)


def save_pickle(value, path):
    path.write_bytes(pickle.dumps(value))


def save_distributed(value, path):
    with pytest.warns(UserWarning, match="single process"):
        dcp.save(value, checkpoint_id=path)


@pytest.mark.parametrize("save", [save_pickle, save_distributed])
def test_plain_values_are_found_in_other_formats(save, library, tmp_path):
    groups = [{"lr": 0.5, "betas": (0.9, 0.99)}]
    state = {"step": 7, "steps": 8, "args": argparse.Namespace(name="a"), "groups": groups}
    save(state | {"model": {"w": torch.ones(2)}}, tmp_path / "file")
    archive = library.open(tmp_path / "file")
    expected = {"step": 7, "steps": 8, "args": {"name": "a"}, "args.name": "a", "groups.0.lr": 0.5}
    assert {name: library.get("json", archive, name) for name in expected} == expected
    assert library.get("double", archive, "groups.0.betas.1") == 0.99
    for name in ["ste", "step.", "step.0", "args.age", "groups.1"]:
        with pytest.raises(ValueError, match="has no value"):
            library.get("json", archive, name)
    for name in ["", "model", "model.w"]:
        with pytest.raises(ValueError, match=f"'{name}' (is|holds) "):
            library.get("json", archive, name)


@pytest.mark.filterwarnings("ignore:`torch.jit.trace:DeprecationWarning")
def test_a_value_that_cannot_be_given_does_not_pass_for_missing(library, tmp_path):
    np.savez(tmp_path / "file.npz", step=7)
    with pytest.raises(ValueError, match="'step' is a tensor"):
        library.get("int64", library.open(tmp_path / "file.npz"), "step")
    save_distributed({"config": {"width": 8}}, tmp_path / "folder")
    with pytest.raises(ValueError, match=r"stored in parts.* 'config\.width'"):
        library.get("json", library.open(tmp_path / "folder"), "config")
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(tmp_path / "traced.pt")
    with pytest.raises(ValueError, match="no plain values from a torchscript file"):
        library.get("int64", library.open(tmp_path / "traced.pt"), "training")


def test_a_decimal_comma_changes_no_number(library, tmp_path, monkeypatch):
    achar.save({"lr": 0.25}, tmp_path / "file.npz", metadata={"loss": 1.5})
    (tmp_path / "text.pkl").write_bytes(pickle.dumps([0.75], protocol=0))
    archive = library.open(tmp_path / "file.npz")
    run("localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    previous = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "de_DE")
    try:
        assert library.get("json", archive, "") == {"lr": 0.25}
        assert library.get("double", archive, "loss", scope=1) == 1.5
        assert library.get("double", library.open(tmp_path / "text.pkl"), "0") == 0.75
        weights = {"a": np.ones(1400, "u1"), "b": np.ones(1400, "u1")}
        achar.export(weights, tmp_path / "w.safetensors", shard_size="1.5kB")
        assert len(list(tmp_path.glob("w-*.safetensors"))) == 2
        assert locale.localeconv()["decimal_point"] == ","
    finally:
        locale.setlocale(locale.LC_NUMERIC, previous)


@pytest.mark.parametrize(
    ("suffix", "load"), [(".pt", torch.load), (".safetensors", safetensors.torch.load_file)]
)
def test_the_format_s_own_library_loads_what_c_wrote(suffix, load, library, tmp_path):
    grid = torch.arange(60).reshape(3, 4, 5)
    half = grid.bfloat16()
    tensors = {"fields/grid": grid, "a%2Fb": half.permute(2, 0, 1)[::2], "tied": grid}
    tensors |= {"wide": half[0, 0].expand(3, 5), "one": half[1, 1, 1], "none": grid[:0]}
    writer = ctypes.c_void_p()
    library.call("writer_new", ctypes.byref(writer))
    for name, tensor in tensors.items():
        texts = name.encode(), str(tensor.dtype).removeprefix("torch.").encode()
        shape, strides = np.array(tensor.shape, "u8"), np.array(tensor.stride(), "i8")
        layout = shape.ctypes, (strides * tensor.itemsize).ctypes, ctypes.c_size_t(tensor.ndim)
        data = ctypes.c_void_p(tensor.data_ptr())
        library.call("writer_add_strided", writer, *texts, *layout, data)
    library.call("writer_save", writer, bytes(tmp_path / f"file{suffix}"), 0)
    torch.testing.assert_close(load(tmp_path / f"file{suffix}"), tensors, rtol=0, atol=0)
