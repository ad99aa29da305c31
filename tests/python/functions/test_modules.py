"""Modules, and instances of `ModuleType` subclasses."""

import os
import pickle
import sys
import types

import pytest

import achar


def test_importable_modules_go_by_name():
    modules = [os, os.path, sys, sys.modules["__main__"]]
    assert pickle.loads(achar.pickle.dumps(modules)) == modules


def test_an_importable_facade_is_the_loaders_own(travel, write_module):
    write_module(
        "units.py",
        """
        import sys, types
        class Units(types.ModuleType): pass
        facade = Units("another_name")
        facade.replaced, sys.modules[__name__] = sys.modules[__name__], facade
        """,
    )
    travel(
        "import units\nobj = units, units.replaced",
        "import units\nassert obj[0] is units and obj[1] is units.replaced",
    )


def test_a_scripts_facade_travels_whole(travel):
    travel(
        """
        import sys, types

        class Palette(types.ModuleType):
            def __getattr__(self, name):
                if name.lower() in self.colours:
                    return self.colours[name.lower()]
                raise AttributeError(name)

        class Slotted(types.ModuleType):
            __slots__ = ("size",)

        palette = sys.modules["palette"] = Palette("palette", "Named colours.")
        palette.colours, palette.itself = {"teal": 1}, palette
        slotted = Slotted("slotted")
        slotted.size = 3
        obj = lambda: palette.TEAL, palette, slotted
        """,
        """
        import sys
        accent, palette, slotted = obj
        palette.colours["teal"] = 7
        assert accent() == 7 and palette.itself is palette and palette.__doc__ == "Named colours."
        assert "palette" not in sys.modules and (slotted.__name__, slotted.size) == ("slotted", 3)
        """,
    )


def test_lazy_modules_are_not_woken(run_script, write_module):
    write_module("heavy.py", "print('woken')")
    write_module("shop.py", "def __getattr__(name): print('asked for', name)")
    printed = run_script(
        """
        import achar.pickle, importlib.util, shop, sys
        spec = importlib.util.find_spec("heavy")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        heavy = sys.modules["heavy"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(heavy)
        print("saving")
        achar.pickle.dumps([heavy, shop, lambda: (heavy.thing, shop.thing)])
        """
    )
    assert printed.endswith("saving\n")


def test_its_own_reduce_comes_first(travel, write_module):
    write_module(
        "tuning.py",
        """
        import sys, types

        def restore(level):
            sys.modules["tuning"].level = level
            return sys.modules["tuning"]

        class Tuning(types.ModuleType):
            def __reduce__(self): return restore, (self.level,)

        sys.modules[__name__].__class__ = Tuning
        """,
    )
    travel(
        "import tuning as obj\nobj.level = 4",
        "import tuning\nassert obj is tuning and obj.level == 4",
    )


def test_by_value_false_refuses_a_made_up_module(tmp_path):
    with pytest.raises(achar.SaveError, match="module made_up .*by_value=False"):
        achar.save(types.ModuleType("made_up"), tmp_path / "run.npz", by_value=False)


def test_a_lazy_module_that_has_been_woken(travel):
    travel(
        """
        import importlib, types
        class Lazy(types.ModuleType):
            def __init__(self, name, importer):
                super().__init__(name)
                self.importer = importer
            def __getattr__(self, name):
                real = importlib.import_module(self.__name__)
                vars(self).update(vars(real))
                return getattr(real, name)
        unrelated = open(__file__)
        obj = Lazy("json", globals())
        obj.dumps
        """,
        "import json\nassert vars(obj)['_default_decoder'] is json._default_decoder",
    )


def test_a_scripts_facade_over_an_importable_module(travel):
    travel(
        """
        import colorsys, sys, types
        class Facade(types.ModuleType):
            extra = 5
            def __getattr__(self, name): return getattr(self.real, name)
        obj = sys.modules["colorsys"] = Facade("colorsys")
        obj.real = colorsys
        """,
        "import colorsys\nassert obj.extra == 5 and obj.real is colorsys",
    )


def test_a_plain_object_in_its_modules_place(travel, write_module):
    write_module("constants.py", "import sys\nclass Table: pass\nsys.modules[__name__] = Table()")
    travel("import constants as obj", "import constants\nassert obj is constants")


def test_a_module_with_its_own_state_methods(travel):
    travel(
        """
        import types
        class Source(types.ModuleType):
            def __getstate__(self): return self.file.tell()
            def __setstate__(self, place): self.place = place
        obj = Source("source")
        obj.file = open(__file__)
        obj.file.seek(3)
        """,
        "assert (obj.__name__, obj.place) == ('source', 3)",
    )


def test_submodules_reached_through_a_default_or_a_class(travel, write_module):
    for name in ("__init__", "first", "second"):
        write_module(f"package/{name}.py", f"NAME = {name!r}")
    travel(
        """
        import package.first, package.second
        class User:
            library = package
            def name(self): return self.library.first.NAME
        obj = User(), lambda library=package: library.second.NAME
        """,
        "assert (obj[0].name(), obj[1]()) == ('first', 'second')",
    )


def test_a_class_whose_module_its_library_imports_lazily(run_script):
    run_script(
        """
        import achar, numpy
        achar.save(numpy.ones(2, "i2,f8").view(numpy.recarray), "records.npz", by_value=False)
        """
    )
    printed = run_script(
        """
        import achar, numpy
        records = achar.load("records.npz", trust=True)
        print(type(records) is numpy.recarray, records.f0.dtype, records.tolist())
        """
    )
    assert printed == "True int16 [(1, 1.0), (1, 1.0)]\n"
