"""Incremental checkpoints of torch's modules and tensors."""

import torch
from scripts import Script
from torch import nn

import achar


def network(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(3000, 128), nn.Linear(128, 3000), nn.LayerNorm(3000))
    model[1].weight = model[0].weight.requires_grad_(False)
    return model.bfloat16()


def is_equal(a, b):
    return all(torch.equal(value, b[name]) for name, value in a.items())


def test_a_module_with_tied_weights_is_resumed_restored_and_loaded_into(tmp_path):
    model, store = network(0), achar.Checkpoints(tmp_path, incremental=True)
    for step in range(2):
        model[2].bias.data += 1
        store.save({"model": model}, step, background=True)
    resumed = store.resume(trust=True, mmap=True)[0]["model"]
    store.restore({"model": (restored := network(1))})
    achar.load_into(filled := network(2), store.path(1), prefix="model")
    for each in resumed, restored, filled:
        assert each[1].weight is each[0].weight and is_equal(model.state_dict(), each.state_dict())
    assert sum(path.stat().st_size for path in tmp_path.glob("shared-data/*")) < 800_000


def test_a_run_of_many_small_frozen_modules_keeps_three_steps_in_little_more_than_one(tmp_path):
    script = Script(
        tmp_path,
        """
        import torch
        from torch import nn
        layers = (nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Dropout()) for _ in range(50))
        model = nn.Sequential(*layers)
        run = achar.Run("saved", every_steps=1, incremental=True)
        for step in run.loop(range(3)):
            model[-1][0].bias.data += 1
        """,
    )
    script.finish()
    files = (tmp_path / "saved").rglob("*.npz")
    assert sum(path.stat().st_size for path in files) < 1.02 * 50 * 257 * 256 * 4
