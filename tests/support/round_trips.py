"""Fixtures for round trips within one process."""

import io
import pickle

import pytest

import achar


def archive_of(obj, **options):
    file = io.BytesIO()
    achar.save(obj, file, **options)
    file.seek(0)
    return file


@pytest.fixture
def saved():
    """Saves to a file in memory, which is ready to be read."""
    return archive_of


@pytest.fixture
def names():
    """The names under which an object's tensors are saved."""

    def list_names(obj, **options):
        with achar.open(archive_of(obj, **options)) as archive:
            return set(archive)

    return list_names


@pytest.fixture(params=["archive", "pickle"])
def restore(request):
    """Saves and loads an object; both ways."""
    if request.param == "archive":
        return lambda obj: achar.load(archive_of(obj), trust=True)
    return lambda obj: pickle.loads(achar.pickle.dumps(obj))
