"""`export` and `convert` write a model's folder: the right weights, or nothing."""

import json
import os
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from safetensors.torch import load_file, load_model
from torch import nn

import achar
from achar.integrations.dcp import Writer

GOLDEN = Path(__file__).parents[2] / "golden" / "1"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 3), nn.Linear(3, 5)
        self.head.weight = self.embed.weight
        self.register_buffer("count", torch.zeros(1))
        self.register_buffer("transient", torch.ones(1), persistent=False)

    def forward(self, ids):
        return self.head(self.embed(ids)).sum()


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_published(model, folder="out"):
    assert list(load_file(f"{folder}/model.safetensors")) == ["count", "embed.weight", "head.bias"]
    load_model(ours := Net(), f"{folder}/model.safetensors")
    achar.load_into(theirs := Net(), folder)
    for fresh in ours, theirs:
        torch.testing.assert_close(fresh.state_dict(), model.state_dict(), rtol=0, atol=0)


def train(model, teacher=None, **options):
    head, loss = model.head, nn.CrossEntropyLoss(torch.ones(5))  # noqa: F841
    optimizer = torch.optim.SGD([head.bias], lr=0.1, momentum=0.9)
    # Otherwise it would cover the globals of the other test modules.
    variables = ["model", "teacher", "head", "loss", "optimizer"]
    run = achar.Run("run", include=variables, **options)
    for _ in run.loop(range(2)):
        model(torch.arange(3)).backward()
        optimizer.step()


def test_a_plain_module_has_each_tied_weight_once():
    achar.export(nn.DataParallel(model := Net()), "deep/out/", metadata={"note": [1]})
    assert os.listdir("deep/out") == ["model.safetensors"]
    assert_published(model, "deep/out")
    with safe_open("deep/out/model.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt", "note": "[1]", "head.weight": "embed.weight"}


def test_a_run_gives_its_model(command):
    train(model := Net())
    assert command("convert", "run", "out/").returncode == 0
    assert_published(model)


def test_several_models_are_named(command):
    train(Net(), teacher := Net())
    done = command("convert", "run", "out/")
    assert done.returncode == 2 and "--strip-prefix one of 'teacher.', 'model.'" in done.stderr
    assert command("convert", "run", "out/", "--strip-prefix", "teacher").returncode == 0
    assert_published(teacher)


def test_a_weight_that_the_run_left_out_is_refused(command):
    train(Net(), exclude=["model.count"])
    done = command("convert", "run", "out/")
    assert done.returncode == 2 and "lacks the weight 'model.count'" in done.stderr
    assert not Path("out").exists()


def test_extra_state_is_refused(command):
    class Noted(Net):
        def get_extra_state(self):
            return torch.ones(1)

    train(Noted())
    assert "Noted makes a state_dict of its own" in command("convert", "run", "out/").stderr


def test_a_run_from_before_models_were_recorded(command):
    done = command("convert", GOLDEN / "script_with_torch" / "saved", "out/")
    assert done.returncode == 0, done.stderr
    assert list(load_file("out/model.safetensors")) == ["weight"]


def test_the_first_record_of_models(command):
    assert command("convert", GOLDEN / "recorded-model.npz", "out/").returncode == 0
    assert json.loads(Path("out/config.json").read_text())["architectures"] == ["GPT2LMHeadModel"]
    names = load_file("out/model.safetensors").keys()
    assert len(names) == 16 and "transformer.wte.weight" in names


@pytest.mark.parametrize("suffix", ["pt", "npz", "safetensors"])
def test_a_training_checkpoint_gives_its_model(command, suffix):
    model = Net()
    model.head.weight = nn.Parameter(torch.ones(5, 3))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.arange(3)).backward()
    optimizer.step()
    weights = {f"_orig_mod.{name}": x for name, x in model.state_dict().items()}
    state = {"net": weights, "optimizer": {"state": optimizer.state_dict()["state"]}}
    achar.export(state, f"in.{suffix}") if suffix != "pt" else torch.save(state, "in.pt")
    assert command("convert", f"in.{suffix}", "out/").returncode == 0
    torch.testing.assert_close(load_file("out/model.safetensors"), dict(model.state_dict()))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("writer", [dcp.FileSystemWriter, Writer])
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_distributed_checkpoint_gives_its_model(command, writer, depth):
    state = weights = dict(Net().state_dict())
    if depth:
        state = {"model": weights, "losses": [torch.ones(1)]}
    if depth == 2:
        state = {"app": state | {"adam": {"state.head.weight.exp_avg": torch.ones(1)}}}
    dcp.save(state, storage_writer=writer("in"), no_dist=True)
    assert command("convert", "in", "out/").returncode == 0
    torch.testing.assert_close(load_file("out/model.safetensors"), weights)


def test_a_prefix_may_count_from_the_state_dict(command):
    model = Net()
    weights = nn.ModuleDict({"model": model, "probe": nn.Linear(1, 1)}).state_dict()
    torch.save({"epoch": 1, "state_dict": weights}, "last.ckpt")
    assert command("convert", "last.ckpt", "out/", "--strip-prefix", "model.").returncode == 0
    assert_published(model)


def test_a_lightning_module_is_not_taken_for_the_model_of_a_configuration(command):
    weights = nn.ModuleDict({"net": Net()}).state_dict()
    scores = {"/runs/best.ckpt": torch.tensor(1.0), "s3://runs/best.ckpt": torch.tensor(2.0)}
    saved = {"pytorch-lightning_version": "2.5.0", "state_dict": weights, "best_k_models": scores}
    torch.save(saved, "last.ckpt")
    Path("config.json").write_text('{"model_type": "m"}')
    done = command("convert", "last.ckpt", "out/")
    assert done.returncode == 2 and "such as 'net.'" in done.stderr and not Path("out").exists()
    for prefix, name in ("net.", "count"), ("state_dict.", "net.count"):
        assert (
            command("convert", "last.ckpt", f"{prefix}/", "--strip-prefix", prefix).returncode == 0
        )
        assert name in load_file(f"{prefix}/model.safetensors")


@pytest.mark.parametrize("wrapper", ["", "_orig_mod.", "module.", "_orig_mod.module."])
@pytest.mark.parametrize("save", [torch.save, achar.save])
def test_unwrap_mends_an_optimizers_names(command, save, wrapper):
    model = nn.ModuleDict({"module": nn.Linear(1, 1), "other": nn.Linear(1, 1)})
    named = [(wrapper + name, each) for name, each in model.named_parameters()]
    optimizer = torch.optim.SGD([{"params": named[:1]}, {"params": named[1:]}])
    save({"model": dict(named), "optimizer": optimizer.state_dict()}, "in.pt")
    assert command("convert", "--in-place", "--unwrap", "in.pt").returncode == 0
    state = achar.load("in.pt")
    names = [name for group in state["optimizer"]["param_groups"] for name in group["param_names"]]
    assert names == list(state["model"]) == list(model.state_dict())
