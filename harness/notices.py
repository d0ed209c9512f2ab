"""Warnings and progress notes. Whatever is warned of during a run is also kept in its result."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("segharness")


def warn(message: str) -> None:
    log.warning("%s", message)


def note(message: str) -> None:
    log.info("%s", message)


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.messages:
            self.messages.append(message)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that gains each distinct warning, the models' included."""
    collector = _Collector()
    log.addHandler(collector)
    try:
        yield collector.messages
    finally:
        log.removeHandler(collector)
