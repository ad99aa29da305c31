"""Places in the loaders of accelerate and torchdata, and in streams from `datasets`."""

import pytest
from resuming import check_resumes

from achar import SaveError, _positions, save


def test_loaders_that_accelerate_has_prepared(run_script):
    check_resumes(
        run_script,
        """
        import torch
        from accelerate.data_loader import prepare_data_loader
        from accelerate.state import PartialState
        from torch.utils.data import DataLoader, IterableDataset
        from tqdm import tqdm

        PartialState(cpu=True)

        class Noisy:
            def __init__(self, length=20):
                self.length = length

            def __len__(self):
                return self.length

            def __getitem__(self, index):
                return torch.tensor([index, random.random(), torch.rand(())])

        class Stream(IterableDataset):
            def __iter__(self):
                return (torch.rand(2) for _ in range(7))

        def prepared(data, workers=0, **options):
            global last
            loader = DataLoader(data, 2, shuffle=type(data) is Noisy, num_workers=workers)
            last = prepare_data_loader(loader, torch.device("cpu"), put_on_device=True, **options)
            return last

        def seedable():
            torch.manual_seed(1)
            return prepared(Noisy(), use_seedable_sampler=True)

        def body():
            return random.random(), torch.rand(()), last.end_of_dataloader, last.iteration

        def stops(length):
            return sorted({0, 1, 2, max(length - 3, 0), length, length + 1})

        CASES = {
            "plain": lambda: prepared(Noisy()),
            "one batch": lambda: prepared(Noisy(2)),
            "workers": lambda: enumerate(tqdm(prepared(Noisy(80), 2))),
            "seedable": seedable,
            "dispatched": lambda: prepared(Noisy(), dispatch_batches=True),
            "stream": lambda: prepared(Stream(), dispatch_batches=False),
        }
        """,
    )


def test_a_shuffled_stream(run_script):
    check_resumes(
        run_script,
        """
        import datasets

        def stream():
            rows = datasets.Dataset.from_dict({"x": list(range(12))})
            return rows.to_iterable_dataset(num_shards=3).shuffle(seed=1, buffer_size=4)

        CASES = {"stream": stream, "enumerate": lambda: enumerate(stream())}
        """,
    )


def test_a_stateful_loader_is_refused():
    from torchdata.stateful_dataloader import StatefulDataLoader

    _positions.watch()
    cursor = _positions.Cursor(StatefulDataLoader(range(8), 2))
    assert next(cursor).tolist() == [0, 1]
    with pytest.raises(SaveError, match="Use torch's own DataLoader"):
        cursor.position()


def test_a_save_of_a_stateful_loader_points_to_its_state_dict(tmp_path):
    from torchdata.stateful_dataloader import StatefulDataLoader

    list(loader := StatefulDataLoader(range(8), 2))
    with pytest.raises(SaveError, match="state_dict"):
        save(loader, tmp_path / "loader.npz")
