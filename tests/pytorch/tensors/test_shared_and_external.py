"""Tensors in shared memory, the default generator, and the tensors that `external=` leaves out."""

import multiprocessing
import pickle

import pytest
import torch

import achar


def test_shared_memory_comes_back_shared_with_its_views(tmp_path):
    counts = torch.arange(6).share_memory_()
    saved = [counts, counts[2:], counts.numpy()[::2], torch.ones(2)]
    achar.save(saved, tmp_path / "a.npz")
    whole, part, array, private = achar.load(tmp_path / "a.npz")
    assert whole.is_shared() and part.is_shared() and not private.is_shared()
    whole[2] = 9
    assert (part.tolist(), array.tolist()) == ([9, 3, 4, 5], [0, 9, 4])


def test_a_tensor_over_multiprocessings_memory_stays_over_it(tmp_path):
    values = multiprocessing.Array("f", 4)
    tensor = torch.frombuffer(values.get_obj(), dtype=torch.float32)[1:]
    achar.save([values, tensor], tmp_path / "a.npz")
    loaded, view = achar.load(tmp_path / "a.npz", trust=True)
    view[0] = 9
    assert loaded[:] == [0, 9, 0, 0]
    achar.save(tensor, tmp_path / "a.npz")
    assert achar.load(tmp_path / "a.npz").is_shared()


def test_the_default_generator_is_the_loaders(tmp_path):
    held = [torch.default_generator, torch.Generator().manual_seed(1)]
    achar.save(held, tmp_path / "a.npz")
    for default, own in (achar.load(tmp_path / "a.npz"), pickle.loads(achar.pickle.dumps(held))):
        assert default is torch.default_generator and own.initial_seed() == 1
    store = achar.Checkpoints(tmp_path / "store")
    store.save(held, 1)
    assert store.restore(held) == 1 and held[0] is torch.default_generator


def test_an_external_module_has_to_have_the_same_weights(tmp_path):
    base = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3)).bfloat16()
    achar.save({"base": base}, tmp_path / "a.npz", external={"base": base})
    wrapped = torch.nn.DataParallel(pickle.loads(pickle.dumps(base)))
    assert achar.load(tmp_path / "a.npz", external={"base": wrapped})["base"] is wrapped
    base[0].weight.data[1, 1] += 1
    with pytest.raises(achar.LoadError, match=r"external\['base'\].* 0\.weight has other values"):
        achar.load(tmp_path / "a.npz", external={"base": base})
