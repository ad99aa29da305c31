"""Source for scripts that send workers what other picklers refuse, and check what comes back."""

import textwrap

PRELUDE = """
import dataclasses, functools, os, threading
import numpy as np
import achar


class Diverged(Exception):
    def __init__(self, step, *, loss):
        super().__init__(f"diverged at {step}")
        self.loss = loss


@dataclasses.dataclass
class Report:
    pid: int
    describe: object


def check_tasks(call):
    '''`call(function, *arguments)` runs a function in a worker and returns its result.'''
    import sacred, torch

    def uses_cudnn(x):
        torch.backends.cudnn.benchmark = True
        return x + 1, torch.backends.cudnn.benchmark

    assert tuple(call(uses_cudnn, 1)) == (2, True)
    assert not torch.backends.cudnn.benchmark

    class Net(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).relu() + 1

    model, x = torch.compile(Net(3, 2), backend="eager"), torch.randn(4, 3)
    expected = model(x)
    assert torch.equal(call(lambda model, x: model(x).detach(), model, x), expected)
    assert torch.equal(call(model, x), expected)

    global GAIN
    scaled = torch.compile(lambda x: x * GAIN, backend="eager")
    for GAIN in (2, 3):
        assert torch.equal(call(scaled, x), x * GAIN)

    def zeroed(model):
        torch.nn.init.zeros_(model.weight), torch.nn.init.zeros_(model.bias)
        return model

    back = call(zeroed, model)
    assert type(back._orig_mod) is Net and torch.equal(back(x), torch.ones(4, 2))
    assert torch.equal(call(lambda: x.bfloat16()), x.bfloat16())

    experiment = sacred.Experiment("sweep", save_git_info=False)

    @experiment.config
    def defaults():
        rate = 2
        steps = rate * 4

    @experiment.main
    def train(steps, offset):
        return steps + offset

    experiment.add_config(offset=100)

    def run(experiment, rate):
        sacred.SETTINGS.HOST_INFO.INCLUDE_CPU_INFO = False
        sacred.SETTINGS.HOST_INFO.INCLUDE_GPU_INFO = False
        sacred.SETTINGS.CAPTURE_MODE = "no"
        return experiment.run(config_updates={"rate": rate}).result

    assert call(run, experiment, 3) == 112

    def report():
        return Report(os.getpid(), lambda: torch.backends.cudnn.benchmark)

    back = call(report)
    assert type(back) is Report and back.pid != os.getpid() and back.describe() is False

    def fail():
        error = Diverged(7, loss=torch.tensor(2.5))
        error.lock = threading.Lock()
        raise error

    try:
        call(fail)
    except Diverged as error:
        assert "diverged at 7" in str(error) and error.loss == 2.5
    else:
        raise AssertionError("the exception did not come back")


def refuses_cudnn(call):
    import torch

    try:
        call(lambda: torch.backends.cudnn.benchmark)
    except Exception:
        return True
    return False
"""


def script(body):
    """A script that runs `body` only in the process that was started first."""
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return f"{PRELUDE}\n\nif __name__ == '__main__':\n{body}"
