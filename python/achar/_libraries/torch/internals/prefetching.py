"""Extends DataLoader's multi-process iterator to know its workers' state at a recent batch.

Asking at every batch would slow a small network by several per cent. So the workers are asked
periodically, and a seek fetches again the few batches that came after their last report.
"""

import itertools
import weakref
from collections import deque
from dataclasses import dataclass
from time import monotonic
from typing import Any

import torch
from torch.utils.data import IterableDataset, _utils, dataloader

from achar._errors import SaveError
from achar._libraries.torch.internals import workers
from achar._libraries.torch.internals.passes import Pass, altered
from achar._positions.dataset_state import CHANGES, LOST, DatasetState, generators_in
from achar._positions.place import Position, expect, seek_error
from achar._positions.tape import States
from achar._state.digests import digest_of

_Base: Any = dataloader._MultiProcessingDataLoaderIter
_MOST_BATCHES_BETWEEN_CUTS = 256
_MOST_SECONDS_BETWEEN_CUTS = 0.25

restored: weakref.WeakKeyDictionary[Any, tuple[Position | None, DatasetState]] = (
    weakref.WeakKeyDictionary()
)
"""For each loader, the state in which its persistent workers are to begin their next pass."""


def dataset_state_of(loader: Any) -> DatasetState:
    return DatasetState((loader.dataset, loader.collate_fn))


def with_drift(state: Position | None, dataset_state: DatasetState | None) -> Position | None:
    """Add the old values of attributes set since the fork, which persistent workers still have."""
    if state is None or dataset_state is None:
        return state
    drift = dataset_state.drift()
    return {**state, "states": [drift | states for states in state["states"]]}


@dataclass
class _Cut:
    """A consistent cut: each worker's state after all the tasks before `task`, and no others."""

    task: int
    states: list[States]
    missing: int
    """How many workers have yet to report."""
    has_changes: bool = False


