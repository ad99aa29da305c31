import pickle

import numpy as np
import pytest
from scipy import sparse

import achar

DENSE = np.array([[0, 1.5, 0, 2], [0, 0, 0, 0], [3, 0, 4, 0]], "f4")
TRUST = ["achar._rebuild.sparse_make"]
FORMATS = ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"]


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", FORMATS)
def test_a_sparse_matrix_comes_back(tmp_path, layout, kind):
    cls = getattr(sparse, f"{layout}_{kind}")
    achar.save({"graph": cls(DENSE)}, tmp_path / "graph.npz")
    assert np.load(tmp_path / "graph.npz")["graph.data"].sum() == DENSE.sum()
    archived = achar.load(tmp_path / "graph.npz", trust=TRUST)["graph"]
    for loaded in archived, pickle.loads(achar.pickle.dumps(cls(DENSE))):
        assert type(loaded) is cls
        np.testing.assert_array_equal(loaded.toarray(), DENSE, strict=True)
        assert achar.fingerprint(loaded) == achar.fingerprint(cls(DENSE))
        assert achar.fingerprint(loaded) != achar.fingerprint(cls(DENSE[::-1]))


@pytest.mark.parametrize(
    "part, values",
    [("indices", [1, 3, 0, 99]), ("indptr", [0, 99, 2, 4]), ("indptr", [0, 99, 0, 0])],
)
def test_indexes_out_of_range_are_refused(tmp_path, part, values):
    matrix = sparse.csr_array(DENSE)
    getattr(matrix, part)[:] = values
    achar.save(matrix, tmp_path / "bad.npz")
    with pytest.raises(achar.LoadError, match="malformed"):
        achar.load(tmp_path / "bad.npz", trust=TRUST)


def test_a_fingerprint_ignores_order_and_use():
    shuffled = sparse.csr_array(([2, 1, 0.5, 4, 3], [3, 1, 1, 2, 0], [0, 3, 3, 5]), dtype="f4")
    assert achar.fingerprint(shuffled) == achar.fingerprint(sparse.csr_array(DENSE))
    assert shuffled.indices.tolist() == [3, 1, 1, 2, 0]


MODELS = """
import numpy as np, achar
from sklearn import ensemble, linear_model, neighbors, pipeline, preprocessing, svm
from sklearn.feature_extraction.text import TfidfVectorizer

x = np.random.default_rng(0).random((60, 3))
y = x.sum(1) > 1.5

def fitted(y):
    steps = preprocessing.StandardScaler(), linear_model.Ridge()
    return {
        "linear": pipeline.make_pipeline(*steps).fit(x, y),
        "forest": ensemble.RandomForestClassifier(2, random_state=0).fit(x, y),
        "boosted": ensemble.HistGradientBoostingClassifier(max_iter=2, random_state=0).fit(x, y),
        "near": neighbors.KNeighborsClassifier().fit(x, y),
        "svm": svm.SVC(random_state=0).fit(x, y),
    }

words = TfidfVectorizer(stop_words="english").fit(["green tea", "black tea"])
"""


def test_scikit_learn_models(run_script, tmp_path):
    show = "\nprint(*map(achar.fingerprint, [*models.values(), words]))"
    first = run_script(f"{MODELS}\nmodels = fitted(y); achar.save(models, 'models.npz'){show}")
    check = """
models, others = achar.load("models.npz", trust=True), fitted(~y)
for name, model in fitted(y).items():
    assert (models[name].predict(x) == model.predict(x)).all()
    model.predict(x[:5])
    assert not achar.why_different(model, models[name]), achar.why_different(model, models[name])
    assert achar.fingerprint(model) != achar.fingerprint(others[name])
"""
    assert run_script(MODELS + check + show) == first
    names = set(np.load(tmp_path / "models.npz"))
    assert {"linear.steps.1.1.coef_", "forest.estimators_.0.tree_.nodes"} <= names
