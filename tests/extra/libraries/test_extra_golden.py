"""What earlier releases stored of JAX's, Arrow's and the trainers' objects keeps loading."""

import inspect
from pathlib import Path

import flax.serialization
import jax
import pandas as pd
import pytest

import achar
from achar import _rebuild

FIRST = Path(__file__).parents[2] / "golden" / "1"


def test_jax():
    loaded = achar.load(FIRST / "jax.npz")
    array, weak = loaded["array"], loaded["weak"]
    assert isinstance(array, jax.Array) and array.dtype == "bfloat16" and not array.weak_type
    assert array.tolist() == [0, 1, 2] and weak.weak_type and weak == 2
    assert loaded["key"] == jax.random.key(5)


def test_a_registered_class():
    point = achar.load(FIRST / "registered.npz", trust=True)
    assert jax.tree.leaves(point) == [3] and flax.serialization.to_state_dict(point) == {"x": 3}


def test_keras(run_script):
    source = """
        import achar, numpy, sys
        print(achar.load(sys.argv[1], trust=True)(numpy.ones((1, 3))))
        """
    assert run_script(source, FIRST / "keras.npz", env={"KERAS_BACKEND": "jax"}) == "[[3.]]\n"


def test_arrow_strings():
    strings = achar.load(FIRST / "arrow.npz", trust=True)
    assert strings.dtype == "string[pyarrow]"
    assert strings.tolist() == ["né", pd.NA, "", "text"] * 256


@pytest.mark.parametrize("trainer", ["lightning", "transformers"])
def test_a_stopped_trainer_goes_on(resume_golden, trainer):
    resumed, unbroken = resume_golden(f"script_with_{trainer}")
    assert (resumed.stdout.count("step"), unbroken.stdout.count("step")) == (8, 15)
    assert resumed.stdout.splitlines()[-1] == unbroken.stdout.splitlines()[-1]


def test_a_captured_function():
    assert achar.load(FIRST / "sacred.npz", trust=True)(2) == 6


def test_a_checkpoint_that_refers_to_its_process(resume_golden):
    resumed, unbroken = resume_golden("script_with_sacred")
    assert (resumed.stderr.count("- steps -"), unbroken.stderr.count("- steps -")) == (2, 4)
    assert resumed.stdout == unbroken.stdout


def test_the_rebuilding_functions_of_jax_only_ever_gain_optional_parameters():
    for name, *released in map(str.split, (FIRST / "rebuilding.txt").read_text().splitlines()):
        if name.startswith("jax_"):
            signature = inspect.signature(getattr(_rebuild, name))
            assert list(signature.bind(*released).arguments) == released, name
