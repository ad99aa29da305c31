"""The command on files that torch wrote, with torch as the judge of what it writes."""

import argparse
import io
import json
import sys
import tarfile
import types
import zipfile
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import achar

pytestmark = pytest.mark.filterwarnings("ignore")

FLOATS = [
    torch.float64,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.float8_e4m3fn,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.norm = nn.BatchNorm1d(4)
        self.rnn = nn.GRU(4, 4)
        self.module = nn.Linear(4, 4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.module(self.rnn(self.norm(self.embed(tokens)))[0]))


class Marked(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    """Holds its data in an attribute, as DTensor and torchao's tensors do."""

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, *arguments, **options):
        raise NotImplementedError


class Attributes(dict):
    """Holds each item as an attribute too, as EasyDict does."""

    def __init__(self, **items):
        super().__init__(items)
        vars(self).update(items)


class Weights(dict):
    pass


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["zip", "legacy"])
def save(request):
    def write(obj, **options):
        torch.save(obj, "a.pt", _use_new_zipfile_serialization=request.param == "zip", **options)

    return write


@pytest.fixture
def ask(command):
    def run(name, *arguments):
        done = command(name, "--json", *arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture
def listed(ask):
    return lambda path: [row["name"] for row in ask("ls", path)]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def raw(tensor):
    return tensor.resolve_conj().resolve_neg().contiguous().reshape(-1).view(torch.uint8)


def views():
    base = torch.arange(120.0).reshape(2, 3, 4, 5)
    numbers = torch.randn(3, 2, dtype=torch.complex64)
    return {
        "base": base,
        "tied": base.detach(),
        "permuted": base.permute(3, 1, 0, 2),
        "sliced": base[1, ::2, 1:, ::3],
        "repeated": base[0, 0, 0].expand(3, 5),
        "windows": base.reshape(-1).unfold(0, 7, 3),
        "channels_last": base.to(memory_format=torch.channels_last),
        "scalar": base[1, 1, 1, 1],
        "empty": base[:, :0],
        "conj": numbers.conj(),
        "neg": torch._neg_view(base[0]),
        "parameter": nn.Parameter(base.bfloat16()),
        "mask": base > 7,
    }


def trained(wrap):
    torch.manual_seed(0)
    net = Net()
    optimizer = torch.optim.AdamW(net.parameters())
    net(torch.arange(5)).sum().backward()
    optimizer.step()
    state = wrap(net).state_dict()
    return net, {"model": state, "optimizer": optimizer.state_dict(), "epoch": 7, "tag": "module.x"}


def compiled(module):
    return torch.compile(module, backend="eager", dynamic=True)


@pytest.mark.parametrize(
    ("output", "load"),
    [
        ("b.pt", lambda path: torch.load(path, weights_only=True)),
        ("b.pt --weights-only", lambda path: torch.load(path, weights_only=True, mmap=True)),
        ("b.safetensors", load_file),
        ("b.npz", achar.load),
    ],
)
def test_views_keep_their_values(ask, save, output, load):
    tensors = views()
    save(tensors)
    ask("convert", "a.pt", *output.split())
    back = load(output.split()[0])
    assert_same(back, tensors)
    assert (back["tied"].data_ptr() == back["base"].data_ptr()) == ("safetensors" not in output)
    assert ask("diff", "a.pt", output.split()[0])["unchanged"] == len(tensors)


@pytest.mark.parametrize("dtype", [None, torch.float64, torch.float8_e5m2])
def test_torch_to_torch_keeps_views_as_views(ask, save, dtype):
    tensors = views()
    save(tensors)
    ask("convert", "a.pt", "a.pt", *(["--dtype", dtype] if dtype else []))
    assert zipfile.ZipFile("a.pt").testzip() is None
    back = torch.load("a.pt", weights_only=True)
    for name, tensor in tensors.items():
        assert (type(back[name]), back[name].stride()) == (type(tensor), tensor.stride())
        if name != "neg" or dtype is not torch.float8_e5m2:  # torch cannot negate that type.
            expected = tensor.to(dtype) if tensor.is_floating_point() else tensor
            assert back[name].dtype == expected.dtype
            assert_same(raw(back[name]), raw(expected))
    assert back["sliced"].untyped_storage().data_ptr() == back["base"].data_ptr()


def test_every_dtype_goes_through(ask):
    dtypes = [*FLOATS, torch.uint16, torch.uint64, torch.int16, torch.float4_e2m1fn_x2]
    tensors = {str(d): torch.arange(32, dtype=torch.uint8).view(2, 16).view(d) for d in dtypes}
    torch.save(tensors, "a.pt")
    ask("convert", "a.pt", "b.safetensors")
    ask("convert", "b.safetensors", "c.npz")
    ask("convert", "c.npz", "d.pt")
    for back in (load_file("b.safetensors"), torch.load("d.pt", weights_only=True)):
        for name, tensor in tensors.items():
            assert (back[name].dtype, back[name].shape) == (tensor.dtype, tensor.shape)
            assert_same(raw(back[name]), raw(tensor))


@pytest.fixture(scope="module")
def hard_to_round():
    """Every value of the small types, and floats on and beside every halfway point of those."""
    codes = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32)
    tails = torch.tensor([0, 1, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    singles = ((codes << 16)[:, None] | tails.int()).view(torch.float32).reshape(-1)
    tensors = {str(d): codes[:256].to(torch.int8).view(d) for d in FLOATS if d.itemsize == 1}
    tensors |= {str(d): codes.short().view(d) for d in FLOATS if d.itemsize == 2}
    nudges = torch.tensor([1 - 2.0**-40, 1 + 2.0**-40], dtype=torch.float64)
    return tensors | {"singles": singles, "doubles": singles.double()[:, None] * nudges}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_rounding_is_torchs(ask, hard_to_round, dtype):
    def fitting(tensor):
        wide, rounded = tensor.double(), tensor.to(dtype).double()
        fits = rounded.isfinite() & ((wide.abs() <= 464) | (dtype != torch.float8_e4m3fn))
        return tensor[fits | wide.isnan() | (wide.isinf() & rounded.isinf())]

    hard_to_round = {name: fitting(tensor) for name, tensor in hard_to_round.items()}
    torch.save(hard_to_round | {"count": torch.arange(3)}, "a.pt")
    ask("convert", "a.pt", "b.safetensors", "--dtype", dtype)
    back = load_file("b.safetensors")
    assert back["count"].dtype == torch.int64
    for name, tensor in hard_to_round.items():
        actual, expected = back[name].double(), tensor.to(dtype).double()
        assert back[name].dtype == dtype
        assert_same(actual, expected)
        assert_same(actual.nan_to_num().signbit(), expected.nan_to_num().signbit())


@pytest.mark.parametrize(
    "wrap", [nn.DataParallel, compiled, lambda net: compiled(nn.DataParallel(net))]
)
def test_unwrapping_keeps_the_rest_of_a_checkpoint(ask, save, wrap):
    net, checkpoint = trained(wrap)
    save(checkpoint)
    ask("convert", "a.pt", "b.safetensors", "--unwrap", "--select=model.*", "--strip-prefix=model.")
    Net().load_state_dict(load_file("b.safetensors"), strict=True)
    ask("convert", "a.pt", "b.pt", "--unwrap")
    back = torch.load("b.pt", weights_only=True)
    assert list(back["model"]) == list(net.state_dict())
    assert back["model"]._metadata == net.state_dict()._metadata
    assert_same(back["model"], net.state_dict())
    assert_same(back["optimizer"]["state"], checkpoint["optimizer"]["state"])
    assert back["optimizer"]["param_groups"] == checkpoint["optimizer"]["param_groups"]
    assert (back["epoch"], back["tag"]) == (7, "module.x")
    assert ask("diff", "--unwrap", "a.pt", "b.pt")["same"]


def test_selecting_drops_keys_and_their_bytes(ask, save, listed):
    net, checkpoint = trained(lambda net: net)
    save(checkpoint)
    left = ask("convert", "a.pt", "b.pt", "--select", "model.norm.*")["left_behind"]
    assert "optimizer.state.0.exp_avg" in left["tensors"]
    back = torch.load("b.pt", weights_only=True)
    assert_same(back["model"], net.norm.state_dict(prefix="norm."))
    assert back["epoch"] == 7
    assert sum("/data/" in name for name in zipfile.ZipFile("b.pt").namelist()) == 5
    ask("convert", "a.pt", "b.pt", "--select", "model.*", "--strip-prefix", "model.", "--force")
    assert listed("b.pt") == list(net.state_dict())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float8_e5m2], ids=str)
