"""`achar.export`, as each format's own library reads it."""

import io
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from torch import nn

import achar

READERS = {
    ".safetensors": safetensors.torch.load_file,
    ".pt": lambda path: torch.load(path, weights_only=True),
    ".npz": lambda path: dict(achar.open(path, framework="torch")),
}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(500, 40)
        self.module = nn.BatchNorm1d(40)
        self.head = nn.Linear(40, 500, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("turned", torch.randn(3, 4).T)
        self.register_buffer("scratch", torch.ones(1), persistent=False)
        self.plain_attribute = torch.ones(1)


@pytest.fixture(params=READERS)
def path(request, tmp_path):
    return tmp_path / f"model{request.param}"


def assert_holds(path, expected):
    for found in (READERS[path.suffix](path), achar.load(path)):
        found = {name: torch.as_tensor(value) for name, value in found.items()}
        torch.testing.assert_close(found, dict(expected), rtol=0, atol=0)


def test_exactly_the_state_dict_without_wrappers(path):
    model = Tied()
    for source in (model, nn.DataParallel(model), nn.DataParallel(model).state_dict()):
        achar.export(source, path)
        assert_holds(path, model.state_dict())
    Tied().load_state_dict(READERS[path.suffix](path), strict=True)
    copies = 2 if path.suffix == ".safetensors" else 1
    assert path.stat().st_size // model.embed.weight.nbytes == copies


def test_a_compiled_modules_names(path):
    achar.export({"_orig_mod.a.weight": torch.ones(1)}, path)
    assert_holds(path, {"a.weight": torch.ones(1)})


@pytest.mark.parametrize("spelling", [torch.bfloat16, "bfloat16", ml_dtypes.bfloat16])
def test_dtype_rounds_floats_as_torch_does(path, spelling):
    model = Tied()
    achar.export(model, path, dtype=spelling)
    assert model.head.weight.dtype == torch.float32
    assert_holds(path, model.to(torch.bfloat16).state_dict())


def test_views_give_their_own_values(path):
    base, waves = torch.randn(4, 6), torch.randn(3, dtype=torch.complex64)
    views = {"base": base, "row": base[1], "turned": base.T, "spread": base[0, 0].expand(3)}
    achar.export({**views, "conjugate": waves.conj(), "empty": base[:0]}, path)
    assert_holds(path, {**views, "conjugate": waves.conj().resolve_conj(), "empty": base[:0]})


def test_nested_containers_and_numpy_arrays(path):
    source = {"net": nn.Linear(1, 1, bias=False), "stats": [np.arange(3, dtype=">i4")], "step": 7}
    with pytest.raises(achar.SaveError, match="would lose step"):
        achar.export(source, path)
    assert not path.exists()
    achar.export({**source, "step": None}, path)
    expected = {"net.weight": source["net"].weight, "stats.0": torch.arange(3, dtype=torch.int32)}
    torch.testing.assert_close(READERS[path.suffix](path), expected, rtol=0, atol=0)


class Scaled(nn.Module):
    scale = None

    def get_extra_state(self):
        return self.scale

    def set_extra_state(self, state):
        self.scale = state


def test_extra_state_comes_back_or_is_refused(path):
    source, target = nn.Sequential(Scaled()), nn.Sequential(Scaled())
    for source[0].scale in (0.25, {"scale": torch.tensor(0.25)}, [], np.float32(1).tobytes()):
        for exported in (source, source.state_dict()):
            with pytest.raises(achar.SaveError, match=r"would lose 0\._extra_state\. "):
                achar.export(exported, path)
    source[0].scale = torch.tensor(0.25)
    achar.export(source, path)
    achar.load_into(target, path)
    assert target[0].scale == 0.25


def test_numpy_alone_reads_an_npz(tmp_path):
    model = Tied()
    achar.export(model, tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as plain:
        assert np.array_equal(plain["embed.weight"], model.embed.weight.detach())
    assert achar.open(tmp_path / "model.npz").needs == []


def test_safetensors_says_that_it_is_torchs(tmp_path):
    achar.export(Tied(), tmp_path / "model.safetensors")
    with safetensors.safe_open(tmp_path / "model.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt"}


def test_a_file_object_goes_by_its_name(path):
    with open(path, "wb") as file:
        achar.export(OrderedDict(a=torch.ones(2)), file)
    assert_holds(path, {"a": torch.ones(2)})
    with pytest.raises(ValueError, match="safetensors"):
        achar.export({}, io.BytesIO())


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.ones(2, device="meta"),
        lambda: np.array([None]),
        lambda: np.ma.masked_equal([1, 2], 1),
    ],
)
def test_what_has_no_dense_values_is_refused(path, make):
    with pytest.raises(achar.SaveError, match="'odd' is not a dense array"):
        achar.export({"odd": make()}, path)


def test_a_refusal_leaves_the_old_file(tmp_path):
    one = torch.ones(1)
    achar.export({"old": one}, path := tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="'a.b'"):
        achar.export({"a.b": one, "a": {"b": one}}, path)
    with pytest.raises(ValueError, match="floating-point type.* 'int8'"):
        achar.export({"a": one}, path, dtype=torch.int8)
    with pytest.raises(achar.SaveError, match="complex128"):
        achar.export({"a": one.to(torch.complex128)}, path)
    with pytest.raises(ValueError, match="safetensors"):
        achar.export({"a": one}, tmp_path / "model.onnx")
    with pytest.raises(TypeError, match="not list"):
        achar.export([one], path)
    assert list(tmp_path.iterdir()) == [path]
    assert_holds(path, {"old": one})
