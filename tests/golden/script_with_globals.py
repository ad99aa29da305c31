"""Resumes a checkpoint whose code reaches the script's state, or saves one. Do not edit it."""

import numpy as np

import achar

rng = np.random.default_rng(0)
weights, history = np.zeros(4), []


class Trainer:
    steps = 0

    def __init__(self):
        self.half, self.note = weights[:2], lambda value: history.append(value)

    def step(self):
        Trainer.steps += 1
        self.half += rng.integers(10)
        self.note(float(weights.sum()))


store = achar.Checkpoints("saved")
trainer, done = store.resume(trust=True) or (Trainer(), 0)
for step in range(done + 1, 6):
    trainer.step()
    if step == 3:
        store.save(trainer, step)
print(done)
print(history, Trainer.steps)
