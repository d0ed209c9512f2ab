"""Keeping freed memory for the next layer or mask, where glibc would hand it back to the system."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# The parameters of mallopt(3).
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
# glibc cannot be asked for its settings. These are the ones that it reaches by itself once large blocks were freed.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}
_MOST_GROWTH = 2**28


def _untuned_glibc() -> ctypes.CDLL | None:
    """An allocator that the user has tuned is left alone."""
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        name.startswith(("MALLOC_MMAP_", "MALLOC_TRIM_")) for name in os.environ
    )
    return None if is_tuned or platform.libc_ver()[0] != "glibc" else ctypes.CDLL(None)


@cache
def keep_some_freed_memory() -> None:
    """Up to 64 MiB, from now on. Until then glibc keeps about two masks' worth, which doubles the time to read one."""
    if libc := _untuned_glibc():
        for parameter, value in _USUAL.items():
            libc.mallopt(parameter, value)


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@dataclass
class _KeptMemory:
    libc: ctypes.CDLL
    limit: int | None = None
    """The resident bytes after one call of the model, and some room to grow."""


_kept: ContextVar[_KeptMemory | None] = ContextVar("kept_memory", default=None)


def hand_back_fragments() -> None:
    """Call it after the model. A tile's small result may split a large freed block, so that the next tile needs a new
    one, and kept memory would grow with the image."""
    if (kept := _kept.get()) is None:
        return
    if kept.limit is None:
        kept.limit = _resident_bytes() + _MOST_GROWTH
    elif _resident_bytes() > kept.limit:
        kept.libc.malloc_trim(0)
        kept.limit = None


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """glibc maps each block of over 32 MiB afresh, and the system then zeroes it page by page."""
    if (libc := _untuned_glibc()) is None:
        yield
        return
    for parameter, value in _KEEPING.items():
        libc.mallopt(parameter, value)
    token = _kept.set(_KeptMemory(libc))
    try:
        yield
    finally:
        _kept.reset(token)
        for parameter, value in _USUAL.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)
