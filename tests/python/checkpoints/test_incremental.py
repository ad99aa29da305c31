"""Incremental checkpoints store what has not changed once, and no kept step loses its data."""

import io
import json
import os
import shutil
import time
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
from peak_memory import MB, peak_of
from scripts import Script

import achar
from achar._checkpoints import folders, pack_cleaning, pack_notices
from achar._io.index import write_index
from achar._save import api
from achar._save.background import _idle_pages

FROZEN = np.random.default_rng(0).random((4, 100_000))


def state(step, frozen=FROZEN):
    return {**{f"w{at}": row for at, row in enumerate(frozen)}, "adapter": np.full(3000, step)}


def same(found, expected):
    return found.keys() == expected.keys() and all(
        found[name].dtype == array.dtype and np.array_equal(found[name], array)
        for name, array in expected.items()
    )


def size_of(folder):
    filesystem, path = fsspec.url_to_fs(str(folder))
    return filesystem.du(path)


def packs_in(folder):
    return sorted((folder / "shared-data").glob("*.npz"), key=lambda path: path.stat().st_size)


def flip(path, at):
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, at)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), at)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture(params=["local", "url"])
def anywhere(request, folder):
    return folder if request.param == "local" else f"memory://{folder}"


def saved(folder, steps=(0, 1), **options):
    store = achar.Checkpoints(folder, incremental=True, **options)
    for step in steps:
        store.save(state(step), step)
    return store


# Space.


@pytest.mark.parametrize("background", [False, True])
def test_a_later_step_adds_what_changed_and_space_comes_back(anywhere, background):
    store, sizes = achar.Checkpoints(anywhere, keep=2, incremental=True), []
    for step in range(7):
        store.save(state(step, FROZEN + (step > 3)), step, background=background)
        store.wait()
        sizes.append(size_of(anywhere))
    assert sizes[1] < 1.02 * sizes[0] and sizes[3] < 1.03 * sizes[0]
    assert sizes[4] > 1.9 * sizes[0] and sizes[6] < 1.03 * sizes[0]
    obj, step = achar.Checkpoints(anywhere).resume()
    assert step == 6 and same(obj, state(6, FROZEN + 1))


def test_many_small_tensors_of_which_others_change_each_time(folder):
    chance = np.random.default_rng(0)
    weights = {f"layers.{at}.weight": chance.random(1024) for at in range(1000)}
    store = achar.Checkpoints(folder, keep=None, incremental=True)
    store.save(weights, 0)
    full = size_of(folder)
    for step in range(1, 4):
        for name in chance.choice(list(weights), 10):
            weights[name] += 1
        store.save(weights, step)
        assert size_of(folder) < full * (1 + 0.02 * step)
    assert len(packs_in(folder)) < 16 and same(achar.load(store.path(3)), weights)


def test_a_pack_that_is_mostly_unused_is_given_up(folder):
    store = achar.Checkpoints(folder, keep=1, incremental=True)
    for step in range(3):
        store.save({"mask": np.arange(10), "w": FROZEN[0, :50_000] + step}, step)
    assert size_of(folder) < 1.1 * FROZEN[0, :50_000].nbytes


def test_a_step_names_a_limited_number_of_packs(folder):
    weights = list(FROZEN.reshape(-1, 100)[:140])
    store = achar.Checkpoints(folder, keep=1, incremental=True)
    for step in range(140):
        store.save(weights[: step + 1], step, durable=False)
    assert len(packs_in(folder)) <= 130 and np.array_equal(store.resume()[0], weights)


def test_a_write_that_no_version_counter_shows_is_saved(folder):
    weights = state(0, FROZEN.copy())
    store = achar.Checkpoints(folder, incremental=True)
    store.save(weights, 0)
    weights["w2"].view("u1")[-1] ^= 1
    store.save(weights, 1)
    assert same(achar.load(store.path(1)), weights) and same(achar.load(store.path(0)), state(0))


