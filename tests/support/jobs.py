"""Scripts that run on several ranks, as real processes on the loopback interface."""

import textwrap

from scripts import Script

# The script's own process forks the ranks, and prints what each of them ended with.
_LAUNCHER = """
import datetime, hashlib, os, signal, sys, tempfile
import torch, torch.distributed as dist
import probe

def join(size):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
    meeting = "file://" + tempfile.mkdtemp(dir=os.getcwd()) + "/meeting"
    children = []
    for rank in range(size):
        if not (child := os.fork()):
            os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
            os.dup2(os.open(f"stdout-{rank}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
            os.dup2(os.open(f"stderr-{rank}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            timeout = datetime.timedelta(seconds=int(os.environ.get("TIMEOUT", 120)))
            dist.init_process_group("gloo", meeting, timeout, size, rank)
            dist.barrier()
            return rank
        children.append(child)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    for rank, status in enumerate(statuses):
        print(f"rank {rank} ended with {status}", open(f"stdout-{rank}").read(), sep="\\n")
        print(open(f"stderr-{rank}").read(), end="", file=sys.stderr)
    sys.stdout.flush()
    os._exit(int(any(statuses)))

def tick():
    if "achar._save.pending" in sys.modules:
        sys.modules["achar._save.pending"].wait()
    dist.barrier()
    probe.tick()

def digest(*tensors):
    local = (getattr(each, "_local_tensor", each).detach().double() for each in tensors)
    return hashlib.sha1(b"".join(each.numpy().tobytes() for each in local)).hexdigest()[:12]

def leave():
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)
"""
_HEADING = """
import os, signal, sys, torch, torch.distributed as dist
from torch import nn
from job import digest, join, leave, tick
rank = join(int(os.environ.get("RANKS", {size})))
torch.manual_seed(0)
"""


class Job(Script):
    """`tick()` lets every rank's checkpoint land, so a kill there loses only the current step."""

    def __init__(self, folder, source, start, size=3):
        source = f"{_HEADING.format(size=size)}{textwrap.dedent(source)}\nleave()\n"
        super().__init__(folder, source, start, {"job.py": _LAUNCHER})
        self.size = size

    def resumes(self, *courses):
        """Each course lists how many steps each start takes before it is killed."""
        expected, total = self.without_achar(), self.ticks
        warnings = self.stderr.count("\n")
        for at, course in enumerate(courses):
            (folder := self.folder / f"course-{at}").mkdir()
            for steps in course:
                self.kill(steps + 1, folder=folder)
            assert self.finish(folder=folder).splitlines() == expected.splitlines(), course
            assert self.ticks == total - self.size * sum(course)
            assert self.stderr.count("achar: resumed") == bool(course)
            assert self.stderr.count("\n") <= warnings + 1, self.stderr

    def errors(self, **options):
        """The last error of each rank, all of which have to fail."""
        assert self.launch(**options) == 1, self.stdout
        assert self.stdout.count("ended with 1") == self.size, self.stdout + self.stderr
        texts = [(self.folder / f"stderr-{rank}").read_text() for rank in range(self.size)]
        return [text[text.rindex("achar.") :] for text in texts]
