"""Classes of a script, saved in one process and used in another that never saw the script."""

import sys

import pytest

import achar


def test_hooks_do_not_run_again(travel, write_module):
    write_module(
        "plugins.py",
        """
        calls = []
        class Meta(type):
            def __new__(meta, name, bases, body, **options):
                calls.append(("new", name))
                return super().__new__(meta, name, bases, body, **options)
            def __init__(cls, *arguments, **options):
                calls.append(("init", cls.__name__))
            def __setattr__(cls, name, value):
                calls.append(("set", name))
                super().__setattr__(name, value)
            @property
            def label(cls):
                return "of the class"
        class Plugin(metaclass=Meta):
            def __init_subclass__(cls, *, key):
                calls.append(("subclass", key))
                cls.key = key
        class Field:
            def __set_name__(self, owner, name):
                calls.append(("name", name))
                self.name, self.owner = name, owner
            def __get__(self, instance, owner):
                return self if instance is None else self.name
        """,
    )
    travel(
        """
        from plugins import Field, Plugin
        class Csv(Plugin, key="csv"):
            "Reads tables."
            zebra = Field()
            def run(self): return __class__
            apple = 1
            label = "of the instance"
            __name__ = property(lambda self: "mine")
        before = dict(vars(Csv))
        obj = Csv
        """,
        before="import plugins; plugins.calls.clear()",
        check="""
        assert plugins.calls == [] and type(obj) is plugins.Meta
        assert (obj.key, obj.__doc__, obj.__module__) == ("csv", "Reads tables.", "__main__")
        assert obj().zebra == "zebra" and obj.zebra.owner is obj and obj().run() is obj
        assert (obj.label, obj().label) == ("of the class", "of the instance")
        assert (obj.__name__, obj().__name__) == ("Csv", "mine")
        assert [n for n in vars(obj) if n[0] != "_"] == ["zebra", "run", "apple", "label", "key"]
        class Tsv(obj, key="tsv"): pass
        assert ("subclass", "tsv") in plugins.calls
        """,
    )


def test_descriptors_and_bound_methods(travel):
    travel(
        """
        import abc, ctypes, functools, random, types
        from random import random as draw, shuffle
        class Typed(property):
            def __init__(self, getter, unit):
                super().__init__(getter)
                self.unit = unit
        class Base:
            __slots__ = ("x", "__hidden", "empty")
            def __init__(self): self.x, self.__hidden = 1, 2
            def hidden(self): return self.__hidden
            def who(self): return "base"
        class Shape(Base):
            class Inner:
                depth = 2
            def who(self): return "shape " + super().who()
            def __private(self): return "private"
            twice = lambda self: self.x * 2
            length = Typed(lambda self: 3, "m")
            @property
            def size(self):
                "The size."
                return self.x
            @size.setter
            def size(self, value): self.x = value
            @classmethod
            def make(cls): return cls()
            @staticmethod
            def zero(): return 0
            def scale(self, by, plus=0): return self.x * by + plus
            triple = functools.partialmethod(scale, 3, plus=1)
            @functools.cached_property
            def area(self): return [self.x]
        class Pair(ctypes.Structure):
            _fields_ = [("left", ctypes.c_int), ("right", ctypes.c_double)]
        shape = Shape()
        shape.patched = types.MethodType(lambda self: ("patched", self), shape)
        obj = dict(
            shape=shape, twice=shape.twice, private=shape._Shape__private, make=Shape.make,
            base=super(Shape, shape).who, slot=Base.x, getset=vars(type)["__name__"],
            native=(str.upper, int.__add__, vars(dict)["fromkeys"], [].append), inner=Shape.Inner(),
            pair=Pair, random=(draw, shuffle),
        )
        """,
        """
        import random
        shape = obj["shape"]
        cls = type(shape)
        assert (shape.x, shape.hidden(), shape.who()) == (1, 2, "shape base")
        assert not hasattr(shape, "empty") and not hasattr(cls.__base__(), "__dict__")
        shape.size = 5
        assert (obj["twice"](), obj["private"](), obj["base"]()) == (10, "private", "base")
        assert shape.patched() == ("patched", shape) and type(obj["make"]()) is cls
        assert (shape.triple(), shape.zero(), shape.length, cls.length.unit) == (16, 0, 3, "m")
        assert shape.area is shape.area and cls.size.__doc__ == "The size."
        assert obj["slot"].__get__(shape) == 5 and obj["getset"].__get__(int) == "int"
        assert obj["native"][:3] == (str.upper, int.__add__, vars(dict)["fromkeys"])
        assert type(obj["inner"]) is cls.Inner and cls.Inner.__qualname__ == "Shape.Inner"
        assert obj["pair"](1, 2.5).right == 2.5
        assert obj["random"][0] is random.random and obj["random"][1] is random.shuffle
        """,
    )


