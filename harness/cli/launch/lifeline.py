"""Ending a process when the one that started it is gone, even if that was killed."""

import os
import signal
import sys
import threading
import time
from functools import cache


def _wait_for_end(parent: int) -> None:
    # Waiting for a pipe to close would not do: on Windows, a thread that reads stdin deadlocks the import of
    # numpy and scipy.
    if sys.platform == "win32":
        import _winapi

        # On Windows, getppid() does not change when the parent ends.
        _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(0.1)


def _end_after(parent: int) -> None:
    try:
        _wait_for_end(parent)
    finally:
        if sys.platform != "win32" and os.getpgrp() == os.getpid():
            # A rank leads a group of its own, with all that it started.
            os.killpg(0, signal.SIGKILL)
        os._exit(1)


@cache
def end_with(parent: int) -> None:
    """Start a thread that ends this process as soon as the process `parent` is gone."""
    threading.Thread(target=_end_after, args=[parent], daemon=True).start()
