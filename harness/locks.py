"""Locks that end with their process, however it dies."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .files import cannot_write


@contextmanager
def try_lock(path: Path) -> Iterator[bool]:
    """Yield whether this process got the lock, without waiting. True where the system has no locks."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
    except OSError as error:
        raise cannot_write(path.parent, error) from error
    with file:
        held = True
        if sys.platform != "win32":
            import fcntl

            try:
                # Unlike flock, this is not inherited by loader workers, which outlive a killed run briefly.
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                held = error.errno not in (errno.EACCES, errno.EAGAIN)
        yield held
