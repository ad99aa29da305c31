"""`compress="floats"` on real weights."""

import pytest
import torch
from transformers import AutoModel

import achar


@pytest.mark.parametrize(("dtype", "most"), [(torch.bfloat16, 0.67), (torch.float32, 0.84)])
@pytest.mark.parametrize("name", ["distilbert-base-uncased", "distilgpt2"])
def test_real_weights_shrink_and_come_back(tmp_path, name, dtype, most):
    model, path = AutoModel.from_pretrained(name).to(dtype), tmp_path / "model.npz"
    weights = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    achar.save(weights, path, compress="floats", durable=False)
    assert path.stat().st_size <= most * sum(tensor.nbytes for tensor in weights.values())
    for tensor in model.state_dict().values():
        tensor.zero_()
    achar.load_into(model, path)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
