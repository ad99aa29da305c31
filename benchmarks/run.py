"""Runs the benchmarks beside the peers and prints a Markdown table."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from harness import HEADER, table_line

# Each group is a function of a scratch folder that yields rows.
GROUPS = {
    "saves": "weights",
    "loads": "weights",
    "snapshots": "weights",
    "filling": "live",
    "restoring": "live",
    "mostly_frozen": "incremental",
    "all_changing": "incremental",
    "small_tensors": "weights",
    "sessions": "sessions",
    "float_codec": "float_codec",
    "pickling": "objects",
    "log_with_tensors": "objects",
    "hashing": "fingerprints",
    "cache_hits": "fingerprints",
    "merging": "merging",
    "object_store": "object_store",
    "listing": "weights",
    "cold_start": "cold_start",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--folder", default=".", help="on the disk to measure; needs 12 GB")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")

    print(HEADER)
    for group in arguments.groups or GROUPS:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            for row in getattr(import_module(GROUPS[group]), group)(Path(folder)):
                print(table_line(row), flush=True)


if __name__ == "__main__":
    main()
