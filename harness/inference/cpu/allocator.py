"""Keeping freed memory for the next layer or mask, where glibc would hand it back to the system."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

# The parameters of mallopt(3).
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
# glibc cannot be asked for its settings. These are the ones that it reaches by itself once large blocks were freed.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}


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


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """glibc maps each block of over 32 MiB afresh, and the system then zeroes it page by page.

    That is a third of a U-Net's time on a tile of 1024.
    """
    if (libc := _untuned_glibc()) is None:
        yield
        return
    for parameter, value in _KEEPING.items():
        libc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, value in _USUAL.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)
