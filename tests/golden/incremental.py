"""Writes an incremental folder of two steps, unless it exists."""

import os
import sys

import numpy as np

import achar


def state(step):
    grid, hidden = np.arange(600, dtype="f4").reshape(20, 30), np.arange(9, dtype="i2")
    frozen = {"grid": grid, "column": grid[:, 1], "left": hidden[:6], "right": hidden[3:]}
    frozen |= {"zeros": np.zeros(3), "more zeros": np.zeros(3), "text": np.array(["a", "bc"])}
    return frozen | {"adapter": np.full(4, step, "i8")}


if __name__ == "__main__" and not os.path.exists(sys.argv[1]):
    store = achar.Checkpoints(sys.argv[1], incremental=True)
    for step in 1, 2:
        store.save(state(step), step)
