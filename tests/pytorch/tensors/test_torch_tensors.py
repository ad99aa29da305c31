"""Tensors of every layout and class."""

import pytest
import torch
from torch import nn

import achar

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

VALUES = torch.arange(24.0).reshape(4, 6) % 5
ROWS = [torch.ones(2, 3), torch.full((1, 3), 2.0)]
SCALES = torch.tensor([0.1, 0.2, 0.3, 0.4])
KINDS = {
    "dense": lambda: VALUES,
    "leaf": lambda: VALUES.clone().requires_grad_(),
    "parameter": lambda: nn.Parameter(VALUES),
    "frozen parameter": lambda: nn.Parameter(VALUES.long(), False),
    "buffer": lambda: nn.Buffer(VALUES),
    "bfloat16": lambda: VALUES.bfloat16().T,
    "conjugate": lambda: torch.complex(VALUES, VALUES).conj(),
    "negative": lambda: torch.complex(VALUES, VALUES).conj().imag,
    "expanded": lambda: VALUES[0].expand(3, 6),
    "empty": lambda: torch.empty(0, 3),
    "coo": VALUES.to_sparse,
    "hybrid coo": lambda: VALUES.to_sparse(1),
    "uncoalesced": lambda: torch.sparse_coo_tensor([[1, 1]], [1.0, 2.0], (3,)),
    "empty coo": lambda: torch.zeros(2, 2).to_sparse(),
    "sparse parameter": lambda: nn.Parameter(VALUES.to_sparse()),
    "csr": VALUES.to_sparse_csr,
    "csr parameter": lambda: nn.Parameter(VALUES.to_sparse_csr()),
    "csc": VALUES.to_sparse_csc,
    "bsr": lambda: VALUES.to_sparse_bsr((2, 2)),
    "bsc": lambda: VALUES.to_sparse_bsc((2, 3)),
    "mkldnn": VALUES.to_mkldnn,
    "mkldnn parameter": lambda: nn.Parameter(VALUES.to_mkldnn()),
    "nested": lambda: torch.nested.nested_tensor(ROWS),
    "nested leaf": lambda: torch.nested.nested_tensor(ROWS, requires_grad=True),
    "jagged": lambda: torch.nested.nested_tensor(ROWS, layout=torch.jagged),
    "jagged leaf": lambda: torch.nested.nested_tensor(
        ROWS, layout=torch.jagged, requires_grad=True
    ),
    "meta": lambda: torch.empty(10**6, 10**6, device="meta").T,
    "per tensor": lambda: torch.quantize_per_tensor(VALUES, 0.1, 3, torch.quint8),
    "per tensor, sliced": lambda: torch.quantize_per_tensor(VALUES, 0.1, 3, torch.qint32)[:, ::2],
    "per channel": lambda: torch.quantize_per_channel(
        VALUES, SCALES, torch.arange(4), 0, torch.qint8
    ),
    "four bits": lambda: torch.quantize_per_channel(VALUES, SCALES, SCALES, 0, torch.quint4x2),
}


def contents(tensor):
    form = (type(tensor), tensor.dtype, tensor.layout, tensor.device, tensor.requires_grad)
    tensor = tensor.detach()
    if tensor.is_nested:
        return form, [row.tolist() for row in tensor.unbind()]
    if tensor.is_meta:
        return form, tensor.shape, tensor.stride()
    if tensor.is_quantized:
        whole_bytes = tensor.dtype != torch.quint4x2
        values = tensor.dequantize().tolist() if whole_bytes else None
        return form, tensor.shape, tensor.qscheme(), tensor.int_repr().tolist(), values
    coalesced = tensor.is_sparse and tensor.is_coalesced()
    return form, tensor.shape, coalesced, tensor.to_dense().tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_round_trip(restore, kind):
    tensor = KINDS[kind]()
    first, second = restore([tensor, tensor])
    assert first is second and contents(first) == contents(tensor)


@pytest.mark.parametrize("kind", KINDS)
def test_no_trust_is_needed(saved, kind):
    tensor = KINDS[kind]()
    assert contents(achar.load(saved(tensor))) == contents(tensor)


def test_a_state_dict_needs_no_trust(saved):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    model = torch.ao.quantization.quantize_dynamic(model)
    state = model.state_dict()
    optimizer = torch.optim.Adam(model.parameters()).state_dict()
    constants = [torch.channels_last, torch.sparse_coo, torch.per_channel_affine, torch.Size([2])]
    constants += [torch.device("cpu"), torch.bfloat16]
    loaded = achar.load(saved([state, optimizer, constants]))
    assert loaded[0]._metadata == state._metadata and loaded[1:] == [optimizer, constants]
    model.load_state_dict(loaded[0])


