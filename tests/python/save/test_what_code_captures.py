"""An archive holds no credential, comment or folder that came along with code."""

import argparse
import collections
import dataclasses
import inspect
import io
import os
import pickle
import types

import pytest

import achar

TOKEN = "hf_" + "madeUp0123" * 4
PLAIN = "c0ffee" * 6


def saved(obj, **options):
    file = io.BytesIO()
    achar.save(obj, file, **options)
    return file.getvalue()


def loaded(data, **options):
    return achar.load(io.BytesIO(data), trust=True, **options)


def defined(source, **variables):
    """The `f` of a script that has these globals."""
    scope = {"__name__": "__main__", **variables}
    exec(source, scope)
    return scope["f"]


HOLDERS = {
    "global": "def f(): return secret",
    "closure": "f = (lambda inner: lambda: inner)(secret)",
    "default": "def f(given=secret): return given",
    "keyword default": "def f(*, given=secret): return given",
    "attribute": "def f(): return f.held\nf.held = secret",
    "class attribute": "class C: held = secret\nf = lambda: C().held",
    "dict key": "table = {secret: 1}\nf = lambda: list(table)[0]",
    "header": "lines = ['Bearer ' + secret]\nf = lambda: lines[0][7:]",
    "bytes": "raw = secret.encode()\nf = lambda: raw.decode()",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass C: held: str = secret\n"
    "f = lambda: C().held",
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("name", "secret"),
    [("WANDB_API_KEY", PLAIN), ("ANYTHING", TOKEN), ("SECRET_KEY_BASE", "x7Kq#2mPz!Lw9")],
)
def test_a_credential_of_the_environment_is_read_again(holder, name, secret, monkeypatch):
    monkeypatch.setenv(name, secret)
    function = defined(HOLDERS[holder], secret=os.environ[name])
    data = saved(function)
    assert secret.encode() not in data
    monkeypatch.setenv(name, "renewed")
    # A class that this process has already would be used as it is.
    assert loaded(data)() == (secret if "class" in holder else "renewed")


def test_a_load_names_the_variable_that_is_not_set(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "s3 cr3t!")
    data = saved(defined(HOLDERS["global"], secret="s3 cr3t!"))
    monkeypatch.delenv("DB_PASSWORD")
    with pytest.raises(achar.LoadError, match=r"\$DB_PASSWORD"):
        loaded(data)
    assert isinstance(loaded(data, missing="placeholder")(), achar.Placeholder)
    with pytest.raises(achar.UntrustedError, match="carries code"):
        achar.load(io.BytesIO(data), trust=["achar._rebuild.std_from_environment"])


@pytest.mark.parametrize(
    "secret",
    [
        TOKEN,
        f"curl -H 'Authorization: Bearer {TOKEN}' --fail",
        "ghp_" + "aB3" * 12,
        "sk-proj-" + "aB3-" * 12,
        "AKIA" + "MADEUP23" * 2,
        "-----BEGIN RSA PRIVATE KEY-----\n" + "bWFkZSB1cA" * 6,
        "postgresql://me:madeup1@db/runs",
        "Bearer " + "0a" * 20,
        "Basic bWU6bWFkZS11cC0wMTI=",
        "https://localhost/model?X-Amz-Signature=" + "0a" * 32,
    ],
)
def test_another_well_known_credential_is_refused(secret):
    function = defined("def f(): return list(held)", held=[secret])
    with pytest.raises(achar.SaveError, match="environment variable") as refusal:
        saved({"hook": function})
    assert refusal.value.path == "obj['hook'].<globals>.held[0]" and secret not in str(
        refusal.value
    )
    data = saved(function, external={"secret": secret})
    assert loaded(data, external={"secret": "given"})() == ["given"]
    assert pickle.loads(achar.pickle.dumps(function))() == [secret]


