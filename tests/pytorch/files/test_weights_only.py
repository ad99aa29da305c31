"""What torch's `weights_only` allows loads without trust."""

import copyreg
import io

import numpy as np
import pytest
import torch
from torch._weights_only_unpickler import _get_allowed_globals

import achar
from achar._native.walk import Global, Recipe

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Reduced:
    def __init__(self, *parts):
        self.parts = parts

    def __reduce__(self):
        return self.parts


achar.register(Reduced, lambda reduced: Recipe(*reduced.parts))


class Wrapper(torch.Tensor):
    def __new__(cls, shape):
        return cls._make_wrapper_subclass(cls, shape)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


def again(obj, save=torch.save, **options):
    save(obj, file := io.BytesIO())
    return achar.load(io.BytesIO(file.getvalue()), **options)


def test_every_name_on_torchs_list():
    allowed = _get_allowed_globals()
    found = again([Global(*name.rsplit(".", 1)) for name in allowed], achar.save)
    for (name, wanted), got in zip(allowed.items(), found, strict=True):
        assert got is wanted or name.endswith("Storage")


def test_the_forms_of_old_releases():
    forms = [
        Reduced(torch.FloatTensor, ([1.0, 2.0],)),
        Reduced(
            torch._utils._rebuild_device_tensor_from_numpy,
            (np.arange(1, 3), torch.float32, "cpu", False),
        ),
        Reduced(
            copyreg.__newobj__,
            (torch.nn.Parameter,),
            (torch.tensor([1.0, 2.0]), None, None, True, False),
        ),
    ]
    assert [got.tolist() for got in again(forms, achar.save)] == [[1.0, 2.0]] * 3
    with pytest.raises(achar.UntrustedError):
        again(Reduced(torch.FloatTensor, (100,)))  # That would expose memory that was never set.


def test_a_jagged_tensor():
    rows = [torch.ones(2, 3), torch.zeros(1, 3)]
    jagged = torch.nested.nested_tensor(rows, layout=torch.jagged, requires_grad=True)
    got = again(jagged)
    assert got.requires_grad
    assert [row.tolist() for row in got.unbind()] == [row.tolist() for row in rows]

    make, (rebuild, cls, (parts,), state) = jagged.__reduce_ex__(2)
    far = torch.tensor([0, 2, 99])
    with pytest.raises(achar.LoadError, match="outside its values"):
        again(Reduced(make, (rebuild, cls, (parts | {"offsets": far},), state)))
    got = again(Reduced(make, (rebuild, cls, (parts,), state | {"_offsets": far})))
    assert got.offsets().tolist() == [0, 2, 3]


def test_a_wrapper_needs_only_its_class():
    got = again(Wrapper((2, 3)), trust=[Wrapper])
    assert (type(got), got.shape) == (Wrapper, (2, 3))


def test_a_storage_in_a_plain_pickle_is_not_suggested():
    with pytest.raises(achar.UntrustedError, match=r"full trust.*_load_from_bytes"):
        again(torch.storage._load_from_bytes)
