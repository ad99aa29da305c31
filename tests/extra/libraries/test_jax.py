import collections
import json
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import achar

Moments = collections.namedtuple("Moments", "mean count")


def tree(seed=0):
    with jax.enable_x64(True):
        wide = jnp.array([2**40, 1])
    return {
        "layers": [{"w": jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3)}],
        "weak": jnp.asarray(2.0),
        "wide": wide,
        "key": jax.random.key(seed),
        "keys": jax.random.split(jax.random.key(1, impl="rbg")),
        "moments": Moments(jnp.ones(3), jnp.int32(4)),
    }


def plain(leaf):
    is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return jax.typeof(leaf), np.asarray(jax.random.key_data(leaf) if is_key else leaf).tolist()


@pytest.mark.parametrize("way", ["archive", "pickle"])
def test_a_pytree_comes_back(tmp_path, way):
    if way == "archive":
        achar.save(tree(), tmp_path / "tree.npz")
        loaded = achar.load(tmp_path / "tree.npz", trust=[f"{__name__}.Moments"])
    else:
        loaded = pickle.loads(achar.pickle.dumps(tree()))
    assert jax.tree.structure(loaded) == jax.tree.structure(tree())
    assert list(map(plain, jax.tree.leaves(loaded))) == list(map(plain, jax.tree.leaves(tree())))
    assert jax.random.normal(loaded["key"]) == jax.random.normal(tree()["key"])
    assert achar.fingerprint(loaded) == achar.fingerprint(tree())


def test_leaves_are_named_members(tmp_path):
    state = tree()
    state["tied"] = state["layers"][0]["w"]
    achar.save(state, tmp_path / "tree.npz")
    with achar.open(tmp_path / "tree.npz") as archive:
        assert {"layers.0.w", "tied", "weak", "wide", "key", "keys"} < set(archive)
        assert archive["layers.0.w"].dtype == jnp.bfloat16
        assert archive["key"].tolist() == [0, 0]


@pytest.fixture
def saved(tmp_path):
    achar.save({**tree(), "pair": [jnp.ones(2), jnp.zeros(2)], "step": 3}, tmp_path / "a.npz")
    return tmp_path / "a.npz"


def test_value_reads_leaves_as_numpy_arrays(saved):
    with achar.open(saved) as archive:
        whole, weights = archive.value(), archive.value("layers.0.w")
    assert type(weights) is np.ndarray and weights.dtype == jnp.bfloat16
    assert whole["layers"][0]["w"].tolist() == weights.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (whole["weak"], whole["wide"].tolist(), whole["key"].tolist()) == (2, [2**40, 1], [0, 0])


def test_the_command_lists_leaves_as_tensors(saved, command):
    rows = json.loads(command("ls", "--json", saved).stdout)
    assert [row["name"] for row in rows] == list(achar.open(saved))
    assert json.loads(command("info", "--json", saved).stdout)["values"] == {"step": 3}


def test_convert_drops_and_casts_leaves(saved, command):
    dropped = ["--exclude=moments.*", "--exclude=weak", "--exclude=keys"]
    achar.save({**tree(), "moments": {"mean": jnp.ones(3)}}, saved)
    assert command("convert", saved, saved, *dropped, "--dtype=float16").returncode == 0
    back = achar.load(saved)
    assert list(back) == ["layers", "wide", "key", "moments"] and back["moments"] == {}
    assert isinstance(back["layers"][0]["w"], jax.Array)
    assert back["layers"][0]["w"].dtype == jnp.float16
    assert (plain(back["key"]), plain(back["wide"])) == (
        plain(tree()["key"]),
        plain(tree()["wide"]),
    )


def test_buffers_travel_out_of_band():
    buffers = []
    stream = achar.pickle.dumps(jnp.ones(10_000), buffer_callback=buffers.append)
    assert len(stream) < 1000 and b"achar" not in stream
    assert pickle.loads(stream, buffers=buffers).sum() == 10_000


def test_fingerprints_follow_content():
    assert achar.fingerprint(jnp.ones(3) * 2) == achar.fingerprint(jnp.ones(3) + 1)
    others = [jnp.ones(3), jnp.ones(3, jnp.bfloat16), np.ones(3, "f4"), tree(0), tree(1)]
    assert len(set(map(achar.fingerprint, others))) == len(others)


def test_a_jitted_function_is_saved_without_its_folder(tmp_path):
    achar.save(jax.jit(lambda x: x * 2), tmp_path / "double.npz")
    assert str(Path(__file__).parent).encode() not in (tmp_path / "double.npz").read_bytes()
    assert achar.load(tmp_path / "double.npz", trust=True)(3) == 6
