"""What belongs to a device and is no plain tensor, and where `device=` sends it."""

import pickle

import pytest
import torch
from device_samples import assert_equal
from torch import nn

import achar
from achar._libraries.torch import generators


@pytest.mark.slow
def test_a_wrapper_of_wrappers_moves(device, path):
    from torch.testing._internal.two_tensor import TwoTensor  # It takes seconds to import.

    def nested(place):
        return TwoTensor(
            *(TwoTensor(torch.ones(3).to(place), torch.ones(3).to(place)) for _ in range(2))
        )

    def places(outer):
        return {outer.device, outer.a.device, outer.b.b.device}

    cpu = torch.device("cpu")
    achar.save({"there": nested(device), "here": nested(cpu)}, path)
    cases = (None, device), ("cpu", cpu), ({device.type: "cpu"}, cpu), (device, device)
    for wanted, expected in cases:
        loaded = achar.load(path, trust=[TwoTensor], device=wanted)
        assert (places(loaded["there"]), places(loaded["here"])) == ({expected}, {cpu})
    achar.save(nested(cpu), path)
    assert places(achar.load(path, trust=[TwoTensor], device=device)) == {device}


def test_a_tensor_of_a_device_without_addresses_moves(device, path):
    class AsOnXla:
        def __reduce__(self):
            rebuild = torch._utils._rebuild_device_tensor_from_cpu_tensor
            return rebuild, (torch.arange(3), torch.int64, "xla:1", False)

    achar.save({"weight": AsOnXla()}, path)
    for wanted, expected in ("cpu", "cpu"), ({"xla": device}, device), ({"xla:1": "cpu"}, "cpu"):
        assert_equal(achar.load(path, device=wanted), {"weight": torch.arange(3)}, expected)


def test_a_lazy_parameter_keeps_its_device(device, path):
    achar.save(nn.UninitializedParameter(device=device), path)
    assert achar.load(path).device == device
    assert achar.load(path, device="cpu").device.type == "cpu"


@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.slow
def test_a_recurrent_layer_is_flattened_again(device, path, tmp_path, monkeypatch):
    layer, flattened = nn.LSTM(4, 5, num_layers=2).to(device), []
    achar.save({"layer": layer}, path)
    flatten = nn.RNNBase.flatten_parameters
    with monkeypatch.context() as patch:
        patch.setattr(nn.RNNBase, "flatten_parameters", lambda m: flattened.append(flatten(m)))
        loaded = achar.load(path, trust=[nn.LSTM])["layer"]
    assert len(flattened) == 1
    assert_equal(loaded.state_dict(), layer.state_dict(), device)
    if device.type == "cuda":
        assert len({each.untyped_storage().data_ptr() for each in loaded.parameters()}) == 1
        inputs = torch.rand(3, 2, 4, device=device)
        assert torch.equal(loaded(inputs)[0], layer(inputs)[0])

    achar.load_into(filled := nn.LSTM(4, 5, num_layers=2).to(device), path)
    store = achar.Checkpoints(tmp_path / "steps")
    store.save(layer, 1)
    store.restore(restored := nn.LSTM(4, 5, num_layers=2).to(device))
    for each in filled, restored, pickle.loads(achar.pickle.dumps(layer)):
        assert_equal(each.state_dict(), layer.state_dict(), device)


def test_streams_and_events_come_back_new(device, path, tmp_path):
    def make():
        return {"stream": torch.Stream(device), "event": torch.Event(device)}

    achar.save(saved := make(), path)
    for loaded in achar.load(path), pickle.loads(achar.pickle.dumps(saved)):
        assert [*map(type, loaded.values())] == [torch.Stream, torch.Event]
        assert (loaded["stream"].device, loaded["event"].device.type) == (device, device.type)
    assert {each.device.type for each in achar.load(path, device="cpu").values()} == {"cpu"}
    assert achar.fingerprint(saved) == achar.fingerprint(make())

    store = achar.Checkpoints(tmp_path / "steps")
    store.save(saved, 1)
    before = dict(live := make())
    assert store.restore(live) == 1 and all(live[name] is before[name] for name in live)


@pytest.mark.gpus(1)
def test_cudas_own_streams_and_events(device, path):
    side, default = torch.cuda.Stream(device, priority=-1), torch.cuda.default_stream(device)
    achar.save([side, default, side.record_event(), torch.cuda.Event(enable_timing=True)], path)
    loaded, still_default, start, end = achar.load(path)
    assert (type(loaded), loaded.device, loaded.priority) == (torch.cuda.Stream, device, -1)
    assert still_default == default != loaded
    start.record(loaded), end.record(loaded), end.synchronize()
    assert start.elapsed_time(end) >= 0


@pytest.mark.gpus(1)
def test_a_generator_follows_its_type_of_device(device, path):
    generator = torch.Generator("cuda:0").manual_seed(5)
    achar.save(generator, path)
    moved = achar.load(path, device={"cuda": device})
    assert moved.device == device and torch.equal(moved.get_state(), generator.get_state())


def test_the_global_generator_is_restored(device):
    torch.rand(3, device=device)
    state = achar.RandomState()
    drawn = torch.rand(3, device=device)
    state.restore()
    assert torch.equal(torch.rand(3, device=device), drawn)


def test_only_a_lost_generator_that_was_in_use_gets_a_warning(device):
    torch.rand(3, device=device)
    states = generators.capture()
    count = len(states[device.type])
    states[device.type] += states[device.type][:1]
    generators.restore(states)
    states[f"{device.type}_used"].append(count)
    with pytest.warns(UserWarning, match=f"generators of {device.type}:{count} are not restored"):
        generators.restore(states)


@pytest.mark.parametrize(
    ("then", "now", "moves"),
    [
        ([0], [3], {0: 3, 3: 0}),
        ([0, 1], [1, 2], {0: 2, 2: 0}),
        ([0], [], {}),
        ([0], [0, 1], {}),
        ([0, 1], [1], {}),
    ],
)
def test_generators_follow_a_run_only_if_it_has_moved(then, now, moves):
    assert generators.moves_between(then, now) == moves
