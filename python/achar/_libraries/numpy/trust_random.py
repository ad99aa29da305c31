"""The trust gate's rules for NumPy's generators, whose own unpickling accepts any position."""

from typing import TYPE_CHECKING, Any

import numpy as np

from achar._libraries.numpy import generators
from achar._trust.rule import NONE, VALUE, Rule, expect

if TYPE_CHECKING:
    from achar._trust.gate import Gate

_HOMES = {
    "_mt19937": ("MT19937",),
    "_pcg64": ("PCG64", "PCG64DXSM"),
    "_philox": ("Philox",),
    "_sfc64": ("SFC64",),
}


def _bits(gate: "Gate", function: Any, kind: Any = "MT19937") -> Any:
    """`kind` is a class, or before NumPy 2 its name."""
    cls = generators.class_of({"bit_generator": kind}) if type(kind) is str else kind
    expect(isinstance(cls, type) and issubclass(cls, np.random.BitGenerator))
    if gate.trusts(cls):
        return gate.call(cls, ())
    gate.allow(cls, _WITH_STATE)
    return cls(0)


def _drawing_from_bits(name: str) -> Rule:
    def make(gate: "Gate", function: Any, bits: Any = "MT19937", maker: Any = None) -> Any:
        bits = _bits(gate, None, bits) if type(bits) is str else bits
        expect(isinstance(bits, np.random.BitGenerator))
        gate.allow(cls := getattr(np.random, name), _WITH_STATE)
        return cls(bits)

    return Rule(make, weighed=NONE)


def _state(gate: "Gate", generator: Any, state: Any) -> Any:
    gate.check_made(getattr(generator, "_bit_generator", generator))
    gate.budget.weigh((state,))
    words = state
    if type(state) is tuple and isinstance(generator, np.random.BitGenerator):
        words, seeds = state
        expect(isinstance(seeds, np.random.bit_generator.ISeedSequence | None))
    elif type(state) is tuple:  # A RandomState from before NumPy 1.17.
        words = {"bit_generator": state[0], "state": {"key": state[1], "pos": state[2]}}
    expect(type(words) is dict and type(words.get("bit_generator")) is str)
    generators.checked(words)
    generator.__setstate__(state)
    return generator


def _seeds(gate: "Gate", function: Any, cls: Any, checksum: Any, state: Any) -> Any:
    if gate.trusts(cls):
        return gate.adopt(cls, function(cls, checksum, state))
    expect(cls is np.random.SeedSequence)
    return cls(0) if state is None else _seeds_state(gate, None, state)


def _seeds_state(gate: "Gate", blank: Any, state: Any) -> Any:
    gate.budget.weigh((state,))
    expect(type(state) is tuple and len(state) == 5)
    entropy, spawned, pool, size, key = state
    expect(entropy is not None and type(size) is int and size == len(pool))
    # Each word of the pool is mixed with every other, and with each word of the seed.
    gate.budget.spend(size * size + size * len(repr((entropy, key))) // 64)
    return np.random.SeedSequence(
        entropy, spawn_key=key, pool_size=size, n_children_spawned=spawned
    )


def _seedless(gate: "Gate", function: Any, cls: Any, *ignored: Any) -> Any:
    expect(cls is np.random.bit_generator.SeedlessSeedSequence)
    return cls()


_WITH_STATE = Rule(build=_state)
_RANDOM_STATE = _drawing_from_bits("RandomState")

RULES: dict[str, dict[str, Rule]] = {
    **{f"numpy.random.{home}": dict.fromkeys(names, _WITH_STATE) for home, names in _HOMES.items()},
    "numpy.random": {"__RandomState_ctor": _RANDOM_STATE},
    "numpy.random._pickle": {
        "__bit_generator_ctor": Rule(_bits),
        "__generator_ctor": _drawing_from_bits("Generator"),
        "__randomstate_ctor": _RANDOM_STATE,
    },
    "numpy.random.bit_generator": {
        "SeedSequence": Rule(build=_seeds_state),
        "SeedlessSeedSequence": VALUE,
        "__pyx_unpickle_SeedSequence": Rule(_seeds),
        "__pyx_unpickle_SeedlessSeedSequence": Rule(_seedless),
    },
    "numpy.random.mtrand": dict.fromkeys(("_rand", "_rand._bit_generator"), VALUE),
}
