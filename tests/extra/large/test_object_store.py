"""URLs, against a real S3-compatible server on loopback. SeaweedFS's `weed` has to be on PATH."""

import asyncio
import itertools
import json
import os
import signal
from pathlib import Path

import fsspec
import numpy as np
import pytest
import s3fs
from peak_memory import MB, peak_of

import achar

TABLE = np.arange(10_000_000, dtype="i4").reshape(10_000, 1000)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The file system behind `s3://`, which this process and its children find on loopback."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
        import seaweedfs

        limited = [f"{action}:bucket/team/*" for action in ("Read", "Write", "List")]
        with seaweedfs.running(tmp_path_factory.mktemp("weed"), limited=limited) as port:
            options = seaweedfs.options_for(port)
            patch.setitem(fsspec.config.conf, "s3", options)
            for name, value in {**seaweedfs.ENVIRONMENT, "FSSPEC_S3": json.dumps(options)}.items():
                patch.setenv(name, value)
            filesystem = s3fs.S3FileSystem(**options, use_listings_cache=False)
            filesystem.mkdir("bucket")
            yield filesystem


@pytest.fixture
def url(store, tmp_path):
    return f"s3://bucket/{tmp_path.name}/saved.npz"


@pytest.fixture
def requests(monkeypatch):
    """The method and size of each request from now on. `before` is called ahead of each."""

    class Requests(list):
        before = staticmethod(lambda method: None)
        delay = in_flight = most_in_flight = 0

        def fetched(self):
            return [size for method, size in self if method == "get_object"]

    async def call(self, method, *arguments, **options):
        seen.before(method)
        seen.in_flight += 1
        seen.most_in_flight = max(seen.most_in_flight, seen.in_flight)
        try:
            await asyncio.sleep(seen.delay)
            answer = await original(self, method, *arguments, **options)
        finally:
            seen.in_flight -= 1
        seen.append((method, answer.get("ContentLength")))
        return answer

    seen, original = Requests(), s3fs.S3FileSystem._call_s3
    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", call)
    monkeypatch.setattr(s3fs.S3FileSystem, "call_s3", fsspec.asyn.sync_wrapper(call))
    s3fs.S3FileSystem.clear_instance_cache()
    yield seen
    s3fs.S3FileSystem.clear_instance_cache()


def assert_only_the_old_object(store, url):
    assert achar.load(url) == "old"
    assert store.find(url.rpartition("/")[0]) == [url.removeprefix("s3://")]
    assert store.list_multipart_uploads("bucket") == []


@pytest.mark.parametrize("compress", [False, True, "floats"])
def test_save_load_and_open(store, url, compress):
    for obj in ({"table": TABLE[:3], "step": 1}, {"table": TABLE[:3000], "step": 2}):
        achar.save(obj, url, compress=compress, metadata={"step": obj["step"]})
        loaded = achar.load(url)
        assert loaded["step"] == obj["step"] and np.array_equal(loaded["table"], obj["table"])
        with achar.open(url) as archive, store.open(url) as file:
            assert archive.metadata == {"step": obj["step"]}
            assert np.array_equal(archive["table"], obj["table"])
            if compress != "floats":  # NumPy cannot decode that.
                assert np.array_equal(np.load(file)["table"], obj["table"])


def test_what_is_not_there(url):
    with pytest.raises(FileNotFoundError):
        achar.load(url)


def test_open_fetches_only_what_it_needs(url, requests):
    achar.save({"first": TABLE, "small": np.arange(5), "last": TABLE + 1}, url)
    with achar.open(url) as archive:
        assert list(archive) == ["first", "small", "last"]
        assert archive["small"].tolist() == [0, 1, 2, 3, 4]
        assert sum(requests.fetched()) < 100_000
        assert np.array_equal(archive.slice("last")[5000:5010], TABLE[5000:5010] + 1)
    assert sum(requests.fetched()) < 2.3 * MB and len(requests.fetched()) < 12


def test_many_small_tensors_come_in_few_requests(url, requests):
    achar.save(list(TABLE[:5000]), url)
    assert np.array_equal(achar.load(url), TABLE[:5000])
    assert len(requests.fetched()) < 15


def test_an_object_that_is_replaced_while_open_gives_no_mixture(url):
    achar.save(TABLE[:1000], url)
    with achar.open(url) as archive:
        achar.save(TABLE[1000:2000], url)
        with pytest.raises((OSError, achar.CorruptError)):
            archive["arr_0"]


def test_requests_overlap(url, requests):
    def most_in_flight(function, *arguments):
        requests.most_in_flight = 0
        return function(*arguments), requests.most_in_flight

    requests.delay = 0.3
    assert most_in_flight(achar.save, TABLE, url)[1] >= 4
    loaded, most = most_in_flight(achar.load, url)
    assert most >= 4 and np.array_equal(loaded, TABLE)
    assert sum(requests.fetched()) < TABLE.nbytes + 100_000
    with achar.open(url) as archive:
        rows, most = most_in_flight(lambda: archive.slice("arr_0")[1:])
    assert most >= 4 and np.array_equal(rows, TABLE[1:])


def test_a_failure_on_any_thread_keeps_its_class(url, requests):
    def refuse(method):
        if len(requests.fetched()) + requests.in_flight >= 2:
            raise PermissionError("made-up reason")

    achar.save(TABLE, url)
    with achar.open(url) as archive:
        requests.clear()
        requests.before, requests.delay = refuse, 0.1
        with pytest.raises(PermissionError, match="made-up reason"):
            archive["arr_0"]
        requests.before = lambda method: None
        assert np.array_equal(archive["arr_0"], TABLE)