@pytest.mark.memory
def test_a_background_save_copies_only_what_changed(folder):
    store = achar.Checkpoints(folder, incremental=True)
    weights = {f"w{at}": np.full(250_000, at) for at in range(32)}
    store.save(weights, 0)
    weights["w0"] += 99
    _idle_pages.clear()
    future, growth = peak_of(store.save, weights, 1, background=True)
    weights["w0"] += 1
    weights["w1"] += 1
    future.result()
    loaded = achar.load(store.path(1))
    assert growth < 24 * MB and (loaded["w0"] == 99).all() and (loaded["w1"] == 1).all()


# What comes back.


@pytest.mark.parametrize("options", [{}, {"background": True}, {"compress": True}])
@pytest.mark.parametrize("mmap", [False, True])
def test_views_and_ties_share_memory_and_equal_tensors_do_not(folder, options, mmap):
    grid, hidden = np.arange(24.0).reshape(4, 6), np.arange(100, dtype="i2")
    obj = {"grid": grid, "tied": grid[:], "row": grid[1], "left": hidden[:60], "right": hidden[40:]}
    obj |= {"gaps": np.arange(20)[::3], "fortran": np.asfortranarray(grid), "empty": np.ones(0)}
    obj |= {"text": np.array(["ab", "c"]), "swapped": grid.astype(">f4"), "scalar": np.array(1.5)}
    obj |= {f"zeros{at}": np.zeros(size) for at, size in enumerate([9, 9, 70_000, 70_000])}
    store = achar.Checkpoints(folder, incremental=True)
    for step in range(2):
        store.save(obj, step, **options)
    found = store.resume(mmap=mmap)[0]
    assert same(found, obj) and found["fortran"].flags.f_contiguous
    for a in obj:
        for b in obj:
            assert np.shares_memory(found[a], found[b]) == np.shares_memory(obj[a], obj[b]), (a, b)
    assert len(packs_in(folder)) == 3


def test_a_step_is_read_in_every_way(anywhere):
    store = saved(anywhere)
    with achar.open(store.path(1)) as archive:
        assert same(dict(archive), state(1))
        assert np.array_equal(archive.slice("w3")[500:90_000:7], FROZEN[3, 500:90_000:7])
        assert np.array_equal(archive.value("adapter"), state(1)["adapter"])
    live = state(7, np.zeros_like(FROZEN))
    assert store.restore(live) == 1 and same(live, state(1))


def test_a_moved_folder_a_link_and_an_open_file(folder, tmp_path):
    saved(folder)
    moved = shutil.move(folder, tmp_path / "moved")
    (tmp_path / "latest.npz").symlink_to(moved / "step-000000001.npz")
    assert same(achar.load(tmp_path / "latest.npz"), state(1))
    with open(moved / "step-000000000.npz", "rb") as file:
        assert same(achar.load(file), state(0))
    store, before = achar.Checkpoints(moved, incremental=True), size_of(moved)
    store.save(state(2), store.resume()[1] + 1)
    assert size_of(moved) < 1.02 * before


def test_a_distributed_index_reads_steps_and_a_shard_index_refuses_them(folder):
    names = [path.name for path in map(saved(folder).path, (0, 1))]
    parts = [{"file": at, "name": "adapter", "offsets": [3000 * at]} for at in (0, 1)]
    tensors = {"whole": {"shape": [6000], "parts": parts}}
    write_index(folder / "both.json", names, tensors=tensors, metadata={}, values={}, paths=None)
    with achar.open(folder / "both.json") as archive:
        assert archive["whole"].tolist() == [0] * 3000 + [1] * 3000
    (folder / "shards.json").write_text(json.dumps({"weight_map": {"w0": names[0]}}))
    with pytest.raises(achar.LoadError, match="achar convert"):
        achar.load(folder / "shards.json")


