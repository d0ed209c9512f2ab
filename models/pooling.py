"""Adaptive average pooling that also runs on a Mac, where torch's own needs sizes that divide each other."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class AdaptivePool(nn.AdaptiveAvgPool2d):
    def forward(self, maps: Tensor) -> Tensor:
        output_size = self.output_size if isinstance(self.output_size, tuple | list) else (self.output_size,) * 2
        height, width = maps.shape[-2:]
        # An output size of None keeps the input's.
        rows, columns = output_size[0] or height, output_size[1] or width
        if maps.is_cpu or (height % rows == 0 and width % columns == 0):
            return super().forward(maps)
        down = _averaging_matrix(height, rows, maps.device)
        across = _averaging_matrix(width, columns, maps.device)
        with torch.autocast(maps.device.type, enabled=False):
            return (down @ maps.float() @ across.T).to(maps.dtype)


def _averaging_matrix(side: int, cells: int, device: torch.device) -> Tensor:
    """(cells, side): as in torch, a cell averages every pixel that it touches."""
    pixels, cell = torch.arange(side, device=device), torch.arange(cells, device=device)[:, None]
    touches = (((pixels + 1) * cells > cell * side) & (pixels * cells < (cell + 1) * side)).float()
    return touches / touches.sum(dim=1, keepdim=True)


def replace_adaptive_pools(net: nn.Module) -> None:
    """Switch a network to `AdaptivePool`. PSPNet's and UperNet's pyramid pooling needs it at almost any image size."""
    for layer in net.modules():
        if type(layer) is nn.AdaptiveAvgPool2d and layer.output_size not in (1, (1, 1)):
            # In place, since UperNet also keeps its layers in a plain list.
            layer.__class__ = AdaptivePool
