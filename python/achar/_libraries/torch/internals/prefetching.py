"""The iterator of a DataLoader with workers, made to know their state at the batch handed out."""

import itertools
import weakref
from collections import deque
from typing import Any

import torch
from torch.utils.data import IterableDataset, _utils, dataloader

from achar._errors import SaveError
from achar._libraries.torch.internals import workers
from achar._libraries.torch.internals.passes import Pass, altered
from achar._positions.holdings import CHANGES, LOST, Holdings, generators_in
from achar._positions.place import Position, expect
from achar._positions.tape import States
from achar._state.digests import digest_of

_Base: Any = dataloader._MultiProcessingDataLoaderIter

restored: weakref.WeakKeyDictionary[Any, tuple[Position | None, Holdings]] = (
    weakref.WeakKeyDictionary()
)
"""For a loader, the state in which its persistent workers are to begin their next pass."""


def holdings_of(loader: Any) -> Holdings:
    return Holdings((loader.dataset, loader.collate_fn))


def with_drift(state: Position | None, holdings: Holdings | None) -> Position | None:
    """Persistent workers do not see what is set on the dataset later, but new ones would."""
    if state is None or holdings is None:
        return state
    drift = holdings.drift()
    return {**state, "states": [drift | states for states in state["states"]]}


class Prefetching(_Base):  # type: ignore[misc]
    """The workers' state is `{"seed": their base seed, "states": one dict for each}`."""

    _profile_name: str
    _task_info: dict[int, tuple[Any, ...]]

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
        """Does what `iter(loader)` does, to new workers or old, whose state may be given."""
        loader, tape = self.current.loader, self.current.tape
        self._is_reused, self._is_prefetching = is_reused, False
        if not is_reused:
            tape.call(lambda: self._start_workers(loader, state))
        else:
            if state is not None:
                # Workers that were there before drew nothing, and did not start the sampler.
                idle = altered(loader, generator=torch.Generator(), _index_sampler=())
                self._start_workers(idle, state)
                self._index_sampler = loader._index_sampler
                self._send_states(state["states"])
            self._drain()
            tape.call(lambda: _Base._reset(self, loader))
        drift = self._at_fork.drift() if self._at_fork and is_reused else {}
        self._starts = [drift | states for states in self._latest]
        self._handed = [dict(states) for states in self._starts]
        self._news: dict[int, tuple[int, States]] = {}
        self._last: tuple[int, States] = 0, {}
        self.count, self.has_ended, self._fetch_until = 0, False, 0
        self._prefetch()

    def _start_workers(self, loader: Any, state: Position | None) -> None:
        self._shutdown_workers()
        seed, states = (state["seed"], state["states"]) if state else (None, [])
        if state:
            expect("its number of workers", len(states), loader.num_workers)
        reference = weakref.ref(self)
        context = workers.Context(
            loader.multiprocessing_context, seed, states, lambda: _forget_workers(reference())
        )
        self._arrived: deque[tuple[Any, Any]] = deque()
        self._latest: list[States] = [{} for _ in range(loader.num_workers)]
        self._answered = [-1] * loader.num_workers
        self._at_fork = holdings_of(loader) if loader.persistent_workers else None
        super().__init__(altered(loader, multiprocessing_context=context))
        self._profile_name = self._profile_name.replace(type(self).__name__, _Base.__name__)
        if seed is not None:
            self._base_seed = seed

    def _prefetch(self) -> None:
        self._is_prefetching = True
        for _ in range(self._prefetch_factor * self._num_workers):
            self._try_put_index()

    def _try_put_index(self) -> None:
        if self._is_prefetching:
            super()._try_put_index()

    def _next_index(self) -> Any:
        return self.current.next_index(self._sampler_iter)

    def _send_states(self, states: list[States]) -> None:
        for queue, each in zip(self._index_queues, states, strict=True):
            queue.put(workers.Restore(each))

    def _try_get_data(self, *args: Any) -> tuple[bool, Any]:
        return (True, self._arrived.popleft()) if self._arrived else self._receive(*args)

    def _receive(self, *args: Any) -> tuple[bool, Any]:
        has_arrived, result = super()._try_get_data(*args)
        if not has_arrived:
            return False, None
        (task, worker, start, news), batch = result
        if start is not None:
            self._latest[worker].update(start)
        if self._is_prefetching:
            if start is not None:
                self._starts[worker], self._handed[worker] = start, dict(start)
            if self._in_order or self._num_workers == 1:
                self._news[task] = worker, news
        self._latest[worker].update(news)
        if type(task) is int:
            # A worker whose stream has ended answers no more tasks in this pass.
            has_ended = isinstance(batch, _utils.worker._IterableDatasetStopIteration)
            self._answered[worker] = 1 << 62 if has_ended else task
        else:
            self._answered[worker] = -1
        return True, (task, batch)

    def _settle(self) -> None:
        """Waits for every task that has been sent, and keeps the results for their turn."""
        while not self._shutdown and any(
            task > self._answered[info[0]] for task, info in self._task_info.items()
        ):
            has_arrived, result = self._receive(self._timeout or _utils.MP_STATUS_CHECK_INTERVAL)
            if has_arrived:
                self._arrived.append(result)
            elif self._timeout:
                raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")

    def _drain(self) -> None:
        self._settle()
        self._arrived.clear()

    def _move_on(self) -> None:
        """A restored state no longer holds once the pass that was under way has gone on."""
        if restored and (loader := self.current.original()) is not None:
            restored.pop(loader, None)

    def _next_data(self) -> Any:
        self._move_on()
        try:
            return super()._next_data()
        except StopIteration:
            self.has_ended = True
            raise

    def _process_data(self, *args: Any) -> Any:
        # The last batch is held back, so that a seek can fetch it for a wrapper that reads ahead.
        self._handed[self._last[0]].update(self._last[1])
        self._last = self._news.pop(self._rcvd_idx - 1, (0, {}))
        self.count += 1
        if CHANGES in self._last[1]:
            self._fetch_until = self.count
        return super()._process_data(*args)

    def state(self) -> Position | None:
        """The state in which the workers would begin another pass."""
        self._settle()
        return with_drift(self._as_state(self._latest, is_used=True), self._at_fork)

    def _as_state(self, states: list[States], is_used: bool) -> Position:
        if is_used and (lost := next((each[LOST] for each in states if LOST in each), None)):
            raise SaveError(
                f"this DataLoader's persistent workers change {lost!r} in their copies of the "
                "dataset, which cannot be restored. Pass persistent_workers=False or, if it is "
                "only made late, make it in worker_init_fn."
            )
        return {"seed": self._base_seed, "states": [dict(each) for each in states]}

    def _beginning(self) -> Position:
        if not all(self._starts):
            self._settle()
        return {**self._as_state(self._starts, self._is_reused), "is_reused": self._is_reused}

    def position(self) -> Position:
        return {
            "beginning": self._beginning(),
            "handed": [dict(states) for states in self._handed],
            "outcome": self._outcome(),
            "fetch_until": self._fetch_until,
            "count": self.count,
            "has_ended": self.has_ended,
        }

    def _outcome(self) -> str:
        """A digest of the last batch's worker, which a seek compares after fetching that again.

        The states count only where the seek has to go without a cache that the workers had, since
        a dataset that seeds itself from the clock would otherwise never be resumed.
        """
        worker, news = self._last
        states = generators_in(self._handed[worker] | news)
        return digest_of(sorted(states.items() if CHANGES in self._starts[worker] else states))

    def advance(self, position: Position, count: int) -> None:
        self._move_on()
        beginning, tape = position["beginning"], self.current.tape
        is_on_course = tape.leads_to(position["tape"]) and _alike(self._beginning(), beginning)
        tape.load(position["tape"])
        if not is_on_course or self.count > count:
            self.current.rewind()
            self._begin(beginning, beginning["is_reused"])
        # Once the workers have reported, the old ones' record of their caches takes over.
        self._beginning()
        self._starts = list(beginning["states"])
        # What the workers did to their datasets comes about again only by fetching.
        target = position["count"] - 1
        self._fetch_to(min(position["fetch_until"], count))
        if self._send_idx <= target and not isinstance(self._dataset, IterableDataset):
            self._jump(target, position["handed"])
        self._fetch_to(count)

    def _fetch_to(self, count: int) -> None:
        while (before := self.count) < count:
            try:
                next(self)
            except Exception:
                # The script was handed this batch's error too, and went on.
                if self.count == before:
                    raise

    def _jump(self, count: int, states: list[States]) -> None:
        self._drain()
        self.current.skip(self._sampler_iter, count)
        self._send_states(states)
        self._handed, self._last, self._news = [dict(each) for each in states], (0, {}), {}
        self._latest = [dict(each) for each in states]
        self.count = self._send_idx = self._rcvd_idx = self._num_yielded = count
        self._task_info, self._tasks_outstanding = {}, 0
        self._workers_num_tasks = [0] * self._num_workers
        turns = [(count + at) % self._num_workers for at in range(self._num_workers)]
        self._worker_queue_idx_cycle = itertools.cycle(turns)
        self._prefetch()


def _alike(ours: Position, theirs: Position) -> bool:
    """New workers have yet to fill the caches that the old ones had."""

    def essence(beginning: Position) -> Any:
        return {**beginning, "states": [{**each, CHANGES: 0} for each in beginning["states"]]}

    return essence(ours) == essence(theirs)


def _forget_workers(iterator: Any) -> None:
    if iterator is not None and iterator._worker_pids_set:
        iterator._worker_pids_set = False
        _utils.signal_handling._remove_worker_pids(id(iterator))
