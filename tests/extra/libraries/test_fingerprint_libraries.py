"""Objects of libraries keep their fingerprints through use and across processes.

Each script lists objects that all differ, with a use for each.
"""

import pytest

CHECK = """
import achar

def listed():
    return [achar.fingerprint(obj) for obj, _ in rows]

rows = objects()
before = listed()
assert not (alike := [at for at, one in enumerate(before) if before.count(one) > 1]), alike
for (obj, use), (twin, _) in zip(rows, objects()):
    use(obj)
    assert not achar.why_different(obj, twin), achar.why_different(obj, twin)
assert listed() == before
print(*before)
"""

NUMBA = """
import numba, numpy as np
from numba.experimental import jitclass

x = np.arange(3.0)

def objects():
    def double(a): return a * 2
    def triple(a): return a * 3
    def fill(a, out): out[0] = a.sum()
    def counter(step, kind=numba.int64):
        @jitclass([("n", kind)])
        class Counter:
            def __init__(self, n): self.n = n
            def next(self): return self.n + step
        return Counter
    inner = numba.njit(double)
    return [
        (numba.njit(double), lambda f: (f(1), f(1.0))),
        (numba.njit(triple), id),
        (numba.njit(fastmath=True)(double), id),
        (numba.njit(lambda a: inner(a)), lambda f: f(1)),
        *((numba.njit(kinds)(double), lambda f: f(1)) for kinds in ("i8(i8)", "f8(i8)")),
        (numba.vectorize(double), lambda f: f(x)),
        (numba.vectorize(triple), id),
        (numba.vectorize(["f8(f8)"])(double), lambda f: f(x)),
        (numba.guvectorize(["f8[:], f8[:]"], "(n)->()")(fill), lambda f: f(x)),
        (numba.guvectorize("(n)->()")(fill), lambda f: f(x, np.zeros(1))),
        *((numba.cfunc("f8(f8)")(f), lambda f: f.ctypes(1.0)) for f in (double, triple)),
        (numba.stencil(lambda a: a[0] + a[1]), id),
        (numba.stencil(lambda a: a[0] - a[1]), id),
        (counter(1), lambda cls: cls(1).next()),
        (counter(2), id),
        (counter(1, numba.float64), id),
        *((counter(1)(n), id) for n in (1, 2)),
        *((numba.typed.List([n]), len) for n in (1, 2)),
    ]
"""

SCIENCE = """
import matplotlib, networkx as nx, numpy as np
from deap import base, creator
from loguru import logger
from scipy import interpolate, spatial, stats

logger.add("run.log")
t, points = np.arange(10.0), np.random.default_rng(0).normal(size=(40, 2))
creator.create("Most", base.Fitness, weights=(1.0,))

def seeded(distribution, seed):
    distribution.random_state = seed
    return distribution

def stale():
    graph = nx.path_graph(3)
    graph.degree = dict(graph.degree)
    return graph

def edited():
    colours = matplotlib.colormaps["gray"]
    colours(0.5)
    colours._lut[:, 3] = 0.5
    return colours

def objects():
    distributions = stats.norm, stats.norm(), stats.norm(1), stats.poisson(1), stats.Normal(mu=1)
    distributions += seeded(stats.norm(), 1), seeded(stats.norm(), 2), stats.Normal(mu=2)
    return [
        *((one, lambda one: (one.cdf(1), one.mean())) for one in distributions),
        *((spatial.KDTree(points, size), lambda tree: tree.query(points)) for size in (2, 3)),
        (spatial.KDTree(points + 1, 2), id),
        (interpolate.LinearNDInterpolator(points, points[:, 0]), lambda f: f(points)),
        *((interpolate.UnivariateSpline(t, t**n), lambda f: f(1)) for n in (1, 2)),
        (nx.path_graph(3), lambda graph: (graph.edges, graph.degree, nx.pagerank(graph))),
        (nx.path_graph(3, nx.MultiDiGraph), lambda graph: (graph.in_edges, graph.succ)),
        (nx.path_graph(4).subgraph([0, 1]), lambda graph: list(graph.edges)),
        (stale(), id),
        *((one, lambda one: one(0.5)) for one in (matplotlib.colormaps["gray"], edited())),
        (matplotlib.colors.Normalize(0, 1), lambda norm: norm(0.5)),
        (lambda: logger.bind(a=1).info("row"), lambda log: log()),
        (lambda: creator.Most((1,)).values, lambda best: best()),
    ]
"""