def test_selecting_a_view_leaves_its_neighbours_behind(ask, save, dtype):
    flat = torch.arange(1000.0)
    kept = {
        "first": nn.Parameter(flat[10:16].view(2, 3).t()),
        "overlapping": flat[14:20],
        "far": flat[900:903],
        "empty": flat[500:500],
    }
    save(kept | {"secret": flat[20:900]})
    ask("convert", "a.pt", "a.pt", "--exclude", "secret", "--dtype", dtype)
    back = torch.load("a.pt", weights_only=True)
    assert list(back) == list(kept)
    for name, tensor in kept.items():
        assert (type(back[name]), back[name].stride()) == (type(tensor), tensor.stride())
        assert_same(back[name].float(), tensor.to(dtype).float())
    storages = [tensor.untyped_storage() for tensor in back.values()]
    assert [storage.nbytes() // dtype.itemsize for storage in storages] == [10, 10, 3, 0]
    assert storages[0].data_ptr() == storages[1].data_ptr()


def test_selecting_a_part_keeps_the_tensor(ask):
    sparse = nn.Parameter(torch.eye(2).to_sparse())
    meta = torch.empty(2, device="meta")
    torch.save({"w": Wrapper(torch.ones(2)), "s": sparse, "m": meta, "x": torch.ones(1)}, "a.pt")
    ask("convert", "a.pt", "b.pt", "--select", "[ws].*")
    assert list(torch.load("b.pt", weights_only=False)) == ["w", "s"]
    ask("convert", "a.pt", "b.pt", "--dtype", "float16", "--force")
    back = torch.load("b.pt", weights_only=False)
    assert back["w"].dtype == back["w"].inner.dtype == back["m"].dtype == torch.float16


def test_step_counts_are_not_rounded_where_training_can_go_on(ask):
    _, checkpoint = trained(lambda net: net)
    checkpoint["optimizer"]["state"][0]["step"].fill_(1001)
    torch.save(checkpoint, "a.pt")
    achar.save(checkpoint, "a.npz")
    for path in ("a.pt", "a.npz"):
        assert "keeps its type" in ask("convert", path, path, "--dtype", "bfloat16")["notes"][0]
        state = achar.load(path)["optimizer"]["state"][0]
        assert (state["step"].item(), state["exp_avg"].dtype) == (1001, torch.float32)


def test_subclasses_of_dict(ask, listed):
    torch.save(Attributes(model=Weights({"module.w": torch.ones(1)}), epoch=1), "a.pt")
    assert listed("a.pt") == ["model.module.w"]
    ask("convert", "a.pt", "a.pt", "--unwrap")
    back = torch.load("a.pt", weights_only=False)
    assert list(back["model"]) == list(back.model) == ["w"]


def test_a_second_object_in_a_legacy_file_is_not_lost(ask, command):
    with open("a.pt", "wb") as file:
        for name in ("model", "optimizer"):
            torch.save({name: torch.ones(1)}, file, _use_new_zipfile_serialization=False)
    assert "follow its first object" in ask("convert", "a.pt", "b.pt")["notes"][0]
    assert command("convert", "a.pt", "a.pt").returncode == 2


@pytest.mark.parametrize("wrap", [lambda net: net, nn.DataParallel, compiled])
def test_a_whole_model(ask, save, listed, command, wrap):
    net = Net().eval()
    save({"net": wrap(net)})
    assert set(listed("a.pt")) == set(wrap(net).state_dict(prefix="net."))
    assert f"{__name__}.Net" in ask("info", "a.pt")["needs"]
    ask("convert", "a.pt", "b.pt", "--unwrap", "--dtype", "float64")
    back = torch.load("b.pt", weights_only=False)["net"]
    ask("convert", "a.pt", "c.pt", "--unwrap", "--strip-prefix", "net.", "--weights-only")
    assert_same(torch.load("c.pt", weights_only=True), net.state_dict())
    assert type(back) is Net
    assert back.head.weight is back.embed.weight
    assert_same(back(torch.arange(5)), net.double()(torch.arange(5)))
    refusal = command("convert", "a.pt", "d.pt", "--strip-prefix", "net.")
    assert refusal.returncode == 2
    assert "--weights-only" in refusal.stderr


def test_a_module_names_its_own_tensors(ask, save):
    graph = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2, bias=False)))
    save({"optimizer": torch.optim.SGD(graph.parameters()), "graph": graph})
    assert {row["name"]: row["tied_to"] for row in ask("ls", "a.pt")} == {
        "graph.0.weight": None,
        "optimizer.param_groups.0.params.0": "graph.0.weight",
    }
    assert "GraphModule" in [code["name"] for code in ask("info", "a.pt")["code"]]


