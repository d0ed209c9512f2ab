"""What instance models share: a check of their raw outputs, and memory-saving operations on masks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .base import resize


def all_finite(*outputs: Tensor) -> Tensor:
    """A boolean that stays on the device, for `require_finite`."""
    return torch.stack([output.isfinite().all() for output in outputs]).all()


def require_finite(checks: Sequence[Tensor]) -> None:
    """Raise unless all checks hold. NaN fails every threshold, so a broken network would seem to find nothing."""
    if not torch.stack(list(checks)).all():
        raise FloatingPointError("The network's outputs are NaN or infinite.")


@contextmanager
def requiring_finite_outputs(layers: Sequence[nn.Module]) -> Iterator[None]:
    """Check what these layers give within the block, with one wait for the device at its end."""
    checks: list[Tensor] = []

    def check_output(_layer: nn.Module, _inputs: Any, output: Tensor) -> None:
        checks.append(all_finite(output))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(check_output))
        yield
    require_finite(checks)


def paste_masks(probabilities: Tensor, boxes: Tensor, size: Sequence[int]) -> Tensor:
    """Paste (N, 1, M, M) probabilities into their boxes, as boolean masks of `size`.

    This equals torchvision's `paste_masks_in_image(...) > 0.5`, without a full-size float mask for each box.
    """
    from torchvision.models.detection.roi_heads import expand_boxes, expand_masks

    height, width = size
    masks = torch.zeros(len(boxes), height, width, dtype=torch.bool, device=boxes.device)
    padded, scale = expand_masks(probabilities, padding=1)
    for index, (x0, y0, x1, y1) in enumerate(expand_boxes(boxes, scale).long().tolist()):
        top, bottom, left, right = max(y0, 0), min(y1 + 1, height), max(x0, 0), min(x1 + 1, width)
        if top < bottom and left < right:
            local = resize(padded[index, None], (y1 - y0 + 1, x1 - x0 + 1))[0, 0]
            masks[index, top:bottom, left:right] = local[top - y0 : bottom - y0, left - x0 : right - x0] > 0.5
    return masks


def tight_boxes(masks: Tensor) -> Tensor:
    """The (x0, y0, x1, y1) edges around each non-empty boolean mask."""
    columns, rows = masks.view(torch.uint8).amax(1), masks.view(torch.uint8).amax(2)
    starts = [line.argmax(1) for line in (columns, rows)]
    ends = [line.shape[1] - line.flip(1).argmax(1) for line in (columns, rows)]
    return torch.stack(starts + ends, dim=1).float()