FLAX = """
import flax.linen as nn, jax, jax.numpy as jnp
from flax import nnx

x, key = jnp.ones((1, 2)), jax.random.key(0)

def objects():
    shared = nn.Dense(2)
    layers = [shared, shared], [shared, nn.Dense(2)], [nn.Dense(3)]
    return [
        *((nn.Sequential(one), lambda net: net.apply(net.init(key, x), x)) for one in layers),
        *((nnx.Linear(2, 2, rngs=nnx.Rngs(n)), nnx.jit(lambda net: net(x))) for n in (0, 1)),
        (jax.jit(lambda a: a * 2), lambda f: f(x)),
        (jax.jit(lambda a: a * 3), lambda f: f(x)),
        (jax.jit(lambda a: a * 3, static_argnums=0), id),
    ]
"""

TRANSFORMERS = """
import json, shutil, tempfile, torch, transformers
from pathlib import Path
from transformers import AutoModelForCausalLM, AutoTokenizer

words = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "hi"]
Path("merges.txt").write_text("#\\nh i\\n")
for name, last in (("a", "you"), ("b", "me")):
    vocabulary = {word: at for at, word in enumerate([*words, last])}
    transformers.BertTokenizer(vocabulary).save_pretrained(name)
    torch.manual_seed(len(last))
    config = transformers.GPT2Config(vocab_size=7, n_embd=2, n_layer=1, n_head=1)
    transformers.GPT2LMHeadModel(config).save_pretrained(name)
    Path("vocab.json").write_text(json.dumps(vocabulary))
    transformers.CTRLTokenizer("vocab.json", "merges.txt", "[UNK]").save_pretrained(f"slow-{name}")

def moved(name):
    return shutil.copytree(name, tempfile.mkdtemp(dir="."), dirs_exist_ok=True)

def encode(tokenizer):
    tokenizer(["hi you", "hi"], truncation=True, max_length=3, split_special_tokens=True)

def reader(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    return lambda: tokenizer.name_or_path

def generate(model):
    model.generate(torch.tensor([[1]]), max_new_tokens=1)

def objects():
    names = "a", "b", "slow-a", "slow-b"
    return [
        *((AutoTokenizer.from_pretrained(moved(name)), encode) for name in names),
        (AutoTokenizer.from_pretrained(moved("a"), split_special_tokens=True), encode),
        (AutoTokenizer.from_pretrained(moved("a"), padding_side="left"), encode),
        *((AutoModelForCausalLM.from_pretrained(moved(name)), generate) for name in "ab"),
        (transformers.pipeline("feature-extraction", moved("a")), lambda pipe: pipe("hi")),
        *((reader(name), id) for name in ("a", "./a")),
        *((torch.distributions.Bernoulli(p), lambda one: one.logits) for p in (0.25, 0.5)),
    ]
"""


@pytest.mark.parametrize(
    "script", [NUMBA, SCIENCE, FLAX, TRANSFORMERS], ids=["numba", "science", "flax", "transformers"]
)
def test_only_real_differences_count(script, run_script):
    first = run_script(script + CHECK, env={"HF_HUB_OFFLINE": "1", "PYTHONHASHSEED": "1"})
    only_listed = CHECK.partition("before = ")[0] + "print(*listed())"
    assert (
        run_script(
            f"\n{script}{only_listed}",
            name="moved.py",
            env={"HF_HUB_OFFLINE": "1", "PYTHONHASHSEED": "2"},
        )
        == first
    )


BAKED = """
import achar, numba

def kernel(): return numba.njit(lambda: FACTOR)

FACTOR, old = 1, kernel()
assert old() == 1 and achar.fingerprint(old) == achar.fingerprint(kernel())
FACTOR = 2
assert old() == 1 and achar.fingerprint(old) != achar.fingerprint(kernel())
old.recompile()
assert old() == 2 and achar.fingerprint(old) == achar.fingerprint(kernel())
"""


def test_a_kernel_compiled_before_a_global_changed_is_not_a_new_one(run_script):
    run_script(BAKED)
