"""Loaders that give each sample to exactly one rank."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, Dataset

from ..errors import UserError
from .sample import Item


class _Loaded(Dataset[Any]):
    """Indexed by whatever the sampler yields."""

    def __init__(self, load: Callable[[Any], Any]) -> None:
        self.load = load

    def __getitem__(self, entry: Any) -> Any:
        try:
            return self.load(entry)
        except UserError as error:
            # Raised in a worker, it would come back wrapped in a traceback.
            return UserError(str(error))


def list_loader(load: Callable[[Any], Any], batches: Any, workers: int, pin_memory: bool = False) -> DataLoader[Any]:
    """Load each entry of each batch. Batches stay lists, since images may differ in size; see `checked`."""
    workers = min(workers, len(batches) - 1)
    return DataLoader(_Loaded(load), batch_sampler=batches, collate_fn=list, num_workers=workers, pin_memory=pin_memory)


def checked(batch: list[Any]) -> list[Any]:
    """Raise the error that a loader handed over in place of a sample."""
    for entry in batch:
        if isinstance(entry, UserError):
            raise entry
    return batch


def shard_batches(size: int, batch_size: int, rank: int, world_size: int) -> list[list[int]]:
    """One rank's batches, with no padding.

    Lightning runs no evaluation hook on a rank with an empty loader, so such a rank gets an empty batch.
    """
    own = range(rank, size, world_size)
    return [list(own[start : start + batch_size]) for start in range(0, len(own), batch_size)] or [[]]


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
) -> DataLoader[Any]:
    batches = shard_batches(len(items), batch_size, rank, world_size)
    return list_loader(partial(_load_at, load, items), batches, num_workers, pin_memory)
