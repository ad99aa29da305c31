import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import _EmptyStateDictLoadPlanner
from torch.testing._internal.two_tensor import TwoTensor

import achar
from achar.integrations.dcp import Reader, Writer

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

RANK = """
import os, signal, sys
import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.testing._internal.two_tensor import TwoTensor
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh
from achar.integrations.dcp import Reader, Writer

job, rank, size = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo", f"file://{os.getcwd()}/{job}.store", rank=rank, world_size=size)
mesh = init_device_mesh("cpu", (size,))

def state(step):
    values = torch.arange(35.0).reshape(7, 5) * step
    spread = lambda tensor, how: distribute_tensor(tensor.clone(), mesh, [how])
    model = {
        "rows": spread(values, Shard(0)),
        "columns": spread(values.bfloat16(), Shard(1)),
        "one/row": spread(values[1:2], Shard(0)),
        "copied": spread(values, Replicate()),
    }
    local = model["rows"].to_local()
    pair = TwoTensor(local.clone(), -local)
    model["pair"] = DTensor(pair, model["rows"]._spec, requires_grad=False)
    return {"model": model, "step": step, "betas": (0.9, step), "count": torch.tensor(step)}

class Dying(Writer):
    def write_data(self, plan, planner):
        written = super().write_data(plan, planner)
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return written

if job == "save":
    dcp.save(state(1), storage_writer=Writer("checkpoint"))
    dcp.save(state(2), storage_writer=Writer("checkpoint"))
    assert len(os.listdir("checkpoint")) == 3
    dist.barrier()
    dcp.save(state(3), storage_writer=Dying("checkpoint"))
else:
    loaded, expected = state(0), state(2)
    dcp.load(loaded, storage_reader=Reader("checkpoint"))
    pair, rows = loaded["model"].pop("pair").to_local(), expected["model"]["rows"].to_local()
    assert torch.equal(pair.a, rows) and torch.equal(pair.b, -rows)
    for name, tensor in loaded.pop("model").items():
        assert torch.equal(tensor.to_local(), expected["model"][name].to_local()), name
    assert loaded == {"step": 2, "betas": (0.9, 2), "count": 2}
    dist.barrier()
    dist.destroy_process_group()
"""


def run_ranks(folder, job, size):
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, job, str(rank), str(size)],
            cwd=folder,
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in range(size)
    ]
    try:
        return [rank.wait(300) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def everything_in(folder, **options):
    state = {}
    dcp.state_dict_loader._load_state_dict(
        state, Reader(folder, **options), planner=_EmptyStateDictLoadPlanner(), no_dist=True
    )
    return state


def test_two_ranks_save_and_one_dies_then_three_and_one_load(tmp_path, command):
    survivor, killed = run_ranks(tmp_path, "save", 2)
    assert survivor != 0 and killed == -9
    folder = tmp_path / "checkpoint"
    assert len(list(folder.glob("*.npz"))) == 4
    assert run_ranks(tmp_path, "load", 3) == [0, 0, 0]

    values = torch.arange(35.0).reshape(7, 5) * 2
    state = {"model": {"rows": values * 0, "columns": values.bfloat16() * 0}, "betas": None}
    dcp.load(state, storage_reader=Reader(folder))
    assert torch.equal(state["model"]["rows"], values) and state["betas"] == (0.9, 2)
    assert torch.equal(state["model"]["columns"], values.bfloat16())

    assert "model.one/row" in command("ls", folder).stdout
    assert command("verify", folder).returncode == 0
    assert command("convert", folder, "merged.npz").returncode == 0
    assert np.array_equal(np.load(tmp_path / "merged.npz")["model.rows"], values.numpy())
    with achar.open(tmp_path / "merged.npz", framework="torch") as merged:
        assert torch.equal(merged["model.columns"], values.bfloat16())
        assert torch.equal(merged["model.pair@4,0.b"], -values[4:])

    (folder / "notes.txt").touch()
    dcp.save(state, storage_writer=Writer(folder))
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".npz", ".txt"]


