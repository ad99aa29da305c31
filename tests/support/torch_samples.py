"""Models whose weights are not plain tensors."""

import ctypes
import threading

import torch
from torch import nn
from torch.ao import quantization
from torch.nn.utils import parametrizations, prune
from torch.utils.mkldnn import to_mkldnn


class Packed(nn.Module):
    """Keeps its weight behind a pointer."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.shape = (outputs, inputs)
        self.bias = nn.Parameter(torch.randn(outputs))
        self.pack(torch.randn(self.shape))

    def pack(self, weight):
        self.handle = ctypes.pointer((ctypes.c_float * weight.numel())(*weight.flatten().tolist()))

    def unpack(self):
        return torch.tensor(list(self.handle.contents)).reshape(self.shape)

    def forward(self, x):
        return x @ self.unpack().T + self.bias

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "weight"] = self.unpack()

    def _load_from_state_dict(self, state, prefix, *rest):
        self.pack(state.pop(prefix + "weight"))
        super()._load_from_state_dict(state, prefix, *rest)


class Transposed(nn.Linear):
    """Holds a parameter in another form than its `state_dict` shows."""

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "weight"] = self.weight.detach().T.contiguous()

    def _load_from_state_dict(self, state, prefix, *rest):
        state[prefix + "weight"] = state[prefix + "weight"].T
        super()._load_from_state_dict(state, prefix, *rest)


class Calibrated(nn.Module):
    """Has extra state, which it holds in a form that cannot be pickled."""

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()
        self.set_extra_state({"gain": torch.rand(()).item(), "shift": torch.randn(1), "on": [True]})

    def get_extra_state(self):
        return {"gain": self.gain.contents.value, "shift": self.shift.clone(), "on": [True]}

    def set_extra_state(self, state):
        assert state["on"] == [True]
        self.gain, self.shift = ctypes.pointer(ctypes.c_double(state["gain"])), state["shift"]

    def forward(self, x):
        return x * self.gain.contents.value + self.shift


class Last(nn.Module):
    def forward(self, outputs):
        return outputs[0]


class Apply(nn.Module):
    def __init__(self, method):
        super().__init__()
        self.method = method

    def forward(self, x):
        return getattr(x, self.method)()


X = torch.linspace(0, 2, 32).reshape(2, 4, 4)


def calibrated(*layers, fuse=None):
    model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
    model = quantization.fuse_modules(model, fuse) if fuse else model
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    model = quantization.prepare(model)
    model(X)
    return model


def static():
    layers = nn.Conv1d(4, 4, 1), nn.ReLU(), nn.LayerNorm(4), nn.Linear(4, 3)
    return quantization.convert(calibrated(*layers, fuse=["1", "2"]))


def dynamic(*layers, dtype=torch.qint8):
    return quantization.quantize_dynamic(nn.Sequential(*layers), dtype=dtype)


def embedding():
    layers = nn.Sequential(nn.Flatten(), Apply("long"), nn.Embedding(3, 4))
    return quantization.quantize_dynamic(
        layers, {nn.Embedding: quantization.float_qparams_weight_only_qconfig}
    )


def aware():
    model = nn.Sequential(nn.Conv1d(4, 4, 1), nn.Linear(4, 2))
    model.qconfig = quantization.get_default_qat_qconfig(torch.backends.quantized.engine)
    model = quantization.prepare_qat(model)
    model(X)
    return model.apply(quantization.disable_observer)


def mkldnn():
    layers = nn.Conv1d(4, 4, 1), nn.Linear(4, 3)
    return nn.Sequential(Apply("to_mkldnn"), *to_mkldnn(nn.Sequential(*layers)), Apply("to_dense"))


MODELS = {
    "packed": lambda: nn.Sequential(Packed(4, 3), nn.Sequential(nn.Tanh(), Packed(3, 2))),
    "transposed": lambda: nn.Sequential(Transposed(4, 3)),
    "extra state": lambda: nn.Sequential(nn.Linear(4, 4), nn.Sequential(Calibrated())),
    "observed": lambda: calibrated(nn.Linear(4, 3)),
    "static": static,
    "dynamic": lambda: dynamic(nn.Linear(4, 3)),
    "dynamic half": lambda: dynamic(nn.Linear(4, 3), dtype=torch.float16),
    "dynamic recurrent": lambda: dynamic(nn.LSTM(4, 3), Last(), nn.GRU(3, 2), Last()),
    "dynamic cell": lambda: dynamic(nn.Flatten(), nn.GRUCell(16, 3)),
    "quantized embedding": embedding,
    "quantization aware": aware,
    "mkldnn": mkldnn,
    "recurrent": lambda: nn.Sequential(nn.LSTM(4, 3), Last()),
    "attention": lambda: nn.TransformerEncoderLayer(4, 2, 8).eval(),
    "weight norm": lambda: parametrizations.weight_norm(nn.Linear(4, 3)),
    "stacked": lambda: parametrizations.spectral_norm(
        parametrizations.orthogonal(nn.Linear(4, 3))
    ).eval(),
    "parametrized recurrent": lambda: nn.Sequential(
        parametrizations.weight_norm(nn.LSTM(4, 3), "weight_hh_l0"), Last()
    ),
    "old weight norm": lambda: nn.utils.weight_norm(nn.Linear(4, 3)),
    "old spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(4, 3)).eval(),
    "pruned": lambda: prune.random_unstructured(nn.Linear(4, 3), "weight", 0.5),
}
