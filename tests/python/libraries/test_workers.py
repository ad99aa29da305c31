"""A task sees the script as it was at submission, but for what its worker's initializer set."""

import pytest
from worker_sweeps import script

POOLS = """
import concurrent.futures, contextlib, multiprocessing

@contextlib.contextmanager
def executor(context, *start):
    with achar.integrations.futures.ProcessPoolExecutor(1, context, *start) as pool:
        yield lambda *call: pool.submit(*call).result

@contextlib.contextmanager
def plain_pool(context, *start):
    with context.Pool(1, *start) as pool:
        yield lambda task, *arguments: pool.apply_async(achar.wrap(task), arguments).get
"""

INITIALIZER = """
model = counter = None
calls, LOG, OPTIONS = 0, [], {"size": 1}

def start(shared):
    global model, counter, calls
    model, counter, calls = Model(), shared, 0
    LOG.append(len(dict(OPTIONS)) + RATE)
    Model.loaded = "by the worker"

def work(rate):
    global calls, RATE
    calls += 1
    with counter.get_lock():
        counter.value += 1
    before, RATE = RATE, rate
    own = calls, list(LOG), Model.loaded, type(model) is Model
    return own, (before, model.read()[0], model.width, OPTIONS["size"])
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_pools(run_script, method):
    body = """
        context = multiprocessing.get_context(sys.argv[1])
        for seed, pool in enumerate((executor, plain_pool)):
            RATE, Model.loaded, counter = 1, None, context.Value("i", 0)
            with pool(context, start, (counter,)) as submit:
                for step in range(3):
                    found = submit(work, -step)()
                    assert found[0] == (step + 1, [2], "by the worker", True), found
                    assert found[1] == (RATE, -step, Model.width, OPTIONS["size"]), found
                    RATE = Model.width = OPTIONS["size"] = step + 5
                assert counter.value == 3
            OPTIONS["size"] = 1
            with pool(context) as submit:
                sweep(submit, f"{sys.argv[1]} {seed}")

        # Other carriers send the arguments by name, and they are of the same classes.
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            call = read, Model(), Sample(Split.TRAIN, 0)
            assert pool.submit(achar.wrap(read), *call[1:]).result() == locally(*call)
    """
    run_script(script(body, POOLS + INITIALIZER), method)


def test_a_plain_pool_maps_and_survives_a_bad_task(run_script):
    body = """
        import pytest

        def make(width):
            class Local:
                size = width
            return Local

        first, second, shared = make(1), make(2), multiprocessing.Value("i", 7)
        class Unloadable:
            def __reduce__(self): return int, ("not a number",)

        context = multiprocessing.get_context("fork")
        with context.Pool(1, lambda: setattr(sys, "kept", first())) as pool:
            task = achar.wrap(lambda cls: (isinstance(sys.kept, cls), cls.size, RATE, shared.value))
            waiting = pool.map_async(task, [second, first])
            RATE = 2
            assert waiting.get() == [(False, 2, 1, 7), (True, 1, 1, 7)]
            with pytest.raises(achar.SaveError, match="generator"):
                pool.apply(task, ((i for i in ()),))
            with pytest.raises(ValueError, match="not a number"):
                pool.apply(task, (Unloadable(),))
            assert list(pool.imap(task, [first])) == [(True, 1, 2, 7)]
            assert pool.starmap(pow, [(2, 3)]) == [8]
    """
    run_script(script(body, POOLS))
