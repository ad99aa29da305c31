"""`load` and `Archive.value` on what `torch.save` and safetensors write."""

import ast
import collections
import io
import json
import os
import pickle
import pickletools
import zipfile

import numpy as np
import pytest
import safetensors.torch
import tensor_samples
import torch

import achar
from achar._native.walk import Global, Recipe

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TENSORS = tensor_samples.tensors()
FORMATS = {"zip": {}, "legacy": {"_use_new_zipfile_serialization": False}}


class Tagged(torch.Tensor):
    pass


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def written(obj, format="zip", **options):
    file = io.BytesIO()
    if format == "achar":
        achar.save(obj, file)
    else:
        torch.save(obj, file, **FORMATS[format], **options)
    return file.getvalue()


def load(data, **options):
    return achar.load(io.BytesIO(data), **options)


def described(obj, layout=True):
    if isinstance(obj, dict):
        return type(obj), getattr(obj, "_metadata", None), described(list(obj.items()), layout)
    if isinstance(obj, list | tuple):
        return type(obj), [described(item, layout) for item in obj]
    if (
        layout
        and isinstance(obj, torch.Tensor)
        and obj.layout is torch.strided
        and not obj.is_nested
    ):
        return repr(obj), obj.stride(), obj.storage_offset(), obj.is_conj(), vars(obj)
    return type(obj), repr(obj)


def with_record(data, name, change):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(file, "w") as target:
        for record in source.namelist():
            contents = source.read(record)
            target.writestr(record, change(contents) if record.endswith(name) else contents)
    return file.getvalue()


@pytest.mark.parametrize("trust", [False, True])
@pytest.mark.parametrize(
    ("name", "format"),
    # torch cannot read these two back from its legacy format.
    [(n, f) for n in TENSORS for f in FORMATS if f == "zip" or n not in ("nested", "newer types")],
)
def test_gives_what_torch_load_gives(name, format, trust):
    data = written(TENSORS[name], format)
    wanted = torch.load(io.BytesIO(data), weights_only=False)
    assert described(load(data, trust=trust)) == described(wanted)


@pytest.mark.parametrize("name", TENSORS)
def test_torchs_data_in_an_archive_needs_no_trust(name):
    got = load(written(TENSORS[name], "achar"))
    assert described(got, layout=False) == described(TENSORS[name], layout=False)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_numpy_and_bare_storages(format, protocol):
    obj = [np.arange(3.0), np.float64(0.1), b"\xff", {1}, torch.ones(2).storage()]
    got = load(written(obj, format, pickle_protocol=protocol))
    assert repr(got) == repr(obj)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("size", [4, 100_000])
def test_shared_storages_stay_shared(tmp_path, format, mmap, size):
    base = torch.zeros(size)
    (tmp_path / "f").write_bytes(written([base, base[1:], base.clone()], format))
    whole, part, apart = achar.load(tmp_path / "f", mmap=mmap)
    part += 1
    assert (whole.sum(), apart.sum()) == (size - 1, 0)
    assert achar.load(tmp_path / "f")[0].sum() == 0


@pytest.mark.parametrize("format", [*FORMATS, "achar"])
def test_a_whole_model_loads_with_the_listed_names(format):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).eval()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    tagged = torch.ones(1).as_subclass(Tagged)
    data = written([model, optimizer, schedule, tagged], format)
    with pytest.raises(achar.UntrustedError) as refusal:
        load(data)
    trust = ast.literal_eval(str(refusal.value).rpartition("trust=")[2])
    assert "torch.nn.modules.linear.Linear" in trust
    got, got_optimizer, _, got_tagged = load(data, trust=trust)
    assert torch.equal(got(torch.ones(1, 2)), model(torch.ones(1, 2)))
    assert got_optimizer.param_groups[0]["params"][0] is got[0].weight
    assert type(got_tagged) is Tagged

    with achar.open(io.BytesIO(data)) as archive:
        assert archive.value("0.1.eps") == 1e-5
        assert archive.value("0.0.weight").tolist() == model[0].weight.tolist()
        assert archive.value("1.param_groups.0.betas") == (0.9, 0.999)

    gone = {"torch.nn.modules.linear": "gone"}
    rest = load(data, trust=True, rename=gone, missing="placeholder")[0]
    assert torch.equal(rest[0].state["_parameters"]["weight"], model[0].weight)
    assert type(rest[1]) is torch.nn.BatchNorm1d


