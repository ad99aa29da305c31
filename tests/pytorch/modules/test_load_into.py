"""Filling a live module from weights alone."""

import io
import itertools

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch_samples import MODELS, Calibrated, X, dynamic

import achar

pytestmark = pytest.mark.filterwarnings("ignore")


class Net(nn.Module):
    def __init__(self, classes=3, wrap=lambda module: module):
        super().__init__()
        self.body = wrap(nn.Sequential(nn.Linear(4, 4), wrap(nn.BatchNorm1d(4))))
        self.module = nn.ModuleDict({"a/b": wrap(nn.Linear(4, 4))})
        self.head = nn.Linear(4, classes)
        self.register_buffer("cache", torch.randn(2), persistent=False)
        self.mask = torch.randn(2)


def values(model):
    return [tensor.tolist() for tensor in model.state_dict().values()]


def written(write, obj):
    file = io.BytesIO()
    write(obj, file)
    file.seek(0)
    return file


def write_npz(state, file):
    np.savez_compressed(file, **{key: value.numpy() for key, value in state.items()})


def write_legacy(obj, file):
    torch.save(obj, file, _use_new_zipfile_serialization=False)


ARCHIVES = {
    "module": lambda m: written(achar.save, m),
    "state": lambda m: written(achar.save, m.state_dict()),
    "run": lambda m: written(achar.save, {"net": [m], "step": torch.tensor(1), "note": print}),
    "torch state": lambda m: written(torch.save, {"state_dict": m.state_dict(), "epoch": 3}),
    "torch legacy": lambda m: written(write_legacy, m.state_dict()),
}
FILES = {
    **ARCHIVES,
    "torch module": lambda m: written(torch.save, m),
    "npz": lambda m: written(write_npz, m.state_dict()),
    "safetensors": lambda m: io.BytesIO(safetensors.torch.save(m.state_dict())),
}
WRAPPERS = {
    "plain": lambda module: module,
    "compiled": lambda module: torch.compile(module, backend="eager"),
    "both": lambda module: torch.compile(nn.DataParallel(module), backend="eager"),
}


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize(("theirs", "ours"), list(itertools.permutations(WRAPPERS, 2)))
def test_either_side_may_be_wrapped_at_any_depth(form, theirs, ours):
    source, target = (WRAPPERS[name](Net(wrap=WRAPPERS[name])) for name in (theirs, ours))
    parameters = list(target.parameters())
    result = achar.load_into(target, FILES[form](source))
    assert (result.missing_keys, result.unexpected_keys) == ([], [])
    assert values(target) == values(source)
    assert list(map(id, target.parameters())) == list(map(id, parameters))


# torch cannot save an mkldnn tensor.
PAIRS = [(k, f) for k in MODELS for f in ARCHIVES if k != "mkldnn" or not f.startswith("torch")]


@pytest.mark.parametrize(("kind", "form"), PAIRS)
def test_packed_and_quantized_modules(kind, form):
    source, target = MODELS[kind](), MODELS[kind]()
    achar.load_into(target, ARCHIVES[form](source))
    assert torch.equal(target(X), source(X))


@pytest.mark.parametrize("make", [torch.jit.script, torch.fx.symbolic_trace])
def test_graphs_on_either_side(saved, make):
    source, middle, target = (nn.Sequential(nn.Linear(2, 2)) for _ in range(3))
    middle = make(middle)
    achar.load_into(middle, saved(source))
    achar.load_into(target, saved(middle))
    assert values(target) == values(source)


def test_an_exported_program_as_the_source(saved):
    source, target = nn.Linear(2, 2), nn.Linear(2, 2)
    achar.load_into(target, saved({"program": torch.export.export(source, (torch.ones(2),))}))
    assert values(target) == values(source)


