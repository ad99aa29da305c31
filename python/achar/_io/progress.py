"""Progress bars, and staying open to Ctrl-C while C code works."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, int], object] | None


def quiet_report() -> Report:
    """Shows nothing. Only the main thread handles signals, so the others never take the GIL."""
    if threading.current_thread() is threading.main_thread():
        return lambda done, total: None
    return None


@contextmanager
def reporting(shown: bool, title: str) -> Iterator[Report]:
    """The `report` for one piece of work, which draws a bar on standard error if `shown`."""
    if not shown:
        yield quiet_report()
        return

    from tqdm.auto import tqdm

    with tqdm(desc=title, unit="B", unit_scale=True) as bar:

        def report(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield report