def test_shards_with_credentials_for_a_prefix(store, tmp_path, monkeypatch):
    weights = {"a": TABLE[:100], "b": TABLE[100:200]}
    achar.export(weights, f"{tmp_path}/model/", shard_size=500_000)
    store.put(f"{tmp_path}/model/", "bucket/team/model/", recursive=True)
    limited = {**fsspec.config.conf["s3"], "key": "limited", "secret": "limited"}
    monkeypatch.setitem(fsspec.config.conf, "s3", limited)
    with pytest.raises(PermissionError):
        achar.save(1, "s3://bucket/elsewhere")
    achar.save(TABLE[:3000], "s3://bucket/team/saved.npz")
    assert np.array_equal(achar.load("s3://bucket/team/saved.npz"), TABLE[:3000])
    for rest in ("", "/", "/model.safetensors.index.json"):
        np.testing.assert_equal(achar.load(f"s3://bucket/team/model{rest}"), weights)


def test_memory_stays_bounded(url):
    achar.save(TABLE, url)
    ones = np.ones(64_000_000)
    _, saving = peak_of(achar.save, ones, url)
    loaded, loading = peak_of(achar.load, url)
    assert saving < 450 * MB and loading < ones.nbytes + 450 * MB and loaded.all()


@pytest.mark.parametrize(
    ("rows", "failing", "earlier"),
    [(3, "put_object", 0), (10_000, "upload_part", 2), (10_000, "complete_multipart_upload", 0)],
)
def test_a_failed_upload_leaves_the_old_object(store, url, requests, rows, failing, earlier):
    def fail(method):
        if method == failing and next(calls) >= earlier:
            raise ConnectionResetError

    calls = itertools.count()
    achar.save("old", url)
    requests.before = fail
    with pytest.raises(ConnectionResetError):
        achar.save(TABLE[:rows], url)
    assert_only_the_old_object(store, url)


def test_ctrl_c_leaves_the_old_object(store, url, requests):
    def interrupt(method):
        if method == "upload_part" and next(calls) == 1:
            os.kill(os.getpid(), signal.SIGINT)

    calls = itertools.count()
    achar.save("old", url)
    requests.before = interrupt
    with pytest.raises(KeyboardInterrupt):
        achar.save(TABLE, url)
    assert_only_the_old_object(store, url)


def test_the_exit_waits_for_an_upload(url, run_script):
    run_script(f"import achar, numpy; achar.save_async(numpy.ones(3_000_000), {url!r})")
    assert achar.load(url).sum() == 3_000_000


@pytest.mark.parametrize("suffix", [".safetensors", ".npz", ".pt"])
def test_export(url, suffix):
    achar.export({"table": TABLE[:3000]}, url + suffix)
    with achar.open(url + suffix) as archive:
        assert np.array_equal(archive.slice("table")[2990:], TABLE[2990:3000])


def test_checkpoints(store, url):
    checkpoints = achar.Checkpoints(url.removesuffix(".npz"), keep=2)
    assert checkpoints.resume() is None
    for step in range(4):
        checkpoints.save(TABLE[step], step)
    row, step = checkpoints.resume()
    assert (step, checkpoints.steps()) == (3, [2, 3]) and np.array_equal(row, TABLE[3])
    checkpoints.save(TABLE[2], 2, rewind=True)
    assert checkpoints.steps() == [2]
    assert len(store.find(url.removesuffix(".npz") + "/set-aside")) == 2


def test_checkpoints_need_no_rights_over_the_bucket(store, url, requests):
    def refuse(method):
        if "bucket" in method:
            raise PermissionError("Access Denied")

    requests.before = refuse
    checkpoints = achar.Checkpoints(url.removesuffix(".npz"), keep=2, incremental=True)
    assert checkpoints.resume() is None
    for step in (1, 2, 3, 2):
        checkpoints.save(TABLE[step], step, rewind=True)
    assert checkpoints.steps() == [2] and np.array_equal(checkpoints.resume()[0], TABLE[2])


def test_a_restore_fetches_each_byte_once(url, requests):
    checkpoints = achar.Checkpoints(url.removesuffix(".npz"), incremental=True)
    checkpoints.save({"table": TABLE}, 1)
    requests.clear()
    assert checkpoints.restore(live := {"table": np.zeros_like(TABLE)}) == 1
    assert np.array_equal(live["table"], TABLE) and sum(requests.fetched()) < 1.01 * TABLE.nbytes


def test_a_save_does_not_create_a_mistyped_bucket(store):
    with pytest.raises(FileNotFoundError, match="No such bucket"):
        achar.Checkpoints("s3://mistyped/run").save(0, 1)
    assert store.ls("") == ["bucket"]


def test_a_mistyped_bucket_is_not_an_empty_folder(store):
    with pytest.raises(FileNotFoundError, match="No such bucket"):
        achar.Checkpoints("s3://mistyped/run").resume()


def test_incremental_checkpoints(store, url, requests):
    folder = url.removesuffix(".npz")
    checkpoints = achar.Checkpoints(folder, keep=2, incremental=True)
    for step in range(4):
        requests.clear()
        checkpoints.save({"table": TABLE, "step": np.full(9, step)}, step, background=step == 2)
    assert store.du(folder) < 1.01 * TABLE.nbytes
    assert sum(requests.fetched()) < MB
    checkpoints.save({"table": TABLE[:9]}, 2, rewind=True)
    obj, step = achar.Checkpoints(folder).resume()
    assert step == 2 and np.array_equal(obj["table"], TABLE[:9])
    assert store.du(f"{folder}/shared-data") < MB
    (aside,) = store.glob(f"{folder}/set-aside/*/step-000000003.npz")
    with achar.open(f"s3://{aside}") as archive:
        assert np.array_equal(archive.slice("table")[5000:5010], TABLE[5000:5010])