@pytest.mark.parametrize("write", [achar.save, torch.save])
def test_nothing_in_the_file_runs(tmp_path, write):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    source, target = Net(), Net()
    achar.load_into(target, written(write, {"trap": Trap(), "model": source.state_dict()}))
    assert values(target) == values(source) and not (tmp_path / "sprung").exists()


def test_the_files_classes_may_be_gone(tmp_path, run_script, write_module):
    write_module("gone.py", "import torch\nclass Old(torch.nn.Linear): pass\nclass Run: pass")
    run_script("""
        import achar, gone, torch
        run = gone.Run()
        run.model = gone.Old(2, 1)
        torch.nn.init.ones_(run.model.weight)
        achar.save(run, "run.npz")
        torch.save(run, "run.pt")
    """)
    for name in ("run.npz", "run.pt"):
        target = nn.Linear(2, 1)
        achar.load_into(target, tmp_path / name)
        assert target.weight.tolist() == [[1, 1]]


def test_optimizer_state_and_gradients_are_not_taken_for_weights(saved):
    source, target = nn.Linear(2, 2), nn.Linear(2, 2)
    optimizer = torch.optim.Adam(source.parameters())
    source(torch.ones(2)).sum().backward()
    optimizer.step()
    for obj in ([optimizer, source], dict(source.named_parameters())):
        achar.load_into(target, saved(obj, grads=True))
        assert values(target) == values(source)


def test_several_candidates_are_listed(saved):
    run, target = {"model": Net(), "ema": Net().state_dict()}, Net()
    with pytest.raises(achar.LoadError, match="'ema.', 'model.'.*prefix="):
        achar.load_into(target, saved(run))
    for prefix in ("model", "model."):
        achar.load_into(target, saved(run), prefix=prefix)
        assert values(target) == values(run["model"])
    with pytest.raises(achar.LoadError, match="begins with 'net.'.*'model'"):
        achar.load_into(target, saved(run), prefix="net")


def test_the_one_candidate_that_fits_is_found(saved):
    run, target = {"student": Net(3), "teacher": Net(5)}, Net(5)
    achar.load_into(target, saved(run))
    assert values(target) == values(run["teacher"])


def test_a_candidate_with_more_layers_does_not_fit(saved):
    def stack(count):
        return nn.Sequential(*(nn.Linear(2, 2) for _ in range(count)))

    run, target = {"teacher": stack(4), "student": stack(2)}, stack(2)
    achar.load_into(target, saved(run))
    assert values(target) == values(run["student"])


def test_a_part_of_a_larger_model(saved):
    source, target = Net(), Net().body
    achar.load_into(target, saved({"model": source}))
    assert values(target) == values(source.body)


def test_a_child_named_module_is_not_confused_with_its_parent(saved):
    def make():
        outer = nn.Linear(2, 2)
        outer.module = nn.Linear(2, 2)
        return outer

    for wrap in (WRAPPERS["plain"], nn.DataParallel):
        source, target = make(), make()
        achar.load_into(target, saved(wrap(source).state_dict()))
        assert values(target) == values(source)


def test_a_mismatch_names_everything_and_changes_nothing(saved):
    state, target = Net(5).state_dict(), Net()
    state["body.0.wieght"] = state.pop("body.0.weight")
    before = values(target)
    with pytest.raises(achar.LoadError) as caught:
        achar.load_into(target, saved(state))
    assert "missing from the file: body.0.weight (the file has body.0.wieght)" in str(caught.value)
    assert "unexpected in the file: body.0.wieght" in str(caught.value)
    assert "head.weight is (5, 4) in the file and (3, 4) in the module" in str(caught.value)
    with pytest.raises(achar.LoadError, match="wrong shapes"):
        achar.load_into(target, saved(state), strict=False)
    assert values(target) == before
    result = achar.load_into(target, saved(state), strict=False, exclude="head.*")
    assert result == (["body.0.weight"], ["body.0.wieght"])
    assert torch.equal(target.body[0].bias, state["body.0.bias"])


