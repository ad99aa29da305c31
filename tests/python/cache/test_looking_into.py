"""A cached function's `explain` and `entries`."""

import os
import time
import zlib
from pathlib import Path

import numpy as np
import pytest

import achar

pytestmark = pytest.mark.usefixtures("folder")

SCRIPT = """
import achar, numpy as np, os

config = {{"lr": {rate}, "name": "first", "weights": np.zeros(3)}}

@achar.cache("results")
def score(rows, scale=1):
    return open("a.txt").read(), os.getenv("SPLIT"), config, scale {sign} 1

{ending}
"""


def test_explain_in_a_new_process(run_script, tmp_path):
    def explained(rate=0.1, sign="+", before="", arguments="[1, 2], 5", env=None):
        ending = f"{before}\nprint(*score.explain({arguments}), sep='\\n')"
        return run_script(SCRIPT.format(rate=rate, sign=sign, ending=ending), env=env).strip()

    (tmp_path / "a.txt").write_text("1")
    assert explained() == "this function has no entries"
    assert explained(before="[score([n, 2], n * 5) for n in range(30)]") == ""
    assert (
        explained(arguments="[1, 3], 5") == "arguments['rows'][1]: 2 in the entry, 3 in this call"
    )
    assert explained(0.2, before="config['weights'][0] = 1; config['name'] = 'x'").split("\n") == [
        "function.<globals>.config['lr']: 0.1 in the entry, 0.2 in this call",
        "function.<globals>.config['name']: a string that differs",
        "function.<globals>.config['weights']: an array of shape (3,) that differs",
    ]
    assert explained(sign="-") == "function.<code>: the code or the docstring differs"
    assert explained(env={"SPLIT": "x"}) == "the environment variable 'SPLIT' has changed"
    (tmp_path / "a.txt").write_text("2")
    assert explained() == "the file 'a.txt' has changed"


def test_a_large_argument_is_named_and_not_stored():
    cached = achar.cache("results")(lambda rows, deep: 0)
    rows, deep = list(range(100_000)), [[[at] * 50 for at in range(50)] for _ in range(50)]
    cached(rows, deep)
    assert cached.entries()[0].size < 50_000
    assert cached.explain([*rows, 1], deep) == ["arguments['rows']: a list that differs"]
    deep[-1][-1][-1] = None
    assert cached.explain(rows, deep) == [
        "the call differs from the entry deeper than was recorded"
    ]


def test_entries_are_a_table():
    @achar.cache("results")
    def wait(seconds, label, data=None):
        time.sleep(seconds)

    assert wait.entries() == []
    wait(0.05, "<b>"), wait(0, Path("a.txt"), {"x": np.ones((2, 3)), "rows": list(range(99))})
    newest, oldest = entries = wait.entries()
    assert oldest.arguments == "seconds=0.05, label='<b>', data=None"
    assert newest.arguments.endswith("{'x': <ndarray (2, 3)>, 'rows': [0, 1, 2, 3, ...]}")
    assert oldest.time_saved >= 0.05
    assert (oldest.size, oldest.age > newest.age) == (os.path.getsize(oldest.file), True)
    assert repr(entries).split()[:5] == ["arguments", "size", "age", "time", "saved"]
    assert "<td>seconds=0.05, label=&#x27;&lt;b&gt;&#x27;" in entries._repr_html_()


@pytest.mark.parametrize(
    "given",
    [
        {"headers": {"X-Api-Key": "Zq8madeUp", "Cookie": "s=Zq8madeUp"}},
        {"url": "http://localhost/?api_key=Zq8madeUp", "dsn": "UID=a;PWD=Zq8madeUp"},
        {"auth": ("me", "Zq8madeUp"), "accessToken": "Zq8madeUp", "body": '{"token": "Zq8madeUp"}'},
    ],
)
def test_an_argument_that_may_be_secret_is_hidden(given):
    cached = achar.cache("results")(lambda max_tokens, author, **others: 0)
    cached(5, "me", **given)
    (entry,) = cached.entries()
    assert entry.arguments.startswith("max_tokens=5, author='me', others=")
    assert b"Zq8madeUp" not in Path(entry.file).read_bytes()


def test_no_secret_reaches_the_folder(monkeypatch):
    secrets = ["hf_" + "a1" * 17, "made-up-0123456789", "in a global", "Correct-Horse-9", "by env"]
    monkeypatch.setenv("SERVICE_TOKEN", secrets[1])
    monkeypatch.setenv("PLAIN", secrets[4])
    held = {"password": secrets[2]}

    @achar.cache("results")
    def fetch(token, headers, password):
        return len(held), len(os.environ["PLAIN"])

    fetch(secrets[0], {"auth": f"Bearer {secrets[1]}"}, secrets[3])
    fetch(0, {secrets[0]: 1}, 0)
    for entry in fetch.entries():
        outline = zlib.decompress(np.load(entry.file)["__achar__/attachments/outline"])
        stored = Path(entry.file).read_bytes() + outline
        assert [secret for secret in secrets if secret.encode() in stored] == []
    assert len(fetch.entries()) == 2
