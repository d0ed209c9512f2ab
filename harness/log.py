"""Warnings and progress notes. Whatever is warned of during a run is also kept in its result."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

log = logging.getLogger("segharness")


def warn(message: str) -> None:
    log.warning("%s", message)


def warn_of_unused(changed: Iterable[str], unused: Mapping[str, str]) -> None:
    """`unused` has the reason why a dotted key, or a whole group such as `inference`, does nothing in this run."""
    for key in changed:
        reasons = (reason for name, reason in unused.items() if key == name or key.startswith(f"{name}."))
        if (reason := next(reasons, None)) is not None:
            warn(f"{key} has no effect: {reason}" + ("" if reason.endswith((".", "?")) else "."))


def note(message: str) -> None:
    log.info("%s", message)


@contextmanager
def silenced(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


class _Collector(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(logging.WARNING)
        self.messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.messages:
            self.messages.append(message)


@contextmanager
def collect_warnings(apart: list[str] | None = None) -> Iterator[list[str]]:
    """Yield a list that gains each distinct warning, the models' included.

    Given a list as `apart`, the warnings go into that one alone, and not to the collectors further out.
    """
    collector = _Collector([] if apart is None else apart)
    paused = [] if apart is None else [handler for handler in log.handlers if isinstance(handler, _Collector)]
    for handler in paused:
        log.removeHandler(handler)
    log.addHandler(collector)
    try:
        yield collector.messages
    finally:
        log.removeHandler(collector)
        for handler in paused:
            log.addHandler(handler)