class Prefetching(_Base):  # type: ignore[misc]
    """The iterator. Its workers' state is `{"seed": base seed, "states": a dict per worker}`."""

    _profile_name: str
    _task_info: dict[int, tuple[Any, ...]]
    _rcvd_idx: int
    _send_idx: int
    _num_yielded: int

    def __init__(self, loader: Any) -> None:
        self._shutdown = True
        self._reset(loader)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        if first_iter:
            super()._reset(loader, True)
            return
        self.current = Pass(loader)
        if restored and loader in restored:
            state = with_drift(*restored.pop(loader))
            self._begin(state, is_reused=state is not None)
        else:
            self._begin(None, is_reused=not self._shutdown)

    def _begin(self, state: Position | None, is_reused: bool) -> None:
        """Begin a pass like `iter(loader)`, with new or reused workers, in `state` if given."""
        loader, tape = self.current.loader, self.current.tape
        self._is_reused, self._is_prefetching = is_reused, False
        self._is_stream = isinstance(loader.dataset, IterableDataset)
        if not is_reused:
            tape.call(lambda: self._start_workers(loader, state))
        else:
            if state is not None:
                # Reused workers drew no seed and did not start the sampler, so these must not.
                idle = altered(loader, generator=torch.Generator(), _index_sampler=())
                self._start_workers(idle, state)
                self._index_sampler = loader._index_sampler
            self._start = self._request(0, state["states"] if state else None)
            tape.call(lambda: _Base._reset(self, loader))
        self._drift = self._at_fork.drift() if self._at_fork and is_reused else {}
        self.has_ended, self._fetch_until = False, 0
        self._prefetch(self._start)

    def _start_workers(self, loader: Any, state: Position | None) -> None:
        self._shutdown_workers()
        seed, states = (state["seed"], state["states"]) if state else (None, [])
        count, reference = loader.num_workers, weakref.ref(self)
        if state:
            expect("its number of workers", len(states), count)
        context = workers.Context(
            loader.multiprocessing_context, seed, states, lambda: _forget_workers(reference())
        )
        self._arrived: deque[tuple[Any, Any]] = deque()
        self._latest: list[States] = [{} for _ in range(count)]
        # A new worker reports unasked, before it touches the dataset.
        self._start = _Cut(0, [{}] * count, count)
        self._awaited = [deque([self._start]) for _ in range(count)]
        self._at_fork = dataset_state_of(loader) if loader.persistent_workers else None
        super().__init__(altered(loader, multiprocessing_context=context))
        self._profile_name = self._profile_name.replace(type(self).__name__, _Base.__name__)
        if seed is not None:
            self._base_seed = seed

    def _prefetch(self, cut: _Cut) -> None:
        self._cuts, self._cut_time = deque([cut]), monotonic()
        self._is_prefetching = True
        for _ in range(self._prefetch_factor * self._num_workers):
            self._try_put_index()

    def _next_index(self) -> Any:
        if not self._is_prefetching:
            raise StopIteration
        index = self.current.next_index(self._sampler_iter)
        tasks, seconds = self._send_idx - self._cuts[-1].task, monotonic() - self._cut_time
        is_due = tasks >= _MOST_BATCHES_BETWEEN_CUTS or seconds >= _MOST_SECONDS_BETWEEN_CUTS
        if is_due and not self._is_stream:
            self._cut()
            self._recent_cut()
        return index

    def _cut(self) -> _Cut:
        self._cuts.append(self._request(self._send_idx))
        self._cut_time = monotonic()
        return self._cuts[-1]

    def _recent_cut(self) -> _Cut:
        """Return the newest complete cut before the last batch, which read-ahead must refetch."""
        cuts = self._cuts
        while len(cuts) > 1 and cuts[1].task < self._count() and not cuts[1].missing:
            cuts.popleft()
            if cuts[0].has_changes:
                self._fetch_until = cuts[0].task
        return cuts[0]

    def _count(self) -> int:
        return self._num_yielded if self._is_stream else self._rcvd_idx

    def _request(self, task: int, states: list[States] | None = None) -> _Cut:
        cut = _Cut(task, [{}] * self._num_workers, self._num_workers)
        for worker, queue in enumerate(self._index_queues):
            queue.put(workers.Request(states[worker] if states else {}))
            self._awaited[worker].append(cut)
        return cut

    def _try_get_data(self, *args: Any) -> tuple[bool, Any]:
        if self._arrived:
            return True, self._arrived.popleft()
        while True:
            has_arrived, result = super()._try_get_data(*args)
            if not has_arrived or type(result[0]) is not workers.Report:
                return has_arrived, result
            self._note(*result[0])

    def _note(self, worker: int, updates: States) -> None:
        cut = self._awaited[worker].popleft()
        cut.states[worker] = self._latest[worker] = self._latest[worker] | updates
        cut.has_changes |= CHANGES in updates
        cut.missing -= 1

    def _wait_for(self, cut: _Cut) -> list[States]:
        """Wait until all workers have reported. Batches that arrive meanwhile are queued."""
        while cut.missing and not self._shutdown:
            patience = self._timeout or _utils.MP_STATUS_CHECK_INTERVAL
            has_arrived, result = super()._try_get_data(patience)
            if has_arrived and type(result[0]) is workers.Report:
                self._note(*result[0])
            elif has_arrived:
                self._arrived.append(result)
            elif self._timeout:
                raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")
        return list(cut.states)

    def _drop_restored(self) -> None:
        """Discard a restored worker state, which is stale once the current pass continues."""
        if restored and (loader := self.current.original()) is not None:
            restored.pop(loader, None)

    def _next_data(self) -> Any:
        self._drop_restored()
        try:
            return super()._next_data()
        except StopIteration:
            self.has_ended = True
            raise

    def state(self) -> Position | None:
        """Return the state in which the workers would begin another pass."""
        if self._shutdown:
            return None
        states = self._wait_for(self._cut())
        if self._is_stream:
            self._cuts.pop()
        return with_drift(self._as_state(states, is_used=True), self._at_fork)

    def _as_state(self, states: list[States], is_used: bool) -> Position:
        if is_used and (lost := next((each[LOST] for each in states if LOST in each), None)):
            raise SaveError(
                f"this DataLoader's persistent workers change {lost!r} in their copies of the "
                "dataset, which cannot be restored. Pass persistent_workers=False or, if it is "
                "only made late, make it in worker_init_fn."
            )
        return {"seed": self._base_seed, "states": states}

    def _beginning(self) -> Position:
        states = [self._drift | each for each in self._wait_for(self._start)]
        return {**self._as_state(states, self._is_reused), "is_reused": self._is_reused}

    def position(self) -> Position:
        beginning, cut = self._beginning(), self._recent_cut()
        return {
            "beginning": beginning,
            "cut": (cut.task, list(cut.states)) if cut.task else None,
            "outcome": self._outcome(),
            "fetch_until": self._fetch_until,
            "count": self._count(),
            "has_ended": self.has_ended,
        }

    def _outcome(self) -> str:
        """Hash the workers' generators, if a seek would have to do without their filled caches.

        They are not compared otherwise, so that a dataset that seeds itself from the clock resumes.
        """
        has_caches = self._is_reused and any(CHANGES in each for each in self._start.states)
        if self._is_stream or not has_caches:
            return ""
        return digest_of([sorted(generators_in(s).items()) for s in self._wait_for(self._cut())])

    def advance(self, position: Position, count: int) -> None:
        self._drop_restored()
        beginning, tape = position["beginning"], self.current.tape
        has_same_history = tape.leads_to(position["tape"]) and _alike(self._beginning(), beginning)
        tape.load(position["tape"])
        if not has_same_history or self._count() > count:
            self.current.rewind()
            self._begin(beginning, beginning["is_reused"])
        for ours, theirs in zip(self._wait_for(self._start), beginning["states"], strict=True):
            if ours and (gone := generators_in(theirs).keys() - ours.keys()):
                raise seek_error(f"its workers lack the generator {min(gone).rpartition('.')[2]!r}")
        if self._is_reused:
            # Keep the old workers' report, which alone shows that they had caches.
            self._start.states = list(beginning["states"])
        # Only fetching again reproduces the workers' changes to their datasets.
        self._fetch_to(position["fetch_until"])
        if position["cut"] and self._send_idx <= position["cut"][0]:
            self._jump(*position["cut"])
            self._fetch_until = position["fetch_until"]
        self._fetch_to(count)

    def _fetch_to(self, count: int) -> None:
        while (before := self._count()) < count:
            try:
                next(self)
            except Exception:
                # The first run got this batch's error too, and the script continued.
                if self._count() == before:
                    raise

    def _jump(self, task: int, states: list[States]) -> None:
        cut = self._request(task, states)
        self.current.skip(self._sampler_iter, task)
        self._wait_for(cut)
        self._arrived.clear()
        self._send_idx = self._rcvd_idx = self._num_yielded = task
        self._task_info, self._tasks_outstanding = {}, 0
        self._workers_num_tasks = [0] * self._num_workers
        turns = [(task + at) % self._num_workers for at in range(self._num_workers)]
        self._worker_queue_idx_cycle = itertools.cycle(turns)
        self._prefetch(cut)


def _alike(ours: Position, theirs: Position) -> bool:
    """Compare two starting states, ignoring the caches that new workers have yet to fill."""

    def without_caches(beginning: Position) -> Any:
        return {**beginning, "states": [each | {CHANGES: True} for each in beginning["states"]]}

    return without_caches(ours) == without_caches(theirs)


def _forget_workers(iterator: Any) -> None:
    if iterator is not None and iterator._worker_pids_set:
        iterator._worker_pids_set = False
        _utils.signal_handling._remove_worker_pids(id(iterator))
