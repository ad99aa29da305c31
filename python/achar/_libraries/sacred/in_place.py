"""Leaves a live `_config` alone, since it is the new run's."""

from achar._state.in_place.matching import Matching
from achar._state.in_place.pairs import Pair
from achar._state.in_place.terms import maker_of


def match(matching: Matching, pair: Pair) -> bool:
    if is_config := maker_of(pair.saved) == "sacred_config":
        matching.bind(pair)
    return is_config


def match_indirectly(matching: Matching, pair: Pair) -> bool:
    return False