def test_a_model_and_its_optimizer_in_the_background(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    state = {"model": model.state_dict(), "groups": optimizer.state_dict()["param_groups"]}
    state |= {"a b": torch.ones(1), "a_b": torch.zeros(0, 2), "best": float("inf")}
    dcp.async_save(state, storage_writer=Writer(tmp_path, compress=True)).result()
    loaded = everything_in(tmp_path)
    assert loaded.pop("groups") == state.pop("groups")
    torch.testing.assert_close(loaded, state, rtol=0, atol=0)


class Marker:
    """Unpickling makes a folder."""

    def __init__(self, path):
        self.path = path

    def __setstate__(self, state):
        vars(self).update(state)
        os.makedirs(self.path, exist_ok=True)


def test_no_code_runs_without_trust(tmp_path):
    folder, mark = tmp_path / "checkpoint", tmp_path / "mark"
    dcp.save({"marker": Marker(str(mark)), "betas": (1, 2)}, storage_writer=Writer(folder))
    mark.rmdir()
    with pytest.raises(dcp.CheckpointException, match="UntrustedError"):
        everything_in(folder)
    others = {"betas": None}
    dcp.load(others, storage_reader=Reader(folder))
    assert others == {"betas": (1, 2)} and not mark.exists()
    assert everything_in(folder, trust=True)["marker"].path == str(mark)


@pytest.mark.parametrize(
    "change",
    [
        {"paths": {"betas": ["betas", 10**12]}},
        {"values": {"betas": {"file": "/etc"}}},
        {"values": 1},
        {"files": [".."]},
        {"files": ["../rank.npz"]},
    ],
)
def test_a_wrong_index_is_refused(tmp_path, change):
    dcp.save({"betas": (1, 2)}, storage_writer=Writer(tmp_path))
    index = tmp_path / "achar.index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | change))
    with pytest.raises(dcp.CheckpointException, match="malformed|no archive holds"):
        everything_in(tmp_path)


class Quantized(torch.Tensor):
    """Like torchao's: a small type and a scale, behind a floating-point type."""

    def __new__(cls, codes, scale, mode):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=torch.bfloat16)

    def __init__(self, codes, scale, mode):
        self.codes, self.scale, self.mode = codes, scale, mode

    @classmethod
    def __torch_dispatch__(cls, function, types, args, kwargs=None):
        if function is torch.ops.aten.copy_.default:
            assert args[0].mode == args[1].mode
            args[0].codes.copy_(args[1].codes)
            args[0].scale.copy_(args[1].scale)
            return args[0]
        if function is torch.ops.aten.is_pinned.default:
            return False
        assert function is torch.ops.aten.detach.default
        return cls(args[0].codes, args[0].scale, args[0].mode)


class Tagged(torch.Tensor):
    pass


def test_subclasses_load_into_their_own_kind(tmp_path):
    def state(step):
        codes, scale = torch.arange(6, dtype=torch.int8).reshape(2, 3) * step, torch.ones(2) * step
        return {
            "w": Quantized(codes, TwoTensor(scale, -scale), "rows"),
            "w.codes": scale * 5,
            "tagged": (scale * 2).as_subclass(Tagged),
            "betas": (0.9, step),
        }

    dcp.save(saved := state(3), storage_writer=Writer(tmp_path))
    dcp.load(loaded := state(0), storage_reader=Reader(tmp_path))
    assert torch.equal(loaded["w"].codes, saved["w"].codes)
    assert loaded["w"].scale.a.tolist() == [3, 3] and loaded["w"].scale.b.tolist() == [-3, -3]
    assert loaded["tagged"].tolist() == [6, 6] and loaded["betas"] == (0.9, 3)
    assert loaded["w.codes"].tolist() == [15, 15]
    assert set(achar.load(tmp_path)) == {"w.codes", "w.codes+", "w.scale.a", "w.scale.b", "tagged"}
    with pytest.raises(dcp.CheckpointException, match="UntrustedError"):
        dcp.load({"w": torch.zeros(2, 3)}, storage_reader=Reader(tmp_path))


def test_a_subclass_that_cannot_be_imported_needs_no_trust(tmp_path):
    class Local(Quantized):
        pass

    saved, loaded = (Local(torch.full([2], n), torch.full([1], n), "rows") for n in (3, 0))
    dcp.save({"w": saved}, storage_writer=Writer(tmp_path))
    dcp.load({"w": loaded}, storage_reader=Reader(tmp_path))
    assert loaded.codes.tolist() == [3, 3] and loaded.scale.tolist() == [3]


def test_a_sparse_tensor_is_refused_at_the_save(tmp_path):
    with pytest.raises(dcp.CheckpointException, match="cannot load into a sparse"):
        dcp.save({"w": torch.eye(2).to_sparse()}, storage_writer=Writer(tmp_path))


class Rows(torch.Tensor):
    """One rank's rows of a tensor that has `total` of them, by torch's protocol for planners."""

    @staticmethod
    def of(values, first, total):
        whole = torch.empty(total).as_subclass(Rows)
        whole.rows = values
        whole.chunk = dcp.ChunkStorageMetadata(torch.Size([first]), values.shape)
        return whole

    def __create_write_items__(self, name, _):
        properties = dcp.metadata.TensorProperties(self.dtype)
        data = dcp.planner.TensorWriteData(self.chunk, properties, self.shape)
        index = dcp.metadata.MetadataIndex(name, self.chunk.offsets)
        return [dcp.WriteItem(index, dcp.planner.WriteItemType.SHARD, tensor_data=data)]

    def __create_chunk_list__(self):
        return [self.chunk]

    def __get_tensor_shard__(self, index):
        return self.rows


def save_as_ranks(folder, size):
    """Plays each rank in turn. Each saves its own number."""
    writer, planners = Writer(folder), [dcp.DefaultSavePlanner() for _ in range(size)]
    for rank, planner in enumerate(planners):
        planner.set_up_planner({"w": Rows.of(torch.tensor([float(rank)]), rank, size)})
    plans, metadata = planners[0].create_global_plan([p.create_local_plan() for p in planners])
    written = [writer.write_data(*pair).wait() for pair in zip(plans, planners, strict=True)]
    writer.finish(metadata, written)


