"""New files name no private module of achar but `achar._rebuild`, so that the rest can move."""

import io
import re
from pathlib import Path

import pytest

import achar
from achar._native.walk import Global

FIRST = Path(__file__).parents[2] / "golden" / "1"


def private_modules_in(obj):
    file = io.BytesIO()
    achar.save(obj, file)
    stored = file.getvalue() + achar.pickle.dumps(obj)
    return set(re.findall(rb"achar\._[a-z][a-z_]*(?:\.[a-z_]+\.)?", stored))


@pytest.mark.parametrize(
    "name", ["arrays.npz", "cached.npz", "data.npz", "public.npz", "tables.npz"]
)
def test_what_an_earlier_release_stored(name):
    assert private_modules_in(achar.load(FIRST / name, trust=True)) == {b"achar._rebuild"}


def test_a_cached_function(tmp_path):
    cached = achar.cache(tmp_path)(lambda x: x + 1)
    assert private_modules_in(cached) == {b"achar._rebuild"}


def test_every_public_name():
    held = [getattr(achar, name) for name in achar.__all__ if name != "load_into"]  # Needs torch.
    held += [getattr(achar.pickle, name) for name in achar.pickle.__all__]
    assert private_modules_in(held) == set()


def test_a_former_name_is_trusted_as_the_file_spells_it():
    stream = io.BytesIO()
    achar.save(Global("achar._save", "save"), stream)
    stream.seek(0)
    assert achar.load(stream, trust=["achar._save.save"]) is achar.save