def test_an_archive_of_a_live_model(ask):
    net, _ = trained(lambda net: net)
    achar.save({"junk": torch.ones(3), "net": compiled(net.eval())}, "a.npz")
    assert ask("info", "a.npz")["compiled"][0]["arguments"]["dynamic"] is True
    ask("convert", "a.npz", "a.npz", "--select=net.*", "--strip-prefix=net.", "--dtype=float64")
    net.double()
    back, fresh = achar.load("a.npz", trust=True), Net().double()
    assert list(back) == ["net"]
    assert_same(back["net"]._orig_mod.state_dict(), net.state_dict())
    achar.load_into(fresh, "a.npz")
    assert_same(fresh.state_dict(), net.state_dict())


def test_tensors_that_are_made_of_parts(ask, save, listed):
    dense = torch.eye(3) / 3
    scales, zeros = torch.tensor([0.1, 0.2, 0.3]).double(), torch.tensor([0, 1, 2])
    marked = dense.clone().as_subclass(Marked)
    marked.extra = torch.ones(2)
    tensors = {
        "coo": dense.to_sparse(),
        "csr": dense.to_sparse_csr(),
        "whole": torch.quantize_per_tensor(dense, 0.1, 3, torch.quint8),
        "rows": torch.quantize_per_channel(dense, scales, zeros, 0, torch.qint8),
        "meta": torch.empty(2, device="meta"),
        "marked": marked,
    }
    save(tensors)
    assert " ".join(listed("a.pt")) == (
        "coo.indices coo.values csr.crow_indices csr.col_indices csr.values "
        "whole whole.scale whole.zero_point rows rows.axis rows.scales rows.zero_points "
        "marked marked.extra"
    )
    ask("convert", "a.pt", "b.safetensors", "--dtype", "float16")
    flat = load_file("b.safetensors")
    assert_same(flat["whole"], tensors["whole"].int_repr())
    assert_same(flat["rows.scales"], scales)
    assert flat["whole.scale"].item() == 0.1

    achar.save(tensors, "a.npz")
    for path in ("a.pt", "a.npz"):
        values = ask("info", path)["values"]
        assert values["coo.shape"] == values["csr.shape"] == [3, 3]
    ask("convert", "a.npz", "b.npz", "--dtype", "float16", "--exclude", "csr*")
    ask("convert", "a.pt", "b.pt", "--dtype", "float16", "--exclude", "csr*")
    for back in (torch.load("b.pt", weights_only=False), achar.load("b.npz", trust=True)):
        assert list(back) == ["coo", "whole", "rows", "meta", "marked"]
        assert_same(back["coo"].to_dense(), dense.half())
        assert_same(back["rows"].dequantize(), tensors["rows"].dequantize())
        assert_same(back["whole"].dequantize(), tensors["whole"].dequantize())
        assert (type(back["marked"]), back["marked"].extra.dtype) == (Marked, torch.float16)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_numpy_and_plain_values_inside(ask, save, protocol):
    arrays = {
        "fortran": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        "swapped": np.arange(200, 204, dtype=">i2"),
        "records": np.array([(1, "ab")], [("n", "u1"), ("s", "U2")]),
        "dates": np.array(["2020-01-02"], "M8[D]"),
        "none": np.zeros((0, 2)),
    }
    plain = {"epoch": np.int64(-3), "loss": np.float32(0.5), "done": np.True_}
    options = argparse.Namespace(lr=0.1, device=torch.device("cpu"), layers={2})
    save({**arrays, **plain, "args": options, "seed": 1 << 70}, pickle_protocol=protocol)
    values = ask("info", "a.pt")["values"]
    assert {name: values[name] for name in plain} == {"epoch": -3, "loss": 0.5, "done": True}
    assert (values["args.lr"], values["args.layers"]) == (0.1, [2])
    assert values["args.device"] == 'torch.device("cpu")'
    ask("convert", "a.pt", "b.npz")
    ask("convert", "a.pt", "b.pt")
    back = torch.load("b.pt", weights_only=False)
    assert (back["args"], back["seed"], back["loss"]) == (options, 1 << 70, 0.5)
    for name, array in arrays.items():
        np.testing.assert_array_equal(np.load("b.npz")[name], array)
        np.testing.assert_array_equal(back[name], array, strict=array.dtype.isnative)


