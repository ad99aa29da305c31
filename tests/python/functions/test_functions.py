"""Functions, code objects and cells by value."""

import functools
import inspect
import json
import pickle
import sys
import types

import pytest

import achar


def again(obj):
    return pickle.loads(achar.pickle.dumps(obj))


def test_closures_share_cells_and_globals_only_with_each_other(travel):
    travel(
        """
        step = 100

        def advance():
            global step
            step += 1

        def account(balance):
            def deposit(amount):
                nonlocal balance
                balance += amount
            return deposit, lambda: balance

        obj = advance, lambda: [step for _ in "x"], account(10), account(10)
        """,
        """
        advance, current, (deposit, read), (_, other) = obj
        advance()
        deposit(5)
        assert (current(), read(), other(), step) == ([101], 15, 10, "mine")
        """,
        before="step = 'mine'",
    )


def test_recursion_and_attributes(travel):
    travel(
        """
        def even(n): return n == 0 or odd(n - 1)
        def odd(n): return n != 0 and even(n - 1)

        def make():
            def gcd(a: int, b=0, *, note="x") -> int:
                "Greatest common divisor."
                return gcd(b, a % b) if b else a
            return gcd

        gcd = make()
        gcd.itself, gcd.__name__ = gcd, "renamed"
        odd.__doc__, odd.__module__ = "Set later.", None
        obj = even, odd, gcd
        """,
        """
        import inspect
        even, odd, gcd = obj
        assert even(10) and not even(7) and gcd(84, 36) == 12
        assert even.__globals__["odd"] is odd and gcd.itself is gcd
        assert (gcd.__name__, gcd.__qualname__) == ("renamed", "make.<locals>.gcd")
        assert (gcd.__doc__, gcd.__module__) == ("Greatest common divisor.", "__main__")
        assert (odd.__doc__, odd.__module__) == ("Set later.", None)
        assert str(inspect.signature(gcd)) == "(a: int, b=0, *, note='x') -> int"
        """,
    )


def test_submodules_reached_by_attribute_are_imported(travel, write_module):
    write_module("geometry/__init__.py", "")
    write_module("geometry/plane/__init__.py", "")
    write_module("geometry/plane/areas.py", "def square(side): return side * side")
    write_module("geometry/unused.py", "")
    travel(
        """
        import geometry.plane.areas, geometry.unused

        def make():
            import xml.dom.minidom
            return lambda: xml.dom.minidom.parseString("<a/>").firstChild.tagName

        obj = lambda sides: sum(geometry.plane.areas.square(s) for s in sides), make()
        """,
        """
        import sys
        assert obj[0]([1, 2, 3]) == 14 and obj[1]() == "a"
        assert "geometry.unused" not in sys.modules
        """,
    )


def test_a_modules_closure_has_its_real_globals_but_a_pickle_sends_them(run_script, write_module):
    write_module(
        "pricing.py",
        """
        RATE, STREAM = 2, (n for n in range(3))
        def make(): return lambda hours: STREAM and hours * RATE
        """,
    )
    run_script(
        """
        import achar, pricing
        pricing.RATE = 7
        achar.save(pricing.make(), "saved.npz")
        open("sent.pkl", "wb").write(achar.pickle.dumps(pricing.make()))
        """
    )
    run_script(
        """
        import achar, pickle, pricing
        saved, sent = achar.load("saved.npz", trust=True), pickle.load(open("sent.pkl", "rb"))
        assert saved.__globals__ is vars(pricing) and (saved(3), sent(3)) == (6, 21)
        assert sent.__globals__["STREAM"] is pricing.STREAM
        """
    )


def test_a_simple_lambda_outlives_its_module(travel, write_module):
    write_module(
        "gone.py", "import math\nK = [2]\ndef make(): return lambda x: math.sqrt(x) * K[0]"
    )
    travel("import gone, os\nobj = gone.make()\nos.remove('gone.py')", "assert obj(9) == 6")


def test_a_global_that_its_module_binds_only_later(travel, write_module):
    write_module("late.py", "def make():\n global math\n import math\n return lambda: math.e")
    travel(
        "import late\nobj = late.make()",
        "import late\nassert obj() > 2 and 'math' not in vars(late)",
    )


def test_a_module_loaded_from_a_path_goes_by_value(travel, write_module):
    write_module("configs/small.py", "WIDTH = 4\ndef width(): return WIDTH")
    travel(
        """
        import importlib.util, sys
        spec = importlib.util.spec_from_file_location("small", "configs/small.py")
        small = sys.modules["small"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(small)
        obj = small.width
        """,
        "assert obj() == 4",
    )


def test_importable_functions_need_no_achar():
    stream = achar.pickle.dumps([json.dumps, inspect.Signature.bind, functools.lru_cache])
    assert b"achar" not in stream
    assert pickle.loads(stream) == [json.dumps, inspect.Signature.bind, functools.lru_cache]


def test_a_bare_cell_is_the_functions_cell():
    count = 1
    read = lambda: count
    cell, read, empty = again((read.__closure__[0], read, types.CellType()))
    cell.cell_contents = 5
    assert read() == 5
    with pytest.raises(ValueError, match="empty"):
        _ = empty.cell_contents


def test_a_variable_without_a_value_stays_without():
    read = again(lambda: later)
    later = 1
    with pytest.raises(NameError, match="later"):
        read()


