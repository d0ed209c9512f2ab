"""Copying the next batch to a GPU while the model works on this one."""

from collections.abc import Iterator
from typing import Any

import torch

from ..data.sample import Sample
from .module import to_device


class Prefetched:
    """A loader whose batches are already on the device. Their host memory must be pinned."""

    def __init__(self, loader: Any, device: torch.device) -> None:
        self.loader, self.device = loader, device

    def __len__(self) -> int:
        return len(self.loader)

    def close(self) -> None:
        self.loader.close()

    def __iter__(self) -> Iterator[list[Sample]]:
        copying, working = torch.cuda.Stream(self.device), torch.cuda.current_stream(self.device)
        ready = None
        for batch in self.loader:
            working.wait_stream(copying)
            # The copy may reuse the memory of a batch that the model is still reading.
            copying.wait_stream(working)
            with torch.cuda.stream(copying):
                following = to_device(batch, self.device)
            if ready is not None:
                yield ready
            ready = following
        working.wait_stream(copying)
        if ready is not None:
            yield ready
