"""Tensors that reach a device: loads of each format, and `load_into`."""

import io

import pytest
import torch
from device_samples import assert_equal, layouts, network

import achar
from achar._libraries.torch import arrays, files, uploads
from achar._libraries.torch.accelerators import Link

WRITERS = {
    "plain.npz": lambda obj, path: achar.save(obj, path, durable=False),
    "deflated.npz": lambda obj, path: achar.save(obj, path, durable=False, compress=True),
    "floats.npz": lambda obj, path: achar.save(obj, path, durable=False, compress="floats"),
    "weights.pt": torch.save,
    "legacy.pt": lambda obj, path: torch.save(obj, path, _use_new_zipfile_serialization=False),
    "weights.safetensors": achar.export,
}


@pytest.fixture(scope="module")
def weights():
    large = torch.arange(1_400_000.0).remainder(1001).reshape(1000, -1)
    return {"large": large, "small": torch.rand(7).bfloat16(), "step": torch.tensor(3)}


@pytest.fixture
def host_memory(monkeypatch):
    """The size of each buffer that a load takes on the host."""
    sizes = []

    def counted(allocate):
        return lambda *arguments: sizes.append(arguments[-1]) or allocate(*arguments)

    for home, name in (arrays, "new_bytes"), (files, "new_bytes"), (Link, "new_buffer"):
        monkeypatch.setattr(home, name, counted(getattr(home, name)))
    return sizes


@pytest.mark.parametrize("name", WRITERS)
def test_a_load_goes_through_one_buffer(
    device, tmp_path, weights, name, host_memory, capsys, monkeypatch
):
    monkeypatch.setenv("ACHAR_THREADS", "4")
    WRITERS[name](weights, path := tmp_path / name)
    with torch.inference_mode():
        loaded = achar.load(path, device=device, progress=True)
    assert host_memory == [16 << 20] and "100%" in capsys.readouterr().err
    assert_equal({key: loaded[key] for key in weights}, weights, device)
    loaded = achar.load(io.BytesIO(path.read_bytes()), device=device)
    assert_equal({key: loaded[key] for key in weights}, weights, device)
    assert not loaded["large"].is_inference() and loaded["large"]._base is None


@pytest.mark.slow
def test_every_layout_of_a_torch_file(device, tmp_path):
    saved = layouts()
    del saved["odd_bytes"], saved["pair_real"]  # torch cannot save one memory as two types.
    torch.save(saved, tmp_path / "saved.pt")
    assert_equal(loaded := achar.load(tmp_path / "saved.pt", device=device), saved, device)
    assert loaded["row"].data_ptr() == loaded["base"][1, 2].data_ptr()


def test_what_was_on_the_host_stays_there(device, path):
    saved = {"there": torch.rand(5, device=device), "here": torch.rand(3)}
    achar.save(saved | {"array": saved["here"].numpy()}, path)
    loaded = achar.load(path)
    assert (loaded["there"].device, loaded["here"].is_cpu) == (device, True)
    assert loaded["array"].tolist() == saved["here"].tolist()
    assert loaded["there"].tolist() == saved["there"].tolist()


@pytest.mark.parametrize("name", ["plain.npz", "weights.pt"])
def test_damage_is_found(device, tmp_path, weights, name):
    WRITERS[name](weights, path := tmp_path / name)
    with path.open("r+b") as file:
        file.seek(3_000_000), file.write(b"damage")
    with pytest.raises(achar.CorruptError, match="large"):
        achar.load(path, device=device)


def test_a_failure_of_the_device_is_raised_from_a_load(device, path, weights, monkeypatch):
    def fail(link):
        raise torch.AcceleratorError("lost")

    achar.save(weights, path, durable=False)
    monkeypatch.setattr(Link, "new_buffer", lambda link, size: arrays.new_bytes(size))
    monkeypatch.setattr(Link, "in_use", fail)
    with pytest.raises(torch.AcceleratorError, match="lost"):
        achar.load(path, device=device)


@pytest.mark.parametrize("name", ["plain.npz", "weights.pt", "weights.safetensors"])
def test_load_into(device, tmp_path, name, monkeypatch):
    saved = network("cpu", 0, width=600).state_dict()
    WRITERS[name](saved, path := tmp_path / name)
    model = network(device, 1, width=600)
    model[3].weight.data = model[3].weight.data.T
    model[3].bias.data = torch.zeros(700, device=device)[50:650]
    model[0].bias.data = model[0].bias.data.double()
    saved["0.bias"] = saved["0.bias"].double()
    uploaded, upload = [], uploads._upload
    monkeypatch.setattr(uploads, "_upload", lambda *args: uploaded.extend(args[1]) or upload(*args))
    addresses = [each.data_ptr() for each in model.parameters()]
    achar.load_into(model, path)
    assert_equal(model.state_dict(), saved, device)
    assert [each.data_ptr() for each in model.parameters()] == addresses
    assert sorted(len(memory) for _, memory in uploaded) == [600 * 4, 600 * 600 * 4]


def test_a_damaged_file_leaves_a_live_model_unchanged(device, path):
    achar.save(network("cpu", 0, width=600).state_dict(), path, durable=False)
    with path.open("r+b") as file:
        file.seek(2_000_000), file.write(b"damage")
    with pytest.raises(achar.CorruptError):
        achar.load_into(model := network(device, 1, width=600), path)
    assert_equal(model.state_dict(), network("cpu", 1, width=600).state_dict(), device)


@pytest.mark.gpus(1)
def test_a_load_waits_for_kernels_that_use_its_memory(device, path):
    achar.save(torch.ones(50_000_000), path, durable=False)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        scratch = torch.zeros(50_000_000, device=device)
        for _ in range(500):
            scratch += 1
        del scratch
        assert achar.load(path, device=device).eq(1).all()
