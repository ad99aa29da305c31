"""Fine-tunes a compiled distilgpt2, and saves the whole run part way through an epoch.

It then trains on, and has resume.py do the same from the file in a new process whose compiler
caches are empty. Both must see the same losses.

    pip install . torch transformers
    python examples/distilgpt2/finetune.py
"""

import json
import os
import pydoc_data.topics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import achar

MODEL = "distilbert/distilgpt2"
LENGTH, BATCH, STEPS = 32, 4, 4


def passages():
    """Rows of tokens from Python's own manual."""
    text = pydoc_data.topics.topics["compound"]
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
    return torch.tensor(tokens).unfold(0, LENGTH, LENGTH)


class Run:
    def __init__(self):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_pretrained(MODEL).train().requires_grad_(False)
        # Tuning only the last block keeps this small enough for a laptop.
        tuned = model.transformer.h[-1].requires_grad_()
        self.model = torch.compile(model, dynamic=False)
        self.optimizer = torch.optim.AdamW(tuned.parameters(), lr=1e-3)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda n: 0.9**n)
        self.batches = iter(DataLoader(passages(), BATCH, shuffle=True, drop_last=True))

    def train(self, steps):
        losses = []
        for _ in range(steps):
            batch = next(self.batches)
            loss = self.model(batch, labels=batch, use_cache=False).loss
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.schedule.step()
            losses.append(loss.item())
        return losses


def resume_elsewhere(file):
    with tempfile.TemporaryDirectory() as empty:
        env = os.environ | {"TMPDIR": empty, "TORCHINDUCTOR_CACHE_DIR": empty}
        command = [sys.executable, Path(__file__).with_name("resume.py"), file, str(STEPS)]
        return json.loads(subprocess.check_output(command, env=env))


def main():
    run = Run()
    print("before the save:", run.train(STEPS), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "run.npz")
        # Dropout draws from the global generator, so that is saved too.
        achar.save({"run": run, "random": achar.RandomState()}, file, compile_cache=True)
        unbroken = run.train(STEPS)
        print("unbroken:       ", unbroken, flush=True)
        resumed = resume_elsewhere(file)
        print("resumed:        ", resumed)
    if resumed != unbroken:
        sys.exit("The losses differ.")
    print("The losses are the same.")


if __name__ == "__main__":
    main()
