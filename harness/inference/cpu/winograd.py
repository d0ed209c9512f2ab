"""A 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3): 36 products for a tile of 16 pixels, in place of 144.

See Lavin and Gray 2016, "Fast Algorithms for Convolutional Neural Networks". Along one axis, a tile of the output is
OUTPUT @ ((FILTER @ filter) * (INPUT @ patch)), for a patch of 6 pixels.
"""

from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

TILE, PATCH = 4, 6
# With infinity, the points at which the polynomials are evaluated. They round less than the usual 0, ±1 and ±2.
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
# The patches of a band of rows stay in the cache, but each product needs enough tiles to be worth reading its filters.
_TILES_AT_ONCE = 256


def pays() -> bool:
    """With AVX-512 the direct convolution is twice as fast, and the transforms, which wait for memory, are not."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


@cache
def _transforms() -> tuple[Tensor, ...]:
    """INPUT (6, 6), FILTER (6, 3) and OUTPUT (4, 6), by the Toom-Cook construction."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(PATCH)).T, evaluation(3), evaluation(TILE).T
    return tuple(torch.from_numpy(matrix).float().contiguous() for matrix in matrices)


def _apply(transform: Tensor, stack: Tensor) -> Tensor:
    """`transform @ stack`. As a batch, since MKL shares one so flat a product badly between threads."""
    return torch.bmm(transform.expand(len(stack), -1, -1), stack)


def convolve(maps: Tensor, weight: Tensor, bias: Tensor | None, dilation: int = 1) -> Tensor:
    """`conv2d` with a stride of 1 and `padding=dilation`. The result is channels-last."""
    _, for_filter, _ = _transforms()
    filters = _apply(torch.kron(for_filter, for_filter), weight.flatten(2).mT).permute(1, 2, 0)
    maps = maps.permute(0, 2, 3, 1)
    result = maps.new_empty(*maps.shape[:3], len(weight))
    # A dilated convolution is a plain one on each of the interleaved grids.
    for image, top, left in product(range(len(maps)), range(dilation), range(dilation)):
        grid = (image, slice(top, None, dilation), slice(left, None, dilation))
        _convolve_grid(maps[grid], filters, bias, result[grid])
    return result.permute(0, 3, 1, 2)


def _convolve_grid(maps: Tensor, filters: Tensor, bias: Tensor | None, result: Tensor) -> None:
    """From `maps` (H, W, inputs) into `result` (H, W, outputs), a band of rows at a time."""
    height, width, outputs = result.shape
    across = -(-width // TILE)
    band_height = TILE * max(_TILES_AT_ONCE // across, 1)
    for top in range(0, height, band_height):
        band = result[top : top + band_height]
        down = -(-len(band) // TILE)
        patches = _transform_patches(_padded_rows(maps, top, down * TILE, across * TILE))
        tiles = _restore_tiles(torch.bmm(patches, filters)).view(TILE, TILE, down, across, outputs)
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
    return functional.pad(rows, (0, 0, 1, width + 1 - rows.shape[1], above, height + 2 - above - len(rows)))


def _transform_patches(padded: Tensor) -> Tensor:
    """From (rows, columns, inputs) to (36, tiles, inputs): down the rows, then across the columns."""
    for_input, _, _ = _transforms()
    strips = _apply(for_input, padded.flatten(1).unfold(0, PATCH, TILE).mT).unflatten(2, padded.shape[1:])
    patches = strips.unfold(2, PATCH, TILE).permute(1, 4, 0, 2, 3).reshape(PATCH, PATCH, -1)
    return _apply(for_input, patches).view(PATCH**2, -1, padded.shape[2])


def _restore_tiles(products: Tensor) -> Tensor:
    """From (36, tiles, outputs) to the 16 pixels of each tile, which come first."""
    _, _, for_output = _transforms()
    return for_output @ _apply(for_output, products.view(PATCH, PATCH, -1)).flatten(1)
