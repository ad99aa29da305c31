"""Tensors that leave a device: saves, exports, fingerprints and pickles."""

import pickle

import pytest
import torch
from device_samples import assert_equal, layouts, network

import achar
from achar._libraries.torch.accelerators import DeviceMemory

MIB = 1 << 20


def save(obj, path):
    achar.save(obj, path, durable=False)


def save_in_background(obj, path):
    achar.save_async(obj, path, durable=False).result()


@pytest.fixture
def copies(monkeypatch):
    """The size of each copy to the host."""
    sizes, fetch = [], DeviceMemory.__call__

    def counted(*arguments):
        sizes.append(len(piece := fetch(*arguments)))
        return piece

    monkeypatch.setattr(DeviceMemory, "__call__", counted)
    return sizes


@pytest.mark.parametrize("write", [save, save_in_background])
def test_every_layout(device, path, write, monkeypatch):
    monkeypatch.setenv("ACHAR_THREADS", "4")
    with torch.inference_mode():
        write(saved := layouts(device), path)
    assert_equal(achar.load(path, device="cpu"), saved, "cpu")
    assert_equal(loaded := achar.load(path), saved, device)
    assert loaded["row"].data_ptr() == loaded["base"][1, 2].data_ptr()
    assert loaded["channels_last"].stride() == saved["channels_last"].stride()


def test_a_background_save_has_its_copy_when_it_returns(device, path):
    weight = torch.ones(2_000_000, device=device)
    future = achar.save_async(weight, path, durable=False)
    weight.zero_()
    future.result()
    assert achar.load(path, device="cpu").eq(1).all()


VIEWS = {
    "experts": lambda flat: flat.view(2, 128, -1).transpose(1, 2),
    "transposed": lambda flat: flat.view(128, -1).T,
    "columns": lambda flat: flat.view(128, -1)[:, 1:700],
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", VIEWS.values(), ids=VIEWS)
def test_a_view_is_gathered_on_the_device(device, tmp_path, copies, shape):
    saved = {"weight": shape(torch.arange(1_600_000, dtype=torch.float32, device=device))}
    size = saved["weight"].nbytes
    for name, write in {
        "saved.npz": save,
        "background.npz": save_in_background,
        "exported.safetensors": achar.export,
    }.items():
        copies.clear()
        write(saved, tmp_path / name)
        assert sum(copies) == size and len(copies) <= 5 + 4 * size // MIB
        assert_equal(achar.load(tmp_path / name, device="cpu"), saved, "cpu")
    copies.clear()
    digest = achar.fingerprint(saved)
    assert sum(copies) == size and len(copies) <= 8
    assert digest == achar.fingerprint({"weight": saved["weight"].contiguous()})


def test_an_export_casts_large_pieces(device, path, copies):
    weight = torch.rand(1000, 1000, device=device).T
    achar.export({"weight": weight}, path, dtype="float64")
    assert len(copies) < 40
    assert_equal(achar.load(path, device="cpu"), {"weight": weight.double()}, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("compress", [False, True, "floats"])
def test_no_piece_is_large(device, path, copies, compress):
    weight = torch.zeros(2, 1024, 2500, device=device).transpose(1, 2)
    achar.save(weight, path, compress=compress, durable=False)
    assert max(copies) <= 16 * MIB < weight.nbytes


def test_a_failure_of_the_device_is_raised(device, path, monkeypatch):
    def fail(*arguments):
        raise torch.OutOfMemoryError("full")

    monkeypatch.setattr(DeviceMemory, "__call__", fail)
    for use in achar.fingerprint, lambda obj: save(obj, path):
        with pytest.raises(torch.OutOfMemoryError, match="full"):
            use(torch.zeros(3, 4, device=device)[:, :2])
    assert not path.exists()


def test_fingerprints(device):
    tensors = layouts(device)
    dense = {name: each.resolve_conj().resolve_neg().contiguous() for name, each in tensors.items()}
    assert achar.fingerprint(tensors) == achar.fingerprint(dense)
    tensors["large_gaps"][-1, -1] += 1
    assert achar.fingerprint(tensors) != achar.fingerprint(dense)


def test_a_pickle(device):
    loaded = pickle.loads(achar.pickle.dumps(saved := layouts(device)))
    assert_equal(loaded, saved, device)
    assert loaded["row"].data_ptr() == loaded["base"][1, 2].data_ptr()


def test_a_pickle_ignores_the_default_device(device, path):
    saved = {"here": torch.arange(4), "there": torch.arange(5, device=device)}
    path.write_bytes(stream := achar.pickle.dumps(saved))
    for default in device, "meta":
        with torch.device(default):
            loaded = pickle.loads(stream)
        assert [each.device for each in loaded.values()] == [torch.device("cpu"), device]
        assert [each.tolist() for each in loaded.values()] == [[0, 1, 2, 3], [0, 1, 2, 3, 4]]
    assert_equal(achar.load(path, device="cpu"), saved, "cpu")


def test_a_pickle_keeps_apart_storages_whose_addresses_overlap(device):
    """On MPS an address is a handle. Two storages over one memory look the same."""
    whole = torch.arange(100, dtype=torch.uint8, device=device)
    saved = {at: whole.new_empty(0).set_(whole.untyped_storage()[at : at + 60]) for at in (0, 32)}
    assert_equal(pickle.loads(achar.pickle.dumps(saved)), saved, device)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.slow
def test_checkpoints_skip_a_step_that_diverged(device, tmp_path, incremental, background):
    model = network(device, 0, width=300)
    store = achar.Checkpoints(tmp_path, incremental=incremental)
    store.save(model.state_dict(), 1, background=background)
    first = {name: each.clone() for name, each in model.state_dict().items()}
    model[3].bias.data[7] = torch.nan
    store.save(model.state_dict(), 2, background=background)
    with pytest.warns(UserWarning, match="not finite"):
        loaded, step = store.resume()
    assert step == 1
    assert_equal(loaded, first, device)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.slow
def test_an_incremental_folder_has_an_unchanged_tensor_once(device, tmp_path, background):
    base = torch.rand(1500, 1000, device=device)
    tensors = {"weight": base, "row": base[7], "turned": torch.rand(4, 5, device=device).T}
    tensors["bias"] = torch.zeros(9, device=device)
    store = achar.Checkpoints(tmp_path, incremental=True)
    for step in range(2):
        tensors["bias"] += 1
        store.save(tensors, step, background=background)
    assert_equal(store.resume()[0], tensors, device)
    assert sum(path.stat().st_size for path in tmp_path.glob("shared-data/*")) < 1.01 * base.nbytes


@pytest.mark.gpus(1)
def test_kernels_that_are_still_queued_are_waited_for(device, path):
    with torch.cuda.stream(torch.cuda.Stream(device)):
        counts = torch.zeros(50_000_000, device=device)
        for _ in range(500):
            counts += 1
        save(counts, path)
    assert achar.load(path, device="cpu").eq(500).all()