def test_a_credential_in_the_code_itself_is_refused(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", PLAIN)
    for secret in TOKEN, PLAIN:
        with pytest.raises(achar.SaveError, match="the source of f in <string> holds"):
            saved(defined(f"def f(): return {secret!r}"))


@pytest.mark.parametrize(
    "text",
    [
        "<|endoftext|>",
        "accuracy",
        "AKIA" + "LMNP" * 4,
        "postgresql://user:password@localhost/db",
        "amqp://guest:guest@localhost",
        "postgres",
        "meta-llama/Llama-3-8B",
        "sk-learn-random-forest-baseline-2024-run-0001-final-v2",
    ],
)
def test_other_strings_are_stored(text, monkeypatch):
    monkeypatch.setenv("PAD_TOKEN", "<|endoftext|>")
    monkeypatch.setenv("SORT_KEY", "accuracy")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("TOKENIZER_NAME", "meta-llama/Llama-3-8B")
    data = saved(defined("def f(): return pad_token", pad_token=text))
    assert text.encode() in data and b"from_environment" not in data


def test_code_that_builds_a_url_holds_no_password():
    function = defined("f = lambda user, password: f'https://{user}:{password}@localhost/'")
    assert loaded(saved(function))("a", "b") == "https://a:b@localhost/"


def test_a_short_password_is_found_inside_a_string(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "x7Kq2mPz")
    data = saved(defined("f = lambda: url", url="postgresql://me:x7Kq2mPz@db/runs"))
    monkeypatch.setenv("DB_PASSWORD", "other")
    assert b"x7Kq2mPz" not in data and loaded(data)() == "postgresql://me:other@db/runs"


def test_an_attribute_in_a_file_with_code_refers_to_the_environment(tmp_path, monkeypatch):
    class Client:
        def __init__(self):
            self.header, self.calls = f"Bearer {os.environ['HF_TOKEN']}", 0

    monkeypatch.setenv("HF_TOKEN", TOKEN)
    store, client = achar.Checkpoints(tmp_path), Client()
    client.calls = 3
    store.save(client, 1)
    assert TOKEN.encode() not in store.path(1).read_bytes()
    monkeypatch.setenv("HF_TOKEN", "renewed")
    client = Client()
    assert store.restore(client) == 1
    assert (
        vars(client)
        == vars(store.resume(trust=True)[0])
        == {"header": "Bearer renewed", "calls": 3}
    )


def test_a_file_without_code_holds_its_data_as_it_is(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert achar.load(io.BytesIO(saved({"token": TOKEN}))) == {"token": TOKEN}


class Keyed(dict):
    __getattr__ = dict.__getitem__


FIELDS = {"size": 4, "password": "hunter2"}
NAMESPACES = {
    "argparse": argparse.Namespace(**FIELDS),
    "simple": types.SimpleNamespace(**FIELDS),
    "slots": dataclasses.make_dataclass("Config", FIELDS, frozen=True, slots=True)(**FIELDS),
    "tuple": collections.namedtuple("Config", FIELDS)(**FIELDS),
    "class": type("Config", (), dict(FIELDS)),
    "instance": type("Config", (), dict(FIELDS))(),
    "keyed": Keyed(FIELDS),
}


@pytest.mark.parametrize("kind", NAMESPACES)
@pytest.mark.parametrize(
    "source",
    [
        "def f(): return args.size",
        "def f(): return getattr(args, 'size', 0) if args is not None else 0",
        "def f(): return [args.size.real for _ in 'a'][0]",
        "f = (lambda inner: lambda: inner.size)(args)",
        "outer = {'args': args, 'key': 'hunter2'}\nf = lambda: outer['args'].size",
    ],
)
def test_only_the_attributes_that_code_reads_are_stored(kind, source):
    data = saved(defined(source, args=NAMESPACES[kind]))
    assert b"hunter2" not in data and loaded(data)() == 4


def test_functions_that_read_different_keys_share_what_they_did():
    source = "f = lambda: config['log'].append(config.get('size', 0)), lambda: config['log']"
    data = saved(defined(f"{source}, lambda: config.get('absent')", config={"log": [], **FIELDS}))
    write, read, absent = loaded(data)
    write()
    assert b"hunter2" not in data and (read(), absent()) == ([4], None)


def test_what_was_not_saved_raises():
    function = loaded(saved(defined("f = lambda: config['size']", config=FIELDS)))
    with pytest.raises(LookupError, match="'password' was not saved"):
        function.__globals__["config"].get("password")
    source = "f = lambda: (hasattr(args, 'absent'), getattr(args, 'size', 0))"
    function = loaded(saved(defined(source, args=NAMESPACES["argparse"])))
    assert function() == (False, 4)
    with pytest.raises(LookupError, match="'password' was not saved"):
        getattr(function.__globals__["args"], "password", None)


def test_a_value_that_a_configuration_computes_is_not_frozen(monkeypatch):
    class Resolving(dict):
        def __getattr__(self, key):
            return os.environ[self[key]] if key in self else object.__getattribute__(self, key)

    monkeypatch.setenv("SIZE", "small")
    data = saved(defined("f = lambda: config.size", config=Resolving(size="SIZE")))
    monkeypatch.setenv("SIZE", "large")
    assert loaded(data)() == "large"


def test_an_attribute_that_is_set_through_the_class_is_seen(run_script):
    script = """
        import achar
        class Config: size = 4
        args = Config()
        achar.save([lambda: args.size, lambda: setattr(Config, "size", 6)], "saved.npz")
    """
    run_script(script)
    check = "import achar; f, g = achar.load('saved.npz', trust=True); g(); print(f())"
    assert run_script(check, name="loader.py") == "6\n"


@pytest.mark.parametrize("order", [1, -1])
def test_a_namespace_that_is_also_saved_stays_one_object(order):
    args = argparse.Namespace(**FIELDS)
    function, args = loaded(saved([defined("f = lambda: args.size", args=args), args][::order]))[
        ::order
    ]
    args.size = 5
    assert (function(), args.password) == (5, "hunter2")


@pytest.mark.parametrize(
    "use", ["getattr(args, 'si' + 'ze'[:])", "args.double // 2", "args.read()", "eval('args.size')"]
)
def test_a_namespace_that_is_used_in_another_way_is_stored_entire(use):
    class Config:
        size, scale = 4, 1
        double = property(lambda self: 2 * self.size)

        def read(self):
            return self.size

    source = f"f = lambda: args.scale * {use}, lambda size: setattr(args, 'size', size)"
    function, _ = loaded(saved(defined(source, args=Config())[:1] * 2))
    assert function() == 4
    function, resize = loaded(saved(defined(source, args=Config())))
    resize(6)
    assert function() == 6


def test_source_is_stored_without_comments():
    def commented(x):  # first remark
        # type: (int) -> str
        # second remark
        text = """
        # inside a string"""  # third remark
        return text[-x:]

    data = saved(commented)
    function = loaded(data)
    assert b"remark" not in data and function(17) == "# inside a string"
    assert b"# type: (int) -> str" in data and os.path.dirname(__file__).encode() not in data
    assert inspect.getsourcelines(function)[1] == inspect.getsourcelines(commented)[1]


def test_files_are_found_beside_the_loading_script(tmp_path, run_script):
    run_script(
        """
        import importlib.util, os, pathlib, achar
        os.mkdir("parts")
        pathlib.Path("parts/net.py").write_text("f = lambda: __file__")
        spec = importlib.util.spec_from_file_location("net", os.path.abspath("parts/net.py"))
        spec.loader.exec_module(net := importlib.util.module_from_spec(spec))
        achar.save([lambda: __file__, net], "saved.npz")
        """
    )
    assert tmp_path.name.encode() not in (tmp_path / "saved.npz").read_bytes()
    check = "import achar; own, net = achar.load('saved.npz', trust=True); print(own(), net.f())"
    expected = [str(tmp_path / "script.py"), str(tmp_path / "parts/net.py")]
    assert run_script(check, name="loader.py").split() == expected


def test_a_run_refuses_a_credential_but_not_a_text_that_quotes_one(run_script):
    script = f"""
        import achar
        texts = ["http://a:b1@host/?{TOKEN}", "{TOKEN}", ""]
        try:
            for text in achar.Run("runs", every_steps=1).loop(texts):
                print(len(text))
        except achar.SaveError as error:
            print(error)
    """
    first, second, refusal = run_script(script).split("\n", 2)
    assert (first, second) == ("61", "43") and "text" in refusal and "Hugging Face" in refusal
