"""Resumes a checkpoint whose hooks hold a function's objects, or saves one. Do not edit it."""

import achar


class Trainer:
    def __init__(self):
        self.seen = [0]

    def note(self, value):
        self.seen.append(value)

    def fit(self):
        hooks = [self.note, lambda value: None, lambda value: None]
        store = achar.Checkpoints("saved")
        hooks, done = store.resume(trust=True) or (hooks, 0)
        for step in range(done + 1, 6):
            for hook in hooks:
                hook(step)
            if step == 3:
                store.save(hooks, step)
        print(done)
        print(self.seen)


Trainer().fit()