def test_an_object_without_tensors_is_an_ordinary_archive(folder):
    achar.Checkpoints(folder, incremental=True).save({"epoch": 1}, 0)
    assert os.listdir(folder) == ["step-000000000.npz"]


def test_numpy_sees_no_tensor_and_an_older_achar_is_told_why(folder):
    with np.load(saved(folder).path(1)) as members:
        assert all(name.startswith("__achar__/") for name in members)
        assert json.loads(bytes(members["__achar__/manifest"]))["requires"] == ["packs"]


def test_what_is_mapped_or_open_outlives_its_packs(folder):
    store = saved(folder, keep=1)
    mapped = achar.load(store.path(1), mmap=True)
    with achar.open(store.path(1)) as archive:
        store.save({"w": np.ones(3)}, 2)
        assert size_of(folder) < 50_000
        assert same(dict(archive), state(1)) and same(mapped, state(1))


def test_a_step_alone_names_what_it_lacks_and_convert_frees_it(folder, tmp_path, command):
    step = saved(folder).path(1)
    alone = shutil.copy(step, tmp_path)
    message = r"'shared-data/\w{32}\.npz' is missing.*achar convert"
    with pytest.raises(achar.CorruptError, match=message):
        achar.load(alone)
    fsspec.filesystem("memory").pipe(f"{tmp_path}/alone.npz", step.read_bytes())
    with pytest.raises(achar.CorruptError, match=message):
        achar.load(f"memory://{tmp_path}/alone.npz")
    with pytest.raises(achar.LoadError, match=r"by its path.*achar convert"):
        achar.load(io.BytesIO(step.read_bytes()))
    assert "is missing" in command("ls", alone).stderr

    assert command("verify", step).returncode == command("convert", step, "o.npz").returncode == 0
    assert command("diff", step, "o.npz").returncode == 0
    assert "adapter" in command("diff", step, folder / "step-000000000.npz").stdout
    assert command("convert", step, step).returncode == 0
    shutil.rmtree(folder / "shared-data")
    assert same(achar.Checkpoints(folder).resume()[0], state(1))
    assert np.array_equal(np.load(tmp_path / "o.npz")["w1"], FROZEN[1])


@pytest.mark.parametrize("name", ["../run/{}", "/{}", "shared-data/../{}", "{}/", "{}\0"])
def test_a_step_names_only_packs_in_its_own_folder(folder, name):
    step = saved(folder).path(1)
    with np.load(step) as archive:
        members = dict(archive)
    manifest = json.loads(bytes(members["__achar__/manifest"]))
    manifest["packs"][0] = name.format(manifest["packs"][0])
    members["__achar__/manifest"] = np.frombuffer(json.dumps(manifest).encode(), "u1")
    with zipfile.ZipFile(step, "w") as archive:
        for member, array in members.items():
            np.save(data := io.BytesIO(), array)
            archive.writestr(f"{member}.npy", data.getvalue())
    with pytest.raises(achar.CorruptError, match=r"not a pack in its folder|has a NUL"):
        achar.load(step)


def test_frozen_parameters_are_still_scanned(folder):
    store = achar.Checkpoints(folder, incremental=True)
    store.save({"weight": np.ones(9)}, 0)
    for step in 1, 2:
        store.save({"weight": np.full(9, np.nan)}, step, background=True)
    with pytest.warns(UserWarning, match="not finite: 2, 1"):
        assert store.resume()[1] == 0


def test_a_tensor_that_changes_after_it_was_hashed_is_not_stored_under_that_hash(
    folder, monkeypatch
):
    weights, scan = {"w": np.zeros(1000)}, api.Prepared.scan
    store = achar.Checkpoints(folder, incremental=True)
    with monkeypatch.context() as patch:
        patch.setattr(api.Prepared, "scan", lambda *a: (weights["w"].fill(1), scan(*a))[1])
        store.save(weights, 0)
    store.save({"w": np.zeros(1000)}, 1)
    assert achar.load(store.path(0))["w"].all() and not achar.load(store.path(1))["w"].any()


