"""`compress="floats"`."""

import ctypes
import io
import json
import struct
import subprocess
import zipfile
import zlib
from pathlib import Path

import fsspec
import ml_dtypes
import numpy as np
import pytest
from archive_checks import WRITERS, assert_same, dtype_samples, layout_samples

import achar

MIB = 1 << 20
FLOATS = 0xAC01


def weights(*shape, dtype="f4"):
    return (np.random.default_rng(0).standard_normal(shape, "f4") / 50).astype(dtype)


def noise(size, dtype):
    dtype = np.dtype(dtype)
    return np.frombuffer(np.random.default_rng(size).bytes(size * dtype.itemsize), dtype)


class Counting(io.BytesIO):
    reads = size = 0

    def read(self, size=-1):
        data = super().read(size)
        self.reads, self.size = self.reads + 1, self.size + len(data)
        return data


def saved(obj, compress="floats"):
    achar.save(obj, file := io.BytesIO(), compress=compress)
    return file.getvalue()


def assert_all_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert_same(found[name], array)


# A reader that is written from docs/internals/format.md alone.


def read_part(stored, size):
    if len(stored) == size:
        return np.frombuffer(stored, "u1")
    part, zstd = ctypes.create_string_buffer(size), ctypes.CDLL("libzstd.so.1")
    sizes = ctypes.c_size_t(size), ctypes.c_size_t(len(stored))
    assert zstd.ZSTD_decompress(part, sizes[0], stored, sizes[1]) == size
    return np.frombuffer(part.raw, "u1")