@pytest.mark.parametrize("pickler", ["cloudpickle", "dill"])
def test_a_model_whose_class_is_stored_with_it(ask, save, pickler):
    forward = types.FunctionType((lambda self: 0).__code__, {"__name__": "script"})
    model = type("Local", (nn.Module,), {"forward": forward, "__module__": "__main__"})()
    model.w = nn.Parameter(torch.ones(1))
    save([model, type(model)()], pickle_module=__import__(pickler))
    found = [(code["kind"], code["name"].split(".")[-1]) for code in ask("info", "a.pt")["code"]]
    assert found[-2:] == [("class", "Local"), ("function", "<lambda>")]
    ask("convert", "a.pt", "b.pt", "--dtype", "float16")
    first, second = torch.load("b.pt", weights_only=False)
    assert (first(), first.w.dtype, type(first)) == (0, torch.float16, type(second))
    assert achar.load("a.pt", trust=True)[0]() == 0


def test_a_tensor_that_is_the_whole_file_can_be_excluded(ask):
    torch.save(torch.ones(2), "a.pt")
    ask("convert", "a.pt", "b.pt", "--exclude", "arr_0")
    assert torch.load("b.pt", weights_only=True) is None


def test_an_array_of_another_librarys_type(ask):
    torch.save({"w": np.array([1.5, -2], ml_dtypes.bfloat16)}, "a.pt")
    shown = ask("show", "a.pt", "w")
    assert (shown["dtype"], shown["values"]) == ("bfloat16", [1.5, -2])