# Clean-up.


def test_a_step_that_is_replaced_while_it_is_set_aside_keeps_its_data(tmp_path, monkeypatch):
    store, set_aside = achar.Checkpoints(tmp_path, incremental=True), folders.LocalFolder.set_aside
    store.save(state(2), 2)

    def replace_first(folder, name, *args, **options):
        if name.startswith("step-"):
            monkeypatch.undo()
            achar.Checkpoints(tmp_path, incremental=True).save(state(2, -FROZEN), 2)
        set_aside(folder, name, *args, **options)

    monkeypatch.setattr(folders.LocalFolder, "set_aside", replace_first)
    store.save(state(1), 1, rewind=True)
    found = [achar.load(path) for path in tmp_path.glob("set-aside/*/step-000000002.npz")]
    assert any(same(each, state(2, -FROZEN)) for each in found)


def test_the_best_step_a_copy_and_what_is_set_aside_keep_their_data(anywhere):
    store = achar.Checkpoints(anywhere, keep=2, incremental=True)
    filesystem, path = fsspec.url_to_fs(str(anywhere))
    for step in range(6):
        store.save(state(step, FROZEN + step), step, metric=step)
        if step == 1:
            filesystem.copy(f"{path}/step-000000001.npz", f"{path}/best.pt")
    store.save(state(4, -FROZEN), 4, rewind=True)
    for step in range(5, 8):
        store.save(state(step), step)
    assert store.steps() == [0, 6, 7] and same(achar.load(store.path(0)), state(0))
    assert same(achar.load(f"{anywhere}/best.pt"), state(1, FROZEN + 1))
    aside = sorted(filesystem.glob(f"{path}/set-aside/*/step-*"))
    for step, file in zip((4, 5), aside, strict=True):
        assert same(achar.load(filesystem.unstrip_protocol(file)), state(step, FROZEN + step))
    assert size_of(f"{anywhere}/shared-data") < 3.1 * FROZEN.nbytes


def test_a_run_leaves_alone_the_packs_that_it_reaches_by_a_link(folder, tmp_path):
    first, other = saved(folder), tmp_path / "other"
    other.mkdir()
    (other / "shared-data").symlink_to(folder / "shared-data")
    with pytest.raises(achar.SaveError, match="shared-data is a link"):
        saved(other)
    achar.Checkpoints(other).save(state(5), 5)
    assert same(achar.load(first.path(0)), state(0))
    (tmp_path / "whole").symlink_to(folder)
    assert saved(tmp_path / "whole", steps=[2]).steps() == [0, 1, 2]


def test_a_folder_goes_from_incremental_to_plain_and_back(folder):
    saved(folder, keep=2)
    (folder / "shared-data" / "notes.txt").write_text("mine")
    plain = achar.Checkpoints(folder)
    plain.save(state(2), plain.resume()[1] + 1)
    assert same(achar.load(plain.path(1)), state(1))
    plain.save(state(3), 3)
    assert os.listdir(folder / "shared-data") == ["notes.txt"]
    again = achar.Checkpoints(folder, incremental=True)
    again.save(state(4), again.resume()[1] + 1)
    assert [achar.load(again.path(step))["adapter"][0] for step in again.steps()] == [3, 4]


def test_a_step_that_cannot_be_opened_keeps_its_data_for_repair(folder, command):
    store = achar.Checkpoints(folder, keep=None, incremental=True)
    store.save(state(0, -FROZEN), 0)
    os.truncate(store.path(0), store.path(0).stat().st_size - 10)
    store.save(state(1), 1)
    command("repair", store.path(0), "mended.npz")
    assert same(achar.load(folder.parent / "mended.npz"), state(0, -FROZEN))


