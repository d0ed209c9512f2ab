"""From low-resolution logits to full-size labels, without holding the full-size logits."""

import torch
from torch import Tensor
from torch.nn import functional

from ..data.sample import Size

# Far below the 2^31 elements at which CUDA's bilinear kernel fails.
_MAX_ELEMENTS = 2**27
# The logits of this many pixels, in every class, stay within a core's cache.
_CACHED_PIXELS = 2**13


def resize(maps: Tensor, size: Size) -> Tensor:
    """Bilinear resize of (C, H, W), as the published protocols do it: no antialiasing, corners not aligned."""
    if maps.shape[1:] == size:
        return maps
    chunks = [
        functional.interpolate(chunk[None], size, mode="bilinear", align_corners=False)[0]
        for chunk in maps.split(_channels_at_once(size))
    ]
    return chunks[0] if len(chunks) == 1 else torch.cat(chunks)


def _channels_at_once(size: Size) -> int:
    return max(_MAX_ELEMENTS // (size[0] * size[1]), 1)


def index_type(classes: int) -> torch.dtype:
    return torch.uint8 if classes <= 255 else torch.int16


def argmax(maps: Tensor) -> Tensor:
    """The index of the highest channel of (C, ...). Of equal ones, the first wins."""
    if maps.device.type != "cpu" or len(maps) > 255 or maps.stride(0) == 1:
        return maps.max(dim=0).indices.to(index_type(len(maps)))
    # A CPU finds the highest value with vector instructions, but not its index. So mark it, and rank the marks.
    ranks = torch.arange(len(maps) - 1, -1, -1, dtype=torch.uint8, device=maps.device)
    marks = (maps == maps.amax(dim=0)).view(torch.uint8)
    return len(maps) - 1 - marks.mul_(ranks.view(-1, *[1] * (maps.ndim - 1))).amax(dim=0)


def upsampled_argmax(logits: Tensor, size: Size) -> Tensor:
    """`argmax(resize(logits, size))`, with less memory and, on a CPU, less arithmetic."""
    factor = size[0] // logits.shape[1]
    even_factor = factor > 0 and factor % 2 == 0 and size == (factor * logits.shape[1], factor * logits.shape[2])
    # Picking cells would make the host wait for a GPU, which upsamples everything in no time anyway.
    if even_factor and logits.device.type == "cpu":
        with torch.autocast("cpu", enabled=False):
            return _argmax_by_cells(logits, factor)
    return _argmax_by_channels(logits, size)


def _argmax_by_channels(logits: Tensor, size: Size) -> Tensor:
    """Upsample a few channels at a time, and keep the running maximum."""
    step = _channels_at_once(size)
    best, labels = resize(logits[:step], size).max(dim=0)
    for start in range(step, len(logits), step):
        value, index = resize(logits[start : start + step], size).max(dim=0)
        labels = torch.where(value > best, index + start, labels)
        best = torch.maximum(best, value)
    return labels.to(index_type(len(logits)))


def _argmax_by_cells(logits: Tensor, factor: int) -> Tensor:
    """Interpolate only the cells whose corners have different labels.

    A cell spans the `factor` x `factor` pixels between the centres of four low-resolution pixels. If those four
    have the same label, so has every bilinear mix of them.
    """
    _, height, width = logits.shape
    device = logits.device
    # The border is repeated, which gives cells to the pixels outside the outermost centres.
    rows = torch.arange(-1, height + 1, device=device).clamp_(0, height - 1)
    columns = torch.arange(-1, width + 1, device=device).clamp_(0, width - 1)
    pixels = logits.flatten(1)
    coarse = argmax(logits)[rows][:, columns]
    top_left = coarse[:-1, :-1]
    mixed = (top_left != coarse[:-1, 1:]) | (top_left != coarse[1:, :-1]) | (top_left != coarse[1:, 1:])
    labels = top_left.repeat_interleave(factor, 1).repeat_interleave(factor, 0)
    cells = labels.view(height + 1, factor, width + 1, factor)

    offsets = (torch.arange(factor, device=device, dtype=logits.dtype) + 0.5) / factor
    linear_weights = torch.stack([1 - offsets, offsets], dim=1)
    weights = torch.kron(linear_weights, linear_weights)  # (a cell's pixels, its 4 corners)
    cells_at_once = max(_CACHED_PIXELS * 4 // factor**2, 1)
    for chunk in mixed.nonzero().split(cells_at_once):
        y, x = chunk.T
        corner_indices = torch.cat([rows[y + dy] * width + columns[x + dx] for dy in (0, 1) for dx in (0, 1)])
        corners = pixels.gather(1, corner_indices.expand(len(pixels), -1)).view(len(pixels), 4, len(chunk))
        cells[y, :, x, :] = argmax(weights @ corners).T.reshape(-1, factor, factor)
    half = factor // 2
    return labels[half:-half, half:-half]
