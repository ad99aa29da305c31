"""torch's dense tensors in an archive, as `load`, `open` and NumPy see them."""

import zipfile

import numpy as np
import pytest
import torch
from device_samples import layouts

import achar
from achar._arrays.materialize import materialize
from achar._io import files

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")

DTYPES = sorted(
    {
        dtype
        for dtype in vars(torch).values()
        if isinstance(dtype, torch.dtype) and not str(dtype).startswith("torch.q")
    },
    key=str,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"


def logical(tensor):
    return tensor.cpu().resolve_conj().resolve_neg().numpy()


def raw(tensor):
    return tensor.view(torch.uint8).numpy().tobytes()


def assert_holds(path, saved):
    assert zipfile.ZipFile(path).testzip() is None
    with np.load(path) as plain, achar.open(path) as arrays:
        for name, tensor in saved.items():
            np.testing.assert_array_equal(arrays[name], logical(tensor), strict=True)
            if name in plain:
                np.testing.assert_array_equal(plain[name], logical(tensor), strict=True)


@pytest.mark.parametrize("mmap", [False, True])
def test_every_dtype(path, mmap):
    def sample(dtype):
        return (torch.arange(6 * dtype.itemsize, dtype=torch.uint8) % 2).view(dtype).reshape(2, 3)

    saved = {str(dtype): sample(dtype) for dtype in DTYPES}
    achar.save(saved, path)
    loaded = achar.load(path, mmap=mmap)
    with np.load(path) as plain, achar.open(path, framework="torch") as tensors:
        for name, tensor in saved.items():
            for found in (loaded[name], tensors[name]):
                assert (found.dtype, found.shape, raw(found)) == (tensor.dtype, (2, 3), raw(tensor))
            assert raw(tensors.slice(name)[1]) == raw(tensor[1])
            assert plain[name].tobytes() == achar.open(path)[name].tobytes() == raw(tensor)
            dtype = plain[name].dtype
            assert f"torch.{dtype.names[0] if dtype.names else dtype.name}" == name


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("mmap", [False, True])
def test_every_layout(path, mmap, compress):
    saved = layouts()
    achar.save(saved, path, compress=compress)
    assert_holds(path, saved)
    loaded, tensors = achar.load(path, mmap=mmap), achar.open(path, framework="torch")
    for name, tensor in saved.items():
        assert torch.equal(loaded[name], tensor) and torch.equal(tensors[name], tensor)
        assert (loaded[name].is_conj(), loaded[name].is_neg()) == (
            tensor.is_conj(),
            tensor.is_neg(),
        )
        if tensor.ndim:
            assert torch.equal(tensors.slice(name)[1:, ..., None], tensor[1:, ..., None])
    for name in ("channels_last", "fortran", "expanded", "unfolded", "adjoint"):
        assert loaded[name].stride() == saved[name].stride()
    for tensors in (saved, loaded):
        for name in ("base", "left", "pair"):
            tensors[name].add_(1)
    assert all(torch.equal(loaded[name], saved[name]) for name in saved)


def test_arrays_open_as_tensors_whatever_their_byte_order(path):
    achar.save({"big": np.arange(4, dtype=">f4"), "complex": np.array([1 + 2j], ">c8")}, path)
    expected = [[0, 1, 2, 3], [1 + 2j]]
    assert [tensor.tolist() for tensor in achar.open(path, framework="torch").values()] == expected
    with files.reading(path) as reader:
        assert [t.tolist() for t in materialize(reader, framework="torch")] == expected
    achar.save(np.array(["text"]), path)
    with pytest.raises(achar.LoadError, match="no type"):
        achar.open(path, framework="torch")["arr_0"]


def test_data_that_is_replaced_during_a_save_is_saved_as_it_was_met(path):
    class Meddler:
        def __reduce__(self):
            weight.data = torch.zeros(1)
            return int, ()

    weight = torch.ones(10_000_000)
    achar.save([weight, Meddler()], path, durable=False)
    assert torch.equal(achar.load(path, trust=True)[0], torch.ones(10_000_000))


def test_a_default_device_does_not_catch_a_load(path):
    achar.save(layouts(), path)
    with torch.device("meta"):
        assert all(tensor.is_cpu for tensor in achar.load(path).values())
        assert achar.open(path, framework="torch")["base"].is_cpu


def test_data_loader_workers_may_start_during_a_background_save(path):
    weight = torch.ones(2_000_000)
    future = achar.save_async(weight, path, compress=True)
    weight.zero_()
    assert sum(torch.utils.data.DataLoader(range(4), num_workers=2)) == 6
    future.result()
    assert achar.load(path).eq(1).all()