def test_a_save_in_flight_keeps_what_another_store_rotates_out(anywhere, monkeypatch):
    slow, quick = saved(anywhere, keep=1), achar.Checkpoints(anywhere, keep=1, incremental=True)
    quick.resume()
    write = api.Prepared.write

    def write_after_the_other(prepared, file):
        if str(file).endswith("step-000000003.npz"):
            quick.save({"w": np.ones(3)}, 2)
        write(prepared, file)

    monkeypatch.setattr(api.Prepared, "write", write_after_the_other)
    slow.save(state(3), 3)
    assert slow.steps() == [3] and same(achar.load(slow.path(3)), state(3))


def test_a_save_does_without_the_packs_that_are_being_removed(anywhere, monkeypatch):
    first, second = saved(anywhere, keep=1), achar.Checkpoints(anywhere, incremental=True)
    second.resume()
    in_use, calls = pack_cleaning._in_use, []

    def save_after_the_last_look(pool):
        calls.append(found := in_use(pool))
        if len(calls) == 2:
            second.save(state(1), 3)
        return found

    monkeypatch.setattr(pack_cleaning, "_in_use", save_after_the_last_look)
    first.save({"w": np.ones(3)}, 2)
    assert len(calls) > 2 and same(achar.load(second.path(3)), state(1))


def test_another_machines_notice_holds_its_packs_for_a_day(folder):
    store = saved(folder, keep=1)
    held = packs_in(folder)[-1]
    name = f".saving-{'0' * 16}-1-{{:.0f}}-ab"
    (notice := held.with_name(name.format(time.time() - 3600))).write_text(held.name)
    store.save(None, 2)
    assert packs_in(folder) == [held]
    notice.rename(held.with_name(name.format(time.time() - 90_000)))
    store.save(None, 3)
    assert os.listdir(held.parent) == []


def test_a_failed_save_leaves_nothing(folder):
    store = saved(folder)
    before = sorted(os.listdir(folder / "shared-data"))
    store.path(2).mkdir()
    with pytest.raises(IsADirectoryError):
        store.save(state(2, -FROZEN), 2)
    assert sorted(os.listdir(folder / "shared-data")) == before and not pack_notices._posted


