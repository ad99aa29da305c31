"""The templates and makers with which a `Run` stores and hashes small arrays."""

import pickle

import numpy as np
import pytest

from achar import CorruptError
from achar._libraries.numpy import inlined
from achar._state import digests


def test_templates_do_not_change_a_digest(monkeypatch):
    grid = np.arange(6, dtype=">f4").reshape(2, 3)
    arrays = [grid, grid, grid.T, grid[1], np.array(1), np.zeros(0), np.ones(9000), np.array(["a"])]
    scalars = [np.dtype(code).type(1) for code in "?bBhHiIlLqQefdFD"]
    value = [*arrays, pickle.loads(pickle.dumps(grid)), *scalars, *scalars]
    quick = digests.digest_of(value)
    general = {np.ndarray: inlined.DIGESTERS[np.ndarray][1:]}
    monkeypatch.setattr("achar._libraries.numpy.state.DIGESTERS", general)
    assert digests.digest_of(value) == quick


F8 = np.dtype("f8")


@pytest.mark.parametrize(
    ("maker", "form", "arguments"),
    [
        (inlined.array_maker, (np.dtype("O"), (1,), (8,)), (bytes(8),)),
        (inlined.array_maker, (F8, (2,), (8,)), (bytes(8),)),
        (inlined.array_maker, (F8, (2,), (0,)), (bytes(8),)),
        (inlined.array_maker, (F8, (2,), (-8,)), (bytes(8),)),
        (inlined.array_maker, (F8, (1 << 40,), (8,)), (b"",)),
        (inlined.view_maker, (F8, (2,), (8,)), (np.zeros(2), 8)),
        (inlined.view_maker, (F8, (2,), (-8,)), (np.zeros(2), 0)),
        (inlined.view_maker, (F8, (5,), (1 << 62,)), (np.zeros(2), 0)),
        (inlined.view_maker, (F8, (1,), (8,)), (np.array([None]), 0)),
    ],
)
def test_a_maker_refuses_what_does_not_fit(maker, form, arguments):
    with pytest.raises(CorruptError, match="does not fit"):
        maker(*form, False)(*arguments)


@pytest.mark.parametrize("folder", ["saved", "earlier"])
def test_a_stored_buffer_is_resumed(resume_golden, monkeypatch, folder):
    monkeypatch.setenv("FOLDER", folder)
    resumed, unbroken = resume_golden("script_with_buffer")
    assert "at step 2" in resumed.stderr and resumed.stdout == unbroken.stdout
