"""The example downloads distilgpt2 and compiles it with inductor."""

import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "distilgpt2" / "finetune.py"


def test_the_resumed_run_has_the_same_losses():
    printed = subprocess.check_output([sys.executable, EXAMPLE], text=True).splitlines()
    before, unbroken, resumed = (line.partition(":")[2].strip() for line in printed[:3])
    assert resumed == unbroken != before
