"""A fuzz target for loading without trust. `run`, beside this file, builds and starts it.

An input is one byte that picks a way to load, and then a pickle or, since a changed byte seldom
gets past the decoder, a script of edits to a seed's opcodes. Whatever it holds, a load has to give
an object whose memory can be read, or a `LoadError`, and to write no file and start no process.
"""

import io
import pickle
import pickletools
import struct
import sys
import warnings
import zipfile
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import atheris
import data_samples
import numpy as np
import pandas as pd
import rich_samples
import tensor_samples
import torch
from scipy import sparse

with atheris.instrument_imports(include=["achar"]):
    from stream_archives import archive_of

    import achar
    import achar._libraries.numpy.trust
    import achar._libraries.pandas.trust
    import achar._libraries.scipy.trust
    import achar._libraries.torch.trust
    import achar._load.api
    import achar._load.inert_tree
    from achar._save.collect import pickle_for_archive

ARCHIVE, LENIENT, TORCH, VALUE = range(4)
SCRIPTED, ANOTHER_WAY = 4, 8
FORBIDDEN = ("os.system", "os.exec", "os.remove", "os.rename", "subprocess.", "socket.")
NUMBERS = (0, 1, -1, 2, 7, 64, 255, 2**31 - 1, 2**32, 2**62, 2**63 - 1, -(2**63), 2**64)
STORAGES = 6
VIEWS = pickle_for_archive(
    [
        *(
            torch.arange(12.0).reshape(3, 4),
            torch.tensor([0, 1, 2]),
            torch.tensor([[0, 1], [1, 2]]),
        ),
        *(np.arange(3), np.array([False, True, False]), torch.tensor(1), torch.tensor(0.5)),
    ]
).views


def as_torch_file(stream):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a/data.pkl", stream)
        for key in range(STORAGES):
            archive.writestr(f"a/data/{key}", bytes(48))
    file.seek(0)
    return file


def load(way, stream):
    if way == ARCHIVE:
        return achar.load(archive_of(stream, VIEWS))
    if way == LENIENT:
        return achar.load(archive_of(stream, VIEWS), trust=["gone.Class"], missing="placeholder")
    if way == TORCH:
        return achar.load(as_torch_file(stream), device="cpu")
    with achar.open(as_torch_file(stream), framework="torch") as archive:
        return archive.value("")


def read_memory(root):
    pending, seen = [root], {}
    while pending and len(seen) < 1000:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, dict):
            pending += dict.values(value)
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, np.ndarray) and value.nbytes < 1 << 16 and value.size < 1 << 16:
            with suppress(Exception):
                np.asarray(value).copy()
        elif isinstance(value, torch.Tensor) and value.numel() < 1 << 16:
            with suppress(Exception):
                value.clone()
        elif isinstance(value, pd.DataFrame | pd.Series) and sum(value.shape) < 1 << 8:
            with suppress(Exception):
                repr(value.iloc[np.arange(len(value))].astype(object))
        elif sparse.issparse(value):
            with suppress(Exception):
                if max(value.shape) < 1 << 8:
                    value.toarray() @ (value.T @ np.ones(value.shape[0]))
        elif isinstance(value, np.random.Generator | np.random.RandomState):
            value.random(4)


def audit(event, args):
    writes = event == "open" and isinstance(args[1], str) and "w" in args[1]
    if event.startswith(FORBIDDEN) or (writes and "__pycache__" not in str(args[0])):
        raise SystemExit(f"the load caused {event}{args}")


def opcodes(stream):
    """The stream in pieces, without its frames."""
    found = list(pickletools.genops(stream))
    ends = [position for _, _, position in found[1:]] + [len(stream)]
    pieces = zip(found, ends, strict=True)
    return [stream[start:end] for (opcode, _, start), end in pieces if opcode.name != "FRAME"]


def torch_pickle(obj):
    file = io.BytesIO()
    torch.save(obj, file)
    with zipfile.ZipFile(file) as archive:
        return archive.read("archive/data.pkl")


def seeds():
    def singly(samples):
        return [
            v for group in samples.values() for v in (group if type(group) is list else [group])
        ]

    data = singly(data_samples.standard() | data_samples.numpy())
    for obj in data:
        for protocol in (0, 2, 5):
            yield ARCHIVE, pickle.dumps(obj, protocol)
    for obj in singly(rich_samples.tables() | rich_samples.matrices() | rich_samples.generators()):
        yield ARCHIVE, pickle.dumps(obj, 4)
        yield ARCHIVE, pickle_for_archive(obj).stream
    for path in sorted(Path("tests/python/trust/old_pandas").iterdir()):
        yield ARCHIVE, path.read_bytes()
    tensors = singly(tensor_samples.tensors())
    for obj in (*data, *singly(data_samples.numpy_in_archives()), *tensors):
        yield ARCHIVE, pickle_for_archive(obj).stream
    for obj in tensors:
        yield TORCH, torch_pickle(obj)
    yield LENIENT, b"\x80\x02cgone\nClass\n)\x81q\x00(K\x01e}X\x01\x00\x00\x00ah\x00sb."


SEEDS = [(way, opcodes(stream)) for way, stream in seeds()]
PIECES = sorted({piece for _, pieces in SEEDS for piece in pieces})
NUMBER_PIECES = [pickle.dumps(number, 2)[2:-1] for number in NUMBERS]
OBJECT_PIECES = [b"".join(pieces[1:-1]) or b"N" for _, pieces in SEEDS]
ALIKE = {code: list(group) for code, group in groupby(PIECES, lambda piece: piece[0])}


def edited(script):
    """The seed that two bytes pick, after an edit of whole opcodes for each four that follow."""
    way, pieces = SEEDS[int.from_bytes(script[:2]) % len(SEEDS)]
    pieces = list(pieces)
    for kind, place, choice in struct.iter_unpack(
        "BBH", script[2 : 2 + (len(script) - 2) // 4 * 4]
    ):
        at = place % len(pieces)
        alike = ALIKE.get(pieces[at][0], PIECES)
        choices = (PIECES, alike, NUMBER_PIECES, OBJECT_PIECES)[kind % 4]
        removed, added = ((1, 1), (0, 1), (1, 0), (2, 1))[kind // 4 % 4]
        pieces[at : at + removed] = [choices[choice % len(choices)]] * added
        pieces = pieces or [b"."]
    return way, b"".join(pieces)


def test_one(data):
    if len(data) < 3:
        return
    way, stream = data[0] % 4, data[1:]
    if data[0] & SCRIPTED:
        usual_way, stream = edited(stream)
        way = way if data[0] & ANOTHER_WAY else usual_way
    with suppress(achar.LoadError, MemoryError):
        read_memory(load(way, stream))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for number, (way, pieces) in enumerate(SEEDS):
        Path(sys.argv[1], f"plain-{number}").write_bytes(bytes([way, *b"".join(pieces)]))
        script = bytes([SCRIPTED, *number.to_bytes(2), 4, 255, 0, 0])
        Path(sys.argv[1], f"scripted-{number}").write_bytes(script)
    if any(Path(argument).is_file() for argument in sys.argv[2:]):
        del sys.argv[1]
    sys.addaudithook(audit)
    atheris.Setup(sys.argv, test_one)
    atheris.Fuzz()