def test_info_finds_code_in_a_torch_file(ask):
    import cloudpickle

    function = types.FunctionType((lambda: pytest).__code__, {"pytest": 1, "__name__": "script"})
    torch.save({"f": function}, "a.pt", pickle_module=cloudpickle)
    (code,) = ask("info", "a.pt")["code"]
    assert (code["name"], code["module"], code["globals"]) == (
        function.__qualname__,
        "script",
        ["pytest"],
    )
    inner = types.FunctionType((lambda: 0).__code__, {"__name__": "helpers"})
    function.__globals__["pytest"] = inner
    torch.save({"many": [function] * 40}, "a.pt", pickle_module=cloudpickle)
    assert [code["module"] for code in ask("info", "a.pt")["code"]] == ["script", "helpers"]
    torch.save([compiled(Net())], "a.pt", _use_new_zipfile_serialization=False)
    info = ask("info", "a.pt")
    assert {"kind": "source", "name": "Net", "module": __name__, "globals": []} in info["code"]
    assert info["compiled"] == [{"name": "0", "arguments": {"dynamic": True}}]


def test_a_big_endian_file(ask, monkeypatch):
    values = torch.tensor([1.5, -2.25])
    with monkeypatch.context() as patch:
        patch.setattr(sys, "byteorder", "big")
        torch.save({"w": torch.from_numpy(values.numpy().byteswap())}, "a.pt")
    for options in ([], ["--weights-only"], ["--dtype", "float16"]):
        ask("convert", "a.pt", "b.pt", "--force", *options)
        assert torch.load("b.pt", weights_only=True)["w"].tolist() == values.tolist()