def test_parts_are_named_after_their_tensor(names):
    assert names({"a": KINDS["coo"](), "b": KINDS["per channel"](), "c": KINDS["mkldnn"]()}) == {
        *("a.indices", "a.values", "b.int_repr", "b.scale", "b.zero_point", "c")
    }


class Measured(torch.Tensor):
    pass


class Slotted(nn.Parameter):
    __slots__ = ("limit",)


class Stateful(torch.Tensor):
    def __getstate__(self):
        return [self.unit]

    def __setstate__(self, state):
        self.unit = state[0].upper()


class Opaque(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        raise AssertionError(f"{func} reached the subclass")


class Halved(torch.Tensor):
    """Has no data of its own."""

    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=torch.float32)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.detach.default:
            return Halved(args[0].inner)
        return func(*(a.inner / 2 if isinstance(a, Halved) else a for a in args), **(kwargs or {}))


def test_subclasses_keep_class_and_attributes(restore):
    measured, slotted = VALUES.as_subclass(Measured), Slotted(VALUES)
    stateful, opaque = VALUES.as_subclass(Stateful), VALUES.as_subclass(Opaque)
    measured.itself, slotted.limit, stateful.unit = measured, 3, "m"
    measured, slotted, stateful, opaque = restore((measured, slotted, stateful, opaque))
    assert type(measured) is Measured and measured.itself is measured
    assert type(slotted) is Slotted and slotted.limit == 3 and slotted.requires_grad
    assert type(stateful) is Stateful and stateful.unit == "M" and type(opaque) is Opaque
    assert measured.data_ptr() == slotted.data_ptr() and measured.tolist() == VALUES.tolist()


def test_a_subclass_without_data_as_a_weight(restore, names):
    layer = nn.Linear(6, 4, bias=False)
    layer.weight = nn.Parameter(Halved(VALUES))
    weight = restore(layer).weight
    assert type(weight) is Halved and isinstance(weight, nn.Parameter) and weight.requires_grad
    assert torch.equal(weight + 0, VALUES / 2)
    assert names(layer) == {"weight.inner"}


def test_gradients_only_on_request(saved, names):
    model = nn.Sequential(nn.Embedding(3, 2, sparse=True), nn.Linear(2, 1))
    model(torch.tensor([1])).sum().backward()
    assert all(p.grad is None for p in achar.load(saved(model), trust=True).parameters())
    loaded = achar.load(saved(model, grads=True), trust=True)
    assert [contents(p.grad) for p in loaded.parameters()] == [
        contents(p.grad) for p in model.parameters()
    ]
    assert names({"m": model[1]}, grads=True) == {
        "m.weight",
        "m.weight.grad",
        "m.bias",
        "m.bias.grad",
    }


def test_hooks_on_a_tensor(restore):
    weight = nn.Parameter(torch.ones(1))
    handle = weight.register_hook(lambda grad: grad * 10)
    weight.register_post_accumulate_grad_hook(lambda tensor: tensor.grad.add_(1) is None or None)
    weight, handle = restore((weight, handle))
    weight.sum().backward()
    assert weight.grad == 11
    handle.remove()
    weight.sum().backward()
    assert weight.grad == 13


def test_loaded_tensors_can_be_resized(restore):
    small, large = restore((torch.ones(2), torch.ones(1 << 20)))
    assert small.resize_(4).shape == (4,) and large.resize_(1 << 21)[: 1 << 20].all()


def test_a_generator(restore, saved):
    generator = torch.Generator().manual_seed(5)
    torch.randn(1, generator=generator)
    copies = [restore(generator), achar.load(saved(generator), device="meta")]
    expected = torch.randn(3, generator=generator)
    for copy in copies:
        assert copy.initial_seed() == 5 and torch.equal(torch.randn(3, generator=copy), expected)


def test_freed_memory_is_refused(saved):
    tensor = torch.ones(8)
    tensor.untyped_storage().resize_(0)
    with pytest.raises(achar.SaveError, match="has been freed"):
        saved(tensor)


def test_a_bare_storage(restore):
    tensor = torch.arange(4, dtype=torch.uint8)
    assert restore(tensor.untyped_storage()).tolist() == [0, 1, 2, 3]
