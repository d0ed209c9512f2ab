"""Messages on stderr, and the ways in which a command ends early."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..files import digest
from ..log import log
from ..render.formatting import printable
from .streams import tolerant_streams

SAID_WARNINGS = "SEGHARNESS_SAID_WARNINGS"
"""The environment variable by which a sweep gives its jobs a folder, in which to note the warnings that they said."""


class Stopped(BaseException):
    """SIGTERM arrived."""


class Crashed(Exception):
    """A process of the job failed in a way that is no user's mistake. The message holds its traceback."""


def say(text: str) -> None:
    from tqdm import tqdm

    tqdm.write(printable(text), file=sys.stderr)


def said_marker(folder: Path, warning: str) -> Path:
    return folder / f"said-{digest(warning)}"


def _is_new_to_sweep(warning: str) -> bool:
    """The first job to create a warning's file says it, even among jobs that run side by side."""
    if SAID_WARNINGS not in os.environ:
        return True
    try:
        said_marker(Path(os.environ[SAID_WARNINGS]), warning).touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True


class _Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            say(message)
        elif message not in self._warned:
            self._warned.add(message)
            if _is_new_to_sweep(message):
                say(f"Warning: {message}")


def mute() -> None:
    """For every rank but the first, which would repeat it."""
    for handler in log.handlers:
        if isinstance(handler, _Messages):
            handler.setLevel(logging.CRITICAL)


@contextmanager
def console_messages() -> Iterator[None]:
    if any(isinstance(handler, _Messages) for handler in log.handlers):
        yield
        return
    handler, level, propagate = _Messages(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with tolerant_streams():
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


@contextmanager
def stop_on_sigterm() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise Stopped

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
