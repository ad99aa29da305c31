"""Fingerprints of tensors, models, compiled models and tokenizers."""

import copy
import io
import tracemalloc

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn
from transformers import GPT2Config, GPT2Model, PreTrainedTokenizerFast

import achar
from achar import fingerprint, why_different
from achar._fingerprint.tensors import Tensor, describe
from achar._libraries.torch.reducers.layouts import dense_view


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Linear(4, 64), nn.BatchNorm1d(64))
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        return self.head(self.body(x))


def reloaded(obj):
    file = io.BytesIO()
    achar.save(obj, file)
    file.seek(0)
    return achar.load(file, trust=True)


def test_the_digest_of_a_tensor_never_changes():
    assert (
        fingerprint(torch.arange(6, dtype=torch.bfloat16).reshape(2, 3))
        == "00a8dbf9ef4e6334c9054f43013d05ce"
    )


def test_a_tensor_is_its_logical_values():
    values = torch.complex(torch.arange(6.0), torch.arange(6.0) + 1).reshape(2, 3)
    same = (
        values.t().contiguous().t(),
        values.conj().resolve_conj().conj(),
        values.clone().share_memory_(),
        torch.cat([values, values])[2:],
    )
    assert set(map(fingerprint, same)) == {fingerprint(values)}
    assert fingerprint(values.conj().imag) == fingerprint(-values.imag)
    assert fingerprint([values, values[0]]) == fingerprint([values, values[0].clone()])


def test_lookalikes_all_differ():
    zeros = torch.zeros(2, 2)
    tensors = [
        *(zeros, zeros.numpy(), zeros.int(), zeros.reshape(4), zeros.to("meta"), zeros.to_sparse()),
        *(nn.Parameter(zeros), nn.Parameter(zeros, False), zeros.clone().requires_grad_(), -zeros),
    ]
    assert len(set(map(fingerprint, tensors))) == len(tensors)


def test_the_type_of_a_device_counts_and_its_index_does_not():
    values = torch.arange(12, dtype=torch.uint8)

    def read(address, size):
        return values.numpy()[address - values.data_ptr() :][:size]

    view = dense_view(values.reshape(3, 4))
    here, first, second = describe(
        [Tensor(view, None), *(Tensor(view._replace(device=f"cuda:{n}"), read) for n in (0, 1))]
    )
    assert first == second == here.replace(b"cpu", b"cuda") != here


def test_a_large_tensor_is_never_copied_whole(monkeypatch):
    monkeypatch.setenv("ACHAR_THREADS", "2")
    values = torch.zeros(4096, 8192).t()
    tracemalloc.start()
    try:
        fingerprint(values)
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 8
    finally:
        tracemalloc.stop()


def test_copies_of_a_model_in_training_agree():
    net = Net()
    net.head.register_forward_hook(lambda module, inputs, output: output * 2)
    optimizer = torch.optim.AdamW(net.parameters())
    net(torch.ones(2, 4)).sum().backward()
    optimizer.step()
    state = net, optimizer
    assert why_different(state, reloaded(state)) == why_different(state, copy.deepcopy(state)) == []


def test_tied_weights_differ_from_equal_ones():
    tied = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    tied[1].weight = tied[0].weight
    apart = copy.deepcopy(tied)
    apart[1].weight = copy.deepcopy(apart[0].weight)
    assert why_different(tied, apart) == [
        "obj.1.weight: the same object as obj.0.weight only in the first"
    ]


def transform_of(model):
    return eval("lambda row: model(row)", {"__name__": "__main__", "model": model})


@pytest.mark.parametrize(
    "prepare", [lambda net: net, lambda net: torch.compile(net, backend="eager")]
)
def test_a_weight_is_named_as_in_the_state_dict(prepare):
    first, second = Net(), Net()
    second.head.weight.data[0, :3] += 1
    assert why_different(transform_of(prepare(first)), transform_of(prepare(second))) == [
        "obj.<globals>.model.head.weight: 3 of 640 values differ"
    ]


def test_freezing_is_named():
    first, second = Net(), Net()
    second.head.bias.requires_grad_(False)
    assert why_different(first, second) == [
        "obj.head.bias.requires_grad: True in the first, False in the second"
    ]


def test_compiling_counts_and_having_run_does_not():
    def soften(x):
        return torch.tanh(x)

    in_place = Net().eval()
    in_place.compile(backend="eager")
    for compiled in (
        *(torch.compile(f, backend="eager") for f in (Net().eval(), soften)),
        in_place,
    ):
        before = fingerprint(compiled)
        compiled(torch.ones(2, 4)), compiled(torch.ones(3, 4))
        assert fingerprint(compiled) == fingerprint(reloaded(compiled)) == before
    options = {}, {"dynamic": True}, {"fullgraph": True}, {"backend": "aot_eager"}
    variants = [torch.compile(Net(), **{"backend": "eager", **one}) for one in options]
    assert len(set(map(fingerprint, [Net(), *variants]))) == 5


def test_a_transformer_is_the_same_once_asked_for_its_hidden_states():
    model = GPT2Model(GPT2Config(n_layer=1, n_embd=4, n_head=1, vocab_size=8)).eval()
    unused = copy.deepcopy(model)
    model(torch.tensor([[1, 2]]), output_hidden_states=True)
    assert why_different(model, unused) == []


def test_a_tokenizer_is_the_same_once_called():
    def tokenizer(*words):
        vocabulary = {word: n for n, word in enumerate(["[UNK]", "[PAD]", *words])}
        backend = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
        backend.pre_tokenizer = pre_tokenizers.Whitespace()
        return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]")

    called, extended = tokenizer("rain"), tokenizer("rain")
    called("rain falls", truncation=True, padding="max_length", max_length=4)
    extended.add_tokens(["snow"])
    assert why_different(called, tokenizer("rain")) == []
    assert len(set(map(fingerprint, [called, extended, tokenizer("hail")]))) == 3