@pytest.mark.parametrize("form", ["module", "torch state", "npz"])
def test_damage_changes_nothing(form):
    source, target = Net(), Net()
    data = bytearray(FILES[form](source).getvalue())
    weight = data.find(source.head.weight.detach().numpy().tobytes())
    data[weight if weight > 0 else data.index(b"head.bias.npy") - 40] ^= 1
    before = values(target)
    with pytest.raises(achar.CorruptError):
        achar.load_into(target, io.BytesIO(data))
    assert values(target) == before


def test_exclude_leaves_a_new_head(saved):
    source, target = Net(5), torch.compile(Net(3))
    head = values(target.head)
    assert achar.load_into(target, saved(source), exclude=["head.*"]) == ([], [])
    assert values(target.head) == head and values(target.body) == values(source.body)


def tied():
    model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3, bias=False))
    model[1].weight = model[0].weight
    return model


def test_tied_weights(saved):
    source = tied()
    for obj in (source, source.state_dict(), {"1.weight": source[1].weight}):
        target = tied()
        assert achar.load_into(target, saved(obj)) == ([], [])
        assert target[0].weight is target[1].weight and values(target) == values(source)
    with pytest.raises(achar.LoadError, match="one tensor in the module but differ in the file"):
        achar.load_into(
            target, saved({"0.weight": torch.ones(3, 2), "1.weight": torch.zeros(3, 2)})
        )
    assert values(target) == values(source)


@pytest.mark.parametrize("make", [tied, MODELS["recurrent"], MODELS["weight norm"]])
def test_a_model_on_the_meta_device(saved, make):
    source = make()
    with torch.device("meta"):
        target = make()
    achar.load_into(target, saved(source))
    x = torch.tensor([1]) if make is tied else X
    assert torch.equal(target(x), source(x))
    assert [p.requires_grad for p in target.parameters()] == [True] * len([*source.parameters()])


def test_what_would_stay_on_the_meta_device_is_refused(saved):
    source = Net()
    with torch.device("meta"):
        target = Net()
    with pytest.raises(achar.LoadError, match=r"unchanged: mask, cache\. .*exclude="):
        achar.load_into(target, saved(source), exclude="head.*")
    assert all(parameter.is_meta for parameter in target.parameters())
    achar.load_into(target, saved(source), exclude=["head.*", "mask", "cache"])
    assert values(target.body) == values(source.body)


def test_a_missing_meta_tensor_is_refused_even_if_not_strict(saved):
    target = nn.Linear(2, 2, device="meta")
    with pytest.raises(achar.LoadError, match="unchanged: bias"):
        achar.load_into(target, saved(nn.Linear(2, 2, bias=False)), strict=False)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_meta_tensors_that_hooks_compute(saved):
    source = nn.utils.weight_norm(nn.Linear(2, 2))
    target = nn.utils.weight_norm(nn.Linear(2, 2, device="meta"))
    achar.load_into(target, saved(source.state_dict()))
    assert torch.equal(target(torch.ones(2)), source(torch.ones(2)))

    target.register_buffer("table", torch.ones(2, device="meta"), persistent=False)
    with target.register_load_state_dict_post_hook(lambda *_: None):
        with pytest.raises(achar.LoadError, match="is filled: table"):
            achar.load_into(target, saved(source.state_dict()))
        target.register_load_state_dict_post_hook(lambda m, _: setattr(m, "table", torch.ones(2)))
        achar.load_into(target, saved(source.state_dict()))


def holding(tensor):
    module = nn.Module()
    module.register_buffer("value", tensor)
    return module


