"""`verify --finite` and `diff` on what torch and safetensors write."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch

import achar

SAVERS = {
    "a.pt": torch.save,
    "old.pt": lambda obj, path: torch.save(obj, path, _use_new_zipfile_serialization=False),
    "a.safetensors": safetensors.torch.save_file,
    "a.npz": achar.save,
    "packed.npz": lambda obj, path: achar.save(obj, path, compress="floats"),
}


@pytest.mark.parametrize("file", SAVERS)
def test_finite_counts_as_torch_does(command, tmp_path, file):
    values = torch.tensor([1, torch.nan, torch.inf, -torch.inf] * 700)
    names = "float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"
    tensors = {name: values.to(getattr(torch, name)) for name in names}
    SAVERS[file](tensors | {"good": torch.ones(3)}, tmp_path / file)
    found = json.loads(command("verify", "--finite", "--json", file).stdout)["not_finite"]
    assert {item["name"]: (item["nan"], item["inf"]) for item in found} == {
        name: (t.float().isnan().sum(), t.float().isinf().sum()) for name, t in tensors.items()
    }


def test_an_object_array_compares_across_formats(command, tmp_path):
    labels = np.array([["cat", "dog"], [None, 3]], object, order="F")
    torch.save({"labels": labels}, tmp_path / "a.pt")
    achar.save({"labels": labels}, tmp_path / "same.npz")
    achar.save({"labels": labels.T}, tmp_path / "b.npz")
    assert command("diff", "a.pt", "same.npz").returncode == 0
    assert command("diff", "a.pt", "b.npz").stdout.startswith(
        'value    labels: ["cat", "dog", null, 3] -> ["cat", null, "dog", 3]\n'
    )
