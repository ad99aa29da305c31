"""Which of a torch program's tensors count as parameters when a store looks for divergence."""

import pytest
import torch

import achar
from achar._checkpoints.divergence import _scan_device

FORMS = {
    "module": lambda model: model,
    "state_dict": lambda model: model.state_dict(),
    "both": lambda model: {"net": model.state_dict(), "curve": model.weight.grad.clone()},
}


@pytest.mark.parametrize("form", FORMS)
def test_only_parameters_diverge(tmp_path, form):
    model = torch.nn.Linear(2, 2)
    model.scale = torch.nn.Parameter(torch.ones(()))
    model.allowed = torch.nn.Parameter(torch.tensor([0, -torch.inf]), requires_grad=False)
    model.register_buffer("future", torch.tensor([0, -torch.inf]))
    store = achar.Checkpoints(tmp_path, keep=1)
    for step in range(1, 6):
        model.weight.grad = torch.full((2, 2), torch.inf if step > 1 else 0.0)
        model.scale.data.fill_(torch.inf if step > 3 else 1)
        store.save(FORMS[form](model), step, grads=True, background=step % 2)
    store.wait()
    assert store.steps() == [3, 5]


@pytest.mark.parametrize("dtype", [torch.float16, torch.complex64, torch.float8_e5m2])
def test_the_scan_for_tensors_on_a_device(dtype):
    values = ([5e4, 5e4], [1, torch.inf], [torch.inf, torch.nan])
    assert [_scan_device(torch.tensor(each).to(dtype)) for each in values] == ["0", "1", "2"]


def test_resume_raises_if_no_step_is_finite(tmp_path):
    model, store = torch.nn.Linear(2, 2), achar.Checkpoints(tmp_path)
    model.weight.data[0, 0] = torch.nan
    store.save({"mask_rcnn": model.state_dict()}, 5)
    with pytest.raises(achar.LoadError, match=r"has diverged.*resume\(5\)"):
        store.resume()
