"""How sure a semantic model is across an image, read from its tiles' logits as they pass."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..data.formats.grid import Window
from ..data.sample import Size
from .tiles import Grid

_SAMPLED_SIDE, _MAP_SIDE = 128, 256
"""The most points along a side of a tile, and of the map."""


def _resized(values: Tensor, size: Sequence[int]) -> Tensor:
    return functional.interpolate(values[None, None], tuple(size), mode="nearest-exact")[0, 0]


def _on_map(area: Window, size: Size) -> tuple[slice, ...]:
    """The cells that an area touches, in the map of an image of `size`."""
    slices = []
    for span, side in zip(area.slices, size, strict=True):
        cells = min(side, _MAP_SIDE)
        slices.append(slice(span.start * cells // side, -(-span.stop * cells // side)))
    return tuple(slices)


class ConfidenceMeter:
    """A coarse map of the top probability in one pass. It needs no full-size logits, and changes no label."""

    _map: Tensor

    def __init__(self, grid: Grid, flipped: bool, scored_area: Window) -> None:
        self.grid, self.flipped, self.scored_area = grid, flipped, scored_area

    def reading(self, tiles: Iterator[Tensor]) -> Iterator[Tensor]:
        """Hand on the logits of the grid's tiles, which come next in `tiles`."""
        grid = self.grid
        # A tile is padded where the image is smaller than it.
        unpadded = list(map(min, grid.size, grid.window))
        for number, corner in enumerate(grid.corners):
            logits = next(tiles)
            if number == 0:
                self._map = logits.new_zeros([min(side, _MAP_SIDE) for side in grid.size])
            sides = zip(logits.shape[1:], unpadded, grid.window, strict=True)
            lengths = [-(-length * side // window) for length, side, window in sides]
            rows, columns = (slice(0, length, -(-length // _SAMPLED_SIDE)) for length in lengths)
            cells = self._map[_on_map(Window(*corner, *unpadded), grid.size)]
            cells.copy_(_resized(logits[:, rows, columns].softmax(0).amax(0), cells.shape))
            yield logits

    def scored_map(self) -> Tensor:
        """The right way round, and without a window's margins."""
        return (self._map.flip(-1) if self.flipped else self._map)[_on_map(self.scored_area, self.grid.size)]


def mean_map(meters: Sequence[ConfidenceMeter]) -> Tensor:
    """Over an image's passes, once they are read."""
    maps = [meter.scored_map() for meter in meters]
    return torch.stack([_resized(of_pass, maps[0].shape) for of_pass in maps]).mean(0)