@pytest.mark.parametrize(
    ("saved_type", "live_type", "fits", "is_lost"),
    [
        (torch.float32, torch.float16, [0.1, 65519, -torch.inf, torch.nan], 65520),
        (torch.float32, torch.bfloat16, [3e38], -3.4e38),
        (torch.bfloat16, torch.float8_e4m3fn, [448], 1000),
        (torch.float32, torch.float8_e4m3fn, [448], torch.inf),
        (torch.float8_e5m2, torch.float8_e5m2fnuz, [1], -torch.inf),
        (torch.float64, torch.complex64, [0.1], 1e300),
        (torch.float32, torch.int64, [-3], 0.5),
        (torch.float16, torch.int32, [3], torch.nan),
        (torch.float8_e5m2, torch.int8, [64], 256),
        (torch.int64, torch.int32, [-(2**31)], 2**31),
        (torch.int64, torch.float16, [2049], 70000),
        (torch.uint8, torch.int8, [127], 200),
        (torch.uint32, torch.int16, [127], 70000),
        (torch.int32, torch.uint32, [7], -1),
        (torch.int64, torch.bool, [0, 1], 2),
        (torch.complex64, torch.float32, [2], 1j),
        (torch.complex128, torch.complex64, [1j], 1e300j),
    ],
)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_a_cast_may_only_round(saved_type, live_type, fits, is_lost):
    def load(numbers):
        source = holding(torch.tensor(numbers, dtype=saved_type))
        achar.load_into(target, written(achar.save, source.state_dict()))

    target = holding(torch.zeros(len(fits), dtype=live_type))
    with pytest.raises(achar.LoadError, match=f"value has .*, and is {live_type}"):
        load([*fits[1:], is_lost])
    assert not any(target.value.tolist())
    load(fits)
    assert any(target.value.tolist())


def test_a_lossy_cast_of_a_sparse_buffer_is_refused():
    source, target = (
        holding(torch.eye(2).to_sparse() * 1e6),
        holding(torch.eye(2).half().to_sparse()),
    )
    with pytest.raises(achar.LoadError, match="overflow"):
        achar.load_into(target, written(achar.save, source))


def test_a_hook_may_make_its_own_cast():
    def quantize(module, state, *_):
        state["value"] = (state["value"] * 100).to(torch.int8)

    target = holding(torch.zeros(1, dtype=torch.int8))
    target.register_load_state_dict_pre_hook(quantize)
    achar.load_into(target, written(achar.save, {"value": torch.tensor([0.5])}))
    assert target.value.tolist() == [50]


def test_a_meta_model_in_the_file_has_no_weights(saved):
    source = nn.Linear(2, 2, device="meta")
    for obj in (source, source.state_dict(), dict(source.named_parameters())):
        with pytest.raises(achar.LoadError, match="missing from the file: weight, bias"):
            achar.load_into(nn.Linear(2, 2), saved(obj))


def test_a_lazy_module_and_another_dtype(saved):
    source, target = nn.Linear(2, 3).bfloat16(), nn.LazyLinear(3)
    achar.load_into(target, saved(source))
    assert target.weight.dtype == torch.float32 and values(target) == values(source)


def test_big_endian_arrays():
    target = nn.Linear(2, 1, bias=False)
    achar.load_into(target, written(lambda a, f: np.savez(f, weight=a), np.array([[1, 2]], ">f4")))
    assert target.weight.tolist() == [[1, 2]]


@pytest.mark.parametrize("form", ARCHIVES)
def test_a_sparse_buffer(form):
    source, target = nn.Module(), nn.Module()
    source.register_buffer("graph", torch.eye(3).to_sparse())
    target.register_buffer("graph", torch.zeros(3, 3).to_sparse())
    achar.load_into(target, ARCHIVES[form](source))
    assert torch.equal(target.graph.to_dense(), torch.eye(3))


def test_a_packed_layer_of_another_size(saved):
    source, target = (dynamic(nn.LSTM(4, size)) for size in (2, 3))
    with pytest.raises(achar.LoadError, match=r"param is packed .*\(8, 4\).* in the file"):
        achar.load_into(target, saved(source))


def test_quantized_weights_do_not_pass_for_floats():
    state = {"weight": torch.quantize_per_tensor(torch.ones(2, 2), 0.1, 0, torch.qint8)}
    for write in (achar.save, torch.save):
        with pytest.raises(achar.LoadError, match="weight is quantized"):
            achar.load_into(nn.Linear(2, 2), written(write, state), strict=False)


