"""Writes what only a device has, from the stand-in: `samples_on_device.py 1/devices.npz`."""

import sys
from pathlib import Path

import torch
from stand_in import DEVICE

import achar

if not Path(sys.argv[1]).exists():
    layer = torch.nn.GRU(1, 2)
    for parameter in layer.parameters():
        torch.nn.init.ones_(parameter)
    saved = {"layer": layer.to(DEVICE), "lazy": torch.nn.UninitializedParameter(device=DEVICE)}
    achar.save(saved | {"stream": torch.Stream(DEVICE), "event": torch.Event(DEVICE)}, sys.argv[1])
