"""Trains on from a saved run, and prints the losses. It needs none of the code that began the run.

python examples/distilgpt2/resume.py FILE STEPS
"""

import sys

import achar

saved = achar.load(sys.argv[1], trust=True)
saved["random"].restore()
print(saved["run"].train(int(sys.argv[2])))