def test_modules_read_their_older_versions(saved):
    class Renamed(nn.Linear):
        _version = 2

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            if metadata["version"] < 2:
                state[f"{prefix}weight"] = state.pop(f"{prefix}kernel").T
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    old = nn.Sequential(nn.Module())
    old[0].kernel = nn.Parameter(torch.randn(2, 3))
    for obj in (old, {"model": old.state_dict()}):
        target = nn.Sequential(Renamed(2, 3, bias=False))
        achar.load_into(target, saved(obj))
        assert torch.equal(target[0].weight, old[0].kernel.T)


def test_batch_norm_from_before_it_counted_batches(saved):
    state = dict(nn.BatchNorm1d(2).state_dict())
    del state["num_batches_tracked"]
    assert achar.load_into(nn.BatchNorm1d(2), saved(state)) == ([], [])


def test_hooks_run_once(saved):
    target, seen = nn.Sequential(nn.Linear(2, 2)), []
    target.register_load_state_dict_pre_hook(lambda module, state, *_: seen.append(sorted(state)))
    target.register_load_state_dict_post_hook(lambda module, result: seen.append(result))
    achar.load_into(target, saved({"model": nn.Sequential(nn.Linear(2, 2))}))
    assert seen == [["0.bias", "0.weight"], ([], [])]


class Settings:
    level = 0


class Configured(Calibrated):
    def get_extra_state(self):
        return {**super().get_extra_state(), "settings": Settings()}


@pytest.mark.parametrize("form", ARCHIVES)
def test_extra_state_that_needs_code_is_refused(form):
    source, target = (nn.Sequential(nn.Linear(2, 2), Configured()) for _ in range(2))
    before = values(target[0])
    with pytest.raises(achar.LoadError, match="_extra_state' holds an object"):
        achar.load_into(target, ARCHIVES[form](source))
    assert values(target[0]) == before
    achar.load_into(target, ARCHIVES[form](source), exclude="*._extra_state")
    assert values(target[0]) == values(source[0])


def test_there_is_no_second_copy(run_script):
    run_script("""
        import resource, achar, torch

        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

        small = torch.nn.Linear(1, 1)
        achar.save(small, "small.npz")
        achar.load_into(small, "small.npz")
        model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(32)))
        achar.save(model, "model.npz", durable=False)
        torch.save(model.state_dict(), "model.pt")
        before = peak()
        for name in ("model.npz", "model.pt"):
            achar.load_into(model, name)
        assert peak() - before < 32 << 20, peak() - before
    """)


@pytest.mark.parametrize("compress", [False, True, "floats"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("transposed", ["neither", "theirs", "ours"])
def test_a_large_weight_in_any_layout_and_type(saved, compress, dtype, transposed):
    source, target = nn.Embedding(2100, 1024), nn.Embedding(2100, 1024, dtype=dtype)
    source.weight.data = torch.arange(2100.0)[:, None] % 7 + torch.arange(1024.0) % 5 * 8
    for module in {"theirs": [source], "ours": [target]}.get(transposed, ()):
        module.weight.data = module.weight.data.T.contiguous().T
    address, version = target.weight.data_ptr(), target.weight._version
    achar.load_into(target, saved(source, compress=compress))
    assert torch.equal(target.weight, source.weight.to(dtype))
    assert target.weight.data_ptr() == address and target.weight._version > version


def test_a_flat_dict_of_dotted_names(saved):
    source, target = Net(), Net()
    flat = {f"{name}.{k}": v for name in ("model", "ema") for k, v in Net().state_dict().items()}
    flat |= {f"model.{key}": value for key, value in source.state_dict().items()}
    achar.load_into(target, saved(flat | {"step": 3}), prefix="model")
    assert values(target) == values(source)
