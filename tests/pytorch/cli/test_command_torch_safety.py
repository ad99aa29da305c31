"""Conversions of torch's objects keep their meaning, and leak nothing that was left out."""

import argparse
import datetime
import json
from collections import Counter, deque

import numpy as np
import pytest
import torch

import achar

SAVERS = {"pt": torch.save, "npz": achar.save}


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dtypes(command, path):
    return {row["name"]: row["dtype"] for row in json.loads(command("ls", path, "--json").stdout)}


@pytest.mark.parametrize("source", SAVERS)
@pytest.mark.parametrize("target", ["pt", "npz", "safetensors"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_excluded_values_are_not_written(command, tmp_path, source, target, dtype):
    fused = torch.rand(16, 12, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    state = dict(zip(["first", "private", "last"], fused.chunk(3, dim=1), strict=True))
    SAVERS[source](state, f"in.{source}")
    command("convert", f"in.{source}", f"out.{target}", "--exclude=private", f"--dtype={dtype}")
    kept, content = achar.load(f"out.{target}"), (tmp_path / f"out.{target}").read_bytes()
    assert all(torch.equal(kept[name], state[name].to(dtype)) for name in ("first", "last"))
    assert not any(x.tobytes() in content for x in state["private"].to(dtype).numpy().flat)


@pytest.mark.parametrize("option", ["--select=w", "--exclude=w.secret"])
def test_what_cannot_be_left_out_is_refused(command, option):
    weight, key = torch.ones(1), torch.nn.Parameter(torch.ones(2))
    weight.secret = torch.ones(3)
    torch.save({"w": weight, "p": key, "state": {key: 1}, "x": torch.ones(1)}, "in.pt")
    done = command("convert", "in.pt", "out.pt", option)
    assert done.returncode == 2 and "--weights-only" in done.stderr


def test_a_bare_storage_keeps_every_byte(command):
    base = torch.arange(1, 9, dtype=torch.uint8)
    torch.save({"view": base[::2], "storage": base.untyped_storage()}, "in.pt")
    assert command("convert", "in.pt", "out.pt").returncode == 0
    assert torch.load("out.pt")["storage"].tolist() == base.tolist()


@pytest.mark.parametrize("suffix", SAVERS)
@pytest.mark.parametrize("options", [[], ["--weights-only"]])
def test_an_optimizers_state_is_not_rounded(command, suffix, options):
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.Adamax(model.parameters())
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    copy = torch.optim.Adamax(model.parameters())
    copy.step()
    saved = {"whole": optimizer, "several": [copy.state_dict()], "state": {"model": model}}
    SAVERS[suffix](saved, f"in.{suffix}")
    command("convert", f"in.{suffix}", f"out.{suffix}", "--dtype=float16", *options)
    found = dtypes(command, f"out.{suffix}")
    state = {name for name in found if name.endswith(("step", "exp_avg", "exp_inf"))}
    assert len(state) == 12
    assert found == {name: "float32" if name in state else "float16" for name in found}


def test_export_does_not_round_an_optimizers_state(command):
    state = {"w": torch.ones(1), "optimizer": {"state": {0: {"square_avg": torch.ones(1)}}}}
    achar.export(state, "out.pt", dtype="float16")
    assert list(dtypes(command, "out.pt").values()) == ["float16", "float32"]


@pytest.mark.parametrize("suffix", SAVERS)
def test_views_of_a_tensor_that_overflows_stay_views(command, suffix):
    flat = torch.tensor([1, 2, 1e6, 3, 4])
    saved = {"wide": flat[:3], "tied": flat[:3], "inside": flat[:2], "beside": flat[3:]}
    SAVERS[suffix](saved, f"in.{suffix}")
    done = command("convert", f"in.{suffix}", f"out.{suffix}", "--dtype=float16", "--json")
    assert sorted(json.loads(done.stdout)["overflow"]) == ["tied", "wide"]
    out = achar.load(f"out.{suffix}")
    assert all(out[name].tolist() == saved[name].tolist() for name in saved)
    assert out["wide"].data_ptr() == out["tied"].data_ptr() == out["inside"].data_ptr()
    assert out["beside"].dtype == torch.float16


def test_plain_values_agree_across_formats(command):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(0.5))
    optimizer = torch.optim.Adam(model.parameters())
    values = [b"", b"\xff", {"a", "b", 3}, np.float32(0.1), np.int64(3), np.str_("s"), 1j, 2**70]
    values += [datetime.date(2020, 1, 1), torch.device("cpu"), torch.float16, torch.Size([2])]
    values += [argparse.Namespace(lr=0.1), bytearray(b"a"), range(3), model, optimizer.state_dict()]
    torch.save(values, "a.pt")
    achar.save(values, "a.npz")
    done = command("diff", "a.pt", "a.npz")
    assert done.returncode == 0, done.stdout
    model[1].p = 0.1
    torch.save(values, "b.pt")
    assert "15.1.p: 0.5 -> 0.1" in command("diff", "a.pt", "b.pt").stdout


@pytest.mark.parametrize("sizes", [(4, 4, 4), (4, 50_000)])
def test_zips_end_to_end_are_neither_damaged_nor_fully_repaired(command, sizes):
    with open("0.distcp", "wb") as file:
        for size in sizes:
            torch.save(torch.ones(size), file)
    done = command("verify", "0.distcp")
    assert done.returncode == 2 and f"{len(sizes)} ZIP archives" in done.stderr
    done = command("repair", "0.distcp", "out.pt")
    assert done.returncode == 1 and "bytes outside" in done.stdout


def test_a_generated_name_does_not_displace_a_real_one():
    saved = {"a": {"x": torch.zeros(1)}, "a.x": torch.ones(1), "a.x~2": torch.full((1,), 2.0)}
    torch.save(saved, "in.pt")
    with achar.open("in.pt") as archive:
        assert {name: archive[name].item() for name in archive} == {
            "a.x": 0,
            "a.x~3": 1,
            "a.x~2": 2,
        }


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_parts_that_stay_are_not_reported_as_left_behind(command):
    weight = torch.nn.Parameter(torch.ones(1))
    weight.extra = torch.ones(2)
    quantized = torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8)
    torch.save({"w": weight, "q": quantized, "w.other": torch.ones(1)}, "in.pt")
    done = command("convert", "in.pt", "out.pt", "--select=w", "--select=q", "--json")
    report = json.loads(done.stdout)
    assert report["left_behind"]["tensors"] == ["w.other"]
    assert report["tensors"] == len(dtypes(command, "out.pt")) == 5
    assert "cannot leave out" in command("convert", "in.pt", "b.pt", "--exclude=q.scale").stderr


@pytest.mark.parametrize("make", [torch.Generator, np.random.RandomState, np.random.default_rng])
def test_a_selection_does_not_break_an_object(command, make):
    torch.save({"w": torch.ones(1), "random": make()}, "in.pt")
    done = command("convert", "in.pt", "out.pt", "--select=w")
    assert done.returncode == 2 and "--weights-only" in done.stderr


@pytest.mark.parametrize("suffix", SAVERS)
@pytest.mark.parametrize(
    ("a", "b"),
    [
        (Counter([30, 60]), Counter([30, 90])),
        (deque([1]), deque([1, 2])),
        (torch.nn.Sequential(torch.nn.Sigmoid()), torch.nn.Sequential(torch.nn.Tanh())),
    ],
)
def test_diff_compares_counters_deques_and_classes(command, suffix, a, b):
    torch.save({"x": a}, "a.pt")
    for value, status in ((a, 0), (b, 1)):
        SAVERS[suffix]({"x": value}, f"b.{suffix}")
        assert command("diff", "a.pt", f"b.{suffix}").returncode == status


@pytest.mark.parametrize("suffix", SAVERS)
def test_a_wrapper_has_the_class_of_its_module(command, suffix):
    model = torch.nn.Linear(1, 1)
    torch.save({"model": model}, "a.pt")
    SAVERS[suffix]({"model": torch.nn.DataParallel(model)}, f"b.{suffix}")
    assert command("diff", "a.pt", f"b.{suffix}", "--unwrap").returncode == 0
