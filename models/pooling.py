"""Adaptive average pooling that also runs on a Mac, where torch's own needs sizes that divide each other."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class AdaptivePool(nn.AdaptiveAvgPool2d):
    def forward(self, maps: Tensor) -> Tensor:
        wanted = self.output_size if isinstance(self.output_size, tuple | list) else (self.output_size,) * 2
        sides = [(side, cells or side) for side, cells in zip(maps.shape[-2:], wanted, strict=True)]
        if maps.is_cpu or not any(side % cells for side, cells in sides):
            return super().forward(maps)
        down, across = (_averaging_matrix(side, cells, maps.device) for side, cells in sides)
        with torch.autocast(maps.device.type, enabled=False):
            return (down @ maps.float() @ across.T).to(maps.dtype)


def _averaging_matrix(side: int, cells: int, device: torch.device) -> Tensor:
    """(cells, side): as in torch, a cell averages every pixel that it touches."""
    pixels, cell = torch.arange(side, device=device), torch.arange(cells, device=device)[:, None]
    touches = (((pixels + 1) * cells > cell * side) & (pixels * cells < (cell + 1) * side)).float()
    return touches / touches.sum(dim=1, keepdim=True)


def replace_adaptive_pools(net: nn.Module) -> None:
    """The pyramid pooling of PSPNet and UperNet needs it at almost any image size."""
    for layer in net.modules():
        if type(layer) is nn.AdaptiveAvgPool2d and layer.output_size not in (1, (1, 1)):
            # In place, since UperNet also keeps its layers in a plain list.
            layer.__class__ = AdaptivePool
