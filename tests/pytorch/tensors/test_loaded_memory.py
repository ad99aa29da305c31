"""Loaded tensors lie in torch's own memory, whatever the file and however they are read."""

import io

import numpy as np
import pytest
import torch

import achar


def samples():
    base = torch.arange(12.0)
    return {
        "large": torch.ones(5_000_000),
        "permuted": torch.arange(24).reshape(2, 3, 4).permute(1, 0, 2),
        "conjugate": torch.ones(3, dtype=torch.complex64).conj(),
        "base": base,
        "view": base[2::3],
    }


def assert_is_torchs_own(tensor, expected):
    storage = tensor.untyped_storage()
    assert storage.resizable() and storage.data_ptr() % 64 == 0 and tensor._base is None
    storage.resize_(storage.nbytes() + 64)
    assert torch.equal(tensor, expected)
    assert torch.equal(tensor.share_memory_(), expected)


@pytest.mark.parametrize("save", [achar.save, torch.save])
def test_loaded_tensors_can_be_resized_shared_and_freed(save):
    save(saved := samples(), file := io.BytesIO())
    loaded = achar.load(io.BytesIO(file.getvalue()))
    assert loaded["view"].untyped_storage() is loaded["base"].untyped_storage()
    for name in ("large", "permuted", "conjugate", "view"):
        assert loaded[name].stride() == saved[name].stride()
        assert_is_torchs_own(loaded[name], saved[name])
    large = achar.load(io.BytesIO(file.getvalue()))["large"]
    assert large.resize_(5_000_001)[:-1].all()
    assert large.untyped_storage().resize_(0).nbytes() == 0


def test_so_can_those_of_safetensors_and_of_an_open_archive(tmp_path):
    saved = samples()["permuted"]
    achar.export({"w": saved}, path := tmp_path / "w.safetensors")
    assert_is_torchs_own(achar.load(path)["w"], saved)
    with achar.open(path, framework="torch") as archive:
        assert_is_torchs_own(archive["w"], saved)
        for index in (slice(1, None), [2, 0], []):
            assert_is_torchs_own(archive.slice("w")[index], saved[index])


def test_an_array_outlives_the_move_of_a_tensor_that_it_shares_memory_with():
    tensor = torch.ones(10_000_000)  # large enough to be unmapped once it is freed
    achar.save((tensor, tensor.numpy()[1:]), file := io.BytesIO())
    tensor, array = achar.load(io.BytesIO(file.getvalue()))
    assert tensor.data_ptr() % 64 == 0 and array.ctypes.data == tensor.data_ptr() + 4
    tensor.share_memory_()
    assert np.all(array == 1)