def test_a_class_that_leads_to_its_instances_and_subclasses(travel):
    travel(
        """
        import dataclasses
        class Unit:
            known = {}
            def __init__(self, name): self.name = self.known.setdefault(name, self) and name
            def first(self): return METRE
            def __getstate__(self): return self.name.upper()
            def __setstate__(self, state): self.name = self.clean(state)
            def clean(self, text): return text.lower()
        METRE = Unit("m")
        Unit.default = Unit("s")
        class Key:
            def __init__(self, n): self.n = n
            def all(self): return KEYS, show()
            def __hash__(self): return self.n
            def __eq__(self, other): return self.n == other.n
            def show(self): return f"key {self.n}"
        KEYS = {Key(1), Key(2)}
        show = Key(3).show
        @dataclasses.dataclass(frozen=True)
        class Node:
            value: int
            def child(self): return Leaf(self.value, "x")
        @dataclasses.dataclass(frozen=True)
        class Leaf(Node):
            tag: str = ""
        obj = METRE, Key(1), Leaf(1)
        """,
        """
        import gc
        metre, key, leaf = obj
        assert metre.name == "m" and metre.first() is metre is metre.known["m"]
        assert metre.default is metre.known["s"] and metre.default.name == "s"
        assert key in key.all()[0] and key.all()[1] == "key 3"
        assert leaf.child() == type(leaf)(1, "x")
        assert type(leaf).__base__.__subclasses__() == [type(leaf)]
        """,
    )


def test_dataclasses(travel):
    travel(
        """
        from dataclasses import KW_ONLY, InitVar, dataclass, field, make_dataclass
        from typing import ClassVar
        @dataclass(order=True)
        class Run:
            made: ClassVar[list] = []
            name: str
            seed: InitVar[int] = 0
            _: KW_ONLY
            tags: list = field(default_factory=lambda: ["new"], compare=False, metadata={"k": 1})
            noise: int = field(init=False, repr=False)
            def __post_init__(self, seed): self.noise = seed + 1
        @dataclass(frozen=True, slots=True)
        class Rate:
            value: float = 0.1
            step: "int" = field(default=7, init=False)
            def __repr__(self): return "rate"
        @dataclass
        class Failure(Exception):
            code: int
        obj = Run("a", 4), Rate(), make_dataclass("Made", ["x"])(1), Failure(3)
        """,
        """
        import dataclasses, inspect, copy
        run, rate, made, failure = obj
        Run, Rate = type(run), type(rate)
        assert repr(run) == "Run(name='a', tags=['new'])" and run.noise == 5 and run < Run("b")
        assert list(inspect.signature(Run).parameters) == ["name", "seed", "tags"]
        assert inspect.signature(Run).parameters["tags"].kind.name == "KEYWORD_ONLY"
        assert dataclasses.fields(run)[1].metadata == {"k": 1} and Run.__hash__ is None
        assert Run.made == [] and Run.__annotations__["_"] is dataclasses.KW_ONLY
        assert (repr(rate), Rate().step, dataclasses.fields(Rate)[1].type) == ("rate", 7, "int")
        assert {rate: 1}[copy.deepcopy(rate)] == 1 and made == type(made)(x=1)
        assert failure.code == 3 and failure == type(failure)(3)
        for name in ("value", "other"):
            try: setattr(rate, name, 1)
            except dataclasses.FrozenInstanceError: pass
            else: raise AssertionError(name)
        @dataclasses.dataclass
        class Longer(Run):
            steps: int = 2
        assert Longer("c", 1, 3).steps == 3
        """,
    )


