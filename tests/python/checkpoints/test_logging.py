"""A resume brings back the logging that a constructor set up."""

import pytest

TRAINER = """
import logging, logging.handlers, sys

class Trainer:
    def __init__(self):
        logging.basicConfig(filename="all.log", filemode="w", level="INFO", format="%(message)s")
        self.step = 0
        self.file = logging.handlers.RotatingFileHandler("steps.log", maxBytes=12, backupCount=9)
        self.file.setFormatter(logging.Formatter("%(levelname).1s%(message)s"))
        self.file.addFilter(self.is_even)
        logging.getLogger("steps").addHandler(self.file)
        logging.getLogger("steps").setLevel("DEBUG")

    def is_even(self, record):
        return self.step % 2 == 0

    def advance(self):
        self.step += 1
        logging.getLogger("steps").debug("at %d", self.step)
"""
SCRIPT = """
import achar, logging, sys
from trainer import Trainer
{before}
store = achar.Checkpoints("store")
trainer, _ = store.resume(trust=True) or (Trainer(), 0)
{after}
for _ in range(3):
    trainer.advance()
store.save(trainer, trainer.step)
assert trainer.file in logging.getLogger("steps").handlers
"""
CONSOLE = "logging.getLogger('steps').addHandler(logging.StreamHandler(sys.stdout))"


@pytest.mark.parametrize("when", ["before", "after"])
def test_logs_go_on_and_nothing_is_doubled(tmp_path, run_script, write_module, when):
    write_module("trainer.py", TRAINER)
    script = SCRIPT.format(**{"before": "", "after": "", when: CONSOLE})
    lines = [f"at {step}" for step in range(1, 10)]
    assert "".join(run_script(script) for _ in range(3)).splitlines() == lines
    assert (tmp_path / "all.log").read_text().splitlines() == lines
    assert (tmp_path / "steps.log").read_text() == "Dat 8\n"
    assert (tmp_path / "steps.log.3").read_text() == "Dat 2\n"

    (tmp_path / "all.log").unlink()
    run_script("""
        import achar, logging, os
        achar.load("store/step-000000009.npz", trust=True)
        assert not logging.root.handlers and not logging.getLogger("steps").level
        assert not os.path.exists("all.log")
    """)


def test_what_the_script_has_set_up_stays_and_what_is_lost_is_named(run_script):
    script = """
        import achar, logging, logging.handlers, queue, sys, warnings
        log = logging.getLogger("train")
        log.setLevel(sys.argv[1])
        log.addHandler(own := logging.FileHandler("train.log"))
        store = achar.Checkpoints("store")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            resumed = store.resume(trust=True)
        if resumed:
            assert resumed[0] == (log, own) and log.handlers == [own] and log.level == logging.ERROR
            assert "QueueHandler" in str(caught[0].message) and caught[0].filename == __file__
        else:
            log.addHandler(logging.handlers.QueueHandler(queue.Queue()))
            store.save((log, own), 1)
    """
    run_script(script, "INFO")
    run_script(script, "ERROR")
