"""Loaders that give each sample to exactly one rank."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.data import DataLoader, Dataset

from ..errors import UserError
from .sample import Item, Sample


class Loaded(Dataset[Any]):
    """Applies a function to each entry of a list."""

    def __init__(self, entries: Sequence[Any], load: Callable[[Any], Any]) -> None:
        self.entries, self.load = entries, load

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Any:
        try:
            return self.load(self.entries[index])
        except UserError as error:
            # Raised in a worker, it would come back wrapped in a traceback.
            return UserError(str(error))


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


def evaluation_loader(
    items: Sequence[Item],
    load: Callable[[Item], Sample],
    batch_size: int = 1,
    num_workers: int = 0,
    rank: int = 0,
    world_size: int = 1,
    pin_memory: bool = False,
) -> DataLoader[Any]:
    """Batches are lists of samples, since images may differ in size."""
    batches = shard_batches(len(items), batch_size, rank, world_size)
    return DataLoader(
        Loaded(items, load),
        batch_sampler=batches,
        collate_fn=list,
        num_workers=min(num_workers, len(batches) - 1),
        pin_memory=pin_memory,
    )
