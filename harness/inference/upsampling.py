"""From low-resolution logits to full-size labels, without holding the full-size logits."""

import torch
from torch import Tensor
from torch.nn import functional

from ..data.sample import Size

# Far below the 2^31 elements at which CUDA's bilinear kernel fails.
_MAX_ELEMENTS = 2**27
# On a CPU, about this many logits are upsampled at a time, so that they stay in its cache.
_CACHED_LOGITS = 2**20
# However large the image, fewer channels or cells at a time would cost more in overhead than they save.
_FEWEST_AT_ONCE = 64
# As many ranks as a byte holds, with 0 for none.
_RANKED_AT_ONCE = 255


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
    dtype = index_type(len(maps))
    if maps.device.type != "cpu":
        return maps.max(dim=0).indices.to(dtype)
    if maps.stride(0) == 1:
        if len(maps) < _FEWEST_AT_ONCE or maps.dtype != torch.float32:
            return maps.max(dim=0).indices.to(dtype)
        # Along a long row, numpy searches with vector instructions, and torch does not.
        return torch.as_tensor(maps.detach().movedim(0, -1).numpy().argmax(axis=-1), device="cpu").to(dtype)
    # A CPU finds the highest value with vector instructions, but not its index. So mark it, and rank the marks.
    highest = maps.amax(dim=0)
    labels = torch.full_like(highest, len(maps) - 1, dtype=dtype)
    for start in reversed(range(0, len(maps), _RANKED_AT_ONCE)):
        marks = (maps[start : start + _RANKED_AT_ONCE] == highest).view(torch.uint8)
        ranks = torch.arange(len(marks), 0, -1, dtype=torch.uint8, device=maps.device)
        top_rank = marks.mul_(ranks.view(-1, *[1] * (maps.ndim - 1))).amax(dim=0).to(dtype)
        labels -= (labels - (start + len(marks) - top_rank)) * top_rank.clamp_max(1)
    return labels


def upsampled_argmax(logits: Tensor, size: Size) -> Tensor:
    """`argmax(resize(logits, size))`, with less memory and, on a CPU, less arithmetic."""
    if logits.shape[1:] == size:
        return argmax(logits)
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
    if logits.device.type == "cpu":
        step = min(step, max(_CACHED_LOGITS // (size[0] * size[1]), _FEWEST_AT_ONCE))
    if step >= len(logits):
        return argmax(resize(logits, size))
    best, labels = _highest(resize(logits[:step], size))
    for start in range(step, len(logits), step):
        value, index = _highest(resize(logits[start : start + step], size))
        labels = torch.where(value > best, index + start, labels)
        best = torch.maximum(best, value)
    return labels.to(index_type(len(logits)))


def _highest(maps: Tensor) -> tuple[Tensor, Tensor]:
    """`maps.max(dim=0)`."""
    index = argmax(maps).long()
    return maps.gather(0, index[None])[0], index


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
    cells_at_once = max(_CACHED_LOGITS // (len(logits) * factor**2), _FEWEST_AT_ONCE)
    for chunk in mixed.nonzero().split(cells_at_once):
        y, x = chunk.T
        corner_indices = torch.cat([rows[y + dy] * width + columns[x + dx] for dy in (0, 1) for dx in (0, 1)])
        corners = pixels.gather(1, corner_indices.expand(len(pixels), -1)).view(len(pixels), 4, len(chunk))
        cells[y, :, x, :] = argmax(weights @ corners).T.reshape(-1, factor, factor)
    half = factor // 2
    return labels[half:-half, half:-half]
