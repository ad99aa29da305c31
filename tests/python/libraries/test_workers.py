"""A task sees the script as it was at submission, but for what its worker's initializer set."""

import textwrap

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


def test_an_initializer_keeps_what_it_sets_and_no_more(run_script):
    definitions = """
        import pathlib, threading, types

        model = named = None
        LOCAL, CACHE, FILLED = threading.local(), {}, np.zeros(1)
        CONFIG = types.SimpleNamespace(size=0, folder=pathlib.Path("a", "b"))

        class Store:
            connection = None
            def __getstate__(self): return {}
            def connect(self): self.connection = "open"

        STORE = Store()

        def build(config):
            layers = []
            layers.append(str(config.folder))
            for layer in [Model()]:
                layer.width = config.size
            return layers

        class Setup:
            def __call__(self, name):
                global model
                model, LOCAL.name, CACHE[name] = build(CONFIG), name, 1
                globals()[name] = "set"
                STORE.connect(), np.copyto(FILLED, 1)

            @classmethod
            def through_a_helper(cls, name):
                cls.fill(CACHE, name)

            @staticmethod
            def fill(table, name):
                table[name] = 2

        def look():
            return model, named, LOCAL.name, CACHE, STORE.connection, FILLED[0], CONFIG.size
    """
    body = """
        for method, pool in ("fork", executor), ("spawn", executor), ("fork", plain_pool):
            context = multiprocessing.get_context(method)
            with pool(context, Setup(), ("named",)) as submit:
                for CONFIG.size in (CONFIG.size + 1, CONFIG.size + 2):
                    expected = ["a/b"], "set", "named", {"named": 1}, "open", 1, CONFIG.size
                    assert (found := submit(look)()) == expected, (method, pool, found)
            with pool(context, Setup.through_a_helper, ("key",)) as submit:
                assert submit(lambda: CACHE)() == {"key": 2}
    """
    run_script(script(body, POOLS + textwrap.dedent(definitions)))


def test_a_task_writes_to_a_global_array_in_shared_memory(run_script):
    body = """
        import mmap

        def store(at):
            shared[at] += 1
            return shared.tolist()

        for pool in executor, plain_pool:
            for memory in multiprocessing.RawArray("d", 3), mmap.mmap(-1, 24):
                shared = np.frombuffer(memory)[1:]
                with pool(multiprocessing.get_context("fork")) as submit:
                    submit(store, 0)(), submit(store, 1)()
                    assert shared.tolist() == [1, 1]
                    # The worker has not mapped this one, and must not use the other instead.
                    shared = np.frombuffer(mmap.mmap(-1, 24))[1:]
                    assert submit(store, 0)() == [1, 0]
    """
    run_script(script(body, POOLS))


def test_a_closure_shares_its_modules_state_with_the_functions_that_it_calls(run_script, tmp_path):
    module = """
        MODEL, SEEN, SCALE, loads = None, [], 1, 0

        def load():
            global MODEL
            MODEL = 10 * SCALE

        def prepare():
            load()

        def total():
            return sum(SEEN)

        def count():
            global loads
            loads += 1
            return loads

        def make():
            def predict(x):
                prepare(), SEEN.append(x)
                return MODEL, total(), count()

            return predict
    """
    (tmp_path / "serving.py").write_text(textwrap.dedent(module))
    body = """
        import serving

        with executor(multiprocessing.get_context("spawn")) as submit:
            for serving.SCALE in 1, 2:
                assert submit(serving.make(), 3)() == (10 * serving.SCALE, 3, serving.SCALE)
    """
    run_script(script(body, POOLS))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_load_in_a_task_does_not_use_the_workers_stale_script(run_script, method):
    definitions = """
        def rate(): return RATE
        def loaded(): return [each() for each in achar.load("rate.npz", trust=True)]
    """
    body = """
        with executor(multiprocessing.get_context(sys.argv[1])) as submit:
            submit(int)()
            RATE = 5
            achar.save([rate, lambda: RATE], "rate.npz")
            assert submit(loaded)() == loaded() == [5, 5]
    """
    run_script(script(body, POOLS + textwrap.dedent(definitions)), method)
