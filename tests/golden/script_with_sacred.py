"""An experiment whose checkpoint refers to its process and to a file. STOP=1 ends it early."""

import argparse
import logging
import multiprocessing
import os

import numpy as np
import sacred
from accelerate import PartialState

import achar

experiment = sacred.Experiment("golden", save_git_info=False)
experiment.add_config(seed=1, steps=4)


@experiment.capture
def draw(_seed):
    return _seed % 1000


def begin(run, config):
    np.arange(10, dtype="u2").tofile("tokens.bin")
    logging.getLogger("steps").addHandler(handler := logging.FileHandler("steps.txt", "w"))
    logging.getLogger("steps").setLevel("INFO")
    args = argparse.Namespace(total=0)
    return {
        "bound": [run, config, handler, PartialState(cpu=True)],
        "args": [args, vars(args)],
        "tokens": np.memmap("tokens.bin", "u2", "r")[2:],
        "step": multiprocessing.Value("i", 0),
    }


@experiment.main
def main(_run, _config):
    store = achar.Checkpoints("checkpoints")
    state, _ = store.resume(trust=True) or (begin(_run, _config), 0)
    assert state["bound"][0] is _run and state["bound"][1] is _config
    step, (args, options) = state["step"], state["args"]
    while step.value < (2 if os.environ.get("STOP") else _config["steps"]):
        step.value += 1
        args.total += draw() * int(state["tokens"][step.value])
        logging.getLogger("steps").info("%d %d", step.value, options["total"])
    store.save(state, step.value)


experiment.run()
with open("steps.txt") as log:
    print(log.read())
