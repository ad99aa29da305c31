"""What `trust=["pkg.*"]` covers."""

import collections
import io
import pickle
import sys
import types

import numpy as np
import pytest
from sklearn import compose, ensemble, isotonic, linear_model, neighbors, pipeline, preprocessing
from stream_archives import archive_of

import achar
from achar._native.walk import Global, Recipe

SOURCES = {
    "__init__": "from shop.parts import Part",
    "parts": """if True:
        import subprocess
        from subprocess import Popen
        from fractions import Fraction as Ratio
        from shop_next import Other

        def helper(): pass

        class Part:
            tool = Popen
            class Inner: pass
            def method(self): pass
    """,
    **dict.fromkeys(("__main__", "conftest", "setup", "tests", "test_parts"), "raise SystemExit"),
}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "shop" / f"{name}.py").write_text(source)
    (tmp_path / "shop_next.py").write_text("class Other: pass")
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("shop")
    for name in [name for name in sys.modules if name.startswith("shop")]:
        del sys.modules[name]


def saved(obj):
    achar.save(obj, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


class Reduced:
    def __init__(self, *parts):
        self.parts = parts


achar.register(Reduced, lambda reduced: Recipe(*reduced.parts))


def test_a_wildcard_covers_the_classes_of_its_package(shop):
    obj = [shop.Part(), shop.Part.Inner(), Global("shop", "Part")]
    part, inner, alias = achar.load(saved(obj), trust=["shop.*"])
    assert (type(part), type(inner), alias) == (shop.Part, shop.Part.Inner, shop.Part)
    assert type(achar.load(saved(obj[0]), trust=["shop.parts.*"])) is shop.Part


@pytest.mark.parametrize(
    "name",
    [
        *(f"shop.parts {word}" for word in ("helper", "Popen", "Ratio", "Other", "subprocess")),
        *(f"shop.parts {path}" for path in ("subprocess.Popen", "Part.tool", "Part.method")),
        *("shop.parts Part.__base__", "shop parts.Part", "shop_next Other"),
        *(f"shop.{module} Part" for module in list(SOURCES)[2:]),
    ],
)
def test_a_wildcard_covers_nothing_else(shop, name):
    with pytest.raises(achar.UntrustedError):
        achar.load(saved(Global(*name.split())), trust=["shop.*"])


def test_an_unreviewed_package_gets_no_wildcard_and_functions_are_named(shop):
    obj = [shop.Part(), shop.parts.helper]
    with pytest.raises(achar.UntrustedError, match=r"=\['shop.parts.Part', 'shop.parts.helper'\]"):
        achar.load(saved(obj))
    with pytest.raises(achar.UntrustedError, match=r"=\['shop.\*', 'shop.parts.helper'\]"):
        achar.load(saved(obj), trust=["shop.*"])


def test_a_class_that_is_gone_is_missing_rather_than_untrusted(shop):
    obj = [Global("shop.gone", "Part"), Global("shop.parts", "Gone")]
    with pytest.raises(achar.LoadError, match="cannot be imported"):
        achar.load(saved(obj), trust=["shop.*"])
    got = achar.load(saved(obj), trust=["shop.*"], missing="placeholder")
    assert [type(item) for item in got] == [achar.Placeholder] * 2
    moves = {"shop.gone": "shop.parts", "shop.parts.Gone": "shop.parts.Part.Inner"}
    assert achar.load(saved(obj), trust=["shop.*"], rename=moves) == [shop.Part, shop.Part.Inner]


@pytest.mark.parametrize(
    "entry",
    [
        *("os.*", "builtins.*", "collections.abc.*", "__main__.*", "achar.*", "numpy.*"),
        *("numpy.lib.*", "torch.*", "torch.nn.*", "shop.tests.*", "*", ".*", "shop*", "a.*.B"),
    ],
)
def test_wildcards_that_are_refused(entry):
    with pytest.raises(ValueError, match="wildcard"):
        achar.load(saved(1), trust=[entry])


@pytest.fixture(scope="module")
def fitted():
    x = np.random.default_rng(0).normal(size=(30, 3))
    scale = compose.make_column_transformer((preprocessing.StandardScaler(), [0, 1]))
    models = [
        pipeline.make_pipeline(scale, linear_model.SGDClassifier(random_state=0)),
        ensemble.GradientBoostingClassifier(n_estimators=2),
        neighbors.KNeighborsClassifier(algorithm="kd_tree"),
    ]
    return [model.fit(x, x[:, 0] > 0) for model in models], x


@pytest.mark.parametrize("write", [saved, lambda obj: archive_of(pickle.dumps(obj, 2))])
def test_scikit_learn_needs_only_its_wildcard(fitted, write):
    models, x = fitted
    with pytest.raises(achar.UntrustedError, match=r"trust=\['sklearn.\*'\]$"):
        achar.load(write(models))
    for got, model in zip(achar.load(write(models), trust=["sklearn.*"]), models, strict=True):
        assert np.array_equal(got.predict(x), model.predict(x))


def test_a_restore_takes_a_wildcard(fitted, tmp_path):
    models, x = fitted
    store, live = achar.Checkpoints(tmp_path), types.SimpleNamespace(model=None)
    store.save(types.SimpleNamespace(model=models[2]), 1)
    with pytest.raises(achar.UntrustedError, match=r"(?s)model would.*trust=\['sklearn.\*'\]$"):
        store.restore(live)
    store.restore(live, trust=["sklearn.*"])
    assert np.array_equal(live.model.predict(x), models[2].predict(x))


def test_a_session_takes_a_wildcard(shop, tmp_path):
    cell = {"achar": achar, "file": str(tmp_path / "s.npz")}
    exec("from shop import Part\npart = Part()\nachar.save_session(file)", dict(cell))
    for name in ("shop", "shop.parts"):
        del sys.modules[name]
    exec("achar.load_session(file, trust=['shop.*'])", cell)
    assert type(cell["part"]) is cell["Part"] is sys.modules["shop"].Part


MISUSES = {
    "a class that opens a socket": Global("sklearn.callback", "ScoringMonitor"),
    "a class that starts processes": Global("sklearn.ensemble._forest", "Parallel"),
    "a vendored class": Global("sklearn.externals._arff", "ArffDecoder"),
    "a constructor that calls": Reduced(neighbors.BallTree, (np.eye(2), 1, np.ndarray)),
    "a method": Reduced(isotonic.IsotonicRegression, (), {"_build_f": np.ndarray}),
    "a method, by a dict in disguise": Reduced(
        isotonic.IsotonicRegression, (), collections.UserDict(_build_f=np.ndarray)
    ),
    "items": Reduced(isotonic.IsotonicRegression, (), None, iter([1])),
    "a blank array": Reduced(Global("sklearn.neighbors._kd_tree", "newObj"), (np.ndarray,)),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_what_the_review_of_scikit_learn_leaves_out(misuse):
    with pytest.raises(achar.UntrustedError, match="trust=True"):
        achar.load(saved(MISUSES[misuse]), trust=["sklearn.*"])
