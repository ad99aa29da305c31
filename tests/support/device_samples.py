"""Tensors and models on a given device, and their comparison with what was loaded."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn


def layouts(device="cpu"):
    def cube():
        return torch.arange(120.0, device=device).reshape(2, 3, 4, 5)

    def waves():
        return torch.complex(cube(), -2 * cube())

    base, tail, pair = cube(), cube().flatten(), waves()
    return {
        "scalar": cube().sum(),
        "empty": cube()[:, :0],
        "channels_last": cube().contiguous(memory_format=torch.channels_last),
        "fortran": cube().permute(3, 2, 1, 0),
        "gaps": cube()[1, ::2, :, 1::2],
        "expanded": cube()[0, 0, 0].expand(3, 5),
        "unfolded": cube().flatten().unfold(0, 4, 2),
        "conjugate": waves().conj(),
        "adjoint": waves().mH,
        "negative": waves().conj().imag,
        "pair": pair,
        "pair_conjugate": pair.conj(),
        "pair_real": torch.view_as_real(pair),
        "base": base,
        "detached": base.detach(),
        "row": base[1, 2],
        "odd_bytes": tail.view(torch.uint8)[3:21],
        "left": tail[1:70],
        "right": tail[60:],
        "large": torch.arange(1_500_000, device=device).reshape(1000, -1),
        "large_gaps": torch.arange(1_500_000, device=device).reshape(1000, -1)[:, ::3].T,
    }


def network(device, seed, width=64):
    torch.manual_seed(seed)
    layers = nn.Linear(width, width), nn.GELU(), nn.Dropout(), nn.Linear(width, width)
    model = nn.Sequential(*layers, nn.Linear(width, width, bias=False)).to(device)
    model[4].weight = model[0].weight
    return model


def assert_equal(loaded, saved, device):
    assert list(loaded) == list(saved)
    for name, tensor in saved.items():
        assert (loaded[name].device, loaded[name].dtype) == (torch.device(device), tensor.dtype), (
            name
        )
        assert torch.equal(loaded[name].cpu(), tensor.cpu()), name


def run_on_stand_in(markers):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-pno:cacheprovider",
        "tests/gpu",
        "-m",
        markers,
    ]
    env = {**os.environ, "TEST_DEVICE": "standin", "OMP_NUM_THREADS": "1"}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
