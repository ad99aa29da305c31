"""A class that is saved by value stays in the registries that importable code keeps."""

LIBRARY = """
import abc, collections, copyreg, functools, weakref
import tables

class Marked(abc.ABC): pass

@functools.singledispatch
def show(thing): return "unknown"

class Catalog:
    def __init__(self): self._entries = {}
    def add(self, name, cls): self._entries[name] = Record(cls, len(name))
Record = collections.namedtuple("Record", "cls size")
catalog = Catalog()

class Meta(type):
    everyone = weakref.WeakSet()
    def __init__(cls, name, bases, body, **options):
        Meta.everyone.add(cls)
        tables.enter(cls)

class Plugin(metaclass=Meta):
    by_key, order, names, options = {}, [], [], {}
    families = collections.defaultdict(list)
    def __init_subclass__(cls, *, key):
        assert key not in cls.by_key
        cls.by_key[key] = cls
        cls.order.append(cls)
        cls.names.append(cls.__name__)
        cls.families[cls.__base__].append(cls)
        cls.options[key] = {"class": cls, "rank": cls.rank}
        catalog.add(key, cls)
        Marked.register(cls)
        show.register(cls, lambda thing: key)
        copyreg.pickle(cls, lambda thing: (cls, ()))
"""


def test_what_hooks_registered_is_registered_again(travel, tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    (tmp_path / "tables.py").write_text(
        "SIZES = {}\ndef enter(cls): SIZES[cls] = len(cls.__name__)"
    )
    travel(
        """
        import library
        class Csv(library.Plugin, key="csv"): rank = 3
        class Unsaved(Csv, key="unsaved"): pass
        class Sibling(library.Plugin, key="sibling"): rank = 1
        obj = Csv()
        """,
        """
        import copyreg, library, tables
        Csv, Plugin = type(obj), library.Plugin
        assert (Plugin.by_key, Plugin.order, Plugin.names) == ({"csv": Csv}, [Csv], ["Csv"])
        assert Plugin.options == {"csv": {"class": Csv, "rank": 3}}
        assert Plugin.families == {Plugin: [Csv], Csv: []} and Csv.__subclasses__() == []
        assert set(library.Meta.everyone) == {Plugin, Csv} and tables.SIZES[Csv] == 3
        assert library.catalog._entries == {"csv": (Csv, 3)}
        assert isinstance(obj, library.Marked) and library.show(obj) == "csv"
        assert copyreg.dispatch_table[Csv](obj) == (Csv, ())

        import achar.pickle
        assert type(achar.pickle.loads(achar.pickle.dumps(obj))) is Csv and Plugin.order == [Csv]
        """,
    )


def test_hooks_that_only_take_note_run_again(travel, write_module):
    write_module(
        "library.py",
        """
        def make():
            known = {}
            return known.setdefault, known.get
        enter, find = make()
        listed = []
        def stamp(cls): cls.number = len(listed)
        class Plugin:
            def __init_subclass__(cls, **options):
                super().__init_subclass__(**options)
                enter(cls.key, cls)
                listed.append((cls.key, cls))
                stamp(cls)
        """,
    )
    travel(
        """
        import library
        class First(library.Plugin): key = "first"
        class Second(library.Plugin): key = "second"
        obj = Second
        """,
        """
        import library
        assert library.find("second") is obj and library.listed == [("second", obj)]
        assert obj.number == 2
        """,
    )


def test_a_folder_that_was_added_at_run_time_is_found_under_full_trust(
    run_script, tmp_path, tmp_path_factory, monkeypatch
):
    homes = [tmp_path_factory.mktemp("alice"), tmp_path_factory.mktemp("bob")]
    for home in homes:
        (home / "code" / "fetched").mkdir(parents=True)
        (home / "code" / "fetched" / "net.py").write_text("class Net: width = 7")
    monkeypatch.setenv("HUB_HOME", str(homes[0]))
    run_script(
        """
        import achar, os, sys
        sys.path.append(os.environ["HUB_HOME"] + "/code")
        from fetched.net import Net
        achar.save(Net(), "net.npz")
        """
    )
    assert b"alice" not in (tmp_path / "net.npz").read_bytes()
    monkeypatch.setenv("HUB_HOME", str(homes[1]))
    run_script(
        """
        import achar, pytest
        with pytest.raises(achar.LoadError, match="cannot be imported"):
            achar.load("net.npz", trust=["fetched.net.Net"])
        assert achar.load("net.npz", trust=True).width == 7
        """
    )


def test_a_module_whose_folder_has_left_the_path_is_not_taken_for_its_namesake(travel, tmp_path):
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub" / "models.py").write_text("class Net: origin = 'hub'")
    (tmp_path / "models.py").write_text("class Net: origin = 'mine'")
    travel(
        """
        import sys
        sys.path.insert(0, "hub")
        from models import Net
        sys.path.remove("hub")
        obj = Net()
        """,
        "assert obj.origin == 'hub'",
    )
