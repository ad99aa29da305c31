"""A place in a DataLoader is found again by a new process."""

from resuming import check_resumes

DATA = """
import itertools, torch, warnings
from torch.utils.data import *
from tqdm import tqdm
from achar._libraries.torch.internals import prefetching
from achar._libraries.torch.positions import set_workers_state, workers_state

prefetching._MOST_BATCHES_BETWEEN_CUTS = 32
warnings.simplefilter("error")
module_level = np.random.default_rng()

class Noisy(Dataset):
    def __init__(self):
        self.own = [np.random.default_rng(), torch.Generator()]

    def __len__(self):
        return 90

    def __getitem__(self, index):
        noise = random.gauss(0, 1) + np.random.randn() + torch.rand(()).item()
        if info := get_worker_info():
            noise += self.own[0].random() + torch.rand((), generator=self.own[1]).item()
            noise += module_level.random() + info.seed % 1000
        return np.array([index, noise])

class Lazy(Sampler):
    def __init__(self):
        self.epoch, self.order = 0, list(range(40))

    def __iter__(self):
        self.epoch += 1
        random.shuffle(self.order)
        for index in self.order:
            yield index + self.epoch + np.random.randint(2) + int(torch.randint(2, ()))

class Stream(IterableDataset):
    def __iter__(self):
        info = get_worker_info()
        for index in range(5 + 6 * (info.id if info else 1)):
            yield np.array([index, random.random(), torch.rand(()).item()])

def loader(data=Noisy, batch_size=8, **options):
    global last
    # Arrays travel from workers much more quickly than tensors.
    last = DataLoader(data(), batch_size, collate_fn=np.array, **options)
    return last

def body():
    return random.random(), np.random.rand(), torch.rand(())
"""


def test_without_workers(run_script):
    source = """
def capture():
    return last.generator and last.generator.get_state()

def restore(state):
    state is None or last.generator.set_state(state)

def unseeded():
    generator = torch.Generator()
    generator.seed()
    return generator

def replacing():
    generator = unseeded()
    sampler = RandomSampler(range(26), True, 150, generator)
    return loader(batch_size=16, generator=generator, sampler=sampler)

CASES = {
    "shuffled": lambda: loader(shuffle=True),
    "generator": lambda: loader(shuffle=True, generator=unseeded()),
    "replacement": replacing,
    "lazy": lambda: enumerate(loader(sampler=Lazy())),
    "unbatched": lambda: enumerate(tqdm(loader(batch_size=None, sampler=Lazy()))),
    "stream": lambda: enumerate(loader(Stream, 2)),
    "zip": lambda: zip(loader(shuffle=True), loader(Stream, 2)),
    "tensor": lambda: loader() and torch.arange(8).view(4, 2),
}
"""
    check_resumes(run_script, DATA + source)


def test_with_workers(run_script):
    source = """
class Counting(Noisy):
    calls = 0

    def __getitem__(self, index):
        self.calls += 1
        return super().__getitem__(index) + self.calls

class Remembering(Noisy):
    def __init__(self):
        super().__init__()
        self.seen = np.zeros(3)

    def __getitem__(self, index):
        self.seen[index % 3] += 1
        return super().__getitem__(index) + self.seen[0]

class Numbering(Noisy):
    def __init__(self):
        super().__init__()
        self.numbers = itertools.count()

    def __getitem__(self, index):
        return super().__getitem__(index) + next(self.numbers)

class Late(Noisy):
    late = None

    def __getitem__(self, index):
        self.late = self.late or random.Random(random.random())
        return super().__getitem__(index) + self.late.random()

def long(data=Noisy, **options):
    "Long enough for the workers to report twice."
    return loader(data, 1, **options)

def forever(loader):
    while True:
        yield from loader

def stops(length):
    return 0, 2, length - 4 | 1, length + 1 & ~1

CASES = {
    "shuffled": lambda: tqdm(enumerate(long(shuffle=True, num_workers=2))),
    "lazy": lambda: long(sampler=Lazy(), num_workers=2),
    "counter": lambda: long(Counting, num_workers=2),
    "array": lambda: long(Remembering, num_workers=2),
    "iterator": lambda: long(Numbering, num_workers=1),
    "late generator": lambda: long(Late, num_workers=2),
    "stream": lambda: enumerate(loader(Stream, 2, num_workers=2)),
    "islice": lambda: itertools.islice(loader(shuffle=True, num_workers=1), 7),
    "forever": lambda: itertools.islice(forever(loader(batch_size=24, num_workers=2)), 10),
}
"""
    check_resumes(run_script, DATA + source)


def test_with_persistent_workers(run_script):
    source = """
def used(data=Noisy, **options):
    made = loader(data, 2, num_workers=2, persistent_workers=True, **options)
    if sys.argv[1] == "record":
        list(made), next(iter(made))
    return made

def capture():
    return workers_state(last)

def restore(state):
    set_workers_state(last, state)

def stops(length):
    return 0, length - 3 | 1, length + 1 & ~1

CASES = {"shuffled": lambda: enumerate(used(shuffle=True)), "stream": lambda: used(Stream)}
"""
    check_resumes(run_script, DATA + source)


def test_with_a_spawned_worker(run_script):
    source = """
def stops(length):
    return [40]

class Plain(Dataset):
    own = random.Random()

    def __len__(self):
        return 90

    def __getitem__(self, index):
        return np.array([index, self.own.random(), module_level.random(), torch.rand(()).item()])

CASES = {"spawn": lambda: loader(Plain, 2, num_workers=1, multiprocessing_context="spawn")}
"""
    check_resumes(run_script, DATA + source)
