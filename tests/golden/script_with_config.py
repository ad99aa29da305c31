"""Writes a `Run`'s checkpoint that records its model's weights and configuration."""

import shutil
import sys
import tempfile
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import achar


def train(folder):
    torch.manual_seed(0)
    sizes = {"vocab_size": 4, "n_positions": 2, "n_embd": 2, "n_layer": 1, "n_head": 1}
    model = GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes))
    run = achar.Run(folder)
    for _ in run.loop(range(1)):
        model.transformer.wte.weight.data.fill_(1)
    return run.checkpoints.path(1)


if not Path(sys.argv[1]).exists():
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(train(scratch), sys.argv[1])
