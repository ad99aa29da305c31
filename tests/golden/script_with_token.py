"""Resumes the run in `saved`, whose loop makes a string from a credential in the environment."""

import os

import achar

os.environ["GOLDEN_TOKEN"] = "stopped-0123456789" if "STOP" in os.environ else "renewed-0123456789"
for step in achar.Run("saved", every_steps=2, keep=1, background=False).loop(range(4)):
    if step == 0:
        header = f"Bearer {os.environ['GOLDEN_TOKEN']}"
    if step == 3 and "STOP" in os.environ:
        os._exit(0)
print(header)
