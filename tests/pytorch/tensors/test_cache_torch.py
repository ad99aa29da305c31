"""A cached call under torch's modes, with gradients, and with its generator."""

from contextlib import contextmanager

import pytest
import torch

import achar


@pytest.fixture
def cache(tmp_path):
    return achar.cache(tmp_path)


@contextmanager
def in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def described():
    product = torch.ones(2, 2, requires_grad=True) @ torch.ones(2, 2)
    return product.dtype, product.device, product.requires_grad, product.is_inference()


MODES = (
    *(torch.no_grad, torch.inference_mode, in_float64),
    *(lambda: torch.autocast("cpu"), lambda: torch.autocast("cpu", torch.float16)),
    lambda: torch.device("meta"),
)


def test_each_mode_has_its_own_result(cache):
    cached = cache(described)
    for is_stored in False, True:
        for mode in MODES:
            with mode():
                assert (cached.explain() == []) == is_stored
                assert cached() == described()
        assert cached() == described()


def test_the_precision_of_products_counts(cache):
    cached = cache(lambda: torch.backends.mkldnn.matmul.fp32_precision)
    first = cached()
    for precision in "tf32", "bf16", first:
        torch.backends.mkldnn.matmul.fp32_precision = precision
        assert cached() == precision


def test_a_gradient_is_read(cache):
    layer = torch.nn.Linear(1, 1)
    norm = cache(lambda: layer.weight.grad.item())
    for value in 1.0, 2.0:
        layer.weight.grad = torch.full((1, 1), value)
        assert norm() == value


@pytest.mark.parametrize(
    "function",
    [
        lambda layer: layer(torch.ones(1)),
        lambda layer: layer.weight,
        lambda layer: layer.weight.to_sparse(),
        lambda layer: layer(torch.ones(1)).backward(),
    ],
)
def test_gradients_reach_the_model_at_each_call(cache, function):
    cached = cache(function)
    for _ in range(2):
        torch.manual_seed(0)
        layer = torch.nn.Linear(1, 1)
        if (result := cached(layer)) is not None:
            result.sum().backward()
        assert layer.weight.grad.item() == 1


def test_equal_values_from_another_graph_have_other_gradients(cache):
    slope = cache(lambda y, x: torch.autograd.grad(y, x)[0].item())
    x = torch.zeros((), requires_grad=True)
    assert [slope(x * 2, x), slope(x * 3, x)] == [2, 3]


def test_a_detached_result_and_a_new_parameter_are_stored(cache):
    layer = torch.nn.Linear(1, 1)
    cached = cache(lambda: torch.nn.Parameter(layer(torch.ones(1)).detach()))
    assert torch.equal(cached(), cached())
    assert (cached.explain(), cached().requires_grad) == ([], True)


def forking():
    with torch.random.fork_rng():
        return torch.rand(1).item()


def seeding(seed=torch.manual_seed):
    return seed(1).initial_seed()


@pytest.mark.parametrize("function", [lambda: torch.rand(1).item(), forking, seeding])
def test_the_generator_goes_on_as_without_a_cache(cache, function):
    def numbers(call):
        torch.manual_seed(0)
        return function(), call(), torch.rand(1).item(), call(), torch.rand(1).item()

    assert numbers(cache(function)) == numbers(function)
