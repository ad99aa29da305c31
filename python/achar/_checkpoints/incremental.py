"""Writes an incremental checkpoint: first the packs of what has changed, and then the step."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from achar._arrays.view import View
from achar._checkpoints import pack_cleaning, pack_notices
from achar._checkpoints.pack_layout import lay_out
from achar._checkpoints.pack_pool import FOLDER, MANIFEST_KEY, Item, Pool
from achar._errors import SaveError
from achar._io import files
from achar._io.progress import reporting
from achar._io.threads import in_parallel
from achar._native.archive import Pages, Plan
from achar._native.digest import threads_for
from achar._save.api import Prepared
from achar._save.manifest import encode

_PIECE_BYTES = 4 << 20  # It is part of the digest.
_LEAST_THREADED_BYTES = 256 << 10  # Below this, threads would mostly wait for the GIL.
_WRITERS = 4  # One pack's sync then overlaps the others' writes.
# A `Run` describes each module too, which for a transformer takes over 2 KiB for each tensor.
_DESCRIPTION_BYTES, _DESCRIPTION_BYTES_PER_TENSOR = 256 << 10, 4 << 10


class Incremental(Prepared):
    """A save whose tensors go to the folder's packs. `divide` has to be called first."""

    def __init__(self, plan: Plan, *, pool: Pool, **options: Any) -> None:
        super().__init__(plan, **options)
        self._pool = pool
        self._members, self._member_of_entry = plan.members()
        self._items: list[Item] = []
        self._reused: dict[str, dict[int, int]] = {}
        self._new: list[tuple[str, list[int]]] = []
        self._notices: list[pack_notices.Notice] = []
        self.packs: tuple[str, ...] = ()
        """Those that the step names, once it is written."""
        self._has_snapshot = False
        self._spare_rooms: list[Any] = []

    def divide(self, candidates: set[str]) -> None:
        """Hash the tensors, and find valid copies in these packs or any of the same name."""
        if not self._members:
            return
        if self._pool.is_link():
            raise SaveError(
                f"{self._pool.folder} is a link, and two runs that shared its target would remove "
                "each other's data. Put a real folder in its place, or link the run's whole folder."
            )
        pool, items = self._pool, self._hashed()
        self._items = items
        pool.folder.prepare("")
        while True:
            self._reused, groups = lay_out(items, {name: pool.items(name) for name in candidates})
            new: dict[str, list[int]] = {}
            for group in groups:
                name = _name_of(items[member] for member in group)
                # Equal tensors need separate packs, or a load would give them one memory.
                while name in new or name in self._reused:
                    name = _derived(name, b"")
                new[name] = group
            self._claim([*self._reused, *new])
            doomed = pack_notices.listed_in(pool.folder, "removing")
            pool.forget_listing()
            lost = {name for name in self._reused if name in doomed or not pool.is_valid(name)}
            if not lost:
                break
            candidates = candidates - lost
        for name, group in new.items():
            if name in doomed:
                self._new.append((self._claim_fresh_name(name), group))
            elif pool.is_valid(name):  # Another rank has written it, or a save that was killed.
                self._reused[name] = {member: at for at, member in enumerate(group)}
            else:
                self._new.append((name, group))

    def scan(self, indexes: tuple[int, ...]) -> bytes:
        """Scan only what the last save did not have. This has to precede a snapshot."""
        members = {at: self._member_of_entry[at] for at in indexes}
        digests = {at: self._items[m].digest for at, m in members.items() if m is not None}
        earlier = self._pool.scans
        found = {at: earlier[digest] for at, digest in digests.items() if digest in earlier}
        rest = tuple(at for at in indexes if at not in found)
        found |= zip(rest, super().scan(rest), strict=True)
        self._pool.scans = {digest: found[at] for at, digest in digests.items()}
        return bytes(found[at] for at in indexes)

    def snapshot(self, pages: Pages) -> None:
        self._plan.drop(tuple(member for served in self._reused.values() for member in served))
        super().snapshot(pages)
        self._has_snapshot = True

    def write(self, file: files.File) -> None:
        try:
            if self._members:
                self._refer(self._reused | self._write_packs())
            super().write(file)
        except BaseException:
            self.withdraw()
            with suppress(Exception):  # The disk may be full, so give back what this save took.
                pack_cleaning.clean(self._pool, is_urgent=True)
            raise
        self.withdraw()
        self._pool.scrub(self._reused)

    def close(self) -> None:
        self.withdraw()
        self._spare_rooms.clear()
        super().close()

    def withdraw(self) -> None:
        """Stop protecting the packs, since the step names them or the save has failed."""
        while self._notices:
            self._notices.pop().withdraw()

    def _hashed(self) -> list[Item]:
        plan, members = self._plan, self._members

        def digest(piece: tuple[int, int]) -> bytes:
            return xxh3_128_digest(plan.read(*piece, _PIECE_BYTES))

        starts = [range(0, size, _PIECE_BYTES) for _, _, size in members]
        is_large = [size >= _LEAST_THREADED_BYTES for _, _, size in members]
        pieces = [(m, start) for m, large in enumerate(is_large) if large for start in starts[m]]
        threads = threads_for(sum(size for _, _, size in members))
        digests = iter(in_parallel(digest, pieces, threads))
        return [
            _item(dtype, size, islice(digests, len(starts[m])))
            if is_large[m]
            else _item(dtype, size, [digest((m, 0))] if size else [])
            for m, (dtype, _, size) in enumerate(members)
        ]

    def _write_packs(self) -> dict[str, dict[int, int]]:
        """Write the new packs durably, and return each one's entry for each of its members."""
        sizes = [sum(self._items[member].size for member in group) for _, group in self._new]
        done: list[int] = []
        with reporting(self._progress, "save") as report:

            def write(at: int) -> tuple[str, list[Item]]:
                written = self._write_pack(*self._new[at])
                done.append(sizes[at])
                if report:
                    report(sum(done), sum(sizes))
                return written

            written = in_parallel(write, range(len(self._new)), _WRITERS)
        self._progress = False
        self._spare_rooms.clear()
        # The process that wrote a reused pack may not have lived to sync its name.
        self._pool.folder.sync([])
        self._pool.mark_written(dict(written))
        return {
            name: {member: at for at, member in enumerate(group)}
            for (name, _), (_, group) in zip(written, self._new, strict=True)
        }

    def _write_pack(self, name: str, group: list[int]) -> tuple[str, list[Item]]:
        """Write a pack from a copy, and hash that copy, since a thread may change the tensors."""
        import numpy as np

        room = None if self._has_snapshot else self._room(sum(self._items[m].size for m in group))
        offsets = accumulate((self._items[member].size for member in group), initial=0)
        views, items = [], []
        for member, offset in zip(group, offsets, strict=False):
            dtype, item_size, size = self._members[member]
            if room is None:
                data = np.frombuffer(self._plan.read(member, 0, size), "u1")
            else:
                data = room[offset : offset + size]
            digests = []
            for start in range(0, size, _PIECE_BYTES):
                piece = data[start : start + _PIECE_BYTES]
                if room is not None:
                    piece[:] = np.frombuffer(self._plan.read(member, start, _PIECE_BYTES), "u1")
                digests.append(xxh3_128_digest(piece))
            items.append(_item(dtype, size, digests))
            shape = (size // item_size,)
            views.append(View(data, "numpy", dtype, data.ctypes.data, shape, (item_size,), size))
        if items != [self._items[member] for member in group]:
            name = self._claim_fresh_name(_name_of(items))
        names: list[tuple[tuple[str, ...], int]] = [((item.digest,), 0) for item in items]
        plan = Plan(views, names, {}, None, None, {}, encode({MANIFEST_KEY: f"{FOLDER}/{name}"}))
        pack = Prepared(plan, durable=True, compress=self._compress, progress=False)
        pack.write(self._pool.folder.path(name))
        if room is not None:
            self._spare_rooms.append(room)
        return name, items

    def _room(self, size: int) -> Any:
        """Return memory for a pack's copy. Reusing it avoids page faults."""
        import numpy as np

        with suppress(IndexError):
            if len(room := self._spare_rooms.pop()) >= size:
                return room
        return np.empty(size, "u1")

    def _refer(self, packs: dict[str, dict[int, int]]) -> None:
        places = {
            member: (number, entry)
            for number, served in enumerate(packs.values())
            for member, entry in served.items()
        }
        self.packs = tuple(packs)
        names = tuple(f"{FOLDER}/{name}" for name in packs)
        rest = self._plan.refer(names, tuple(places[member] for member in range(len(places))))
        # With many small tensors, their descriptions would be most of what a step adds. Beyond what
        # descriptions take, the rest is the program's own data, and too slow to deflate unasked.
        most = _DESCRIPTION_BYTES + _DESCRIPTION_BYTES_PER_TENSOR * len(self._member_of_entry)
        if sum(item.size for item in self._items) // 400 < rest <= most:
            self._compress = True

    def _claim(self, packs: list[str]) -> None:
        self._notices.append(pack_notices.Notice(self._pool.folder, "saving", packs))

    def _claim_fresh_name(self, taken: str) -> str:
        self._claim([name := _derived(taken, os.urandom(16))])
        return name


def _item(dtype: str, size: int, digests: Iterable[bytes]) -> Item:
    return Item(xxh3_128_hexdigest(dtype.encode() + b"".join(digests)), size)


def _name_of(items: Iterable[Item]) -> str:
    return f"{xxh3_128_hexdigest(''.join(item.digest for item in items).encode())}.npz"


def _derived(name: str, salt: bytes) -> str:
    return f"{xxh3_128_hexdigest(name.encode() + salt)}.npz"
