"""torch's distributed checkpoints, TorchScript, .pt2 and stable-baselines3, as they write them."""

import base64
import copy
import io
import json
import math
import os
import pickle
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
import torch.utils.serialization
from jobs import Job
from peak_memory import MB, peak_of
from scripts import start
from stable_baselines3 import PPO, SAC
from torch import nn
from torch.distributed.checkpoint import _extension, filesystem
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.export.pt2_archive._package import package_pt2
from torch_containers import save_in_chunks

import achar

pytestmark = pytest.mark.filterwarnings("ignore", "error:achar")


def tensors_in(value, name=""):
    if isinstance(value, torch.Tensor):
        return {name[1:]: value.detach()}
    items = enumerate(value) if isinstance(value, list | tuple) else ()
    items = value.items() if isinstance(value, dict) else items
    return {k: v for key, item in items for k, v in tensors_in(item, f"{name}.{key}").items()}


def assert_same(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)


@pytest.fixture
def reads_as(command, tmp_path):
    """Checks that each way of reading the file gives these tensors. Returns convert's report."""

    def check(path, expected):
        with achar.open(path, framework="torch") as archive:
            assert_same(archive, expected)
        assert_same(achar.load(path), expected)
        assert_same(achar.load(path, mmap=True), expected)
        assert command("verify", path).returncode == 0
        done = command("convert", "--force", "--json", path, "out.pt")
        assert done.returncode == 0, done.stderr
        assert_same(tensors_in(torch.load(tmp_path / "out.pt")), expected)
        assert command("diff", path, "out.pt").returncode == 0
        return json.loads(done.stdout)

    return check


def refused(path, words):
    with pytest.raises(achar.LoadError, match=words) as caught:
        achar.load(path)
    assert "achar repair" not in str(caught.value)


def rezip(path, edit=lambda name, data: data, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as old:
        members = {name: edit(name, old.read(name)) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", method) as new:
        for name, data in members.items():
            if data is not None:
                new.writestr(name, data)


# Distributed checkpoints.

RANKS = """
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

model = nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7), nn.Linear(7, 2))
fully_shard(model, mesh=init_device_mesh("cpu", (4,)))
optimizer = torch.optim.Adam(model.parameters(), lr=0.25)
model(torch.randn(3, 5)).sum().backward()
optimizer.step()
grid, values = init_device_mesh("cpu", (2, 2)), torch.randn(5, 7, 3)
spread = lambda tensor, *how: distribute_tensor(tensor.clone(), grid, how)
state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))
state["extra"] = {
    "blocks": spread(values, Shard(0), Shard(2)),
    "columns": spread(values.bfloat16(), Replicate(), Shard(1)),
    "one/row %41": spread(values[:1], Shard(0), Shard(0)),
    "transposed": values[0].clone().T,
    "empty": torch.ones(0, 3),
    "in a tuple": (torch.arange(3), "text"),
}
state["step"] = 12
dcp.save(state, checkpoint_id="whole")
dcp.save(state, checkpoint_id="apart", use_collectives=False)
writer = dcp.HuggingFaceStorageWriter("parts", save_distributed=True)
dcp.save(state["model"], storage_writer=writer)
"""


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    Job(folder, RANKS, start, size=4).finish()
    dcp_to_torch_save(folder / "whole", folder / "merged.pt")
    return folder


@pytest.fixture
def checkpoint(ranks, tmp_path):
    return shutil.copytree(ranks / "whole", tmp_path / "checkpoint")


def test_a_folder_has_the_tensors_that_torch_merges(ranks, reads_as, command, tmp_path):
    expected = tensors_in(torch.load(ranks / "merged.pt"))
    report = reads_as(ranks / "whole", expected)
    left = set(report["left_behind"]["values"])
    assert "extra.in a tuple.1" in left and "step" not in left
    assert torch.load(tmp_path / "out.pt")["step"] == torch.load(ranks / "merged.pt")["step"]
    assert "step = 12" in command("info", ranks / "whole").stdout

    (tmp_path / "shards").mkdir()
    done = command("convert", "--shard-size=500", ranks / "whole", "shards/model.safetensors")
    assert done.returncode == 0, done.stderr
    assert_same(achar.load(tmp_path / "shards"), expected)

    with achar.open(ranks / "whole", framework="torch") as archive:
        assert_same(
            {0: archive.slice("extra.blocks")[1:4, 2]}, {0: expected["extra.blocks"][1:4, 2]}
        )
        assert archive.value("optimizer.param_groups.0.betas") == (0.9, 0.999)
        assert archive.value("step") == 12
        with pytest.raises(achar.LoadError, match="read each by its name"):
            archive.value("extra.in a tuple")
    model = nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7), nn.Linear(7, 2))
    achar.load_into(model, ranks / "whole")
    assert_same(model.state_dict(), torch.load(ranks / "merged.pt")["model"])


