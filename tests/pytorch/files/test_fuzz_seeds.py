"""Builds the fuzzers' seeds with the real libraries.

To renew the committed corpus, run this file with ACHAR_SEEDS=fuzz/corpus, and the C test
`test_round_trip` with the absolute path of fuzz/corpus/file, which adds our own archives.
"""

import collections
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import joblib
import numpy as np
import safetensors.torch
import torch

import achar
import achar.pickle

CORPUS = Path(__file__).parents[3] / "fuzz" / "corpus"


class Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError("cannot seek")


def written(write, *args, into=io.BytesIO, **kwargs):
    file = into()
    write(file, *args, **kwargs)
    return file.getvalue()


def torch_file(obj, **options):
    return written(lambda file: torch.save(obj, file, **options))


def files():
    """The C tests count on the tensors `a`, `b` and `c`, each 16 bytes of its capital letter."""
    arrays = {name: np.full((2, 8), ord(name.upper()), "u1").view("f4") for name in "abc"}
    tensors = {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}
    record = np.zeros((2, 2), [("x", ">i2", (2,)), ("π", [("t", "M8[s]")])], order="F")
    return {
        "stored.npz": written(np.savez, **arrays),
        "deflated.npz": written(np.savez_compressed, **arrays),
        "piped.npz": written(np.savez_compressed, into=Pipe, **arrays),
        "zip.pt": torch_file({"epoch": 3, **tensors}),
        "legacy.pt": torch_file({"epoch": 3, **tensors}, _use_new_zipfile_serialization=False),
        "plain.safetensors": safetensors.torch.save(tensors, {"format": "pt"}),
        "plain.npy": written(np.save, arrays["a"]),
        "record.npy": written(np.lib.format.write_array, record, version=(3, 0)),
    }


def texts():
    manifest = {
        "format": "achar",
        "version": 1,
        "requires": [],
        "pickle": "__achar__/pickle.npy",
        "checksums": "__achar__/checksums.npy",
        "attachments": {"note": "__achar__/pickle.npy"},
        "spans": {"__achar__/spans/0.npy": 24},
        "metadata": {"text": "é\n\U0001f952", "numbers": [-1.5e30, None, True]},
        "tensors": [
            {"name": "w", "aliases": ["v"], "dtype": "uint8", "shape": [24], "order": [0]},
            {"name": "gone", "descr": "[('x', '>i2')]", "shape": [2, 3], "absent": True},
            {"name": "view", "dtype": "complex64", "shape": [2, 2], "kind": "torch", "conj": True}
            | {"member": "__achar__/spans/0.npy", "offset": 8, "strides": [-8, 8], "neg": True},
        ],
    }
    header = safetensors.torch.save({"a": torch.ones(2, 2), "b": torch.ones(4).bfloat16()})
    index = {"metadata": {"total_size": 8}, "weight_map": {"a": "zip.pt", "b": "./stored.npz"}}
    parts = [{"file": 0, "name": "embed", "offsets": [row, 0]} for row in (0, 2)]
    distributed = {"format": "achar-distributed", "version": 1, "files": ["achar-0.npz"]}
    distributed["tensors"] = {"w": {"shape": [4, 3], "parts": parts}}
    return {
        "manifest": json.dumps(manifest).encode(),
        "safetensors": header[8:-24],
        "distributed": json.dumps(distributed).encode(),
        "index": json.dumps(index, indent=1).encode("utf-8-sig"),
    }


def pickles():
    weight = torch.arange(6.0).reshape(2, 3)
    layers = torch.nn.Sequential(torch.nn.Linear(2, 2))
    checkpoints = {
        "views": {"_orig_mod.w": weight, "t": weight.T[1:], 1: [weight, torch.ones(2).conj()]},
        "module": layers,
        "state": layers.state_dict(),
        "kinds": [weight.to_sparse(), weight.to(torch.uint16), torch.ones(1, device="meta")],
        "numpy": {"array": np.ones((2, 2), ">f4", order="F"), "scalar": np.float32(1)},
    }
    seeds = {
        name: zipfile.ZipFile(io.BytesIO(torch_file(obj))).read("archive/data.pkl")
        for name, obj in checkpoints.items()
    }
    data = [2**70, -1.5, "é", b"\0", bytearray(1), {1}, frozenset(), collections.OrderedDict(a=())]
    data.append((data,))
    return seeds | {f"protocol-{n}": pickle.dumps(data, n) for n in (0, 2, 5)}


def plain_pickles():
    grid, weight = np.arange(6, dtype=">f4").reshape(2, 3), torch.ones(2, 2, dtype=torch.complex64)
    record = np.zeros(2, [("x", "i2", (2,)), ("t", "M8[s]")])
    arrays = {"a": grid, "t": grid.T, "r": record, "o": np.array([grid, None], object)}
    masked = {**arrays, "m": np.ma.masked_less(grid, 2)}
    tensors = [weight, weight.T.conj(), weight.numpy(), torch.ones(1, requires_grad=True)]

    def dumped(obj, **options):
        return written(lambda file: joblib.dump(obj, file, **options))

    return {
        **{f"protocol-{n}": pickle.dumps(masked, n) for n in (0, 2, 5)},
        **{f"achar-{n}": achar.pickle.dumps([arrays, tensors], n) for n in (2, 5)},
        "large": pickle.dumps([np.zeros(4096, "u1"), bytes(4096)], 4),
        "several": pickle.dumps(grid, 4) + pickle.dumps(grid, 1),
        "storage": pickle.dumps(weight, 4),
        "joblib": dumped(arrays),
        "joblib.gz": dumped(arrays, compress="gzip"),
    }


def coded_archive():
    weights = torch.randn(600, generator=torch.Generator().manual_seed(0))
    tensors = {
        "nibbles": weights.repeat(12).bfloat16().sign(),
        "rotated": weights**9,
        "doubles": weights[:200].half().double(),
        "bytes": torch.arange(2000).byte(),
        "blocks": torch.zeros(600_000),
    }
    return written(lambda file: achar.save(tensors, file, compress="floats"))


def coded_members():
    """Each is the size of a member, in 3 bytes, and its stored bytes."""
    data, seeds = coded_archive(), {}
    for member in zipfile.ZipFile(io.BytesIO(data)).infolist():
        if member.compress_type != zipfile.ZIP_STORED:
            stored = data[member.header_offset + 30 + len(member.filename) :][
                : member.compress_size
            ]
            seeds[Path(member.filename).stem] = member.file_size.to_bytes(3, "little") + stored
    return seeds


def test_the_corpus_has_every_seed_and_its_files_open(tmp_path):
    folder = Path(os.environ.get("ACHAR_SEEDS", tmp_path))
    whole_files = files() | {"floats.npz": coded_archive()}
    corpus = {"file": whole_files, "floats": coded_members(), "json": texts(), "pickle": pickles()}
    corpus["plain"] = plain_pickles()
    for target, seeds in corpus.items():
        (folder / target).mkdir(exist_ok=True)
        for name, content in seeds.items():
            (folder / target / name).write_bytes(content)
            assert (CORPUS / target / name).exists()
    for name in files():
        with achar.open(folder / "file" / name) as archive:
            assert list(archive) in (["a", "b", "c"], ["arr_0"])