def test_tensors_as_the_first_releases_pickled_them(ask):
    base = torch.arange(6.0)

    class Old:
        def __reduce__(self):
            return torch.FloatTensor, (), (base.storage(), 1, (2, 2), (1, 2))

    torch.save(OrderedDict(w=Old()), "a.pt", _use_new_zipfile_serialization=False)
    expected = torch.load("a.pt", weights_only=False)["w"]
    assert ask("show", "a.pt", "w")["values"] == expected.reshape(-1).tolist() == [1, 3, 2, 4]
    ask("convert", "a.pt", "b.pt", "--dtype", "float16")
    assert_same(torch.load("b.pt", weights_only=True)["w"], expected.half())


def test_an_empty_tensor_from_before_there_were_scalars(ask):
    class Old:
        def __reduce__(self):
            return torch._utils._rebuild_tensor, (torch.ones(0).storage(), 0, (), ())

    torch.save({"w": Old()}, "a.pt", _use_new_zipfile_serialization=False)
    assert ask("show", "a.pt", "w")["shape"] == [0]


@pytest.mark.parametrize("mtime", [0, 0.5])
def test_torchs_first_format_is_named(command, mtime):
    with tarfile.open("old.pt", "w", format=tarfile.PAX_FORMAT) as tar:
        for name in ("sys_info", "pickle", "tensors", "storages"):
            record = tarfile.TarInfo(name)
            record.mtime = mtime
            tar.addfile(record, io.BytesIO())
    done = command("ls", "old.pt")
    assert done.returncode == 2
    assert "tar format of the first" in done.stderr


def test_nothing_in_a_file_is_run(ask, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, ("sprung", "w")

    torch.save({"w": torch.ones(1), "trap": Trap()}, "a.pt")
    assert ask("info", "a.pt")["values"] == {"trap": 'io.open("sprung", "w")'}
    ask("convert", "a.pt", "b.pt", "--weights-only")
    assert list(torch.load("b.pt", weights_only=True)) == ["w"]
    assert not (tmp_path / "sprung").exists()


def test_limits_are_named(command):
    torch.save({"w": torch.ones(1).expand(1 << 20, 1 << 20)}, "repeated.pt")
    for call, words in (
        ("show repeated.pt w", "limit on expansion"),
        ("convert repeated.pt b.npz", "limit on expansion"),
    ):
        done = command(*call.split())
        assert done.returncode == 2
        assert words in done.stderr
    assert command("convert", "repeated.pt", "b.pt").returncode == 0
