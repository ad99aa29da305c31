"""Scripts that use a trainer's own loop and checkpoints."""

import signal
import textwrap

from scripts import Script

# `fork_ranks` makes this process the first of a job on the loopback interface. Only it ticks.
_TOOLS = """
import atexit, hashlib, os, random, socket, sys
import numpy, torch

def digest(model):
    tensors = (each.detach().float().numpy().tobytes() for each in model.state_dict().values())
    return hashlib.sha1(b"".join(tensors)).hexdigest()

def noise():
    return torch.rand(()).item() + random.random() + numpy.random.rand()

def fork_ranks(count):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    rank = next((rank for rank in range(1, count) if not os.fork()), 0)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)))
    os.environ.update(dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count)))
    if rank:
        os.environ["KILL_AT"] = "0"
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
"""
# Tearing the libraries down takes longer than training does.
_EXIT = "\nimport os, sys\nsys.stdout.flush()\nos._exit(0)\n"


class TrainerScript(Script):
    """`template` has a line `# changes`, which is replaced by `changes`."""

    def __init__(self, folder, start, template, changes=""):
        source = template.replace("# changes", textwrap.dedent(changes)) + _EXIT
        super().__init__(folder, source, start, {"tools.py": _TOOLS})

    def check(self, every):
        """Kills each start at this tick. The one that ends must end as it does without achar."""
        expected, total = self.without_achar(), self.ticks
        for _ in range(total):
            if (status := self.launch(kill_at=every)) != -signal.SIGKILL:
                break
        assert status == 0, self.stderr
        assert self.stdout == expected
        assert self.ticks < total
        return expected
