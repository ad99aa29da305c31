"""What every archive has to satisfy, and samples of every kind."""

import io
import zipfile

import ml_dtypes
import numpy as np

import achar


class Pipe:
    """Takes bytes in order, and can do nothing else."""

    def __init__(self):
        self.pieces = []

    def write(self, data):
        self.pieces.append(bytes(data))


def write_to_path(obj, path, **options):
    achar.save(obj, path, durable=False, **options)


def write_to_file(obj, path, **options):
    with open(path, "wb") as file:
        achar.save(obj, file, durable=False, **options)


def write_to_memory(obj, path, **options):
    achar.save(obj, memory := io.BytesIO(), **options)
    path.write_bytes(memory.getvalue())


def write_to_pipe(obj, path, **options):
    achar.save(obj, pipe := Pipe(), **options)
    path.write_bytes(b"".join(pipe.pieces))


def write_in_background(obj, path, **options):
    achar.save_async(obj, path, durable=False, **options).result()


WRITERS = [write_to_path, write_to_file, write_to_memory, write_to_pipe, write_in_background]


def dtype_samples():
    numbers = np.arange(12).reshape(3, 4)
    codes = [*"?bhilqBHILQefdgFDG", ">i2", ">f8", ">c8", "S3", "U2", ">U2", "M8[D]", "m8[ns]"]
    samples = {f"type{i}": numbers.astype(code) for i, code in enumerate(codes)}
    samples["bfloat16"] = numbers.astype(ml_dtypes.bfloat16)
    samples["float8"] = numbers.astype(ml_dtypes.float8_e5m2)
    samples["void"] = np.frombuffer(b"abcdef", "V3")
    samples["record"] = np.array([(1, (2, 3), "é")], [("a", ">i2"), ("b", "f4", 2), ("é", "U1")])
    return samples


def layout_samples():
    def cube():
        return np.arange(60, dtype="f4").reshape(3, 4, 5)

    base, tail = cube(), np.arange(10)
    return {
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 3)),
        "fortran": np.asfortranarray(cube()),
        "permuted": cube().transpose(1, 2, 0),
        "gaps": cube()[::2, 1:, ::3],
        "reversed": cube()[::-1, :, ::-2],
        "broadcast": np.broadcast_to(np.arange(4), (3, 4)),
        "windows": np.lib.stride_tricks.sliding_window_view(np.arange(9), 3),
        "unaligned": np.arange(33, dtype="u1")[1:].view("f8"),
        "base": base,
        "tied": base,
        "row": base[1],
        "transposed": base.T,
        "bytes": base.view("u1")[0, 0, 1:],
        "left": tail[:6],
        "right": tail[4:],
        "large": np.arange(700_000, dtype="i4"),
        "large_gaps": np.arange(1_200_000, dtype="i4").reshape(1000, -1)[:, ::2].T,
    }


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.char in "gG":  # they have padding
        assert (found == expected).all()
    else:
        assert found.tobytes() == expected.tobytes()


def assert_others_read(path, arrays):
    """zipfile finds no fault, and whatever NumPy sees under an array's name is that array."""
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        assert archive.namelist()[0] == "__achar__/manifest.npy"
    with np.load(path) as plain:
        seen = {name: array for name, array in plain.items() if not name.startswith("__achar__/")}
    for name, array in seen.items():
        if arrays[name].dtype.type.__module__ == "ml_dtypes":
            assert array.dtype.names == (arrays[name].dtype.name,)
            array = array.view(arrays[name].dtype)
        assert_same(array, arrays[name])
    return set(seen)