def test_ranks_share_what_they_have_in_common(folder, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    stores = [achar.Checkpoints(folder, keep=2, per_rank=True, incremental=True) for _ in "01"]
    for rank, step in [(0, 0), (0, 1), (1, 0), (0, 2), (0, 3), (1, 1), (1, 2), (1, 3)]:
        monkeypatch.setenv("RANK", str(rank))
        stores[rank].save(state(10 * rank + step), step)
    for rank, store in enumerate(stores):
        monkeypatch.setenv("RANK", str(rank))
        assert store.steps() == [2, 3] and same(store.resume()[0], state(10 * rank + 3))
    assert size_of(folder) < 1.06 * FROZEN.nbytes


@pytest.mark.parametrize("flags", [["--compress=floats"], ["--force", "--dtype", "float16"]])
def test_a_pack_is_not_converted_in_place(folder, command, flags):
    store, pack = saved(folder), packs_in(folder)[-1]
    done = command("convert", pack, pack, *flags)
    assert done.returncode == 2 and "is a pack" in done.stderr
    assert same(achar.load(store.path(1)), state(1))


def test_log_and_info_count_each_pack_once_and_apart(folder, command, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        store = saved(folder, steps=[0], per_rank=True)
    shared = size_of(folder / "shared-data")
    (row,) = json.loads(command("log", "--json", folder).stdout)
    assert (row["file_bytes"], row["shared_bytes"]) == (size_of(folder) - shared, shared)
    assert "kB    3.2 MB  yes" in command("log", folder).stdout
    info = json.loads(command("info", "--json", store.path(0)).stdout)
    assert (info["shards"], info["shared_bytes"]) == (0, shared)
    assert info["file_bytes"] == store.path(0).stat().st_size
    assert "kB; incremental, with 3.2 MB of shared data" in command("info", folder).stdout


# Damage.


def flip_data(pack):
    flip(pack, 5000)


def cut(pack):
    os.truncate(pack, 5000)


def replace(pack):
    shutil.copy(packs_in(pack.parent.parent)[-2], pack)


def replace_with_text(pack):
    pack.write_text("hello")


@pytest.mark.parametrize("harm", [flip_data, cut, os.remove, replace, replace_with_text])
@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_damaged_pack_is_an_error_and_is_written_again(folder, harm, is_restarted, command):
    store = saved(folder)
    if is_restarted:
        (store := achar.Checkpoints(folder, incremental=True)).resume()
    harm(pack := packs_in(folder)[-1])
    with pytest.raises(achar.CorruptError, match=pack.name):
        achar.load(store.path(1))
    assert command("verify", folder).stdout.count(pack.name) == 2
    lost = command("repair", store.path(1), "mended.npz").stdout
    assert lost.count("lost:") == 1 and "its pack in 'shared-data' is missing or damaged" in lost
    store.save(state(2), 2)
    assert all(same(achar.load(store.path(step)), state(step)) for step in range(3))


def test_damage_that_changes_no_date_is_found_in_time(folder, monkeypatch):
    kind = type(achar.Checkpoints(folder)._folder)
    versions = kind.versions
    monkeypatch.setattr(kind, "versions", lambda f: {n: v[:2] for n, v in versions(f).items()})
    store = saved(folder)
    flip_data(packs_in(folder)[-1])
    for step in range(2, 40):
        store.save(state(step), step, durable=False)
    assert same(achar.load(store.path(39)), state(39))


def test_a_resume_skips_the_step_whose_own_pack_is_damaged(folder):
    store = saved(folder, steps=[0])
    before = set(packs_in(folder))
    store.save(state(1), 1)
    flip_data(*set(packs_in(folder)) - before)
    with pytest.warns(UserWarning, match="step 1 is damaged"):
        assert store.resume()[1] == 0


def test_damage_to_data_that_a_step_does_not_use_is_none_of_its_own(folder):
    store = achar.Checkpoints(folder, keep=1, incremental=True)
    for step in range(2):
        store.save({"adapter": np.full(1000, step), "w": FROZEN[0, :9000]}, step, metric=-step)
    flip_data(packs_in(folder)[-1])
    assert achar.Checkpoints(folder).best_step() == 1


def test_verify_reads_shared_data_once_and_reports_its_damage_under_each_step(folder, command):
    def bytes_read():  # This counts the children that have ended too.
        return int(Path("/proc/self/io").read_text().split()[1])

    saved(folder, steps=range(6), keep=None)
    flip_data(pack := packs_in(folder)[-1])
    before = bytes_read()
    found = json.loads(command("verify", "--json", folder).stdout)
    assert bytes_read() - before < 1.5 * FROZEN.nbytes + 6 * pack.stat().st_size
    assert [len(file["damaged"]) for file in found["files"]] == [1] * 6
    assert found["checked_bytes"] > 6 * FROZEN.nbytes


def test_a_pickled_store_stays_incremental(folder):
    assert "incremental=True" in repr(achar.pickle.loads(achar.pickle.dumps(saved(folder))))


def test_a_run_resumes_exactly(tmp_path):
    script = Script(
        tmp_path,
        """
        import numpy as np
        generator, total = np.random.default_rng(0), np.zeros(4)
        run = achar.Run("saved", every_steps=2, incremental=True)
        for epoch in run.loop(range(3)):
            table = generator.random(200_000)
            for step in run.loop(range(8)):
                total += table[generator.integers(1000, size=4)]
                tick()
        print(total)
        """,
    )
    script.check(kills=2)
    assert packs_in(tmp_path / "saved") and size_of(tmp_path / "saved") < 3_500_000