def test_other_kinds_of_folder_are_named(ranks, checkpoint, tmp_path):
    refused(ranks / "apart", "metadata for each rank")
    refused(ranks / "apart" / "__1.metadata", "its parts lack")
    refused(ranks / "parts", "in safetensors parts")
    refused(checkpoint / "__0_0.distcp", "name its folder")
    refused(io.BytesIO((checkpoint / ".metadata").read_bytes()), "only by its path")
    index = (checkpoint / ".metadata").read_bytes()
    (checkpoint / ".metadata").write_bytes(index.replace(b"state_dict_meta", b"state_dict_beta"))
    refused(checkpoint, "no valid state_dict_metadata")
    os.truncate(checkpoint / ".metadata", 1000)
    refused(checkpoint, "metadata': .*cut off")
    (checkpoint / ".metadata").unlink()
    refused(checkpoint, "not its .metadata")

    form = filesystem.SerializationFormat.SAFETENSORS
    writer = dcp.FileSystemWriter(tmp_path / "safe", serialization_format=form)
    dcp.save({"w": torch.ones(3)}, storage_writer=writer)
    refused(tmp_path / "safe", "SerializationFormat.SAFETENSORS")


def edit_index(folder, edit):
    index = pickle.loads((folder / ".metadata").read_bytes())
    places = [place for key, place in index.storage_data.items() if key.fqn == "extra.blocks"]
    edit(index.state_dict_metadata["extra.blocks"], places)
    (folder / ".metadata").write_bytes(pickle.dumps(index))


