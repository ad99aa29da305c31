"""Continues a run. It defines no model, no trainer and no schedule: the checkpoint has them.

usage: carry_on.py FOLDER
"""

import sys

import achar

resumed = achar.Checkpoints(sys.argv[1]).resume(trust=True)
if resumed is None:
    sys.exit(f"no checkpoint in {sys.argv[1]}")
trainer, step = resumed
print(f"resumed at step {step}", flush=True)
trainer.run()
