"""Writes a session with a value that a module holds too, and a tensor that had a graph."""

import os
import sys

import torch
from notebook_settings import CONFIG

import achar

CONFIG["rate"] = 2
loss = torch.ones(3, requires_grad=True).sum()

if not os.path.exists(sys.argv[1]):
    achar.save_session(sys.argv[1], exclude=["os", "sys"])