ZSTD = [f"{_extension.ZStandard.registry_name()}/1"]
FAULTS = {
    "its parts lack": lambda tensor, places: tensor.chunks.pop(),
    "overlap": lambda tensor, places: tensor.chunks.append(copy.copy(tensor.chunks[0])),
    "lies outside": lambda tensor, places: setattr(tensor, "size", torch.Size([4, 7, 3])),
    "another shape": lambda tensor, places: setattr(tensor.chunks[0], "sizes", (1, 7, 2)),
    "another type": lambda tensor, places: setattr(tensor.properties, "dtype", torch.int32),
    "no valid place": lambda tensor, places: setattr(tensor.chunks[0], "offsets", (1, 1, 1)),
    "damaged": lambda tensor, places: setattr(places[0], "length", places[0].length - 30),
    "'stream.zstd/1'": lambda tensor, places: setattr(places[0], "transform_descriptors", ZSTD),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_wrong_index_is_refused(checkpoint, words):
    edit_index(checkpoint, FAULTS[words])
    refused(checkpoint, words)


@pytest.mark.parametrize("outside", ["../{}", "{folder}/{}", "a/../../{}", "{}\0"])
def test_a_rank_file_lies_in_the_folder(checkpoint, tmp_path, outside):
    def move(tensor, places):
        shutil.copy(checkpoint / places[0].relative_path, tmp_path)
        places[0].relative_path = outside.format(places[0].relative_path, folder=tmp_path)

    edit_index(checkpoint, move)
    refused(checkpoint, "not a file inside its folder")


def test_a_link_leads_only_to_where_the_index_leads(checkpoint, tmp_path):
    expected = achar.load(checkpoint)
    (blobs := tmp_path / "blobs").mkdir()

    def move(name):
        (checkpoint / name).symlink_to((checkpoint / name).rename(blobs / f"blob{name}"))

    move("__0_0.distcp")
    refused(checkpoint, "'__0_0.distcp': it is a link to a file outside")
    move(".metadata")
    assert_same(achar.load(checkpoint), expected)


def test_a_damaged_rank_file_is_named(ranks, checkpoint, command, tmp_path):
    file = checkpoint / "__3_0.distcp"
    data = file.read_bytes()
    corner = torch.load(ranks / "merged.pt")["extra"]["blocks"][-1, -1, -1].numpy().tobytes()
    file.write_bytes(data.replace(corner, b"\1\2\3\4"))
    refused(checkpoint, "'extra.blocks'.*__3_0.distcp.*checksum")
    assert command("convert", checkpoint, "out.pt").returncode
    assert not (tmp_path / "out.pt").exists()
    assert "convert --exclude" in command("verify", checkpoint).stdout
    assert command("convert", "--exclude=extra.blocks", checkpoint, "out.pt").returncode == 0
    assert "cannot be repaired" in command("repair", checkpoint / ".metadata", "x.pt").stderr

    file.write_bytes(data[:-1])
    refused(checkpoint, "__3_0.distcp.*cut short")
    file.unlink()
    with pytest.raises(FileNotFoundError, match=r"__3_0\.distcp"):
        achar.open(checkpoint)


def test_thousands_of_chunks_in_hundreds_of_files_take_little_memory(tmp_path, reads_as):
    state = {"rows": torch.randn(2000, 300), "columns": torch.randn(900, 1000)}
    save_in_chunks(state, tmp_path / "many", {"rows": (1, 300), "columns": (900, 1)}, files=200)
    archive, peak = peak_of(achar.open, tmp_path / "many", framework="torch")
    assert peak < 12 * MB
    with archive, ThreadPoolExecutor(3) as pool:
        parts = pool.map(lambda at: archive.slice("columns")[at : at + 300], (0, 300, 600))
        assert torch.equal(torch.cat(list(parts)), state["columns"])
    reads_as(tmp_path / "many", state)


# TorchScript and .pt2.


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        self.again = self.layers[0]
        self.plain = torch.randn(4)
        self.register_buffer("base", torch.randn(3, 4))
        self.register_buffer("view", self.base.T[1:, 1:])
        self.register_buffer("cache", torch.randn(4), persistent=False)
        self.register_buffer("empty", torch.ones(0, 2, dtype=torch.bfloat16))
        self.eval()

    def forward(self, tokens):
        return self.head(self.again(self.layers(self.embed(tokens))) + self.plain + self.cache)


TOKENS = (torch.tensor([1, 2]),)


@pytest.mark.parametrize("make", [torch.jit.script, lambda net: torch.jit.trace(net, TOKENS)])
def test_torchscript_has_its_state_dict(make, tmp_path, reads_as, command):
    net, path = Net(), tmp_path / "script.pt"
    make(net).save(path)
    report = reads_as(path, torch.jit.load(path).state_dict())
    assert "the module's code" in report["notes"][0]
    loaded = achar.load(path)
    assert loaded["head.weight"].data_ptr() == loaded["embed.weight"].data_ptr()

    # TorchScript makes every buffer persistent.
    achar.load_into(fresh := Net(), path, exclude="cache")
    assert_same(fresh.state_dict(), net.state_dict())

    before = path.read_bytes()
    assert "would lose the module's code" in command("convert", path, path).stderr
    assert path.read_bytes() == before
    assert "lost: the module's code" in command("repair", path, "repaired.pt").stdout
    path.write_bytes(before[:1000])
    refused(path, "cut short")


def test_torchscript_for_mobile_and_with_a_recurrent_layer(tmp_path, reads_as):
    script = torch.jit.script(nn.LSTM(2, 3))
    script._save_for_lite_interpreter(str(tmp_path / "model.ptl"))
    reads_as(tmp_path / "model.ptl", script.state_dict())


def quantized_parts(name, tensor):
    if tensor.qscheme() == torch.per_tensor_affine:
        scale = torch.tensor(tensor.q_scale(), dtype=torch.float64)
        parts = {"scale": scale, "zero_point": torch.tensor(tensor.q_zero_point())}
    else:
        parts = {
            "scales": tensor.q_per_channel_scales(),
            "zero_points": tensor.q_per_channel_zero_points(),
            "axis": torch.tensor(tensor.q_per_channel_axis()),
        }
    return {name: tensor.int_repr(), **tensors_in({name: parts})}


@pytest.mark.parametrize(
    "make",
    [
        lambda layer: torch.jit.freeze(torch.jit.script(layer)),
        lambda layer: torch.jit.freeze(torch.jit.script(layer), ["bias"]),
        lambda layer: torch.jit.trace(lambda x: layer(x), torch.ones(2)),
    ],
)
def test_frozen_torchscript_has_its_constants(make, tmp_path, reads_as):
    make(nn.Linear(2, 2).eval().requires_grad_(False)).save(str(path := tmp_path / "script.pt"))
    script = torch.jit.load(path)
    constants = script.code_with_constants[1].const_mapping
    assert constants
    reads_as(path, tensors_in({**script.state_dict(), "CONSTANTS": constants}))
    with pytest.raises(achar.LoadError, match="missing from the file: weight"):
        achar.load_into(nn.Linear(2, 2), path)
    rezip(path, lambda name, data: None if name.endswith("/constants/0") else data)
    refused(path, "'CONSTANTS.c0': its storage is missing")


def test_quantized_torchscript_has_its_packed_weights(tmp_path):
    layers = torch.ao.nn.quantized
    net = nn.Sequential(layers.Conv2d(1, 2, 1), layers.Linear(3, 2)).eval()
    scales, zeros = torch.tensor([0.5, 0.25]), torch.tensor([0, 0])
    kernel = torch.quantize_per_channel(torch.randn(2, 1, 1, 1), scales, zeros, 0, torch.qint8)
    matrix = torch.quantize_per_tensor(torch.randn(2, 3), 0.125, 0, torch.qint8)
    net[0].set_weight_bias(kernel, torch.randn(2))
    net[1].set_weight_bias(matrix, torch.randn(2))
    torch.jit.script(net).save(path := tmp_path / "script.pt")
    expected = {
        **quantized_parts("0.__getstate__.10", kernel),
        "0.__getstate__.11": net[0].bias(),
        **quantized_parts("1._packed_params._packed_params.0", matrix),
        "1._packed_params._packed_params.1": net[1].bias(),
    }
    assert_same(achar.load(path), expected)
    with pytest.raises(achar.LoadError, match="missing from the file"):
        achar.load_into(net, path)

    torch.jit.freeze(torch.jit.script(net[1]))._save_for_lite_interpreter(str(path))
    expected = {**quantized_parts("CONSTANTS.c0.0", matrix), "CONSTANTS.c0.1": net[1].bias()}
    assert_same(achar.load(path), expected)


def test_torchscript_has_the_parts_of_its_buffers(tmp_path, reads_as):
    layer, dense = nn.Identity(), torch.randn(2, 3).relu()
    layer.register_buffer("coo", coo := dense.to_sparse())
    layer.register_buffer("csr", csr := dense.to_sparse_csr())
    torch.jit.script(layer).save(path := tmp_path / "script.pt")
    parts = {"coo": {"indices": coo.indices(), "values": coo.values()}}
    parts["csr"] = {key: getattr(csr, key)() for key in ("crow_indices", "col_indices", "values")}
    reads_as(path, tensors_in(parts))


class Packing(nn.Linear):
    @torch.jit.export
    def __getstate__(self):
        return {"bias": self.bias, "weight": self.weight.t()}

    @torch.jit.export
    def __setstate__(self, state: dict[str, torch.Tensor]):
        self.weight, self.bias, self.training = state["weight"].t(), state["bias"], False


def test_packed_state_does_not_pass_for_parameters(tmp_path, reads_as):
    torch.jit.script(layer := Packing(2, 2)).save(path := tmp_path / "script.pt")
    reads_as(path, tensors_in({"__getstate__": layer.__getstate__()}))
    with pytest.raises(achar.LoadError, match="missing from the file"):
        achar.load_into(nn.Linear(2, 2), path)


def test_a_quantized_tensor_of_torch_1_2_has_its_scale(tmp_path):
    tensor = torch.quantize_per_tensor(torch.randn(3), 0.1, 2, torch.qint8)

    class Old:
        def __reduce__(self):
            rebuild, (*view, (_, scale, zero_point), grad, hooks) = tensor.__reduce_ex__(2)
            return rebuild, (*view, scale, zero_point, grad, hooks)

    torch.save({"w": Old()}, path := tmp_path / "old.pt")
    with achar.open(path, framework="torch") as archive:
        assert_same(archive, quantized_parts("w", tensor))


def test_torchscript_in_its_first_layout_is_named(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "script.pt", "w") as file:
        file.writestr("script/tensors/0", bytes(4))
        file.writestr("script/model.json", "{}")
    refused(path, "TorchScript in its first layout")


def test_torchscript_from_before_buffers_were_listed_has_all_its_tensors(tmp_path):
    torch.jit.script(norm := nn.BatchNorm1d(2)).save(path := tmp_path / "script.pt")
    rezip(path, lambda name, data: data.replace(b"__buffers__", b"__unlisted__"))
    assert_same(achar.load(path), norm.state_dict())
    rezip(path, lambda name, data: None if "/code/" in name else data)
    refused(path, "lacks the code of its class 'BatchNorm1d'")


@pytest.fixture(scope="module")
def program():
    net = Net()
    names = "uint8 int8 int16 int32 float16 float64 complex32 complex64 complex128 bool uint16 "
    names += "uint32 uint64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"
    for name in f"{names} float8_e8m0fnu".split():
        net.register_buffer(f"of_{name}", torch.arange(1, 3).to(getattr(torch, name)))
    return torch.export.export(net, TOKENS)


def test_pt2_has_its_state_dict(program, tmp_path, reads_as, command):
    torch.export.save(program, path := tmp_path / "net.pt2")
    expected = tensors_in(program.state_dict)
    assert "constants" in reads_as(path, expected)["notes"][0]
    achar.load_into(fresh := Net(), path, exclude="of_*")
    assert_same(fresh.state_dict(), {k: v for k, v in expected.items() if k[:3] != "of_"})

    data = path.read_bytes()
    path.write_bytes(data[: data.index(b"models/model.json")])
    assert command("repair", path, "repaired.pt").returncode == 1
    assert_same(torch.load(tmp_path / "repaired.pt"), expected)

    package_pt2(str(path), exported_programs={"a": program, "b": program})
    reads_as(path, tensors_in({"a": expected, "b": expected}))
    rezip(path, lambda name, data: None if name.endswith("/weight_1") else data)
    refused(path, "its storage is missing")
    rezip(path, lambda name, data: None if "/weights/" in name else data)
    refused(path, "AOTInductor")


@pytest.mark.parametrize("member", ["serialized_state_dict.pt", "net/data/weights/model.pt"])
def test_pt2_in_the_older_layouts(member, tmp_path, reads_as):
    state = Net().state_dict()
    with zipfile.ZipFile(path := tmp_path / "net.pt2", "w") as file:
        with file.open(member, "w") as inner:
            torch.save(state, inner)
        file.writestr("net/archive_format", "pt2")
    reads_as(path, state)


class Marked(torch.Tensor):
    pass


def test_pt2_with_a_subclass_and_with_no_data(tmp_path):
    program = torch.export.export(nn.Linear(2, 2), (torch.ones(2),))
    bias = program.state_dict["bias"].detach()
    program.state_dict["bias"] = nn.Parameter(bias.as_subclass(Marked))
    program.state_dict["weight"] = nn.Parameter(torch.ones(2, 2, device="meta"))
    torch.export.save(program, path := tmp_path / "net.pt2")
    with achar.open(path, framework="torch") as archive:
        assert torch.equal(archive["bias"], bias)
    refused(path, "'weight' is absent")


# stable-baselines3.


@pytest.fixture(scope="module", params=[PPO, SAC])
def agent(request):
    options = {"n_steps": 8, "n_epochs": 1} if request.param is PPO else {"learning_starts": 6}
    options |= {"batch_size": 4, "policy_kwargs": {"net_arch": [4]}}
    return request.param("MlpPolicy", "Pendulum-v1", **options).learn(8)


def state_of(agent):
    state = tensors_in(agent.get_parameters())
    if isinstance(agent, SAC):
        state["pytorch_variables.log_ent_coef"] = agent.log_ent_coef.detach()
    return state


def test_an_agent_has_the_tensors_of_its_files(agent, tmp_path, reads_as):
    agent.save(path := tmp_path / "agent.zip")
    reads_as(path, state_of(agent))
    with achar.open(path) as archive:
        assert archive.metadata["gamma"] == agent.gamma
        assert "policy_class" not in archive.metadata
    fresh = type(agent)("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [4]}).policy
    achar.load_into(fresh, path)
    assert_same(fresh.state_dict(), agent.policy.state_dict())
    assert_same(achar.load(io.BytesIO(path.read_bytes())), state_of(agent))

    rezip(path, method=zipfile.ZIP_DEFLATED)
    reads_as(path, state_of(agent))

    def in_the_older_format(name, data):
        if name.endswith(".pth"):
            state = torch.load(io.BytesIO(data))
            torch.save(state, file := io.BytesIO(), _use_new_zipfile_serialization=False)
            return file.getvalue()
        return data

    rezip(path, in_the_older_format)
    reads_as(path, state_of(agent))


def test_an_agents_attributes_may_be_infinite(agent, tmp_path):
    agent.save(path := tmp_path / "agent.zip")
    data = {"limits": [-math.inf, math.nan], "note": '\\"NaN\\', "norm": math.inf, "gamma": 0.5}
    rezip(path, lambda name, old: json.dumps(data) if name == "data" else old)
    with achar.open(path) as archive:
        assert archive.metadata == data | {"limits": ["-inf", "nan"], "norm": "inf"}


def test_an_agent_that_is_cut_off_is_repaired_as_advised(agent, tmp_path, command):
    agent.save(path := tmp_path / "agent.zip")
    with zipfile.ZipFile(path) as file:
        last = max(info.header_offset for info in file.infolist() if "optimizer" in info.filename)
    os.truncate(path, last + 100)
    with pytest.raises(achar.CorruptError, match=r"cut short.*achar repair"):
        achar.load(path)
    assert command("repair", path, "repaired.pt").returncode == 1
    repaired, expected = torch.load(tmp_path / "repaired.pt"), state_of(agent)
    assert_same(repaired, {name: expected[name] for name in repaired})
    assert {f"policy.{name}" for name in agent.policy.state_dict()} <= repaired.keys()


def test_an_agents_pickles_never_run(agent, tmp_path, reads_as):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    trap = {"policy_class": {":serialized:": base64.b64encode(pickle.dumps(Trap())).decode()}}
    agent.save(path := tmp_path / "agent.zip")
    rezip(path, lambda name, data: json.dumps(trap) if name == "data" else data)
    reads_as(path, state_of(agent))
    assert_same(achar.load(path, trust=True), state_of(agent))
    assert not (tmp_path / "sprung").exists()


def test_nesting_is_limited(agent, tmp_path, monkeypatch):
    agent.save(path := tmp_path / "agent.zip")
    whole = path.read_bytes()
    rezip(path, lambda name, data: whole if name == "policy.pth" else data)
    refused(path, "'policy.pth': it is not a file of torch.save")

    monkeypatch.setenv("ACHAR_MEMORY_MIB", "1")
    rezip(path, lambda name, data: bytes(99 * MB) if name == "data" else data, zipfile.ZIP_DEFLATED)
    refused(path, "more memory than the limit")


# The seeds of fuzz/fuzz_members.c. To renew them, run this with ACHAR_SEEDS=fuzz/corpus.

CORPUS = Path(__file__).parents[3] / "fuzz" / "corpus"


def write_seed_files():
    net = nn.Sequential(nn.Linear(2, 2))
    net.register_buffer("view", net[0].weight.detach().T[1:])
    torch.jit.script(net).save("script.zip")
    torch.jit.script(packed := torch.quantization.quantize_dynamic(net)).save("packed.zip")
    torch.jit.freeze(torch.jit.script(packed.eval())).save("frozen.zip")
    program = torch.export.export(net, (torch.ones(2),))
    program.state_dict["0.bias"] = nn.Parameter(torch.ones(2).as_subclass(Marked))
    torch.export.save(program, "program.zip")
    with zipfile.ZipFile("agent.zip", "w") as file:
        file.writestr("data", json.dumps({"gamma": 0.5, "space": {":serialized:": "gAQu"}}))
        for name, is_zip in ("policy.pth", True), ("policy.optimizer.pth", False):
            state = {"lr": 0.5, "array": torch.ones(2).numpy().astype(">f4"), **net.state_dict()}
            with file.open(name, "w") as inner:
                torch.save(state, inner, _use_new_zipfile_serialization=is_zip)
    save_in_chunks({"w": torch.ones(2, 2), "step": 3}, "dcp", {"w": (2, 1)}, files=2)


def members_of(path):
    if path.is_dir():
        return {file.name: file.read_bytes() for file in sorted(path.iterdir())}
    with zipfile.ZipFile(path) as file:
        unread = ("debug_pkl", "model.json", "inputs/model.pt")
        return {name: file.read(name) for name in file.namelist() if not name.endswith(unread)}


def test_the_fuzzers_seeds_reach_each_reader(tmp_path, monkeypatch):
    seeds = Path(os.environ.get("ACHAR_SEEDS", tmp_path)).absolute() / "members"
    seeds.mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path)
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        write_seed_files()
    for path in [*Path().glob("*.zip"), Path("dcp")]:
        members = [f"{name}\n".encode() + data for name, data in members_of(path).items()]
        (seeds / path.stem).write_bytes(b"\n--".join(members))
        assert (CORPUS / "members" / path.stem).exists()
        assert achar.load(path)
