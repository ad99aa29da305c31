"""Attributes that pickle loses without a word are saved, and count in a fingerprint."""

import collections
import datetime
import decimal
import fractions
import pathlib
import pickle
import random

import numpy as np
import pytest

import achar.pickle

BASES = {
    collections.Counter: ("abb",),
    datetime.date: (2020, 1, 2),
    datetime.datetime: (2020, 1, 2, 3),
    datetime.time: (3, 4),
    datetime.timedelta: (5,),
    decimal.Decimal: ("1.5",),
    fractions.Fraction: (1, 3),
    pathlib.PosixPath: ("a/b",),
    random.Random: (7,),
}


def subclass(base, **namespace):
    return type("Mine", (base,), namespace)(*BASES[base])


@pytest.mark.parametrize(
    "obj",
    [
        *map(subclass, BASES),
        subclass(decimal.Decimal, __slots__=("unit", "itself")),
        *(type("Mine", (base,), {})(1) for base in (np.float64, np.int8, np.str_)),
        collections.Counter("abb"),
        random.Random(7),
    ],
)
def test_attributes_are_kept_and_count(obj):
    obj.unit, obj.itself = "m", obj
    before = achar.fingerprint(obj)
    copy = achar.pickle.loads(achar.pickle.dumps(obj))
    assert (type(copy), copy.unit) == (type(obj), "m")
    assert copy.itself is copy
    assert copy.__reduce__()[1:] == obj.__reduce__()[1:]
    str(obj)
    assert achar.fingerprint(obj) == achar.fingerprint(copy) == before
    obj.unit = "km"
    assert achar.fingerprint(obj) != before


@pytest.mark.parametrize("base", BASES)
def test_an_object_without_attributes_is_pickled_as_ever(base):
    assert b"achar" not in achar.pickle.dumps(base(*BASES[base]))


def test_a_class_that_says_how_it_is_pickled_is_left_to_it():
    obj = subclass(decimal.Decimal, __reduce__=lambda self: (str, ("plain",)))
    obj.unit = "m"
    assert pickle.loads(achar.pickle.dumps(obj)) == "plain"