@pytest.mark.parametrize("format", ["zip", "achar"])
@pytest.mark.parametrize("name", ["views", "conjugate", "sparse", "quantized", "values"])
def test_value_gives_torchs_data(format, name):
    with achar.open(io.BytesIO(written(TENSORS, format)), framework="torch") as archive:
        assert described(archive.value(name), False) == described(TENSORS[name], False)


def test_a_value_that_torch_rejects_is_a_load_error():
    data = written([Call(torch.device, ("no such",)), 1])
    with achar.open(io.BytesIO(data), framework="torch") as archive:
        assert archive.value("1") == 1
        with pytest.raises(achar.LoadError, match="no such"):
            archive.value("0")


def test_value_does_not_import_torch(tmp_path, run_script):
    for format in ("zip", "achar"):
        obj = {"log": [torch.tensor(0.5)], "model": torch.nn.Linear(1, 1), "size": torch.Size([2])}
        (tmp_path / format).write_bytes(written(obj, format))
    printed = run_script("""
        import sys, achar
        for name in ("zip", "achar"):
            whole = achar.open(name).value("")
            print(whole["log"], whole["model"]["in_features"], whole["size"], end=" ")
            print("torch" in sys.modules)
    """)
    assert printed == "[array(0.5, dtype=float32)] 1 (2,) False\n" * 2


def test_a_flipped_bit_is_caught():
    data = written(torch.full((99,), 0x55, dtype=torch.uint8))
    with pytest.raises(achar.CorruptError):
        load(data.replace(b"\x55" * 99, b"\x55" * 98 + b"\x54"))


def test_tensors_from_a_gpu():
    data = with_record(
        written(torch.ones(2)),
        "data.pkl",
        lambda stream: stream.replace(b"\x03\0\0\0cpu", b"\x07\0\0\0cuda:99"),
    )
    with pytest.raises(achar.LoadError, match='device="cpu"'):
        load(data)
    for device in ("cpu", torch.device("cpu"), {"cuda:99": "cpu"}):
        assert load(data, device=device).tolist() == [1, 1]
    assert load(data, device="meta").is_meta


def test_a_big_endian_file():
    data = with_record(written(torch.tensor([1.5, 2])), "byteorder", lambda _: b"big")
    data = with_record(data, "data/0", lambda _: np.array([1.5, 2], ">f4").tobytes())
    assert load(data).tolist() == [1.5, 2]


@pytest.mark.parametrize("trust", [False, True])
def test_strings_of_python2(trust):
    # The bytes of this array happen to be UTF-8, and those of the scalar are not.
    obj = {"é": np.frombuffer("éé".encode(), "u1"), "best": np.float32(-1.5)}
    stream = pickle.dumps(obj, 3)
    as_python2 = bytearray(stream)
    for opcode, _, at in pickletools.genops(stream):
        as_python2[at] = {"SHORT_BINBYTES": ord("U"), "BINUNICODE": ord("T")}.get(
            opcode.name, stream[at]
        )
    as_python2[1] = 2
    data = with_record(written(None), "data.pkl", lambda _: bytes(as_python2))
    assert repr(load(data, trust=trust)) == repr(obj)


STORAGE = torch.ones(4)._typed_storage()
REBUILD = torch._utils._rebuild_tensor_v2
HOOKS = collections.OrderedDict()


@pytest.mark.parametrize(
    "view", [(4, (1,), (1,)), (0, (5,), (1,)), (0, (2, 2), (1, 3)), (0, (2,), (-1,)), (-1, (), ())]
)
def test_a_view_has_to_fit_its_storage(view):
    call = Call(REBUILD, (STORAGE, *view, False, HOOKS))
    # The second spelling is one that the reader does not list, so that the gate alone judges it.
    wrap = torch._tensor._rebuild_from_type_v2
    hidden = Call(wrap, (wrap, torch.Tensor, (REBUILD, torch.Tensor, call.reduced[1], {}), {}))
    for obj in (call, hidden):
        with pytest.raises(achar.CorruptError):
            load(written(obj))


