"""Loaders that give each sample to exactly one rank."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing import resource_tracker
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from ..errors import UserError
from ..failures import explained_failures
from .sample import Item


class RankBatches(DistributedSampler[Any]):
    """One rank's batches. It is a DistributedSampler so that Lightning does not shard and pad them again."""

    def __init__(self, batches: Sequence[Sequence[Any]]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._batches)


class _LoadedBatches(Dataset[Any]):
    """A dataset that is indexed by a whole batch: a list of the keys that `load` takes."""

    def __init__(self, load: Callable[[Any], Any]) -> None:
        self.load = load

    def __getitem__(self, batch: Sequence[Any]) -> list[Any]:
        try:
            with explained_failures("loading a sample"):
                return [self.load(key) for key in batch]
        except UserError as error:
            # Raised in a worker, it would come back wrapped in a traceback.
            return [UserError(str(error))]


def _raise_worker_error(batch: list[Any]) -> list[Any]:
    if batch and isinstance(batch[0], UserError):
        raise batch[0]
    return batch


def _end_with_parent() -> None:
    """Exit when the parent does. torch's watchdog fails under forkserver, where the system's parent is the server."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(0)


def _end_on_parents_sigterm() -> None:
    """Exit on a SIGTERM from the parent, which is how torch, and Python as it exits, end a lingering worker."""
    parent: Any = multiprocessing.parent_process()
    if sys.platform == "linux":
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent.pid:
            pass
        os._exit(0)


def _start_worker(_: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if sys.platform == "linux" and signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, []):
        threading.Thread(target=_end_on_parents_sigterm, daemon=True).start()


class ListLoader(DataLoader[Any]):
    """A DataLoader whose workers block SIGINT and SIGTERM if the parent handles them.

    Terminals and schedulers signal every process of a job, and a dead worker would stop the parent in mid-step.
    """

    def __iter__(self) -> Any:
        batches = self._start()
        # torch rewinds the iterator of kept workers for each new pass. One that is under way would lose batches.
        self._iterator = None
        return self._pass_over(batches)

    def _pass_over(self, batches: Any) -> Iterator[list[Any]]:
        for number, batch in enumerate(batches, 1):
            if self.persistent_workers and number == len(self):
                self._iterator = batches
            yield _raise_worker_error(batch)

    def close(self) -> None:
        """End workers that were kept between passes, which torch does when their iterator is freed."""
        self._iterator = None

    def _start(self) -> Iterator[list[Any]]:
        if self.num_workers and multiprocessing.get_start_method() == "forkserver":
            # Linux's default from Python 3.14. Without this, each worker would import torch anew.
            multiprocessing.set_forkserver_preload(["__main__", "segharness.data.base", "torchvision"])
        if sys.platform != "linux" or not self.num_workers or not callable(signal.getsignal(signal.SIGTERM)):
            return super().__iter__()
        if multiprocessing.get_start_method() != "fork":
            # Starting the tracker unblocks both signals, so it must come first.
            resource_tracker.ensure_running()
        # Workers inherit the mask, so it holds from their first moment, however they are started.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        try:
            return super().__iter__()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def list_loader(
    load: Callable[[Any], Any], batches: RankBatches, workers: int, pin_memory: bool = False, keep_workers: bool = False
) -> ListLoader:
    """A loader that calls `load` on each key of each batch. Batches stay lists, since images may differ in size."""
    workers = min(workers, len(batches) - 1)
    return ListLoader(
        _LoadedBatches(load),
        sampler=batches,
        batch_size=None,
        collate_fn=list,
        num_workers=workers,
        pin_memory=pin_memory,
        worker_init_fn=_start_worker,
        persistent_workers=keep_workers and workers > 0,
        # Kept workers draw their seed in the first pass alone. A resumed run must not notice that in torch's generator.
        generator=torch.Generator() if keep_workers else None,
    )


def shard_batches(size: int, batch_size: int, rank: int, world_size: int) -> list[list[int]]:
    """One rank's batches, with no padding.

    Lightning runs no evaluation hook on a rank with an empty loader, so such a rank gets an empty batch.
    """
    shard = range(rank, size, world_size)
    return [list(shard[start : start + batch_size]) for start in range(0, len(shard), batch_size)] or [[]]


def _load_at(load: Callable[[Item], Any], items: Sequence[Item], index: int) -> Any:
    return load(items[index])


def evaluation_loader(
    items: Sequence[Item],
    load: Callable[[Item], Any],
    batch_size: int = 1,
    num_workers: int = 0,
    rank: int = 0,
    world_size: int = 1,
    pin_memory: bool = False,
    keep_workers: bool = False,
) -> ListLoader:
    batches = RankBatches(shard_batches(len(items), batch_size, rank, world_size))
    return list_loader(partial(_load_at, load, items), batches, num_workers, pin_memory, keep_workers)
