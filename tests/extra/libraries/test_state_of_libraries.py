"""Objects whose libraries' own pickling loses their state, or their class's registration."""

import gymnasium
import numpy as np
import pytest
from scripts import Script
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize
from tokenizers import Tokenizer, models, pre_tokenizers

import achar


@pytest.fixture
def reload(tmp_path):
    def go(obj):
        achar.save(obj, tmp_path / "saved.npz")
        return achar.load(tmp_path / "saved.npz", trust=True)

    return go


@pytest.fixture
def same_elsewhere(run_script):
    """Checks that `report(obj)` is the same for the script's `obj` and for both kinds of copy."""

    def go(source, env=None):
        saving = """
        import achar, pathlib
        achar.save((report, obj), "saved.npz")
        pathlib.Path("saved.pkl").write_bytes(achar.pickle.dumps((report, obj)))
        print(report(obj))
        """
        loading = """
        import achar, pickle
        copies = achar.load("saved.npz", trust=True), pickle.load(open("saved.pkl", "rb"))
        for report, obj in copies:
            print(report(obj))
        """
        expected = run_script(source + saving, env=env)
        assert run_script(loading, env=env) == 2 * expected
        return expected

    return go


def test_pytree_classes_keep_their_leaves_and_paths(same_elsewhere):
    report = same_elsewhere(
        """
        import dataclasses, equinox, flax.struct, jax, jax.tree_util as trees
        from flax import nnx

        class Net(nnx.Module):
            def __init__(self): self.head = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
        class Leaf(nnx.Module, pytree=False): pass
        class Scaled(equinox.Module):
            scale: float
            unit: str = equinox.field(static=True)
        class Step(flax.struct.PyTreeNode):
            count: int
        @trees.register_static
        @dataclasses.dataclass(frozen=True)
        class Mode: name: str
        @trees.register_pytree_node_class
        class Box:
            def __init__(self, item): self.item = item
            def tree_flatten(self): return (self.item,), None
            @classmethod
            def tree_unflatten(cls, _, items): return cls(*items)
        class Keyed(Box): pass
        trees.register_pytree_with_keys(
            Keyed, lambda box: ([(trees.DictKey("k"), box.item)], None),
            Keyed.tree_unflatten, Keyed.tree_flatten,
        )

        obj = Net(), Scaled(2.0, "m"), Step(1), Mode("fast"), Box(4), Keyed(5), Leaf()
        def report(obj):
            doubled = jax.jit(lambda tree: jax.tree.map(lambda x: 2 * x, tree))(obj[:-1])
            leaves = jax.tree.leaves_with_path(doubled)
            return (
                [(trees.keystr(path), leaf.tolist()) for path, leaf in leaves],
                list(nnx.state(obj[0])), type(obj[1])(1.0, "s").unit,
                jax.tree.leaves(obj[-1]) == [obj[-1]], flax.serialization.to_state_dict(obj[2]),
            )
        """
    )
    assert "('[1].scale', 4.0), ('[2].count', 2), ('[4][<flat index 0>]', 8)" in report
    assert """("[5]['k']", 10)""" in report


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_keras_model_trains_on_as_if_it_had_not_been_saved(same_elsewhere, tmp_path, backend):
    same_elsewhere(
        """
        import achar, keras, numpy as np

        @keras.saving.register_keras_serializable("tests")
        class Noise(keras.layers.Layer):
            def __init__(self, **options):
                super().__init__(**options)
                self.seed = keras.random.SeedGenerator(1)
            def call(self, x): return x + keras.random.normal((2,), seed=self.seed)

        x = np.eye(2, dtype="float32")
        shared, inputs = keras.layers.Dense(2, name="shared"), keras.Input((2,))
        model = keras.Model(inputs, Noise()(shared(shared(inputs))))
        optimizer = keras.optimizers.AdamW(0.1, weight_decay=0.5)
        optimizer.exclude_from_weight_decay([shared.kernel])
        model.compile(optimizer, "mse")
        untrained = achar.fingerprint(model)
        model.fit(x, x, verbose=0)
        obj = {"model": model, "layer": shared}
        copy = achar.pickle.loads(achar.pickle.dumps(model))
        assert achar.fingerprint(copy) == achar.fingerprint(model) != untrained

        def report(obj):
            model = obj["model"]
            assert obj["layer"] is model.layers[1]
            twin = keras.Model.from_config(model.get_config())
            losses = model.fit(x, x, epochs=2, shuffle=False, verbose=0).history
            return losses, len(twin.weights), type(twin.layers[2]).__name__
        """,
        env={"KERAS_BACKEND": backend},
    )
    with achar.open(tmp_path / "saved.npz") as archive:
        assert any(name.endswith("model.optimizer.shared_kernel_momentum") for name in archive)
        assert any(name.endswith("layer.kernel") for name in archive)


