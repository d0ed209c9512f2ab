"""How sure a semantic model is of a whole image, read from its tiles' logits as they pass."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from .tiles import Grid

_SAMPLED_SIDE = 128


class ConfidenceMeter:
    """The mean top probability on a lattice of each tile. It needs no full-size logits, and changes no label."""

    def __init__(self) -> None:
        self._of_tiles: list[Tensor] = []

    def reading(self, grids: Iterable[Grid], tiles: Iterator[Tensor]) -> Iterator[Tensor]:
        """Hand on the logits of these grids' tiles, which come next in `tiles`."""
        for grid in grids:
            for _ in grid.corners:
                logits = next(tiles)
                sides = zip(logits.shape[1:], grid.size, grid.window, strict=True)
                # A tile is padded where the image is smaller than it.
                unpadded = [-(-length * min(size, window) // window) for length, size, window in sides]
                rows, columns = (slice(0, length, -(-length // _SAMPLED_SIDE)) for length in unpadded)
                self._of_tiles.append(logits[:, rows, columns].softmax(0).amax(0).mean())
                yield logits

    def mean(self) -> Tensor:
        return torch.stack(self._of_tiles).mean()