def read_block(stored, size):
    width, kind, base = stored[:3]
    count = size // width
    sizes = [count] * (width - 1) + ([count // 2] * 2 if kind == 2 else [count])
    at, parts = 3 + 4 * len(sizes), []
    for length, part_size in zip(
        struct.unpack_from(f"<{len(sizes)}I", stored, 3), sizes, strict=True
    ):
        parts.append(read_part(stored[at : at + length], part_size))
        at += length
    assert stored[at:] == bytes(max(0, size // 1024 - at))
    if kind == 2:
        low, high = parts[-2:]
        pairs = np.stack([low & 15 | high << 4, low >> 4 | high & 240], axis=1)
        parts[-2:] = [pairs.ravel() + np.uint8(base)]
    if kind >= 1:
        low, high = parts[-2:]
        parts[-2:] = low >> 1 | high << 7, high >> 1 | low << 7
    return np.stack(parts, axis=1).tobytes(), (width, kind)


def read_by_the_book(data):
    """Returns the arrays of the coded members, and the widths and filters of their blocks."""
    arrays, filters = {}, set()
    for member in zipfile.ZipFile(io.BytesIO(data)).infolist():
        if member.compress_type != FLOATS:
            continue
        start = (
            member.header_offset
            + 30
            + sum(struct.unpack_from("<2H", data, member.header_offset + 26))
        )
        stored = data[start : start + member.compress_size]
        begins = range(0, member.file_size, MIB)
        index = len(stored) - 8 * (len(begins) - 1)
        starts = [0, *struct.unpack(f"<{len(begins) - 1}Q", stored[index:]), index]
        blocks = [
            read_block(stored[starts[i] : starts[i + 1]], min(MIB, member.file_size - begin))
            for i, begin in enumerate(begins)
        ]
        whole = b"".join(block for block, _ in blocks)
        assert zlib.crc32(whole) == member.CRC
        arrays[member.filename.removesuffix(".npy")] = np.load(io.BytesIO(whole))
        filters |= {kind for _, kind in blocks}
    return arrays, filters


def test_the_format_page_is_enough_to_write_a_reader():
    arrays = {"f4": weights(600_001), "bf16": weights(600_000, dtype=ml_dtypes.bfloat16)}
    found, filters = read_by_the_book(saved(arrays))
    assert [array.tobytes() for array in found.values()] == [a.tobytes() for a in arrays.values()]
    assert filters == {(4, 2), (4, 1), (2, 2)}

    golden = Path(__file__).parents[2] / "golden" / "1" / "floats.npz"
    found, filters = read_by_the_book(golden.read_bytes())
    assert_all_same(found, achar.load(golden))
    assert filters == {(1, 0), (2, 0), (8, 0), (4, 1), (4, 2)}


@pytest.mark.parametrize("write", WRITERS)
def test_every_layout_by_every_way(tmp_path, command, write):
    flat = weights(700_000)
    arrays = layout_samples() | {"front": flat[:500_000], "back": flat[400_000:]}
    write(arrays, path := tmp_path / "a.npz", compress="floats")
    assert path.stat().st_size < 0.85 * flat.nbytes + 200_000
    for options in ({}, {"mmap": True}):
        assert_all_same(achar.load(path, **options), arrays)
    with achar.open(path) as archive:
        assert_all_same({name: archive[name] for name in arrays}, arrays)
    assert command("verify", path).returncode == 0


@pytest.mark.parametrize("size", [1, 1001, 20_000])
def test_any_bits_of_every_type_come_back(size):
    """The noise has NaNs with payloads, and it repeats so that its blocks are coded."""
    dtypes = [a.dtype for a in dtype_samples().values() if a.dtype.char not in "gG"]
    arrays = {
        str(i): np.resize(noise(61, f"V{t.itemsize}"), size).view(t) for i, t in enumerate(dtypes)
    }
    achar.save_async(arrays, file := io.BytesIO(), compress="floats").result()
    assert_all_same(achar.load(io.BytesIO(file.getvalue())), arrays)


@pytest.mark.parametrize("dtype", ["f4", "c8", ml_dtypes.bfloat16])
def test_any_bits_among_weights_come_back(dtype):
    array = weights(300_000, dtype=dtype)
    array[7::1001] = noise(len(array[7::1001]), dtype)
    array[:4] = np.inf, -0.0, np.nan, 1e-40
    assert_same(achar.load(io.BytesIO(saved(array))), array)


@pytest.mark.parametrize(
    ("array", "most"),
    [
        (lambda: weights(MIB, dtype=ml_dtypes.bfloat16), 0.67),
        (lambda: weights(MIB), 0.84),
        (lambda: weights(MIB, dtype="f2"), 0.87),
        (lambda: weights(MIB, dtype=ml_dtypes.bfloat16).astype("f4"), 0.34),
        (lambda: weights(MIB) ** 2, 0.84),
        (lambda: np.arange(MIB), 0.01),
    ],
)
def test_sizes(array, most):
    assert len(saved(values := array())) <= most * values.nbytes


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize(("count", "size"), [(1, 3 * MIB), (300, 5000), (2000, 1000), (3000, 8)])
def test_noise_hardly_grows(dtype, count, size):
    rows = [row.copy() for row in noise(count * size, "u1").view(dtype).reshape(count, -1)]
    assert len(saved(rows)) < 1.001 * len(saved(rows, compress=False))


def test_numpy_and_older_readers_refuse():
    with np.load(io.BytesIO(saved({"w": weights(5000)}))) as plain:
        assert json.loads(plain["__achar__/manifest"].tobytes())["requires"] == ["floats"]
        with pytest.raises(NotImplementedError, match="compression method"):
            plain["w"]


def test_a_slice_reads_only_its_blocks():
    table = weights(5000, 1024)
    archive = achar.open(file := Counting(saved({"table": table})))
    for row in [4000, 300, 2500, 1100, 900, 4999, 600, 10] * 8:
        file.size = 0
        assert_same(archive.slice("table")[row], table[row])
        assert file.size < MIB
    file.reads = 0
    assert_same(archive["table"], table)
    assert file.reads < 8


def test_a_tensor_is_not_decoded_again_for_each_of_many_passes():
    table = weights(64, 32768)
    archive = achar.open(file := Counting(saved({"table": table})))
    for column in range(20):
        assert_same(archive.slice("table")[:, column], table[:, column])
    assert file.size < 5 * table.nbytes


def test_damage_costs_only_its_block_and_repair_keeps_the_rest(tmp_path, command):
    arrays = {"first": weights(3000), "table": weights(768, 1024), "last": weights(400_000)}
    data = bytearray(saved(arrays))
    data[3 * MIB // 2] ^= 1
    (path := tmp_path / "a.npz").write_bytes(data)
    with achar.open(path) as archive:
        assert_same(archive.slice("table")[[0, 700]], arrays["table"][[0, 700]])
        for read in (lambda: archive.slice("table")[300], lambda: achar.load(path)):
            with pytest.raises(achar.CorruptError, match="table"):
                read()
    assert "table" in command("verify", path).stdout
    path.write_bytes(data[:-100])
    assert "table" in command("repair", path, "b.npz").stdout
    with achar.open(tmp_path / "b.npz") as archive:
        for name in ("first", "last"):
            assert_same(archive[name], arrays[name])


def test_a_url():
    arrays = {"w": weights(400_000)}
    achar.save(arrays, url := "memory://float-codec/a.npz", compress="floats")
    assert_all_same(achar.load(url), arrays)
    fsspec.filesystem("memory").rm(url)


def test_convert_there_and_back(tmp_path, command):
    achar.save({"w": weights(400_000), "step": 3}, plain := tmp_path / "plain.npz")
    assert command("convert", "--compress=floats", plain, "small.npz").returncode == 0
    assert (tmp_path / "small.npz").stat().st_size < 0.84 * plain.stat().st_size
    assert command("diff", plain, "small.npz").returncode == 0
    assert command("convert", "small.npz", "back.npz").returncode == 0
    assert (tmp_path / "back.npz").read_bytes() == plain.read_bytes()
    assert "'float'" in command("convert", "--compress=float", plain, "c.npz").stderr
    assert "only an .npz" in command("convert", "--compress=floats", plain, "c.pt").stderr


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.npz"))


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("background", [False, True])
def test_checkpoints(tmp_path, background, incremental):
    store, flat = achar.Checkpoints(tmp_path, incremental=incremental), weights(1_000_000)
    arrays = {"front": flat[:600_000], "back": flat[500_000:], "trained": weights(1000)}
    for step in (1, 2):
        arrays["trained"] += 1
        if future := store.save(arrays, step, compress="floats", background=background):
            future.result()
    assert size_of(tmp_path) < 0.85 * flat.nbytes * (1 if incremental else 2)
    assert_all_same(achar.Checkpoints(tmp_path).resume()[0], arrays)


def test_a_run(tmp_path, run_script):
    script = """
        import achar, numpy as np, os, sys
        w = np.zeros(400_000, "f4")
        run = achar.Run("run", every_steps=1, keep=1, save_options={"compress": "floats"})
        for step in run.loop(range(4)):
            if str(step) == os.environ["STOP"]:
                os._exit(0)
            w += np.random.default_rng(step).standard_normal(len(w), "f4")
            print(step, flush=True)
        print(w.tobytes()[::999].hex())
    """
    assert run_script(script, env={"STOP": "3"}).split() == ["0", "1", "2"]
    assert size_of(tmp_path) < 0.9 * 4 * 400_000
    w = sum(np.random.default_rng(step).standard_normal(400_000, "f4") for step in range(4))
    *steps, found = run_script(script, env={"STOP": ""}).split()
    assert "0" not in steps and found == w.tobytes()[::999].hex()


@pytest.mark.parametrize("value", ["float", "zstd", "", 9])
@pytest.mark.parametrize("save", [achar.save, achar.save_async])
def test_a_wrong_value_is_refused(tmp_path, save, value):
    with pytest.raises(ValueError, match=f"False, True or 'floats', not {value!r}"):
        save({}, tmp_path / "a.npz", compress=value)
    assert not list(tmp_path.iterdir())


def test_without_zstd_nothing_is_lost_or_taken_for_damaged(tmp_path, run_script):
    achar.Checkpoints(tmp_path / "run").save({"w": weights(5000)}, 1, compress="floats")
    (path,) = (tmp_path / "run").glob("step-*")
    before = path.read_bytes()
    # An empty library that is loaded under that name hides the real one, whatever the search path.
    build = "cc -shared -Wl,-soname,libzstd.so.1 -o empty.so -x c /dev/null"
    subprocess.run(build.split(), cwd=tmp_path, check=True)
    script = """
        import ctypes
        ctypes.CDLL("./empty.so")
        import achar, sys
        for call in (
            lambda: achar.save(1, sys.argv[1], compress="floats"),
            lambda: achar.save_async(1, sys.argv[1], compress="floats"),
            lambda: achar.load(sys.argv[1]),
            lambda: achar.Checkpoints("run").resume(),
        ):
            try:
                call()
            except OSError as error:
                print(error)
    """
    errors = run_script(script, path).splitlines()
    assert ["install the package libzstd1" in error for error in errors] == [True] * 4
    assert path.read_bytes() == before
