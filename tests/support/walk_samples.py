"""Importable classes, random object graphs made of them, and a comparison that sees sharing."""

import collections

from hypothesis import strategies as st


class Plain:
    def __init__(self, **attributes):
        self.__dict__.update(attributes)


class Slotted:
    __slots__ = ("content",)

    def __init__(self, content):
        self.content = content


class Reduced:
    def __init__(self, content):
        self.content = content

    def __reduce__(self):
        return Reduced, (self.content,)


class Stateful:
    def __init__(self, content):
        self.content = content

    def __getstate__(self):
        return [self.content]

    def __setstate__(self, state):
        (self.content,) = state


atoms = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=5), st.binary(max_size=5)
)

# How to make each mutable kind empty, and how to put members into it.
MUTABLE = [
    (list, list.extend),
    (collections.deque, collections.deque.extend),
    (dict, lambda obj, members: obj.update(enumerate(members))),
    (collections.OrderedDict, lambda obj, members: obj.update(enumerate(members))),
    (Plain, lambda obj, members: vars(obj).update((f"a{i}", m) for i, m in enumerate(members))),
    (lambda: Slotted(None), lambda obj, members: setattr(obj, "content", members)),
    (lambda: Stateful(None), lambda obj, members: setattr(obj, "content", tuple(members))),
]


@st.composite
def graphs(draw):
    """Mutable objects exist before they are filled, so anything may lead to anything."""
    kinds = draw(st.lists(st.sampled_from(MUTABLE), min_size=1, max_size=8))
    pool = [make() for make, _ in kinds]

    def members():
        chosen = draw(st.lists(st.integers(0, len(pool) - 1) | st.tuples(atoms), max_size=5))
        return [pool[pick] if isinstance(pick, int) else pick[0] for pick in chosen]

    for kind in draw(st.lists(st.sampled_from([tuple, Reduced, set, frozenset]), max_size=5)):
        is_set = kind in (set, frozenset)
        pool.append(
            kind(draw(st.sets(st.integers() | st.text(max_size=3))) if is_set else members())
        )
    for (_, fill), obj in zip(kinds, pool, strict=False):
        fill(obj, members())
    return draw(st.sampled_from(pool))


def _children(obj):
    if isinstance(obj, dict):
        return [part for pair in obj.items() for part in pair]
    if isinstance(obj, set | frozenset):
        return sorted(obj, key=repr)
    if isinstance(obj, list | tuple | collections.deque):
        return list(obj)
    if isinstance(obj, Plain):
        return _children(vars(obj))
    return [obj.content] if isinstance(obj, Slotted | Reduced | Stateful) else None


def same_graph(left, right):
    """Whether the two hold equal values, with mutable objects shared in the same way."""
    partners, seen_right, pending = {}, set(), [(left, right)]
    while pending:
        a, b = pending.pop()
        if type(a) is not type(b):
            return False
        if (children := _children(a)) is None:
            if repr(a) != repr(b):
                return False
            continue
        if not isinstance(a, tuple | frozenset):
            if id(a) in partners or id(b) in seen_right:
                if partners.get(id(a)) != id(b):
                    return False
                continue
            partners[id(a)] = id(b)
            seen_right.add(id(b))
        if len(children) != len(others := _children(b)):
            return False
        pending.extend(zip(children, others, strict=True))
    return True
