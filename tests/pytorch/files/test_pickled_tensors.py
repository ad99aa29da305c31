"""torch's tensors inside plain pickles."""

import io
import os
import pickle
import sys
from functools import partial

import dill
import joblib
import numpy as np
import pytest
import torch

import achar
import achar.pickle


def joblib_dumps(obj):
    joblib.dump(obj, file := io.BytesIO(), compress=1)
    return file.getvalue()


WRITERS = {
    **{f"pickle-{n}": partial(pickle.dumps, protocol=n) for n in (0, 2, 4, 5)},
    **{f"achar-{n}": partial(achar.pickle.dumps, protocol=n) for n in (2, 5)},
    "dill": dill.dumps,
    "joblib": joblib_dumps,
}
each_writer = pytest.mark.parametrize("dumps", WRITERS.values(), ids=WRITERS)


@each_writer
def test_tensors_are_listed_and_load_without_trust(dumps):
    grid = torch.arange(2400.0).reshape(40, 60)
    tensors = {
        "grid": grid,
        "view": grid.T[5:, ::2],
        "half": grid.bfloat16(),
        "untyped": grid.to(torch.uint16),
        "scalar": torch.tensor(3),
        "empty": torch.zeros(0, 2),
        "conjugate": torch.tensor([1 + 2j]).conj(),
        "negative": torch.tensor([1 + 2j]).conj().imag,
        "leaf": torch.ones(2, requires_grad=True),
        "parameter": torch.nn.Parameter(torch.ones(3)),
    }
    data = dumps({**tensors, "array": np.arange(3), "sparse": torch.eye(2).to_sparse()})
    listed, loaded = achar.open(io.BytesIO(data), framework="torch"), achar.load(io.BytesIO(data))
    assert set(listed) == {*tensors, "array", "sparse.indices", "sparse.values"}
    for name, tensor in tensors.items():
        for found in listed[name], loaded[name]:
            torch.testing.assert_close(found, tensor, rtol=0, atol=0)
        assert type(loaded[name]) is type(tensor)
        assert loaded[name].requires_grad == tensor.requires_grad
    assert loaded["array"].tolist() == [0, 1, 2]
    assert torch.equal(loaded["sparse"].to_dense(), torch.eye(2))


@each_writer
def test_a_module_loads_and_fills_another(dumps):
    def make():
        return torch.nn.Sequential(torch.nn.Linear(40, 40), torch.nn.BatchNorm1d(40))

    model = make()
    state = model.state_dict()
    arrays = {name: tensor.numpy() for name, tensor in state.items()}
    for saved in model, state, arrays:
        data = dumps(saved)
        assert set(achar.open(io.BytesIO(data))) == set(state)
        achar.load_into(other := make(), io.BytesIO(data))
        torch.testing.assert_close(other.state_dict(), state)
    torch.testing.assert_close(achar.load(io.BytesIO(dumps(model)), trust=True).state_dict(), state)


def test_memory_that_achar_pickle_shares_stays_shared():
    tensor = torch.zeros(6)
    data = achar.pickle.dumps([tensor, tensor[2:], tensor.numpy()])
    whole, part, array = achar.load(io.BytesIO(data))
    whole += 1
    assert part.sum() == 4
    assert array.sum() == 6


def test_a_recursive_function_from_dill_loads_with_its_array():
    weights = np.arange(3)

    def power(n):
        return weights * power(n - 1) if n else 1

    data = dill.dumps(power)
    assert [array.tolist() for array in achar.open(io.BytesIO(data)).values()] == [[0, 1, 2]]
    assert achar.load(io.BytesIO(data), trust=True)(2).tolist() == [0, 1, 4]


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def test_a_nested_file_that_is_more_than_a_storage_needs_trust(tmp_path):
    torch.save(
        [Call(os.mkdir, str(tmp_path / "ran")), torch.ones(1)],
        nested := io.BytesIO(),
        _use_new_zipfile_serialization=False,
    )
    data = pickle.dumps(Call(torch.storage._load_from_bytes, nested.getvalue()))
    with pytest.raises(achar.UntrustedError):
        achar.load(io.BytesIO(data))
    assert not (tmp_path / "ran").exists()


def test_the_names_that_only_dill_knows_load(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "scale", 3, raising=False)
    function = eval("lambda x: scale * x", vars(sys.modules["__main__"]))
    loaded, kind = achar.load(io.BytesIO(dill.dumps([function, type(None)])), trust=True)
    assert (loaded(2), kind) == (6, type(None))