def test_enums(travel):
    travel(
        """
        import dataclasses, datetime, enum
        class Planet(enum.Enum):
            EARTH = (6.0, 6.4)
            MARS = (0.6, 3.4)
            def __init__(self, mass, radius): self.mass = mass
            @enum.property
            def heavy(self): return self.mass > 1
            @classmethod
            def _missing_(cls, value): return cls.EARTH
        class Numbered(enum.Enum):
            count = enum.nonmember([])
            def __new__(cls, label):
                member = object.__new__(cls)
                member._value_, member.label = len(cls.__members__) + 1, label
                return member
            def __init_subclass__(cls, **options):
                cls.count.append(cls.__name__)
        class Colour(Numbered):
            RED = "r"
            BLUE = "b"
        class Code(bytes, enum.Enum):
            def __new__(cls, value):
                member = bytes.__new__(cls, [value])
                member._value_ = value
                return member
            TAB = 9
        class Mode(enum.IntFlag, boundary=enum.STRICT):
            WRITE = 2
            READ = 1
            BOTH = 3
            RUN = 4
        class Word(enum.StrEnum):
            name = enum.auto()
        class Level(enum.IntEnum):
            LOW = 1
            __str__ = enum.Enum.__str__
        class Day(datetime.date, enum.Enum):
            FIRST = 2000, 1, 2
        @dataclasses.dataclass(frozen=True)
        class Size:
            width: int
        class Paper(Size, enum.Enum):
            A4 = 210
        Odd = enum.Enum("Odd", {"LIST": [1], "THING": object()})
        obj = (Planet.MARS, Colour.BLUE, Code.TAB, Mode.READ | Mode.RUN, Word["name"], Level.LOW,
               Day.FIRST, Paper.A4, Odd.THING)
        """,
        """
        mars, blue, tab, mode, word, low, day, paper, thing = obj
        assert (mars.value, mars.mass, mars.heavy) == ((0.6, 3.4), 0.6, False)
        assert type(mars)("nothing").name == "EARTH"
        assert (blue.value, blue.label, blue.count) == (2, "b", ["Colour"])
        class Shade(type(blue).__base__):
            DARK = "d"
        assert (Shade.DARK.value, Shade.DARK.label) == (1, "d")
        assert tab == b"\\t" and tab.value == 9 and type(tab)(9) is tab
        Mode = type(mode)
        assert mode == 5 and ~mode is Mode.WRITE and list(Mode.BOTH) == [Mode.WRITE, Mode.READ]
        try: Mode(8)
        except ValueError: pass
        else: raise AssertionError("no longer strict")
        assert f"{word}" == word == "name" and (str(low), low + 1) == ("Level.LOW", 2)
        assert (day.year, day.name, paper.width, paper.value.width) == (2000, "FIRST", 210, 210)
        assert type(thing)(thing.value) is thing and type(thing)([1]).name == "LIST"
        """,
    )


