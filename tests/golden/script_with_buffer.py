"""Resumes a run whose buffer has small arrays inside the pickle, and a long list has a digest.

The run is in `saved`. That in `earlier` is from before there were makers.
"""

import os

import numpy as np

import achar._state.inlining

achar._state.inlining._MOST_NAMED = 1  # Otherwise 2,000 named arrays would come first.

examples = [(np.full(2, at, ">f4"), np.int16(at), np.float64(at)) for at in range(2001)]
buffer = []
options = {"every_steps": 2, "keep": 1, "background": False}
for step in achar.Run(os.environ.get("FOLDER", "saved"), **options).loop(range(4)):
    state = np.arange(6, dtype=np.float32).reshape(2, 3) + step
    buffer.append((state, state[::-1, 1], np.float16(step)))
    for item in buffer:
        item[0][1, 1] += 1
    if step == 3 and "STOP" in os.environ:
        os._exit(0)
print(examples[-1], buffer)
