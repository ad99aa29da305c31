"""The lock on a `Run`'s folder, on a mount that has no locks."""

import errno
import os

import pytest

from achar import SaveError
from achar._run import lock


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_mount_without_locks_is_used(tmp_path, monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.lockf", refuse)
    folder = str(tmp_path)
    with lock.holding(folder):
        lock.check_shared(folder)
        with pytest.raises(SaveError, match="another job"), lock.holding(folder):
            pass
