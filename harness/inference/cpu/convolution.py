"""One call of `conv2d`: folding batch norm into it, and choosing its kernel."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import torch
from torch import Tensor

from . import winograd

Pair = tuple[int, int]

# Winograd's transforms cost the same for each channel, and its filters the same for any map. So it takes wide layers
# and large maps to repay them.
WINOGRAD_CHANNELS = 64
WINOGRAD_PIXELS = 32 * 32


@dataclass(frozen=True)
class BatchNorm:
    """A call of `batch_norm` with running statistics."""

    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    def __call__(self, maps: Tensor) -> Tensor:
        return torch.nn.functional.batch_norm(maps, self.mean, self.variance, self.weight, self.bias, eps=self.eps)


@dataclass(frozen=True)
class Convolution:
    maps: Tensor
    """Their type is the result's. Under autocast the filters have another."""
    weight: Tensor
    bias: Tensor | None
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int

    def folded(self, norm: BatchNorm) -> Self:
        """The one convolution that equals this one and then `norm`. It is made anew, so it cannot go stale."""
        scale = torch.rsqrt(norm.variance.float() + norm.eps)
        if norm.weight is not None:
            scale *= norm.weight
        bias = scale * (-norm.mean if self.bias is None else self.bias.float() - norm.mean)
        if norm.bias is not None:
            bias += norm.bias
        return replace(self, weight=self.weight * scale[:, None, None, None], bias=bias)

    def run(self) -> Tensor:
        """The result is channels-last, which oneDNN reads and writes with no rearranging copy."""
        dtype = self.maps.dtype
        # oneDNN ignores the strides of a bias.
        weight, bias = self.weight.to(dtype), None if self.bias is None else self.bias.to(dtype).contiguous()
        if dtype == torch.float32 and self._suits_winograd():
            return winograd.convolve(self.maps, weight, bias, self.dilation[0])
        maps = self.maps.contiguous(memory_format=torch.channels_last)
        if self._is_sparse_depthwise():
            return self._sum_of_shifts(maps.float()).to(dtype)
        # Not `conv2d`, which on one thread gives 1 x 1 filters to a slower kernel.
        return torch.mkldnn_convolution(maps, weight, bias, self.padding, self.stride, self.dilation, self.groups)

    def _is_sparse_depthwise(self) -> bool:
        """As in DeepLab's pyramid. oneDNN has no vectorised kernel for so wide a padding."""
        is_depthwise = self.weight.shape == (self.groups, 1, 3, 3) and self.maps.shape[1] == self.groups
        return is_depthwise and self.stride == (1, 1) and self.padding == self.dilation and min(self.dilation) > 4

    def _sum_of_shifts(self, maps: Tensor) -> Tensor:
        """Each tap adds a shifted copy of the map, and nothing where it would read padding."""
        taps = self.weight.permute(2, 3, 1, 0).contiguous()[..., None, None]
        result = maps * taps[1, 1]
        for row, column in product(range(3), repeat=2):
            if (row, column) != (1, 1):
                to_rows, from_rows = _overlap(maps.shape[2], (row - 1) * self.dilation[0])
                to_columns, from_columns = _overlap(maps.shape[3], (column - 1) * self.dilation[1])
                result[..., to_rows, to_columns].addcmul_(maps[..., from_rows, from_columns], taps[row, column])
        return result if self.bias is None else result.add_(self.bias[:, None, None])

    def _suits_winograd(self) -> bool:
        outputs, inputs, *kernel = self.weight.shape
        step = self.dilation[0]
        if (kernel, self.stride, self.groups) != ([3, 3], (1, 1), 1) or {*self.padding, *self.dilation} != {step}:
            return False
        height, width = self.maps.shape[2:]
        is_large = min(inputs, outputs) >= WINOGRAD_CHANNELS and (height // step) * (width // step) >= WINOGRAD_PIXELS
        return is_large and winograd.pays()


def _overlap(length: int, shift: int) -> tuple[slice, slice]:
    """The positions along an axis that have another one `shift` further on, and those others."""
    shared = max(length - abs(shift), 0)
    first, last = slice(0, shared), slice(length - shared, length)
    return (first, last) if shift > 0 else (last, first)
