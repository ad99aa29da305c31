"""The formats that are read through their own libraries, in files that those libraries write."""

import io
import json
import os
import shlex
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "jax")

import flax.serialization
import fsspec
import gguf
import h5py
import keras
import ml_dtypes
import msgpack
import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

import achar

QUANT = gguf.GGMLQuantizationType
PROGRAM = Path(sys.executable).with_name("achar")
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def assert_holds(found, expected):
    assert sorted(found) == sorted(expected)
    for name, values in expected.items():
        array = found[name]
        assert (array.dtype, array.shape) == (values.dtype, values.shape), name
        assert array.tobytes() == values.tobytes(), name


def command(*arguments):
    line = [sys.executable, "-m", "achar", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True)


def write_gguf(path, tensors, notes=None, **options):
    """A tensor is an array, or a pair of its stored bytes and their type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    for key, value in (notes or {}).items():
        (writer.add_array if isinstance(value, list) else writer.add_string)(key, value)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def onnx_model(tensors=None, nodes=(), **options):
    protos = [numpy_helper.from_array(values, name) for name, values in (tensors or {}).items()]
    return helper.make_model(helper.make_graph(nodes, "graph", [], [], protos, **options))


def write_hdf5(path, tensors):
    with h5py.File(path, "w") as file:
        for name, values in tensors.items():
            file.create_dataset(name.replace(".", "/"), data=values, compression="gzip")


def write_keras(path, tensors, compression=zipfile.ZIP_STORED):
    write_hdf5(weights := io.BytesIO(), tensors)
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("model.weights.h5", weights.getvalue())


WRITERS = {
    "gguf": write_gguf,
    "onnx": lambda path, tensors: onnx.save(onnx_model(tensors), path),
    "hdf5": write_hdf5,
    "keras": write_keras,
    "flax": lambda path, tensors: path.write_bytes(flax.serialization.to_bytes(tensors)),
}
LINEAR = {"weight": floats(1500, 1000), "bias": floats(1500)}  # The weight is read in two parts.
SMALL = {"first": floats(40, 8), "second": floats(300)}


@pytest.fixture(scope="module", params=WRITERS)
def linear(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param) / "it's a model"
    WRITERS[request.param](path, LINEAR)
    return path


# Every format.


def test_open_load_and_load_into_take_a_path(linear):
    with achar.open(linear) as archive:
        assert_holds(archive, LINEAR)
        assert np.array_equal(archive.slice("weight")[900::7, 3], LINEAR["weight"][900::7, 3])
        with ThreadPoolExecutor(4) as pool:
            names = list(LINEAR) * 4
            assert all(map(np.array_equal, pool.map(archive.get, names), map(LINEAR.get, names)))
    assert_holds(achar.load(linear, mmap=True), LINEAR)
    module = torch.nn.Linear(1000, 1500)
    achar.load_into(module, linear)
    assert_holds({name: value.numpy() for name, value in module.state_dict().items()}, LINEAR)


def test_file_objects_and_urls_are_read(linear):
    data = linear.read_bytes()
    with linear.open("rb") as file:
        assert_holds(achar.load(file), LINEAR)
    assert_holds(achar.load(io.BytesIO(data)), LINEAR)
    with fsspec.open("memory://delegated/model", "wb") as file:
        file.write(data)
    assert_holds(achar.load("memory://delegated/model"), LINEAR)
    fsspec.filesystem("memory").rm("delegated/model")


@pytest.mark.parametrize("error", [ConnectionError("lost"), KeyboardInterrupt(), KeyError("lost")])
def test_a_failing_source_is_not_taken_for_damage(linear, error):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell() < 3_000_000 < self.tell() + size:
                raise error
            return super().read(size)

    with pytest.raises(type(error)):
        achar.load(Failing(linear.read_bytes()))


def test_the_program_gives_a_command_line_that_works(linear, tmp_path):
    arguments = ["convert", str(linear), str(tmp_path / "out.npz"), "--json"]
    refusal = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True)
    assert refusal.returncode == 2
    assert shlex.split(refusal.stderr.partition("Python: ")[2]) == [
        "python",
        "-m",
        "achar",
        *arguments,
    ]
    report = json.loads(command(*arguments).stdout)
    assert (report["tensors"], report["notes"][0].endswith("are left behind")) == (2, True)
    assert_holds(achar.open(tmp_path / "out.npz"), LINEAR)


def test_no_file_is_replaced_by_its_tensors(tmp_path):
    for format, write in WRITERS.items():
        write(tmp_path / f"{format}.ckpt", SMALL)
    onnx.save(onnx_model(SMALL), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = command("convert", "--in-place", tmp_path / "m.onnx", *tmp_path.glob("*.ckpt"))
    assert result.stderr.count("replacing the input would lose") == len(WRITERS) + 1
    sharding = tmp_path / "flax.ckpt", tmp_path / "flax.ckpt", "--shard-size=1kB"
    for arguments in sharding, (tmp_path / "m.onnx", tmp_path / "w.bin"):
        assert "replacing the input would lose" in command("convert", *arguments, "--force").stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_child_reads_what_another_thread_was_reading_at_the_fork(tmp_path):
    script = """if True:
        import io, os, signal, sys, threading, achar
        inside, forked, parent = threading.Event(), threading.Event(), os.getpid()
        class Slow(io.BytesIO):
            is_open = False
            def read(self, size):
                if self.is_open and os.getpid() == parent:
                    inside.set()
                    forked.wait()
                return super().read(size)
        archive = achar.open(file := Slow(open(sys.argv[1], "rb").read()))
        file.is_open = True
        threading.Thread(target=archive.get, args=["weight"]).start()
        inside.wait()
        if not os.fork():
            signal.alarm(20)
            os._exit(len(archive["bias"]) // 100)
        forked.set()
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))"""
    path = write_gguf(tmp_path / "model.gguf", LINEAR)
    assert subprocess.run([sys.executable, "-c", script, path], timeout=60).returncode == 15


@pytest.mark.parametrize("format", WRITERS)
def test_damage_gives_achars_errors(format, tmp_path):
    WRITERS[format](path := tmp_path / "model", SMALL)
    data = path.read_bytes()
    path.write_bytes(data[:-100])
    with pytest.raises(achar.CorruptError, match=str(path)):
        achar.load(path)
    damage, refused = np.random.default_rng(1), 0
    for place in damage.integers(0, 160, 60):
        try:
            achar.load(io.BytesIO(data[:place] + damage.bytes(1) + data[place + 1 :]))
        except achar.LoadError:
            refused += 1
    assert refused


def test_a_missing_extra_is_named(tmp_path):
    script = """if True:
        import sys, achar
        sys.modules.update(gguf=None, onnx=None, h5py=None, msgpack=None)
        for path in sys.argv[1:]:
            try:
                achar.open(path)
            except achar.LoadError as error:
                print(str(error).rpartition(": ")[2])"""
    for format, write in WRITERS.items():
        write(tmp_path / format, SMALL)
    lines = subprocess.check_output(
        [sys.executable, "-c", script, *WRITERS], cwd=tmp_path, text=True
    )
    extras = "gguf", "onnx", "hdf5", "hdf5", "flax"
    assert lines.splitlines() == [f"pip install 'achar[{extra}]'" for extra in extras]


# GGUF


def test_gguf_is_dequantized_as_its_package_does(tmp_path):
    stored, expected = {}, {}
    for kind in QUANT.Q4_0, QUANT.Q8_0, QUANT.Q4_K, QUANT.Q6_K, QUANT.IQ2_XS, QUANT.MXFP4:
        shape = gguf.quant_shape_to_byte_shape((3, 700 if kind == QUANT.Q4_K else 2, 512), kind)
        stored[kind.name] = (data := rng.integers(0, 60, shape, np.uint8)), kind
        expected[kind.name] = gguf.dequantize(data, kind)
    expected["bf16"] = floats(3, 5).astype(ml_dtypes.bfloat16)
    stored["bf16"] = expected["bf16"].view(np.uint8), QUANT.BF16
    stored["half"] = expected["half"] = floats(2, 7).astype(np.float16)
    notes = {"words": ["a", "", "é"], "scores": [0.5, 2.0], "nested": [[1, 2], [3]], "name": "x"}
    path = write_gguf(tmp_path / "model.gguf", stored, notes)
    with achar.open(path) as archive:
        assert_holds(archive, expected)
        assert archive.metadata == {"general.architecture": "llama", **notes}
    rows = json.loads(command("ls", "--json", path).stdout)
    assert [row.get("stored") for row in rows] == [*list(stored)[:6], None, None]
    assert command("convert", path, tmp_path / "out.safetensors").returncode == 0
    assert command("diff", path, tmp_path / "out.safetensors").stdout == "8 tensors the same\n"


def test_gguf_may_be_big_endian_and_repeat_a_key(tmp_path):
    tensors = {"plain": floats(3, 4), "blocks": (gguf.quantize(floats(32), QUANT.Q8_0), QUANT.Q8_0)}
    notes = {"key1": ["first", "one"], "key2": "second"}
    path = write_gguf(tmp_path / "model.gguf", tensors, notes, endianess=gguf.GGUFEndian.BIG)
    with achar.open(io.BytesIO(path.read_bytes().replace(b"key2", b"key1"))) as archive:
        assert_holds({"plain": archive["plain"]}, {"plain": tensors["plain"]})
        assert archive.metadata["key1"] == ["first", "one"]
    result = command("verify", path)
    assert result.returncode == 2
    assert "tensor 'blocks': writers differ on the order of Q8_0's bytes" in result.stderr


def test_gguf_is_not_taken_for_safetensors_by_its_count(tmp_path):
    tensors = {f"t{i}": floats(2) for i in range(ord("{"))}
    assert_holds(achar.load(write_gguf(tmp_path / "model.gguf", tensors)), tensors)


def test_the_first_part_of_a_split_gguf_stands_for_all(tmp_path):
    write_gguf(tmp_path / "m.gguf", SMALL, split_max_tensors=1, small_first_shard=True)
    first, second, third = sorted(tmp_path.iterdir())
    assert_holds(achar.load(first), SMALL)
    assert list(achar.load(third)) == ["second"]
    with pytest.raises(achar.LoadError, match="first of 3 parts"):
        achar.open(io.BytesIO(first.read_bytes()))
    second.replace(third)
    with pytest.raises(FileNotFoundError, match=second.name):
        achar.open(first)
    second.write_bytes(third.read_bytes())
    with pytest.raises(achar.CorruptError, match="is not part 3 of 3"):
        achar.open(first)


def test_a_huge_count_in_gguf_is_refused_at_once(tmp_path):
    path = write_gguf(tmp_path / "model.gguf", SMALL, {"words": ["a"] * 7})
    data = path.read_bytes().replace((7).to_bytes(8, "little"), (10**8).to_bytes(8, "little"))
    with pytest.raises(achar.CorruptError, match="cut short"):
        achar.open(io.BytesIO(data))
    path.write_bytes(data)
    os.truncate(path, 10**9)
    with pytest.raises(achar.LoadError, match="the limit is 10000000"):
        achar.open(path)


def test_repair_saves_what_a_cut_gguf_has(tmp_path):
    path = write_gguf(tmp_path / "model.gguf", SMALL)
    os.truncate(path, path.stat().st_size - 100)
    result = command("repair", path, tmp_path / "out.safetensors")
    assert (result.returncode, result.stdout.startswith("lost: second")) == (1, True)
    assert_holds(achar.open(tmp_path / "out.safetensors"), {"first": SMALL["first"]})


# ONNX


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_torch_model_comes_back_from_onnx(tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.head = torch.nn.Conv1d(2, 3, 2), torch.nn.Linear(9, 4)

        def forward(self, x):
            return self.head(self.conv(x).view(-1, 9) * 0.5)

    saved, filled = Model(), Model()
    torch.onnx.export(saved, (torch.ones(1, 2, 4),), tmp_path / "model.onnx", dynamo=False)
    achar.load_into(filled, tmp_path / "model.onnx")
    assert all(map(torch.equal, saved.parameters(), filled.parameters()))


@pytest.mark.parametrize("is_external", [False, True])
def test_onnx_types_keep_their_values(tmp_path, is_external):
    kept = {name: floats(3, 5).astype(name) for name in ("bfloat16", "float8_e4m3fn", "bool")}
    kept |= {"scalar": np.array(7), "empty": floats(0, 3)}
    narrow = {"int4": rng.integers(-8, 8, (2049, 2049), np.int8), "uint4": np.uint8([15, 0, 9])}
    narrow["float4_e2m1fn"] = np.float32([0.5, -6, 3])
    model = onnx_model(kept | {name: values.astype(name) for name, values in narrow.items()})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=is_external, size_threshold=0)
    assert_holds(achar.load(tmp_path / "model.onnx"), kept | narrow)


def test_onnx_weights_are_found_in_constants_and_subgraphs():
    def constant(name, **attribute):
        return helper.make_node("Constant", [], [name], **attribute)

    a, b = floats(2, 2), floats(3)
    branches = {
        key: helper.make_graph([constant("w", value=numpy_helper.from_array(values))], key, [], [])
        for key, values in (("else_branch", a), ("then_branch", b))
    }
    nodes = [constant("axes", value_ints=[0, 1]), helper.make_node("If", ["c"], ["y"], **branches)]
    found = achar.load(io.BytesIO(onnx_model(nodes=nodes).SerializeToString()))
    assert_holds(found, {"axes": np.array([0, 1]), "w": a, "w~2": b})

    parts = numpy_helper.from_array(b, "s"), numpy_helper.from_array(np.array([0, 4, 5]))
    sparse = helper.make_sparse_tensor(*parts, [2, 3])
    model = onnx_model(
        {"w": b, "words": np.array(["hi"], object)}, nodes, sparse_initializer=[sparse]
    )
    with achar.open(io.BytesIO(model.SerializeToString())) as archive:
        assert list(archive) == ["w", "s.values", "s.indices", "w~2", "w~3"]
        assert archive.metadata == {"words": ["hi"], "s.shape": [2, 3]}
    with pytest.raises(achar.LoadError, match="has no weights"):
        achar.open(io.BytesIO(onnx_model().SerializeToString()))


def test_onnx_ml_operators_have_weights_in_their_attributes():
    a, b = floats(6), rng.standard_normal(4)
    options = {"coefficients": a, "classlabels_ints": [3, 5], "multi_class": 1}
    trees = {"leaf_weights": numpy_helper.from_array(b)}
    nodes = [
        helper.make_node("LinearClassifier", ["x"], ["y"], "fit", domain="ai.onnx.ml", **options),
        helper.make_node("TreeEnsemble", ["x"], ["z"], domain="ai.onnx.ml", **trees),
        helper.make_node("Transpose", ["x"], ["t"], perm=[1, 0]),
    ]
    assert_holds(
        achar.load(io.BytesIO(onnx_model(nodes=nodes).SerializeToString())),
        {"fit.coefficients": a, "fit.classlabels_ints": np.array([3, 5]), "z.leaf_weights": b},
    )


def onnx_naming(location):
    model = onnx_model({"w": SMALL["second"]})
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def test_onnx_data_stays_in_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (secret := tmp_path / "secret").write_bytes(SMALL["second"].tobytes())
    (folder / "link").symlink_to(secret)
    (folder / "up").symlink_to(tmp_path)
    for location in "../secret", str(secret), "link", "up/secret":
        (path := folder / "model.onnx").write_bytes(onnx_naming(location))
        with pytest.raises(achar.LoadError, match="not a file inside|link to a file outside"):
            achar.open(path)
    with secret.open("rb") as other:
        path.write_bytes(onnx_naming(str(other.fileno())))
        with path.open("rb") as file, pytest.raises(FileNotFoundError):
            achar.open(file)
    with pytest.raises(achar.LoadError, match="only by its path"):
        achar.open(io.BytesIO(onnx_naming("secret")))


def test_onnx_opens_in_the_layout_of_hugging_faces_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    for name, data in ("model.onnx", onnx_naming("data")), ("data", SMALL["second"].tobytes()):
        blobs.mkdir(exist_ok=True)
        snapshot.mkdir(exist_ok=True)
        (blobs / f"blob-{name}").write_bytes(data)
        (snapshot / name).symlink_to(f"../blobs/blob-{name}")
    assert_holds(achar.load(snapshot / "model.onnx"), {"w": SMALL["second"]})
    (blobs / "blob-data").chmod(0o600)
    assert command("convert", snapshot / "model.onnx", tmp_path / "out.npz").returncode == 0
    assert (tmp_path / "out.npz").stat().st_mode & 0o077 == 0


# Keras and HDF5


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5", "m.weights.json", "m.h5"])
def test_keras_files_have_the_models_weights(tmp_path, name):
    first = keras.layers.Dense(16, dtype="float32" if name == "m.h5" else "bfloat16")
    model = keras.Sequential([keras.Input((16,)), first, keras.layers.Dense(16)])
    model.set_weights([floats(*weight.shape) for weight in model.weights])
    if name == "m.weights.json":
        model.save_weights(tmp_path / name, max_shard_size=1050 / 2**30)
        assert len(list(tmp_path.iterdir())) > 2
    else:
        (model.save_weights if "weights" in name else model.save)(tmp_path / name)
    layers = ("layers.dense", model.layers[0]), ("layers.dense_1", model.layers[1])
    expected = {
        f"model_weights.{layer.name}.{weight.path}".replace("/", ".")
        if name == "m.h5"
        else f"{prefix}.vars.{i}": weight.numpy()
        for prefix, layer in layers
        for i, weight in enumerate(layer.weights)
    }
    assert_holds(achar.load(tmp_path / name), expected)


def test_a_keras_file_is_checked_and_may_be_deflated(tmp_path):
    write_keras(path := tmp_path / "model.keras", SMALL, zipfile.ZIP_DEFLATED)
    assert_holds(achar.load(path), SMALL)
    with zipfile.ZipFile(path, "w") as archive, io.BytesIO() as weights:
        with h5py.File(weights, "w") as file:
            file["w"] = SMALL["second"]
        archive.writestr("model.weights.h5", weights.getvalue())
    path.write_bytes(path.read_bytes().replace(SMALL["second"][:2].tobytes(), bytes(8)))
    with pytest.raises(achar.CorruptError, match="checksum"):
        achar.open(path)["w"]
    assert command("verify", path).stdout.endswith("no tensor is valid\n")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(16)])
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(path := tmp_path_factory.mktemp("trained") / "m.keras")
    model.save(path.with_suffix(".h5"))
    return path


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_keras_optimizers_state_is_not_rounded(trained, suffix, tmp_path):
    command("convert", trained.with_suffix(suffix), tmp_path / "out.npz", "--dtype=float16")
    found = achar.load(tmp_path / "out.npz")
    rounded = [name for name, values in found.items() if values.dtype == np.float16]
    assert (len(found), [name.startswith("optimizer") for name in rounded]) == (8, [False] * 2)


def test_repair_is_advised_for_a_keras_file_only_where_it_works(trained, tmp_path):
    data = trained.read_bytes()
    with pytest.raises(achar.CorruptError, match="cut short") as caught:
        achar.open(io.BytesIO(data[:-1000]))
    assert "repair" not in str(caught.value)
    (path := tmp_path / "m.keras").write_bytes(b"X" + data[1:].replace(b"Sequential", bytes(10)))
    with pytest.raises(achar.CorruptError, match="achar repair"):
        achar.open(path)
    assert "lost: config.json" in command("repair", path, tmp_path / "out.npz").stdout
    assert_holds(achar.load(tmp_path / "out.npz"), achar.load(trained))


@pytest.mark.parametrize("size, start", [(512, b"MATLAB 7.3 MAT-file"), (1 << 16, b"")])
def test_hdf5_may_follow_a_user_block(tmp_path, size, start):
    with h5py.File(path := tmp_path / "data", "w", userblock_size=size) as file:
        file.update(SMALL)
    path.write_bytes(start + path.read_bytes()[len(start) :])
    assert_holds(achar.load(path), SMALL)


def test_a_tar_header_is_no_user_block(tmp_path):
    write_hdf5(tmp_path / "data.h5", SMALL)
    with tarfile.open(tmp_path / "files.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(tmp_path / "data.h5", "data.h5")
    with pytest.raises(achar.LoadError, match="a tar archive"):
        achar.open(tmp_path / "files.tar")


def test_hdf5_links_types_and_clashing_names(tmp_path):
    a, b = floats(4, 3), floats(2)
    record = np.array([(1, b"ab")], [("n", "<i4"), ("text", "S3")])
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file["a/b.c:0"], file["a.b/c:0"] = a, b
        file["a/loop"], file["hard"] = file["/"], file["a/b.c:0"]
        for name, target in ("soft", "/a.b/c:0"), ("nowhere", "/gone"), ("self", "/self"):
            file[name] = h5py.SoftLink(target)
        file["big"], file["scalar"], file["record"] = a.astype(">f4"), 2.5, record
        file["words"], file["nothing"] = ["x", "yz"], h5py.Empty("f4")
        file.create_dataset("rows", (4,), np.dtype(("f4", 3)))[...] = a
        file.attrs["loss"], file.attrs["epoch"] = np.nan, 3
    expected = {"a.b.c:0": a, "a.b.c:0~2": b, "hard": a, "soft": b, "big": a, "rows": a}
    with achar.open(path) as archive:
        assert_holds(archive, expected | {"scalar": np.array(2.5), "record": record})
        assert archive.metadata == {
            "loss": "nan",
            "epoch": 3,
            "words": ["x", "yz"],
            "nothing": None,
        }


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_never_reads_another_file(tmp_path, way):
    write_hdf5(other := str(tmp_path / "other.h5"), SMALL)
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file["alias"] = h5py.SoftLink("/group/w")
        if way == "link":
            file["group/w"] = h5py.ExternalLink(other, "second")
        elif way == "storage":
            file.create_dataset("group/w", (8,), "u1", external=[(other, 0, 8)])
        else:
            layout = h5py.VirtualLayout((300,), "f4")
            layout[:] = h5py.VirtualSource(other, "second", (300,))
            file.create_virtual_dataset("group/w", layout)
    with pytest.raises(achar.LoadError, match="'group.w' .*other file"):
        achar.open(path)


def test_hdf5_keeps_to_the_limit_on_expansion(tmp_path):
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file.create_dataset("unwritten", (2**20, 2**20), "f4", chunks=(64, 64))
    with pytest.raises(achar.LoadError, match="limit on expansion"):
        achar.load(path)


def test_verify_reads_every_tensor(tmp_path):
    write_hdf5(path := tmp_path / "data.h5", SMALL)
    with h5py.File(path) as file:
        place = file["second"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(place + 50)
        file.write(bytes(8))
    result = command("verify", "--json", path)
    assert result.returncode == 1
    assert [fault["name"] for fault in json.loads(result.stdout)["damaged"]] == ["second"]


def test_a_program_may_end_with_an_hdf5_file_open(tmp_path):
    write_hdf5(path := tmp_path / "data.h5", SMALL)
    script = "import sys, achar; sys.kept = achar.open(sys.argv[1]); sys.kept['first']"
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


# flax


def test_flax_trees_keep_their_arrays_and_values(monkeypatch):
    monkeypatch.setattr(flax.serialization, "MAX_CHUNK_SIZE", 100)
    a, b, half = floats(11, 7), floats(2), floats(3).astype(ml_dtypes.bfloat16)
    tree = {"params": {"big": a, "half": half, "count": np.array(3)}, "params.half": b}
    tree |= {"list": [b, {7: b}], "step": 5, "rate": np.float32(0.5), "z": 1j, "sizes": [1, 2]}
    with achar.open(io.BytesIO(flax.serialization.msgpack_serialize(tree))) as archive:
        expected = {"params.big": a, "params.half": half, "params.count": np.array(3)}
        assert_holds(archive, expected | {"params.half~2": b, "list.0": b, "list.1.7": b})
        assert archive.metadata == {"step": 5, "rate": 0.5, "z": "1j", "sizes": [1, 2]}
    assert_holds(achar.open(io.BytesIO(flax.serialization.to_bytes(b))), {"arr_0": b})


def test_other_msgpack_is_refused():
    with pytest.raises(achar.LoadError, match="without flax's arrays"):
        achar.open(io.BytesIO(msgpack.packb({"key": [1, 2]})))
    with pytest.raises(achar.CorruptError, match="repeats a key"):
        achar.open(io.BytesIO(b"\x82\xa1k\1\xa1k\2"))
    with pytest.raises(achar.LoadError, match="levels of nesting"):
        achar.open(io.BytesIO(b"\x81\xa1k" * 5000 + b"\0"))
