"""torch's data, all of which loads without trust."""

import warnings

import torch


def tensors():
    base = torch.arange(12.0).reshape(3, 4)
    noted, parameter = torch.ones(2), torch.nn.Parameter(torch.ones(2))
    noted.note = parameter.note = [1]
    channels = (torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0, 1, 2]), 0, torch.qint8)
    with warnings.catch_warnings(action="ignore"):
        return {
            "views": [base, base.t(), base[1:, ::2], base[0].expand(2, 4), torch.empty(0, 3)],
            "types": [base.to(dtype) for dtype in (torch.bfloat16, torch.bool, torch.int16)],
            "newer types": [base.to(torch.float8_e4m3fn), base.to(torch.uint16)],
            "conjugate": torch.tensor([1 + 2j]).conj(),
            "autograd": [
                torch.ones(1, requires_grad=True),
                torch.nn.Parameter(base.clone(), False),
            ],
            "attributes": [noted, parameter],
            "state_dict": torch.nn.BatchNorm1d(2).state_dict(),
            "sparse": [base.to_sparse(), base.to_sparse_csr()],
            "quantized": [
                torch.quantize_per_tensor(base, 0.5, 3, torch.quint8),
                torch.quantize_per_channel(base, *channels),
            ],
            "nested": torch.nested.nested_tensor([base[0], base[1, :2]]),
            "meta": torch.empty(2, 3, device="meta"),
            "values": [torch.Size([2]), torch.float16, torch.device("cuda", 1), torch.sparse_coo],
            "version": torch.__version__,
        }
