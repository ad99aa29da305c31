"""Makes the callbacks through which C code reports progress and notices Ctrl-C."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, int], object] | None


def quiet_report() -> Report:
    """Return a callback that only lets signal handlers run. Other threads need none."""
    if threading.current_thread() is threading.main_thread():
        return lambda done, total: None
    return None


@contextmanager
def reporting(shown: bool, title: str) -> Iterator[Report]:
    """Yield the callback for one operation. It draws a bar on standard error if `shown`."""
    if not shown:
        yield quiet_report()
        return

    from tqdm.auto import tqdm

    with tqdm(desc=title, unit="B", unit_scale=True) as bar:

        def report(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield report