def test_later_functions_of_one_definition_keep_what_sets_them_apart(run_script):
    run_script(
        """
        import achar.pickle, math, pickle, xml.dom.minidom
        SHIFT = 1

        def make(k):
            def scale(x: int, by=k, *, more=0):
                "Scales."
                return k, by, SHIFT
            return scale

        first = achar.pickle.dumps(make(2))
        assert achar.pickle.dumps(make(2)) == first
        SHIFT = math
        assert pickle.loads(achar.pickle.dumps(make(3)))(0) == (3, 3, math)
        SHIFT = 5
        for name in "__name__", "__qualname__", "__module__", "__doc__", "attribute":
            changed = make(3)
            setattr(changed, name, "changed")
            assert getattr(pickle.loads(achar.pickle.dumps(changed)), name) == "changed"
        a = make(4)
        a, cell, b = pickle.loads(achar.pickle.dumps([a, a.__closure__[0], make(6)]))
        cell.cell_contents = 9
        assert (a(0), b(0)) == ((9, 4, 5), (6, 6, 5)) and a.__globals__ is b.__globals__
        """
    )


def test_code_objects():
    assert eval(again(compile("x + 1", "<text>", "eval")), {"x": 2}) == 3
    function = lambda: "marker"
    constants = [bytearray(b"x") if one == "marker" else one for one in function.__code__.co_consts]
    function.__code__ = function.__code__.replace(co_consts=tuple(constants))
    assert type(again(function)()) is bytearray


def test_by_value_false_names_the_function(tmp_path):
    achar.save([json.dumps], tmp_path / "named.npz", by_value=False)
    with pytest.raises(achar.SaveError, match="<lambda>.*by_value=False") as caught:
        achar.save({"schedule": [lambda: 1]}, tmp_path / "code.npz", by_value=False)
    assert "schedule" in caught.value.path


def test_a_save_looks_inside_wrap(tmp_path):
    with pytest.raises(achar.SaveError, match="<lambda>.*by_value=False"):
        achar.save({"f": achar.wrap(lambda: 1)}, tmp_path / "code.npz", by_value=False)
    achar.save({"rows": achar.wrap([1, 2])}, tmp_path / "data.npz", by_value=False)
    assert achar.load(tmp_path / "data.npz", trust=True) == {"rows": [1, 2]}


def test_paths_lead_through_globals_and_closures(run_script):
    printed = run_script(
        """
        import achar
        log = open("log.txt", "w")

        def make(file):
            return lambda: file

        def with_default(file=log): pass

        for function in (lambda: log), make(log), with_default:
            try:
                achar.pickle.dumps(function)
            except achar.SaveError as error:
                print(error.path)
        """
    )
    assert printed.split() == ["obj.<globals>.log", "obj.<closure>.file", "obj.__defaults__[0]"]


def test_the_manifest_lists_the_code(run_script):
    printed = run_script(
        """
        import achar, json, numpy
        SCALE = 2
        achar.save([lambda x: x * SCALE for _ in range(3)], "run.npz")
        print(json.dumps(json.loads(numpy.load("run.npz")["__achar__/manifest"].tobytes())["code"]))
        """
    )
    (entry,) = json.loads(printed)
    assert entry.pop("name").endswith("<lambda>")
    assert entry == {"kind": "function", "module": "__main__", "globals": ["SCALE"]}


def test_register_pickle_by_value(travel, write_module):
    write_module("tools/__init__.py", "")
    write_module("tools/text.py", "SEEN = []\ndef note(word): SEEN.append(word)")
    travel(
        """
        import achar.pickle, shutil, tools.text
        achar.pickle.register_pickle_by_value(tools)
        assert achar.pickle.list_registry_pickle_by_value() == {"tools"}
        shutil.rmtree("tools")
        obj = tools.text.note, tools.text
        """,
        """
        note, text = obj
        note("a")
        assert text.SEEN == ["a"] and text.note is note and note.__globals__ is vars(text)
        """,
    )


def test_the_registry_refuses_what_it_cannot_use():
    with pytest.raises(ValueError, match="module object"):
        achar.pickle.register_pickle_by_value("json")
    with pytest.raises(ValueError, match="not imported"):
        achar.pickle.register_pickle_by_value(types.ModuleType("never_imported"))
    with pytest.raises(ValueError, match="not registered"):
        achar.pickle.unregister_pickle_by_value(json)


def test_saving_keeps_no_reference_to_a_function():
    held = [1]
    function = lambda: held
    watched = function, function.__code__, function.__closure__[0], held
    achar.pickle.dumps(function)
    before = list(map(sys.getrefcount, watched))
    for _ in range(20):
        achar.pickle.dumps(function)
    assert list(map(sys.getrefcount, watched)) == before


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_loaded_functions_go_on_to_workers(run_script, method):
    run_script(
        """
        import achar, functools
        total = 0

        def add(n):
            global total
            total += n

        def read(): return total

        @functools.cache
        def square(n): return n * n

        achar.save((add, read, square), "run.npz")
        """
    )
    run_script(
        """
        import achar, multiprocessing, sys

        def work(add, read, square):
            add(square(3))
            achar.save(work, "from_worker.npz")
            return read()

        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                assert pool.apply(work, achar.load("run.npz", trust=True)) == 9
            assert achar.load("from_worker.npz", trust=True) is work
            assert achar.load("from_worker.npz", trust=True, code="saved").__module__ == "__main__"
        """,
        method,
    )
