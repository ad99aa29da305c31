"""SIGKILL at random moments of saves, background saves and rotations."""

# Each victim is forked from one warm process, so that its whole life is spent saving.
KILLER = """
    import os, random, signal, sys, time, warnings
    import numpy as np
    import achar

    warnings.simplefilter("error")  # a damaged checkpoint would show as a warning
    warnings.simplefilter("ignore", DeprecationWarning)

    def state(step):
        return {f"w{n}": np.full(100_000, step, np.int64) for n in range(4)}

    def save_for_ever(step, way, pipe):
        store = achar.Checkpoints("run", keep=way % 2 + 1)
        done = lambda step: os.write(pipe, step.to_bytes(8))
        while True:
            step += 1
            if way < 2:
                store.save(state(step), step)
                done(step)
            else:
                future = store.save(state(step), step, background=True)
                future.add_done_callback(lambda future, step=step: future.result() or done(step))

    achar.Checkpoints("run").save(state(0), 0)
    moments, step, littered = random.Random(0), 0, 0
    for kill in range(200):
        reports, pipe = os.pipe()
        if not (victim := os.fork()):
            save_for_ever(step, kill % 4, pipe)
        os.close(pipe)
        with open(reports, "rb") as reports:
            first = reports.read(8)
            time.sleep(moments.uniform(0, 0.02))
            os.kill(victim, signal.SIGKILL)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
            completed = int.from_bytes((first + reports.read())[-8:])
        littered += any(name.endswith(".tmp") for name in os.listdir("run"))
        obj, step = achar.Checkpoints("run").resume()
        assert step >= completed
        assert len(obj) == 4 and all((weights == step).all() for weights in obj.values())

    achar.Checkpoints("run", keep=1).save(None, step + 1)
    assert os.listdir("run") == [f"step-{step + 1:09}.npz"]
    print(littered)
"""


def test_the_newest_completed_checkpoint_is_whole_after_each_of_200_kills(run_script):
    killed_mid_write = int(run_script(KILLER))
    assert killed_mid_write > 0
