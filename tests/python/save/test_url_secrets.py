"""A URL's password and query appear in no message and no pickle."""

import http.server
import pickle
import threading
import traceback

import pytest

import achar
from achar._io import redaction

SECRET = "made-up-0123456789"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@host:80/a@b?x=1&y=2", "https://me@host:80/a@b"),
        ("s3://key:with/slash@bucket/a", "s3://key@bucket/a"),
        ("zip://a::https://host:80/a@b?x=1", "zip://a::https://host:80/a@b"),
        ("abfs://box@account/a", "abfs://box@account/a"),
        ("folder/a?b", "folder/a?b"),
    ],
)
def test_what_is_shown(url, shown):
    assert redaction.redacted(url) == shown


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(302 if self.path == "/moved" else 403)
        self.send_header("Location", f"/signed?signature={SECRET}")
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.mark.parametrize("rest", [f"me:{SECRET}@HOST/a", f"HOST/a?sig={SECRET}", "HOST/moved"])
def test_a_refused_request(rest):
    aiohttp = pytest.importorskip("aiohttp")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = "http://" + rest.replace("HOST", f"127.0.0.1:{server.server_port}")
        try:
            for use in (achar.load, achar.open, lambda url: achar.Checkpoints(url).resume()):
                with pytest.raises((OSError, aiohttp.ClientError)) as caught:
                    use(url)
                text = "".join(traceback.format_exception(caught.value))
                assert SECRET not in text and "403" in text
        finally:
            server.shutdown()


@pytest.mark.parametrize("make", [achar.Checkpoints, achar.Run])
def test_a_pickle_and_a_repr(make, tmp_path):
    made = make(f"memory://me:{SECRET}@{tmp_path.name}/run")
    pickled = pickle.dumps(made)
    assert SECRET not in repr(made) and SECRET.encode() not in pickled

    def store():
        return getattr(copy := pickle.loads(pickled), "checkpoints", copy)

    store().save(1, 1)
    assert store().steps() == [1] and SECRET not in repr(achar.open(store().path(1)))
    redaction._originals.clear()
    with pytest.raises(ValueError, match="was pickled without its password"):
        store().steps()