def test_a_run_of_keras_resumes_with_its_optimizer_and_unseeded_draws(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    script = Script(
        tmp_path,
        """
        import keras
        keras.utils.set_random_seed(0)
        layers = keras.layers.Dense(4), keras.layers.Dropout(0.5), keras.layers.Dense(2)
        model = keras.Sequential([keras.Input((2,)), *layers])
        model.compile("adam", "mse")
        for step in achar.Run("run", every_steps=1, trust=True).loop(range(5)):
            tick()
            x = keras.random.normal((4, 2))
            loss = model.train_on_batch(x, x)
        print(loss)
        """,
    )
    script.kill(3)
    assert script.finish() == script.without_achar()


def test_a_formula_predicts_with_the_scripts_function(same_elsewhere):
    report = same_elsewhere(
        """
        import pandas as pd, statsmodels.formula.api as smf
        POWER = 3
        def raised(x): return x**POWER
        table = pd.DataFrame({"x": [1, 2, 3, 4, 5], "kind": list("ababa")}).eval("y = x**3")
        obj = smf.ols("y ~ raised(x) + center(x) + kind", table).fit()
        def report(obj): return round(obj.predict(pd.DataFrame({"x": [10], "kind": ["b"]}))[0])
        """
    )
    assert report == "1000\n"


class Corridor(gymnasium.Env, gymnasium.utils.EzPickle):
    def __init__(self):
        gymnasium.utils.EzPickle.__init__(self)
        self.place = 0


def test_an_environment_keeps_its_state_or_is_refused(reload, tmp_path):
    corridor, fresh = Corridor(), Corridor()
    corridor.place = 4
    assert reload(corridor).place == 4 and achar.fingerprint(corridor) != achar.fingerprint(fresh)
    assert achar.pickle.loads(achar.pickle.dumps(corridor)).place == 0
    store = achar.Checkpoints(tmp_path / "run")
    store.save(corridor, 1)
    store.restore(fresh)
    assert fresh.place == 4
    corridor.simulator = (step for step in ())
    with pytest.raises(achar.SaveError, match="simulator"):
        reload(corridor)


def test_normalized_environments_step_on(reload):
    envs = VecNormalize(VecMonitor(DummyVecEnv([lambda: gymnasium.make("CartPole-v1")])))
    envs.reset()
    envs.step(np.array([0]))
    loaded = reload(envs)
    for ours, theirs in zip(*(e.step(np.array([1]))[:2] for e in (envs, loaded)), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert achar.pickle.loads(achar.pickle.dumps(envs)).venv is None


def test_a_tokenizer_still_splits_special_tokens(reload):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "[": 1, "stop": 2, "]": 3}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["[stop]"])
    before = achar.fingerprint(tokenizer)
    tokenizer.encode_special_tokens = True
    assert achar.fingerprint(tokenizer) != before
    for copy in reload(tokenizer), achar.pickle.loads(achar.pickle.dumps(tokenizer)):
        assert copy.encode("[stop]").ids == [1, 2, 3]


def test_a_unigram_model_still_samples(reload):
    tokenizer = Tokenizer(models.Unigram([("a", -1.0), ("aa", -2.0)], 0))
    tokenizer.model.alpha, tokenizer.model.nbest_size = 0.25, 2
    loaded = reload(tokenizer).model
    assert (loaded.alpha, loaded.nbest_size) == (0.25, 2)
