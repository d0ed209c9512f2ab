"""Messages on stderr, and the ways in which a command ends early."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from ..log import log
from ..render.formatting import printable
from .streams import tolerant_streams


class Stopped(BaseException):
    """SIGTERM arrived."""


class Crashed(Exception):
    """A process of the job failed in a way that is no user's mistake. The message holds its traceback."""


def say(text: str) -> None:
    tqdm.write(printable(text), file=sys.stderr)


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
