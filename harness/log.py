"""Warnings and progress notes. Whatever is warned of during a run is also kept in its result."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from .schema import RunWarning

log = logging.getLogger("segharness")


def warn(code: str, text: str) -> None:
    """Log a warning. `code` names its kind for programs; docs/formats.md lists the codes."""
    log.warning("%s", text, extra={"code": code})


def warn_of_unused(changed: Iterable[str], unused: Mapping[str, str]) -> None:
    """Warn of each changed key that has no effect in this run.

    `unused` maps a dotted key, or a whole group such as `inference`, to the reason.
    """
    for key in changed:
        for name, reason in unused.items():
            if key == name or key.startswith(f"{name}."):
                full_stop = "" if reason.endswith((".", "?")) else "."
                warn("no_effect", f"{key} has no effect: {reason}{full_stop}")
                break


def note(message: str) -> None:
    log.info("%s", message)


@contextmanager
def silenced(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = was_disabled


class _Collector(logging.Handler):
    def __init__(self, warnings: list[RunWarning]) -> None:
        super().__init__(logging.WARNING)
        self.warnings = warnings

    def emit(self, record: logging.LogRecord) -> None:
        # A model warns through plain logging, and need not give a code.
        warning = RunWarning(getattr(record, "code", "model"), record.getMessage())
        if warning not in self.warnings:
            self.warnings.append(warning)


@contextmanager
def collect_warnings(apart: list[RunWarning] | None = None) -> Iterator[list[RunWarning]]:
    """Yield a list that gains each distinct warning, the models' included.

    Given a list as `apart`, the warnings go into that one alone, and not to the collectors further out.
    """
    collector = _Collector([] if apart is None else apart)
    paused = [] if apart is None else [handler for handler in log.handlers if isinstance(handler, _Collector)]
    for handler in paused:
        log.removeHandler(handler)
    log.addHandler(collector)
    try:
        yield collector.warnings
    finally:
        log.removeHandler(collector)
        for handler in paused:
            log.addHandler(handler)