def test_typing(travel):
    travel(
        """
        import abc, collections
        from typing import *
        T = TypeVar("T", bound="Box", covariant=True)
        P = ParamSpec("P")
        Ts = TypeVarTuple("Ts")
        Id = NewType("Id", int)
        class Box(Generic[T, P]):
            item: Optional["Box"]
            sizes: list[int] | None = None
        @runtime_checkable
        class Sized(Protocol):
            unit: str
            def size(self): ...
        class Rod(Sized):
            unit = "m"
            def __init__(self, n): self.n = n
            def size(self): return self.n
        class Stick(Rod): pass
        class Unchecked(Protocol[T]):
            def get(self) -> T: ...
        class Pair(NamedTuple, Generic[T]):
            "Two."
            left: T
            right: int = 2
            def __repr__(self): return "pair"
        class Span(collections.namedtuple("Span", "start def", rename=True)):
            def __new__(cls, length): return super().__new__(cls, 0, length)
        class Row(TypedDict, total=False):
            a: Required[int]
        class Wide(Row, Generic[T]):
            b: T
            c: NotRequired[int]
        obj = Box, T, P.args, Ts, Id, Sized, Stick(3), Unchecked, Pair(1), Span(4), Wide
        """,
        """
        import typing, types
        Box, T, arguments, Ts, Id, Sized, stick, Unchecked, pair, span, Wide = obj
        assert Box.__parameters__ == (T, arguments.__origin__) and T.__covariant__
        assert T.__bound__.__forward_arg__ == "Box" and typing.get_origin(Box[int, [str]]) is Box
        hints = typing.get_type_hints(Box, {"Box": Box})
        assert hints == {"item": typing.Optional[Box], "sizes": list[int] | None}
        assert (Ts.__name__, Id(3), Id.__supertype__, Id.__module__) == ("Ts", 3, int, "__main__")
        assert isinstance(types.SimpleNamespace(unit="", size=len), Sized)
        assert not isinstance(types.SimpleNamespace(size=len), Sized)
        assert not isinstance(types.SimpleNamespace(unit="", size=len), type(stick))
        assert stick.size() == 3 and type(stick)(4).size() == 4
        for wrong in (Sized, lambda: isinstance(1, Unchecked)):
            try: wrong()
            except TypeError: pass
            else: raise AssertionError(wrong)
        Pair = type(pair)
        assert (pair, repr(pair), Pair.__doc__, Pair(5).right) == ((1, 2), "pair", "Two.", 2)
        assert typing.get_args(Pair[int]) == (int,) and Pair.__annotations__["left"] is T
        assert span == (0, 4) and span._fields == ("start", "_1") and type(span)(2) == (0, 2)
        assert (Wide.__required_keys__, Wide.__optional_keys__) == ({"a", "b"}, {"c"})
        class Wider(Wide[int]):
            d: int
        assert list(Wider.__annotations__) == ["a", "b", "c", "d"]
        """,
    )


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
def test_type_parameters_in_brackets(travel):
    travel(
        """
        type Pairs[K] = list[tuple[K, K]]
        type Tree[T] = T | list[Tree[T]]
        class Node[N: Node, *Ts]:
            def link(self, other: N) -> Pairs[N]: return N
        obj = Node, Pairs, Tree
        """,
        """
        import typing
        Node, Pairs, Tree = obj
        N = Node.__type_params__[0]
        assert N.__bound__ is Node and Node().link(None) is N and Node[int, str].__origin__ is Node
        (K,), (T,) = Pairs.__type_params__, Tree.__type_params__
        assert Pairs.__value__ == list[tuple[K, K]] and Pairs.__module__ == "__main__"
        assert typing.get_args(Tree.__value__) == (T, list[Tree[T]])
        """,
    )


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_lazy_annotations(travel):
    travel(
        """
        import dataclasses
        @dataclasses.dataclass
        class Link:
            next: Link | None
            checked: OnlyForTypeCheckers = None
        class Plain:
            other: Plain
        obj = Link(None), Plain
        """,
        """
        link, Plain = obj
        assert type(link)(link).next is link and Plain.__annotations__ == {"other": Plain}
        assert type(link).__annotations__["checked"].__forward_arg__ == "OnlyForTypeCheckers"
        """,
    )


