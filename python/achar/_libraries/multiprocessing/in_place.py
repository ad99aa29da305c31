"""Writes a saved shared value into the live one, which running workers may be watching."""

from achar._libraries.multiprocessing.reducers import bytes_of
from achar._state.in_place.matching import Matching
from achar._state.in_place.pairs import Pair
from achar._state.in_place.terms import maker_of


def match(matching: Matching, pair: Pair) -> bool:
    if maker_of(pair.saved) != "shared_value":
        return False
    live = pair.live
    if (memory := bytes_of(live.get_obj() if hasattr(live, "get_obj") else live)) is None:
        return False
    matching.bind(pair)
    matching.visit(pair.saved.args[0], memory, pair.name, "weight")
    return True


def match_indirectly(matching: Matching, pair: Pair) -> bool:
    return False
