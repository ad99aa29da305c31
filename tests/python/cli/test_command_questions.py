"""What did this fine-tune change, and where did this run diverge?"""

import json

import ml_dtypes
import numpy as np
import pytest

import achar

ONE = np.ones(2)
KINDS = "removed", "added", "reshaped", "changed"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def diff(command):
    def compare(a, b, *options):
        achar.save(a, "a.npz")
        achar.save(b, "b.npz")
        done = command("diff", "--json", "a.npz", "b.npz", *options)
        found = json.loads(done.stdout)
        assert done.returncode == (not found["same"])
        return found

    return compare


def names(found):
    kinds = (*KINDS, "values")
    return {kind: [item["name"] for item in found[kind]] for kind in kinds if found[kind]}


def fresh(*keys, value=1):
    return {key: np.full(2, float(value)) for key in keys}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["verfy"], "did you mean verify?"),
        (["list"], "did you mean ls?"),
        (["--verison"], "did you mean --version?"),
        (["frob"], "see `achar --help`"),
        (["ls", "--selcet=x"], "no option --selcet; did you mean --select?"),
        (["ls", "a.npz", "-json"], "no option -json; did you mean --json?"),
        (["ls", "-x", "a.npz"], "no option -x; see"),
        (["ls", "--" + "x" * 99], "see `achar ls --help`"),
        (["diff", "--strip_prefix", "x"], "did you mean --strip-prefix?"),
        (["diff", "--prefix", "x"], "did you mean --strip-prefix?"),
        (["verify", "--finite=yes"], "--finite takes no value"),
        (["--print", "fish"], "man, bash or zsh"),
        (["ls", "a.npz", "--select", "model"], "'model.*' matches its tensors"),
        (["ls", "a.npz", "--select", "head.*"], "try '*head.*'"),
        (["ls", "a.npz", "--select", "epoch"], "only a plain value's\n"),
        (["diff", "a.npz", "a.npz", "--select", "*", "--select", "x"], "matches 'x'"),
        (["diff", "a.npz", "a.npz", "--strip-prefix", "model."], "would collide"),
    ],
)
def test_a_mistake_gets_advice(command, arguments, words):
    achar.save({"model": fresh("head.w", "t"), "t": ONE, "epoch": 1}, "a.npz")
    done = command(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_ls_totals_what_it_selects(command):
    tied = np.ones(100, "f4")
    achar.save({"first": tied, "m": {"a": tied, "b": tied}, "x/y": ONE, "z": ONE * 2}, "a.npz")
    done = command("ls", "a.npz", "--select", "m.*", "--select", "x/y")
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["m.a", "m.b", "x%2Fy"]
    assert done.stderr == "achar: selected 3 of 5 tensors: 102 elements, 416 B\n"
    (row,) = json.loads(command("ls", "a.npz", "--select", "m.b", "--json").stdout)
    assert (row["name"], row["tied_to"]) == ("m.b", "first")


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("body", ["body", "model"])
@pytest.mark.parametrize("pattern", ["model.*", "model.{}.*", "{}.*"])
def test_a_checkpoint_compares_with_a_published_model(diff, pattern, body, swapped):
    weights = fresh(f"{body}.same", f"{body}.moved", f"{body}.old", "head", "step")
    checkpoint = {"model": weights, "optimizer": fresh("m"), "step": ONE * 7, "epoch": 3}
    published = fresh(f"{body}.same", f"{body}.new", "step") | {"epoch": 4}
    published |= fresh(f"{body}.moved", "head", value=2)
    files = [checkpoint, published][:: -1 if swapped else 1]
    found = diff(*files, "--select", pattern.format(body), "--strip-prefix", "model")
    is_whole = pattern.format(body) == "model.*"
    assert names(found) == {
        "added" if swapped else "removed": [f"{body}.old"],
        "removed" if swapped else "added": [f"{body}.new"],
        "changed": [f"{body}.moved", *["head"] * is_whole],
    }
    assert found["unchanged"] == 1 + is_whole


def test_two_checkpoints_both_lose_the_prefix(diff, command):
    a, b = ({"model": {"w": ONE * i, "rate": i}, "epoch": i} for i in (1, 2))
    found = diff(a, b, "--select", "model.*", "--strip-prefix", "model.")
    assert names(found) == {"changed": ["w"], "values": ["rate"]}
    done = command("diff", "a.npz", "b.npz", "--strip-prefix", "net.")
    assert done.stderr == "achar: no name starts with 'net.'\n"


def test_a_weight_is_shown_once(diff, command):
    def tied(value, keys="xyz"):
        return dict.fromkeys(keys, ONE * value)

    def groups(found):
        return [[item["name"], *item["aliases"]] for kind in KINDS for item in found[kind]]

    assert diff(tied(1), tied(1))["unchanged"] == 3
    assert groups(diff(tied(1), fresh(*"xyz", value=2))) == [["x", "y", "z"]]
    assert groups(diff(fresh(*"xyz"), fresh(*"xyz", value=2))) == [["x"], ["y"], ["z"]]
    assert groups(diff(tied(1), tied(2, "xy") | tied(3, "z"))) == [["x", "y"], ["z"]]
    assert groups(diff(tied(1), tied(1, "xy") | tied(3, "z"))) == [["z"]]
    assert groups(diff(tied(1), tied(1, "uv"))) == [["x", "y", "z"], ["u", "v"]]
    assert groups(diff(tied(1), tied(2, "y"), "--select", "z")) == [["z"]]

    found = diff(tied(1, "xy"), tied(1, "yz"))
    assert (found["same"], found["unchanged"]) == (True, 1)
    assert found["spare_names"] == [{"name": "x", "only_in": "a"}, {"name": "z", "only_in": "b"}]
    diff(tied(1), tied(2, "y"))
    assert command("diff", "a.npz", "b.npz").stdout.splitlines() == [
        "changed  y: 2 of 2 elements; largest difference 1; relative norm 1; also named x, z",
        "1 changed, 0 tensors the same; 2 tied names only in A",
    ]


def test_equal_tensors_of_an_incremental_step_are_not_one_weight(command):
    big = np.zeros(100_000)
    store = achar.Checkpoints("run", incremental=True)
    store.save({"x": big, "y": big.copy()}, 1)
    store.save({"x": big}, 2)
    found = json.loads(command("diff", "--json", store.path(1), store.path(2)).stdout)
    assert names(found) == {"removed": ["y"]}


def test_diff_says_when_a_nan_is_new(diff, command):
    nan, inf = np.nan, np.inf
    a = {"w": np.array([nan, 1, inf, 1, 1]), "healed": np.array([nan]), "c": np.ones(1, "c8")}
    b = {"w": np.array([nan, nan, nan, -inf, 1]), "healed": ONE[:1], "c": a["c"] * complex(1, nan)}
    found = diff(a, b)["changed"]
    assert [(item["new_nan"], item["new_inf"]) for item in found] == [(2, 1), (0, 0), (1, 0)]
    assert {item["relative_norm"] for item in found} == {"inf"}
    text = command("diff", "a.npz", "b.npz").stdout
    assert "w: 3 of 5 elements; 2 new NaNs; 1 new infinite value;" in text


def test_the_relative_norm_is_numpys(diff):
    random = np.random.default_rng(0)
    a, b = {}, {}
    for dtype in "f2", ">f4", "f8", "c8", "i2", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2:
        x, y = random.normal(0, 100, (2, 3000)) * (1 + 2j if dtype == "c8" else 1)
        a[str(dtype)], b[str(dtype)] = x.astype(dtype), (x + y * random.random()).astype(dtype)
    a["late"] = random.random(1_500_000, "f4")
    b["late"] = np.append(a["late"][:-1], np.float32(9))
    expected = [
        np.linalg.norm(b[key].astype("c16") - a[key].astype("c16"))
        / np.linalg.norm(a[key].astype("c16"))
        for key in a
    ]
    found = diff(a, b, "--sort")["changed"]
    assert [item["relative_norm"] for item in found] == pytest.approx(
        sorted(expected, reverse=True), rel=1e-9
    )


def test_the_relative_norm_at_the_extremes(diff):
    pairs = {
        "text": (["a"], ["b"], None),
        "retyped": (np.zeros(1, "f4"), [0.0], 0),
        "masked": ([-np.inf, np.nan, 4], [-np.inf, np.nan, 5], 0.25),
        "tiny": ([2.0**-1070] * 2, [2.0**-1069] * 2, 1),
        "huge": ([1.5e308] * 2, [-1.5e308] * 2, 2),
        "zero": ([0.0], [1.0], "inf"),
    }
    a, b = ({name: np.array(pair[side]) for name, pair in pairs.items()} for side in (0, 1))
    found = [(item["name"], item["relative_norm"]) for item in diff(a, b, "--sort")["changed"]]
    assert found == [(name, pair[2]) for name, pair in pairs.items()][::-1]


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda x: np.array(["a", x], object), "v"),
        (lambda x: np.array(x, object), "v"),
        (lambda x: np.array([None, {"k": x}]), "v.1.k"),
        (lambda x: np.full((x, 2 // x), None), "v"),
        (lambda x: np.full((x, 2 // x), {}), "v"),
        (lambda x: np.array([(x, 0)], "O,f4"), "v"),
        (lambda x: np.array([(x, 0)], "O,f4").view(np.recarray), "v"),
        (lambda x: np.ma.array([x, None], mask=[0, 1]), "v"),
    ],
)
def test_diff_compares_object_arrays(diff, make, name):
    assert diff({"v": make(1)}, {"v": make(1), "other": 0})["same"]
    assert names(diff({"v": make(1)}, {"v": make(2)})) == {"values": [name]}


def test_diff_compares_the_objects_in_a_table(diff):
    import pandas as pd

    a, b = (pd.DataFrame({"n": [1.0, 2.0], "o": ["x", item]}) for item in (1, 2))
    assert diff({"v": a}, {"v": a.copy(), "other": 0})["same"]
    (value,) = diff({"v": a}, {"v": b})["values"]
    assert (value["a"], value["b"]) == (["x", 1], ["x", 2])


def test_finite_counts_in_every_type(command):
    small = "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"
    dtypes = ["f2", "f4", ">f8", "g", "c8", ">c16", "G", ml_dtypes.bfloat16]
    dtypes += [getattr(ml_dtypes, f"float8_{name}") for name in small]
    values = np.ones(5000)
    values[[0, 2500, -1]], values[[1, -2]] = np.nan, (np.inf, -np.inf)
    arrays = {f"t{i}": values.astype(dtype) for i, dtype in enumerate(dtypes)}
    others = {"large": np.full(2, np.finfo("g").max), "record": np.zeros(1, "f4,f4")}
    achar.save(arrays | others | {"tied": arrays["t0"]}, "a.npz")
    found = json.loads(command("verify", "--finite", "--json", "a.npz").stdout)
    assert [(item["name"], item["nan"], item["inf"]) for item in found["not_finite"]] == [
        (name, np.isnan(array).sum(), np.isinf(array).sum()) for name, array in arrays.items()
    ]
    assert [item["name"] for item in found["unscanned"]] == ["record"]
    text = command("verify", "--finite", "a.npz").stdout
    assert text.startswith("not finite: t0: 3 NaN and 2 infinite of 5,000 elements\n")
    assert "not scanned: record: its type is void64\n" in text
    np.save("b.npy", ONE)
    assert command("verify", "--finite", "b.npy").stdout.endswith("; every tensor is finite\n")


def test_finite_finds_the_first_bad_step(command):
    store = achar.Checkpoints("run", keep=None)
    for step, moment in enumerate([1, 2, np.inf, np.inf], 1):
        state = {"mask": ONE * -np.inf, "optimizer": {"exp_avg_sq": ONE * moment}}
        store.save(state | {"w": ONE * (np.nan if step == 4 else 1)}, step)
    found = json.loads(command("verify", "--finite", "--json", "run").stdout)
    assert found["first_not_finite"] == [{"folder": "run", "step": 3, "last_finite_step": 2}]
    assert [len(file["not_finite"]) for file in found["files"]] == [0, 0, 1, 2]
    assert [file["allowed"][0]["name"] for file in found["files"]] == ["mask"] * 4
    done = command("verify", "--finite", "run")
    assert (done.returncode, done.stdout.count("mask:")) == (1, 1)
    assert "run: step 3 is the first that is not finite, after step 2\n" in done.stdout