def test_attrs(travel):
    travel(
        """
        import attr, attrs, functools
        @attrs.frozen(cache_hash=True, order=True)
        class Key:
            name: str = attrs.field(eq=str.lower)
            _rank: int = 0
        @attrs.define
        class Batch:
            size: int = attrs.field(converter=int)
            twice: int = attrs.field()
            @twice.default
            def _(self): return self.size * 2
            @size.validator
            def check(self, field, value):
                if value < 1: raise ValueError(field.name)
            @functools.cached_property
            def cells(self): return [0] * self.size
        @attrs.define(slots=False, getstate_setstate=True)
        class Padded(Batch):
            pad: int = attrs.field(default=0, kw_only=True)
            def __attrs_post_init__(self): self.pad += 1
        @attr.s(auto_exc=True)
        class Failure(Exception):
            code = attr.ib()
        obj = {Key("A", rank=1): 1}, Padded("2"), Failure(4)
        """,
        """
        import attrs
        table, padded, failure = obj
        Key, Padded = type(next(iter(table))), type(padded)
        assert table[Key("a", rank=1)] == 1 and Key("a") < Key("B")
        assert repr(padded) == "Padded(size=2, twice=4, pad=1)" and padded == Padded(2)
        assert [field.inherited for field in attrs.fields(Padded)] == [True, True, False]
        assert padded.cells == [0, 0] and (failure.code, failure.args) == (4, (4,))
        padded.size = "3"
        assert padded.size == 3
        try: padded.size = 0
        except ValueError as error: assert error.args == ("size",)
        else: raise AssertionError("the validator is gone")
        """,
    )


def test_pydantic(travel):
    travel(
        """
        import enum, pydantic
        from typing import Generic, TypeVar
        from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, computed_field
        T = TypeVar("T")
        class Kind(enum.Enum):
            LEAF = "leaf"
        class Tree(BaseModel):
            model_config = ConfigDict(validate_assignment=True, extra="forbid")
            kind: Kind = Kind.LEAF
            size: int = Field(1, gt=0)
            children: list["Tree"] = []
            _seen: list = PrivateAttr(default_factory=list)
            @computed_field
            @property
            def count(self) -> int: return len(self.children)
            @pydantic.model_validator(mode="after")
            def note(self):
                self._seen.append(self.size)
                return self
        class Page(BaseModel, Generic[T]):
            item: T
        class Early(BaseModel):
            late: "Late"
        class Late(BaseModel):
            n: int
        @pydantic.dataclasses.dataclass
        class Point:
            x: int = Field(0, ge=0)
        obj = Tree(children=[{"size": 2}]), Page[int](item="3"), Early, Point(x="1")
        """,
        """
        import pydantic
        tree, page, Early, point = obj
        assert tree.model_dump(mode="json")["children"][0]["size"] == 2 and tree._seen == [1]
        assert tree.model_dump()["count"] == 1 and type(tree)(size="4")._seen == [4]
        assert page.item == 3 and type(page)(item="5").item == 5
        assert Early(late={"n": "1"}).late.n == 1 and type(point)(x="1") == point
        for wrong in (lambda: setattr(tree, "size", 0), lambda: type(tree)(other=1),
                      lambda: type(point)(x=-1)):
            try: wrong()
            except pydantic.ValidationError: pass
            else: raise AssertionError("accepted")
        class Big(type(tree)):
            name: str
        assert Big(name="b", size="2").size == 2
        """,
    )


def test_saving_leaves_a_class_as_it_was():
    import dataclasses
    import enum

    @dataclasses.dataclass
    class Settings:
        rate: float = 0.1

    class Side(enum.Enum):
        LEFT = 1

    class Bare:
        size: int

    classes = Settings, Side, Bare
    before = [dict(vars(cls)) for cls in classes]
    assert achar.pickle.loads(achar.pickle.dumps(classes)) == classes
    assert [dict(vars(cls)) for cls in classes] == before


def test_by_value_false_refuses_a_class_and_the_manifest_lists_one():
    from achar._save.collect import pickle_for_archive

    class Local:
        pass

    with pytest.raises(achar.SaveError, match="Local cannot be imported"):
        pickle_for_archive({"thing": Local()}, by_value=False)
    entry = {"kind": "class", "name": Local.__qualname__, "module": __name__, "globals": []}
    assert pickle_for_archive(Local()).manifest["code"] == [entry]
