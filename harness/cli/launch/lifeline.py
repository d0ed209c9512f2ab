"""Ending a process when the one that started it is gone, even if that was killed."""

import os
import signal
import sys
import threading
import time
from functools import cache


def _wait_for_end(parent: int) -> None:
    """No pipe on stdin: on Windows, a thread that reads one deadlocks the import of numpy and scipy."""
    if sys.platform == "win32":
        import _winapi

        # There, an orphan keeps its parent's id.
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
    threading.Thread(target=_end_after, args=[parent], daemon=True).start()
