"""Faults in the data that a reader can skip. They stop a run, while an audit lists them and goes on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..errors import UserError

_collected: ContextVar[list[tuple[str, str]] | None] = ContextVar("faults", default=None)


class NoSuchSplit(UserError):
    """This copy of the dataset lacks the split altogether, which is no fault unless it is asked for."""


class DamagedSplit(UserError):
    """The split's file is there but cannot be read: a fault of the data, and not of the command."""


def report_fault(message: str, kind: str = "bad_annotation") -> None:
    """Raise `UserError`, unless faults are being collected. The caller then skips the faulty entry."""
    if (collected := _collected.get()) is None:
        raise UserError(message)
    collected.append((kind, message))


@contextmanager
def collect_faults() -> Iterator[list[tuple[str, str]]]:
    """Yield a list that gains the kind and the message of each fault in this thread."""
    collected: list[tuple[str, str]] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
