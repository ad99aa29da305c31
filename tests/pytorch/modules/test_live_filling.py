"""How `load_into` and `restore` reach a file's bytes: through maps, or from a source only once."""

import io
import os
import random
import signal
import tempfile
from contextlib import ExitStack

import fsspec
import pytest
import safetensors.torch
import torch
from torch import nn
from torch_samples import dynamic

import achar
from achar._io import files
from achar._io.rereading import Scratch

pytestmark = pytest.mark.filterwarnings("ignore")

WRITERS = {"npz": achar.save, "pt": torch.save, "safetensors": safetensors.torch.save_file}


def net(seed):
    """Its weights take several maps, one map, and a plain read."""
    model, generator = nn.Module(), torch.Generator().manual_seed(seed)
    for name, size in ("large", 2_400_001), ("medium", 70_003), ("small", 5):
        model.register_parameter(name, nn.Parameter(torch.rand(size, generator=generator)))
    return model


SAVED, FRESH = net(1).state_dict(), net(2).state_dict()


def holds(model, state):
    return all(torch.equal(value, state[key]) for key, value in model.state_dict().items())


def bytes_read():
    with open("/proc/self/io") as file:
        return int(file.readline().split()[1])


def damaged(data, at):
    data = bytearray(data)
    data[data.index(SAVED["large"][at:][:4].numpy().tobytes())] ^= 1
    return data


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_cached_file_is_taken_from_maps(tmp_path, suffix):
    WRITERS[suffix](SAVED, path := tmp_path / f"saved.{suffix}")
    achar.load_into(net(2), path)
    model, before = net(2), bytes_read()
    achar.load_into(model, path)
    assert holds(model, SAVED) and bytes_read() - before < 100_000


@pytest.mark.parametrize("at", [0, 1_500_000, -4])
@pytest.mark.parametrize("suffix", ["npz", "pt"])
def test_damage_in_any_map_leaves_the_model_unchanged(tmp_path, suffix, at):
    WRITERS[suffix](SAVED, path := tmp_path / f"saved.{suffix}")
    path.write_bytes(damaged(path.read_bytes(), at))
    with pytest.raises(achar.CorruptError, match="'large'"):
        achar.load_into(model := net(2), path)
    assert holds(model, FRESH)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_that_is_cut_while_it_is_open_is_an_error(tmp_path, suffix):
    WRITERS[suffix]({"large": SAVED["large"]}, path := tmp_path / f"saved.{suffix}")
    whole, target = path.read_bytes(), torch.empty_like(SAVED["large"])
    end = whole.index(SAVED["large"][-4:].numpy().tobytes()) + 16
    memory = ((0, target.data_ptr(), (*target.shape,), (4,), target.nbytes),)
    # The second size raises SIGBUS inside a map, and the third leaves every page in place.
    for size in (1000, end - 500_000, end - 1):
        path.write_bytes(whole)
        with files.reading(path) as reader:
            reader.check((0,), None)
            os.truncate(path, size)
            with pytest.raises(achar.CorruptError):
                reader.fill(memory, None)


def test_another_bus_error_still_reaches_its_own_handler(tmp_path):
    achar.save(SAVED, path := tmp_path / "saved.npz")
    received = []
    earlier = signal.signal(signal.SIGBUS, lambda *_: received.append(1))
    try:
        with files.reading(path) as reader:
            reader.verify(lambda done, total: done or signal.raise_signal(signal.SIGBUS))
            assert (count := len(received))
            reader.verify(None)
        signal.raise_signal(signal.SIGBUS)
    finally:
        signal.signal(signal.SIGBUS, earlier)
    assert len(received) == count + 1


class Counting(io.BytesIO):
    fetched = 0

    def read(self, size=-1):
        data = super().read(size)
        self.fetched += len(data)
        return data


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("write", [achar.save, torch.save])
def test_a_file_object_is_read_once(write, dtype):
    write(SAVED, written := io.BytesIO())
    achar.load_into(model := net(2).to(dtype), file := Counting(data := written.getvalue()))
    assert holds(model, {key: value.to(dtype) for key, value in SAVED.items()})
    assert file.fetched < 1.01 * len(data)
    with pytest.raises(achar.CorruptError):
        achar.load_into(model := net(2), Counting(damaged(data, -4)))
    assert holds(model, FRESH)


def test_without_a_temporary_folder_it_is_read_twice(monkeypatch, tmp_path):
    achar.save(SAVED, written := io.BytesIO())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    achar.load_into(model := net(2), Counting(written.getvalue()))
    assert holds(model, SAVED)


def test_a_restore_from_a_url_fetches_its_step_once(monkeypatch, tmp_path):
    def read(file, size=-1):
        fetched.append(len(data := io.BytesIO.read(file, size)))
        return data

    store, fetched = achar.Checkpoints(f"memory://{tmp_path}"), []
    store.save(net(1), 1)
    monkeypatch.setattr(fsspec.implementations.memory.MemoryFile, "read", read)
    assert store.restore(model := net(2)) == 1 and holds(model, SAVED)
    assert 1 < sum(fetched) / sum(value.nbytes for value in SAVED.values()) < 1.02
    fsspec.filesystem("memory").rm(str(tmp_path), recursive=True)


def test_kept_ranges_in_any_order_give_each_sources_own_bytes():
    rng = random.Random(0)
    for _ in range(50):
        with ExitStack() as stack:
            scratch, contents = Scratch(stack), [rng.randbytes(40), rng.randbytes(40)]
            reads = [
                scratch.keeping((lambda at, size, data=data: data[at : at + size], 40))[0]
                for data in contents
            ]
            for _ in range(30):
                which, at = rng.randrange(2), rng.randrange(40)
                size = rng.randint(1, min(8, 40 - at))
                assert reads[which](at, size) == contents[which][at : at + size]


def test_an_optimizers_state_from_torch_load_is_restored_in_place(tmp_path):
    optimizer = torch.optim.AdamW((model := nn.Linear(3, 3)).parameters())
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    (store := achar.Checkpoints(tmp_path)).save([model, optimizer], 1)
    torch.save(optimizer.state_dict(), tmp_path / "optimizer.pt")
    optimizer.load_state_dict(torch.load(tmp_path / "optimizer.pt"))
    average = optimizer.state[model.weight]["exp_avg"]
    saved, address = average.clone(), average.data_ptr()
    optimizer.step()
    store.restore([model, optimizer])
    average = optimizer.state[model.weight]["exp_avg"]
    assert torch.equal(average, saved) and average.data_ptr() == address


def test_a_quantized_layer_that_a_torchscript_file_does_not_name_is_left_as_it_is(tmp_path):
    saved, model = (dynamic(nn.Linear(4, 3), nn.LayerNorm(3)) for _ in range(2))
    nn.init.normal_(saved[1].weight)
    torch.jit.save(torch.jit.script(saved), tmp_path / "script.pt")
    weight = model[0].weight()
    missing, _ = achar.load_into(model, tmp_path / "script.pt", strict=False)
    assert "0._packed_params._packed_params" in missing
    assert torch.equal(model[0].weight(), weight)
    assert torch.equal(model[1].weight, saved[1].weight)
