"""Training on a device that stops and goes on, in place, in a new process and on several ranks."""

import json

import pytest
import torch
from device_samples import assert_equal, network
from scripts import Script

import achar


def train(model, optimizer, device):
    for _ in range(3):
        with torch.autocast(device.type, torch.bfloat16):
            loss = model(torch.rand(8, 64, device=device)).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@pytest.mark.slow
@pytest.mark.parametrize("as_state_dicts", [False, True])
def test_a_restore_in_place_is_exact(device, tmp_path, as_state_dicts):
    def start(seed):
        model = network(device, seed)
        return {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), fused=True)}

    first, second = start(0), start(1)
    train(**first, device=device)
    store = achar.Checkpoints(tmp_path)
    store.save({k: v.state_dict() for k, v in first.items()} if as_state_dicts else first, 3)
    train(**first, device=device)
    assert store.restore(second) == 3
    train(**second, device=device)
    assert_equal(second["model"].state_dict(), first["model"].state_dict(), device)


def test_a_restore_leaves_an_unchanged_batch_alone(device, tmp_path):
    data = torch.rand(10, 4, device=device)
    store = achar.Checkpoints(tmp_path)
    store.save(live := {"batch": (batch := data[2:4])}, 1)
    store.restore(live)
    assert live["batch"] is batch


_RUN = """
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Dropout(), nn.Linear(64, 1)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5)
data = torch.randn(96, 16, device=device)
stream, done, total, losses = torch.Stream(device), None, torch.zeros((), device=device), []
waits = 0
run = achar.Run("saved", every_steps=2)
for step in run.loop(range(12)):
    waits += isinstance(done, torch.Event)
    batch = data[8 * step : 8 * step + 8]
    with torch.autocast(device.type, torch.bfloat16):
        loss = model(batch + torch.randn_like(batch)).float().square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    total += loss.detach()
    losses.append(loss.detach())
    done = torch.Event(device)
    tick()
print(waits, total.item(), torch.stack(losses).tolist(), [p.tolist() for p in model.parameters()])
"""


@pytest.mark.slow
def test_a_killed_run_resumes_exactly(tmp_path, prelude):
    script = Script(tmp_path, prelude + _RUN)
    expected = script.without_achar()
    script.kill(7)
    assert script.finish() == expected and script.ticks == 6


_GRAPHED = """
torch.manual_seed(0)
torch.cuda.set_device(device)
model = torch.compile(torch.nn.Linear(16, 16, device=device), mode="reduce-overhead")
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
warm_up = model(torch.rand(4, 16, device=device))
for step in achar.Run("saved", every_steps=2).loop(range(12)):
    torch.compiler.cudagraph_mark_step_begin()
    optimizer.zero_grad()
    model(torch.rand(4, 16, device=device)).square().mean().backward()
    optimizer.step()
    tick()
print(model.weight.tolist())
"""


@pytest.mark.slow
@pytest.mark.gpus(1)
def test_a_run_with_cuda_graphs_resumes_exactly(tmp_path, prelude):
    script = Script(tmp_path, prelude + _GRAPHED)
    expected = script.without_achar()
    script.kill(7)
    assert script.finish() == expected and script.ticks == 6


@pytest.mark.slow
@pytest.mark.gpus(1)
def test_a_generator_that_is_restored_before_its_device_starts(run_script, prelude):
    start, draw = "torch.manual_seed(0)\n", "print(torch.rand(4, device=device).tolist())\n"
    save = "torch.rand(9, device=device)\nachar.save(achar.RandomState(), 'state.npz')\n"
    drawn = run_script(prelude + start + save + draw)
    assert run_script(f"{prelude}{start}achar.load('state.npz').restore()\n{draw}") == drawn


_EVERYTHING = """
model = torch.nn.Linear(3000, 3000, device=device)
achar.save(model.state_dict(), "saved.npz")
achar.save_async(model.weight.T, "background.npz").result()
achar.export(model, "saved.safetensors")
achar.export(model, "saved.pt")
achar.fingerprint(model), achar.pickle.dumps(model)
for name in "saved.npz", "saved.safetensors", "saved.pt":
    achar.load(name, device=device), achar.load_into(model, name)
store = achar.Checkpoints("steps", incremental=True)
store.save(model, 1, background=True)
store.restore(model)
achar.RandomState().restore()
print([gpu for gpu in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(gpu)])
"""


@pytest.mark.slow
def test_no_other_gpu_gets_a_context(run_script, prelude, device):
    """It takes two GPUs to see a stray one."""
    contexts = json.loads(run_script(prelude + _EVERYTHING, env={"ACHAR_THREADS": "4"}))
    assert contexts == ([device.index] if device.type == "cuda" else [])


@pytest.fixture
def two_ranks(monkeypatch, device, tmp_path):
    """Saves as rank 0, and then makes this process rank 1 of 2."""
    monkeypatch.setenv("WORLD_SIZE", "2"), monkeypatch.setenv("RANK", "0")
    monkeypatch.setattr("achar._checkpoints.generators._initial", {})
    store = achar.Checkpoints(tmp_path)
    assert store.resume() is None
    torch.manual_seed(0)
    store.save(torch.rand(4, device=device), 1)
    drawn = torch.rand(4, device=device)
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("LOCAL_RANK", "1")
    return achar.Checkpoints(tmp_path), drawn


@pytest.mark.parametrize("is_alike", [False, True])
def test_a_rank_continues_the_savers_generator_if_seeded_like_it(two_ranks, device, is_alike):
    store, drawn = two_ranks
    getattr(torch, device.type).manual_seed_all(0 if is_alike else 1)
    store.resume(device=device)
    assert torch.equal(torch.rand(4, device=device), drawn) == is_alike


def test_a_rank_that_has_not_chosen_among_its_devices_is_refused(two_ranks, device, monkeypatch):
    store, _ = two_ranks
    monkeypatch.setattr("achar._libraries.torch.accelerators.current_and_count", lambda _: (0, 2))
    with pytest.raises(achar.LoadError, match=f"rank 1 .* torch.{device.type}.set_device"):
        store.resume()
    monkeypatch.setenv("LOCAL_RANK", "0")
    assert store.resume()[0].device == torch.device(device.type, 0)


_RANK = """
import json, os
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(0)
weight = torch.rand(4, device="cuda")
store = achar.Checkpoints("steps")
if resumed := store.resume():
    weight = resumed[0]
else:
    torch.rand(9, device="cuda")
    store.save(weight, 1)
print(json.dumps([weight.device.index, weight.tolist(), torch.rand(4, device="cuda").tolist()]))
"""


@pytest.mark.slow
@pytest.mark.gpus(2)
def test_each_rank_resumes_on_its_own_gpu_with_its_generator(run_script, prelude):
    places = ({"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"} for rank in "01")
    first, second = (json.loads(run_script(prelude + _RANK, env=env)) for env in places)
    assert (first[0], second[0], first[1:]) == (0, 1, second[1:])


@pytest.mark.slow
@pytest.mark.gpus(2)
def test_a_generator_follows_the_tensors_to_another_gpu(run_script, prelude):
    draw = "print(torch.rand(4, device=weight.device).tolist())"
    save = "weight = torch.rand(4, device='cuda:0')\nachar.Checkpoints('steps').save(weight, 1)\n"
    resume = "weight, _ = achar.Checkpoints('steps').resume(device='cuda:1')\n"
    assert run_script(prelude + save + draw) == run_script(prelude + resume + draw)
