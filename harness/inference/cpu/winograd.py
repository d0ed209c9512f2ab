"""A 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3): 36 products for a tile of 16 pixels, in place of 144.

See Lavin and Gray 2016, "Fast Algorithms for Convolutional Neural Networks". A tile of the output is
OUTPUT @ ((FILTER @ filter) * (INPUT @ patch)), for a flattened patch of 6 x 6.
"""

from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor

TILE, PATCH = 4, 6
# With infinity, the points at which the polynomials are evaluated. They round less than the usual 0, ±1 and ±2.
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
# The patches of a band of rows stay in the cache, but each product needs enough tiles to be worth reading its filters.
_TILES_AT_ONCE = 256


@cache
def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """INPUT (36, 36), FILTER (36, 9) and OUTPUT (16, 36), by the Toom-Cook construction."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    along_one_axis = np.linalg.inv(evaluation(PATCH)).T, evaluation(3), evaluation(TILE).T
    for_input, for_filter, for_output = (torch.from_numpy(np.kron(m, m)).float().contiguous() for m in along_one_axis)
    return for_input, for_filter, for_output


def convolve(maps: Tensor, weight: Tensor, bias: Tensor | None, dilation: int = 1) -> Tensor:
    """`conv2d` with a stride of 1 and `padding=dilation`. The result is channels-last."""
    outputs, inputs = weight.shape[:2]
    _, for_filter, _ = _transforms()
    filters = (for_filter @ weight.reshape(-1, 9).T).view(-1, outputs, inputs).mT
    maps = maps.permute(0, 2, 3, 1)
    result = maps.new_empty(*maps.shape[:3], outputs)
    # A dilated convolution is a plain one on each of the interleaved grids.
    for image, top, left in product(range(len(maps)), range(dilation), range(dilation)):
        grid = (image, slice(top, None, dilation), slice(left, None, dilation))
        _convolve_grid(maps[grid], filters, bias, result[grid])
    return result.permute(0, 3, 1, 2)


def _convolve_grid(maps: Tensor, filters: Tensor, bias: Tensor | None, result: Tensor) -> None:
    """From `maps` (H, W, inputs) into `result` (H, W, outputs), a band of rows at a time."""
    height, width, inputs = maps.shape
    outputs = result.shape[-1]
    for_input, _, for_output = _transforms()
    across = -(-width // TILE)
    band_height = TILE * max(_TILES_AT_ONCE // across, 1)
    for top in range(0, height, band_height):
        band = result[top : top + band_height]
        down = -(-len(band) // TILE)
        padded = _padded_rows(maps, top, down * TILE, across * TILE)
        patches = padded.unfold(0, PATCH, TILE).unfold(1, PATCH, TILE).permute(3, 4, 0, 1, 2).reshape(PATCH**2, -1)
        products = torch.bmm((for_input @ patches).view(PATCH**2, -1, inputs), filters)
        tiles = (for_output @ products.flatten(1)).view(TILE, TILE, down, across, outputs)
        if bias is not None:
            tiles += bias
        tiles = tiles.permute(2, 0, 3, 1, 4)
        if band.shape[:2] == (down * TILE, across * TILE):
            band.view(tiles.shape).copy_(tiles)
        else:
            band.copy_(tiles.reshape(down * TILE, across * TILE, outputs)[: len(band), :width])


def _padded_rows(maps: Tensor, top: int, height: int, width: int) -> Tensor:
    """`height` rows from `top` and `width` columns, with one more pixel all round. Outside `maps` they are zero."""
    rows = maps[max(top - 1, 0) : top + height + 1]
    above = 1 if top == 0 else 0
    return torch.nn.functional.pad(rows, (0, 0, 1, width + 1 - rows.shape[1], above, height + 2 - above - len(rows)))
