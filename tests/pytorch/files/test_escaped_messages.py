"""No error, cause, note or warning passes a file's control characters to the terminal."""

import json
import pickle
import sys
import traceback
import types
import zipfile

import numpy as np
import pytest
import torch

import achar
from achar._errors import warn

CONTROLS = "\x1b\x07\r\x9b\u202e\u2066"
NAME = f"größe{CONTROLS}\n重み"


def text(string):
    return pickle.BINUNICODE + len(string.encode()).to_bytes(4, "little") + string.encode()


def naming(module, name):
    with zipfile.ZipFile("a.pt", "w") as file:
        file.writestr("a/data.pkl", b"\x80\4" + text(module) + text(name) + b"\x93.")
    return "a.pt"


def arrays(**contents):
    np.savez("a.npz", **contents)
    return "a.npz"


def saved(obj, **options):
    achar.save(obj, "a.npz", **options)
    return "a.npz"


def index(shard):
    with open("model.safetensors.index.json", "w") as file:
        json.dump({"weight_map": {"w": shard}}, file)
    return file.name


def holding(name, size):
    module = torch.nn.Module()
    module.register_buffer(name, torch.ones(size))
    return module


def restore_another_kind():
    checkpoints = achar.Checkpoints("run")
    checkpoints.save({NAME: torch.ones(1)}, step=1)
    checkpoints.wait()
    checkpoints.restore({NAME: torch.nn.Linear(1, 1)})


def lack_an_external():
    outside = types.SimpleNamespace()
    achar.load(saved([outside], external={NAME: outside}))


ROUTES = {
    "unexpected key": lambda: achar.load_into(holding("w", 1), arrays(**{NAME: np.ones(1)})),
    "other shape": lambda: achar.load_into(holding(NAME, 2), arrays(**{NAME: np.ones(1)})),
    "untrusted": lambda: achar.load(naming(NAME, "Net")),
    "full trust": lambda: achar.load(naming("os", NAME)),
    "no module": lambda: achar.load(naming(NAME, "Net"), trust=True),
    "no attribute": lambda: achar.load(naming("os", NAME), trust=True),
    "placeholder": lambda: achar.load(naming("os", NAME), trust=True, missing="placeholder")(),
    "object array": lambda: achar.open(arrays(**{NAME: np.array([None])}))[NAME],
    "no shard": lambda: achar.open(index(NAME)),
    "unsaveable": lambda: saved(types.SimpleNamespace(**{NAME: sys._getframe()})),
    "restore": restore_another_kind,
    "external": lack_an_external,
}


def check(shown):
    assert not set(shown) & set(CONTROLS), ascii(shown)
    assert "größe" in shown and "重み" in shown


@pytest.mark.parametrize("route", ROUTES)
def test_a_traceback_has_escapes(route, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((achar.Error, OSError)) as caught:
        ROUTES[route]()
    check("".join(traceback.format_exception(caught.value)))
    assert "\n重み" not in str(caught.value)


def test_warnings_notes_and_placeholders_have_escapes():
    with pytest.warns(UserWarning) as caught:
        warn(NAME)
    check(str(caught[0].message))
    error = achar.LoadError()
    error.add_note(NAME)
    check(error.__notes__[0])
    check(repr(achar.Placeholder(NAME, "")))


def test_the_callers_own_error_is_left_alone(tmp_path):
    (tmp_path / "empty").touch()
    try:
        raise ValueError(NAME)
    except ValueError as error:
        with pytest.raises(achar.LoadError):
            achar.load(tmp_path / "empty")
        assert error.args == (NAME,)