def test_more_ranks_than_descriptors_and_each_opens_only_what_it_needs(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, before[1]))
    try:
        save_as_ranks(tmp_path, 150)
        assert everything_in(tmp_path)["w"].tolist() == list(range(150))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    names = json.loads((tmp_path / "achar.index.json").read_text())["files"]
    for name in names[:70] + names[73:]:
        (tmp_path / name).unlink()
    rows = torch.zeros(3)
    dcp.load({"w": Rows.of(rows, 70, 150)}, storage_reader=Reader(tmp_path))
    assert rows.tolist() == [70, 71, 72]


@pytest.mark.parametrize("has_shapes", [True, False])
def test_parts_with_a_gap_are_refused(tmp_path, has_shapes):
    save_as_ranks(tmp_path, 3)
    path = tmp_path / "achar.index.json"
    index = json.loads(path.read_text())
    tensor = index["tensors"]["w"]
    if not has_shapes:  # As in the first release.
        del tensor["dtype"]
        for part in tensor["parts"]:
            del part["shape"]
    path.write_text(json.dumps(index))
    assert everything_in(tmp_path)["w"].tolist() == [0, 1, 2]
    tensor["parts"][1]["offsets"] = [2]
    path.write_text(json.dumps(index))
    with pytest.raises(dcp.CheckpointException, match="do not make it whole"):
        everything_in(tmp_path)


@pytest.mark.parametrize("writer", [Writer, dcp.FileSystemWriter])
def test_merging_keeps_scalars_and_weights_alone_carry_no_strings(tmp_path, command, writer):
    numbers = {"epoch": 2, "lr": 0.1, "done": False, "none": None, "loss": np.float32(0.5)}
    others = {"w": torch.ones(2), "best": float("inf"), "token": "hush", "betas": (0.9, 0.99)}
    dcp.save(numbers | others, storage_writer=writer(tmp_path / "run"))

    def merged(output, *flags):
        done = command("convert", "--force", "--json", "run", output, *flags)
        assert done.returncode == 0, done.stderr
        with achar.open(tmp_path / output) as archive:
            return archive.metadata, json.loads(done.stdout)["left_behind"]

    metadata, left = merged("all.npz")
    assert metadata == numbers | {"best": "inf", "token": "hush"}
    assert (left["values"], left["metadata"]) == (["betas"], [])
    assert merged("all.safetensors")[0].items() >= {"epoch": "2", "token": "hush"}.items()
    for flag in "--weights-only", "--select=w":
        metadata, left = merged("few.npz", flag)
        assert metadata == numbers | {"best": "inf"}
        assert sorted(left["values"] + left["metadata"]) == ["betas", "token"]
    assert "token" not in merged("model/")[0]


@pytest.mark.parametrize("writer", [Writer, dcp.FileSystemWriter])
def test_merging_to_a_torch_file_keeps_scalars_as_keys(tmp_path, command, writer):
    scalars = {"step": -2, "lr": 1e-8, "one": 1.0, "on": True, "none": None, "best": -np.inf}
    scalars |= {"name": "né\n", "seed": 2**64 - 1 if writer is Writer else 2**63 - 1, "w": 3}
    state = scalars | {"model": {"w": torch.ones(()), "version": 4}, "norm": "inf"}
    dcp.save(state, storage_writer=writer(tmp_path / "run"))

    def merged(*flags):
        done = command("convert", "--force", "--json", "run", "all.pt", *flags)
        assert done.returncode == 0, done.stderr
        left = json.loads(done.stdout)["left_behind"]
        return torch.load(tmp_path / "all.pt"), sorted(left["values"] + left["metadata"])

    found, left = merged()
    assert (found, left) == (scalars | {"model.w": 1, "model.version": 4}, ["norm"])
    assert all(type(found[name]) is type(value) for name, value in scalars.items())
    assert merged("--weights-only")[0] == {"model.w": 1}
    assert merged("--select=model.*", "--strip-prefix=model.")[0] == {"w": 1, "version": 4}
    found, left = merged("--strip-prefix=model.")
    assert (found["w"], left) == (1, ["norm", "w"])


def test_a_golden_wrapper_and_numbers_load():
    state = {"pair": TwoTensor(torch.zeros(2), torch.zeros(2)), "half": torch.zeros(2, 1).half()}
    state |= {"loss": 0, "best": 0}
    dcp.load(
        state, storage_reader=Reader(Path(__file__).parents[2] / "golden/1/distributed-wrapper")
    )
    assert (state["pair"].a.tolist(), state["pair"].b.tolist()) == ([1, 2], [3, 4])
    assert state["half"].tolist() == [[1], [1]]
    assert (repr(state["loss"]), state["best"]) == ("np.float32(0.5)", np.inf)
