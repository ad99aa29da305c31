"""Following a DataLoader changes nothing, skips work at a seek, and refuses what it must."""

import io
import pickle
import random
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import achar
from achar import LoadError, SaveError
from achar._libraries.torch.positions import set_workers_state, workers_state
from achar._positions import Cursor, watch


class Noisy:
    def __init__(self, length=12):
        self.length, self.scale = length, 1

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.scale * (index + random.random() + torch.rand(()).item())


def persistent(dataset):
    watch()
    return DataLoader(dataset, 2, True, num_workers=2, persistent_workers=True, collate_fn=list)


def test_results_are_those_of_a_script_without_achar(run_script):
    source = """
        import random, sys, numpy as np, torch
        from torch.utils.data import *

        class Noisy(Dataset):
            def __len__(self):
                return 10

            def __getitem__(self, index):
                info = get_worker_info()
                assert info is None or info.dataset is self
                return index + random.random() + np.random.rand() + torch.rand(()).item()

        class Batched(Noisy):
            def __getitems__(self, indices):
                return [self[index] * 2 for index in indices]

        def seed(worker):
            random.seed(worker)

        wrap = iter
        if sys.argv[1] == "followed":
            from achar._positions import Cursor as wrap, watch
            watch()
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        for loader in (
            DataLoader(Noisy(), 2, True),
            DataLoader(Noisy(), None, True, num_workers=1, worker_init_fn=seed),
            DataLoader(Batched(), 2, True, num_workers=2, persistent_workers=True),
        ):
            for length in (2, 99, 99):
                cursor = wrap(loader)
                for _, batch in zip(range(length), cursor):
                    getattr(cursor, "position", int)()
                    print(torch.as_tensor(batch).tolist(), torch.rand(()).item(), len(loader))
    """
    assert run_script(source, "followed") == run_script(source, "plain")


def test_loaders_and_their_iterators_can_still_be_saved():
    watch()
    loader = DataLoader(range(8), 2, shuffle=True)
    batches = iter(loader)
    cursor, file = Cursor(batches), io.BytesIO()
    next(cursor)
    achar.save(batches, file)
    file.seek(0)
    assert [b.tolist() for b in achar.load(file, trust=True)] == [b.tolist() for b in cursor]
    assert len(pickle.loads(pickle.dumps(loader))) == 4


@pytest.mark.parametrize("workers", [0, 2])
def test_a_seek_fetches_only_a_few_batches(tmp_path, workers):
    class Logged(Noisy):
        def __getitem__(self, index):
            with open(tmp_path / "fetched", "a") as log:
                log.write("x")
            return index

    watch()
    loader = DataLoader(Logged(1200), shuffle=True, num_workers=workers, collate_fn=list)
    cursor = Cursor(loader)
    for _ in range(1198):
        next(cursor)
    position, rest = cursor.position(), list(cursor)
    (tmp_path / "fetched").unlink()
    resumed = Cursor(loader)
    resumed.seek(position)
    assert list(resumed) == rest
    assert len((tmp_path / "fetched").read_text()) <= 256 + 16


def test_persistent_workers_outside_a_cursor_begin_their_next_pass_as_they_would_have():
    def go_on(loader):
        # Workers that are already there do not see this.
        loader.dataset.scale = 3
        torch.manual_seed(1)
        return list(loader), list(loader), torch.rand(()).item()

    first, second = persistent(Noisy()), persistent(Noisy())
    assert workers_state(first) is None
    list(first), next(iter(first))
    first.dataset.scale = second.dataset.scale = 2
    set_workers_state(second, workers_state(first))
    assert go_on(second) == go_on(first)


def test_a_cache_in_persistent_workers_is_accepted():
    class Cached(Noisy):
        def __init__(self):
            super().__init__()
            self.cache, self.is_open = {}, False

        def __getitem__(self, index):
            if not self.is_open:
                self.file, self.is_open = io.BytesIO(), True
            self.file.seek(0)
            return self.cache.setdefault(index, np.full(2, index)).sum() + random.random()

    loader = persistent(Cached())
    list(loader)
    cursor = Cursor(loader)
    next(cursor), next(cursor)
    position, rest = cursor.position(), list(cursor)
    resumed = Cursor(persistent(Cached()))
    resumed.seek(position)
    assert list(resumed) == rest


def test_a_cache_of_what_persistent_workers_drew_is_noticed():
    class Cached(Noisy):
        def __init__(self):
            super().__init__()
            self.cache = {}

        def __getitem__(self, index):
            if not self.cache:
                self.cache["level"] = random.random()
            return self.cache["level"]

    loader = persistent(Cached())
    list(loader)
    cursor = Cursor(loader)
    next(cursor)
    with pytest.raises(LoadError, match="cached what they drew"):
        Cursor(persistent(Cached())).seek(cursor.position())


def test_other_state_in_persistent_workers_is_refused():
    class Rotating(Noisy):
        def __init__(self):
            super().__init__()
            self.order = list(range(101))

        def __getitem__(self, index):
            self.order.append(self.order.pop(0))
            return self.order[0]

    loader = persistent(Rotating())
    list(loader)
    with pytest.raises(SaveError, match="change 'order'.*persistent_workers=False"):
        workers_state(loader)


def test_a_persistent_loader_that_is_iterated_inside_its_own_loop_is_refused():
    loader = persistent(Noisy())
    cursor = Cursor(loader)
    next(cursor), next(iter(loader))
    with pytest.raises(SaveError, match="iterated again"):
        cursor.position()


@pytest.mark.parametrize("wrap", [iter, zip, lambda loader: (batch for batch in loader)])
def test_batches_out_of_order_are_refused(wrap):
    watch()
    cursor = Cursor(wrap(DataLoader(range(8), num_workers=2, in_order=False, collate_fn=list)))
    next(cursor)
    with pytest.raises(SaveError, match="in_order=True"):
        cursor.position()


@pytest.mark.parametrize(
    ("loader", "reason"),
    [
        (DataLoader(range(9), 2), "length of its dataset was 8 and is 9"),
        (DataLoader(range(8), 3), "other indices"),
        (DataLoader(range(8), 2, num_workers=1), "number of workers was 0 and is 1"),
    ],
)
def test_another_loader_is_an_error(loader, reason):
    watch()
    cursor = Cursor(DataLoader(range(8), 2))
    next(cursor)
    with pytest.raises(LoadError, match=reason):
        Cursor(loader).seek(cursor.position())


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), signal.SIGKILL)", "pass"])
def test_workers_outlive_a_signal_to_the_group_but_not_their_parent(ending):
    source = f"""
        import multiprocessing, os, signal
        from torch.utils.data import DataLoader
        from achar._positions import Cursor, watch

        signal.signal(signal.SIGTERM, lambda number, frame: None)
        watch()
        cursor = Cursor(DataLoader(range(99), num_workers=2))
        for _ in range(12):
            os.killpg(os.getpid(), signal.SIGTERM)
            batch = next(cursor)
        cursor.position()
        print(batch.item(), *(each.pid for each in multiprocessing.active_children()), flush=True)
        {ending}
    """
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, start_new_session=True, timeout=60)
    last, *pids = map(int, done.stdout.split())
    assert (last, len(pids), done.stderr) == (11, 2, b"")
    assert done.returncode == (0 if ending == "pass" else -signal.SIGKILL)
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
