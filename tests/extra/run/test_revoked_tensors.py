"""When a CUDA graph runs again, torch refuses to read its earlier outputs, which a script may hold.

Only a CUDA build has the call that does that, so another with the same effect is used.
"""

from scripts import Script

OVERWRITTEN = """
    import torch
    revoke = torch._C._set_throw_on_mutable_data_ptr
    torch.manual_seed(0)
    model = torch.nn.Linear(2, 2)
    warm_up, loss, kept = model(torch.ones(2)), model(torch.ones(2)), [torch.ones(3)]
    revoke(warm_up)
    for step in achar.Run("saved", every_steps=1).loop(range(6)):
        revoke(loss)
        model.zero_grad()
        (loss := model(torch.rand(2)).sum()).backward()
        model.bias.data -= model.bias.grad * loss.item()
        kept.append(model(torch.ones(2)))
        for each in (*kept, model.weight.grad):
            revoke(each)
        tick()
    print(model.bias.tolist(), loss.item(), [each.shape for each in (warm_up, *kept)])
"""


def test_a_run_goes_on_past_tensors_that_cannot_be_read(tmp_path):
    script = Script(tmp_path, OVERWRITTEN)
    expected = script.without_achar()
    script.kill(4)
    assert script.finish() == expected and script.ticks == 3
