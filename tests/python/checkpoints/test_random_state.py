import copy
import pickle
import random

import numpy as np
import pytest

import achar


def draws():
    return random.random(), random.gauss(0, 1), np.random.rand(), np.random.randn()


def through_a_file(state, folder):
    achar.save(state, folder / "state.npz")
    return achar.load(folder / "state.npz")


@pytest.mark.parametrize(
    "carry",
    [
        lambda state, _: state,
        lambda state, _: copy.deepcopy(state),
        lambda state, _: pickle.loads(pickle.dumps(state)),
        through_a_file,
    ],
)
def test_restore_repeats_the_draws(carry, tmp_path):
    draws()  # leaves half a pair of normal numbers in each generator
    state = achar.RandomState()
    expected = draws()
    carried = carry(state, tmp_path)
    assert draws() != expected
    carried.restore()
    assert draws() == expected


def test_another_bit_generator_comes_back():
    original = np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.PCG64(3))
    state = achar.RandomState()
    expected = draws()
    np.random.set_bit_generator(original)
    state.restore()
    found = draws()
    np.random.set_bit_generator(original)
    assert found == expected


def test_another_rank_is_refused(monkeypatch):
    state = achar.RandomState()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(achar.LoadError, match="rank 0's, and would make rank 1"):
        state.restore()


def test_a_position_outside_the_generator_is_refused():
    rebuild, (data,) = achar.RandomState().__reduce__()
    data["numpy"]["state"]["pos"] = 1 << 30
    with pytest.raises(achar.LoadError, match="points outside"):
        rebuild(data).restore()