def test_torchs_helpers_are_no_way_round_the_gate(tmp_path):
    marker = tmp_path / "marker"
    wrap, dense = torch._tensor._rebuild_from_type_v2, (STORAGE, 0, (1,), (1,), False, HOOKS)
    indices = torch.tensor([[7]])
    for call in [
        Call(wrap, (os.mkdir, torch.Tensor, (str(marker),), {})),
        Call(wrap, (np.ndarray, torch.Tensor, ((1,), "O", b"AAAAAAAA"), {})),
        Call(wrap, (REBUILD, torch.Tensor, dense, {"__class__": torch.nn.Parameter})),
        Call(wrap, (REBUILD, torch.Tensor, dense, {"contiguous": bytearray})),
        Call(torch.storage._load_from_bytes, (written(Call(os.mkdir, (str(marker),))),)),
        Call(torch.Tensor, (1 << 30,)),
        Call(REBUILD, dense, (STORAGE, 9, (9,), (9,))),
        Call(
            torch._utils._rebuild_sparse_tensor, (torch.sparse_coo, (indices, torch.ones(1), (2,)))
        ),
    ]:
        with pytest.raises(achar.LoadError):
            load(written(call))
    assert not marker.exists()


def test_a_tensor_that_repeats_its_values_is_held_and_never_spelled_out():
    vast = torch.zeros((), dtype=torch.int64).expand(1 << 40)
    sparse = torch.sparse_coo, (torch.tensor([[0]]), torch.ones(1), vast)
    for call in [
        Call(torch._utils._rebuild_sparse_tensor, sparse),
        Recipe(Global("achar._rebuild", "array_dtype"), ({"base": "f4", "shape": vast},)),
    ]:
        with pytest.raises(achar.UntrustedError, match="only trust=True"):
            load(written(call, "achar"))
    large = [
        torch.nn.Parameter(torch.zeros(()).expand(1 << 40)),
        torch.empty(1 << 40, device="meta"),
    ]
    large.append(torch.nn.Parameter(large[1]))
    for format in ("achar", "zip"):
        assert [got.shape for got in load(written(large, format))] == [(1 << 40,)] * 3


def test_torchs_helpers_change_nothing_that_the_load_did_not_make():
    mine, next_id = torch.ones(1), torch.utils.hooks.RemovableHandle.next_id
    external = Recipe(Global("achar._rebuild", "external_object"), ("it",))
    move = torch._utils._rebuild_device_tensor_from_cpu_tensor
    for call in [
        Call(move, (external, torch.float32, "cpu", True)),
        Recipe(Global("achar._rebuild", "nn_hooks"), ({}, 1 << 60)),
    ]:
        with pytest.raises(achar.UntrustedError, match="only trust=True"):
            load(written(call, "achar"), external={"it": mine})
    assert (mine.requires_grad, torch.utils.hooks.RemovableHandle.next_id) == (False, next_id)


def test_safetensors_and_shards_give_a_dict_of_tensors(tmp_path):
    tensors = {"a": torch.ones(2, dtype=torch.bfloat16), "b": torch.arange(3)}
    safetensors.torch.save_file({"a": tensors["a"]}, tmp_path / "one.safetensors")
    torch.save({"b": tensors["b"]}, tmp_path / "two.bin")
    index = {"weight_map": {"a": "one.safetensors", "b": "two.bin"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert described(achar.load(tmp_path / "one.safetensors")) == described({"a": tensors["a"]})
    assert described(achar.load(tmp_path)) == described(tensors)


@pytest.mark.parametrize("is_zip", [True, False])
def test_as_torchs_pickle_module_it_leaves_the_storages_to_torch(tmp_path, is_zip):
    path, options = tmp_path / "state.pt", {"pickle_module": achar.pickle}
    state = torch.ones(3), torch.nn.Linear(2, 2), lambda: 5
    torch.save(state, path, _use_new_zipfile_serialization=is_zip, **options)
    tensor, model, function = torch.load(path, weights_only=False, **options)
    assert torch.equal(tensor, state[0]) and function() == 5
    if is_zip:
        tensor, model, _ = torch.load(path, map_location="meta", weights_only=False)
        assert tensor.is_meta and model.weight.is_meta
