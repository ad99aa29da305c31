"""Loads from web servers on loopback, some of which misbehave, and from the Hugging Face Hub."""

import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import achar

TABLE = np.arange(5_000_000, dtype="i4").reshape(5000, 1000)
WEIGHTS = {"a": TABLE[:100], "b": TABLE[100:200]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        server.asked.append(url.path)
        path = server.folder / unquote(url.path).lstrip("/")
        if (fault := server.fault(len(server.asked))) == 503:
            return self.send_error(503)
        if url.query != server.query:
            return self.send_error(403)
        if path.is_dir() and server.absent == 404:
            self.send_response(200 if url.path.endswith("/") else 301)
            self.send_header("Location", f"{url.path}/?{url.query}")
            self.send_header("Content-Type", "text/html")
            return self.end_headers()
        if not path.is_file():
            return self.send_error(server.absent)
        body = data = path.read_bytes()
        span = server.has_ranges and re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        self.send_response(206 if span else 200)
        if span:
            body = data[int(span[1]) : int(span[2]) + 1]
            total = len(data) if server.has_length else "*"
            self.send_header("Content-Range", f"bytes {span[1]}-{span[2]}/{total}")
        if server.has_length:
            self.send_header("Content-Length", len(body))
        self.send_header("ETag", f'W/"{zlib.crc32(data)}"')
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    has_ranges = has_length = True
    query, absent = "", 404
    request_queue_size = 32

    def fault(self, number):
        """What goes wrong with the request of this number."""

    def handle_error(self, *args):
        """A client may hang up on an answer that it does not want."""


@pytest.fixture
def server(tmp_path):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.folder, server.asked = tmp_path, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("has_length", [True, False])
def test_any_server_will_do(server, tmp_path, has_ranges, has_length):
    achar.save(TABLE, tmp_path / "a.npz")
    server.has_ranges, server.has_length = has_ranges, has_length
    assert np.array_equal(achar.load(f"{server.url}/a.npz"), TABLE)
    with achar.open(f"{server.url}/a.npz") as archive:
        assert np.array_equal(archive.slice("arr_0")[7:9], TABLE[7:9])


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("fault", [503, "cut"])
def test_a_passing_failure_is_retried(server, tmp_path, fault, has_ranges):
    achar.save(TABLE, tmp_path / "a.npz")
    server.has_ranges = has_ranges
    server.fault = lambda number: fault if number in (1, 2, 3, 8, 10) else None
    assert np.array_equal(achar.load(f"{server.url}/a.npz"), TABLE)


def test_a_lasting_failure_is_told(server, monkeypatch):
    monkeypatch.setattr("achar._io.http._PAUSES", (0, 0))
    server.fault = lambda number: 503
    with pytest.raises(OSError, match="503"):
        achar.load(f"{server.url}/a.npz")
    assert len(server.asked) == 3


def test_a_replaced_file_gives_no_mixture(server, tmp_path):
    achar.export({"a": TABLE}, tmp_path / "a.safetensors")
    with achar.open(f"{server.url}/a.safetensors") as archive:
        assert np.array_equal(archive.slice("a")[100], TABLE[100])
        achar.export({"a": TABLE + 1}, tmp_path / "a.safetensors")
        for read in (lambda: archive["a"], lambda: archive.slice("a")[200]):
            with pytest.raises(OSError, match="was replaced"):
                read()
    assert np.array_equal(achar.load(f"{server.url}/a.safetensors")["a"], TABLE + 1)


def test_forked_workers_read_the_version_that_their_parent_opened(server, tmp_path):
    def rows():
        options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
        return list(torch.utils.data.DataLoader([100, 4000], None, collate_fn=row, **options))

    def row(at):
        return archive.slice("a")[at]

    achar.export({"a": TABLE}, tmp_path / "a.safetensors")
    with achar.open(f"{server.url}/a.safetensors") as archive:
        assert np.array_equal(rows(), TABLE[[100, 4000]])
        achar.export({"a": TABLE + 1}, tmp_path / "a.safetensors")
        with pytest.raises(OSError, match="was replaced"):
            rows()


@pytest.mark.parametrize("absent", [403, 404])
@pytest.mark.parametrize("rest", ["", "/", "/model.safetensors.index.json"])
def test_a_folder_of_shards_with_a_query(server, tmp_path, rest, absent):
    achar.export(WEIGHTS, f"{tmp_path}/my model/", shard_size=500_000)
    server.query, server.absent = "token=made/up", absent
    np.testing.assert_equal(achar.load(f"{server.url}/my%20model{rest}?token=made/up"), WEIGHTS)


def test_what_is_absent_or_forbidden(server):
    with pytest.raises(FileNotFoundError, match="a.npz"):
        achar.load(f"{server.url}/a.npz")
    with pytest.raises(PermissionError, match="403") as caught:
        achar.load(f"{server.url}/a.npz?made-up")
    assert "made-up" not in str(caught.value)


@pytest.mark.parametrize(
    "name", ["../out.safetensors", "/out.safetensors", "%2e%2e/out.safetensors"]
)
def test_an_index_reaches_nothing_outside_its_folder(server, tmp_path, name):
    achar.export(WEIGHTS, tmp_path / "out.safetensors")
    (tmp_path / "in").mkdir()
    index = {"weight_map": dict.fromkeys(WEIGHTS, name)}
    (tmp_path / "in/model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises((achar.Error, OSError)):
        achar.load(f"{server.url}/in/")
    assert all(path.startswith("/in/") for path in server.asked)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint(server, tmp_path):
    dcp.save({"weight": torch.arange(6.0)}, checkpoint_id=tmp_path / "dcp", no_dist=True)
    assert achar.load(f"{server.url}/dcp")["weight"].tolist() == [0, 1, 2, 3, 4, 5]


def test_the_hub():
    repository = "distilbert/distilgpt2"
    expected = load_file(hf_hub_download(repository, "model.safetensors"))
    name = "transformer.h.0.attn.c_proj.weight"
    for rest in ("", "@main/model.safetensors"):
        with achar.open(f"hf://{repository}{rest}") as archive:
            assert set(archive) == set(expected) and np.array_equal(archive[name], expected[name])
