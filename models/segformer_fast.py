"""SegFormer's inference with less arithmetic and less memory traffic than transformers' own.

Everything here reads the stock modules' weights on each call, so nothing can go stale. `segformer_guard` lists
the modules that it knows. Maps are (batch, height, width, channels) throughout: linear layers and convolutions both
take that without a copy.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import full_precision

# On a CPU, wide temporaries are made a band of rows at a time. A band stays in the cache, and the allocator
# reuses its memory, where a whole map would be mapped and zeroed afresh by the system each time.
BAND_ELEMENTS = 2**22
# A GPU wants few, large kernels, so it takes whole images. CUDA's upsampling fails from 2**31 elements.
GPU_PIECE_ELEMENTS = 2**28


def encode(encoder: Any, images: Tensor) -> list[Tensor]:
    """The (B, C, h, w) output of each stage."""
    features = []
    maps = images.permute(0, 2, 3, 1).contiguous()
    for stage in encoder.stages:
        maps = stage.patch_embeddings.layer_norm(convolve(stage.patch_embeddings.proj, maps))
        for block in stage.blocks:
            add_attention(block.attention, block.layernorm_before(maps), maps)
            add_mlp(block.mlp, block.layernorm_after(maps), maps)
        maps = stage.layer_norm(maps)
        features.append(maps.permute(0, 3, 1, 2))
    return features


def convolve(convolution: Any, maps: Tensor) -> Tensor:
    """Apply a convolution to channels-last maps."""
    return convolution(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def add_attention(attention: Any, maps: Tensor, residual: Tensor) -> None:
    """Add fused attention over spatially reduced keys to `residual`."""

    def split_heads(tokens: Tensor) -> Tensor:
        return tokens.flatten(1, 2).unflatten(2, (-1, attention.head_dim)).transpose(1, 2)

    context = maps
    if hasattr(attention, "sequence_reduction"):
        reduction = attention.sequence_reduction
        context = reduction.layer_norm(convolve(reduction.sequence_reduction, maps))
    scale = attention.scaling
    keys, values = split_heads(attention.k_proj(context)), split_heads(attention.v_proj(context))
    for images, rows in bands(maps, 3 * maps.shape[-1]):  # The queries, their mix and its projection.
        queries = attention.q_proj(maps[images, rows])
        mixed = F.scaled_dot_product_attention(split_heads(queries), keys[images], values[images], scale=scale)
        residual[images, rows] += attention.o_proj(mixed.transpose(1, 2).reshape(queries.shape))


def add_mlp(mlp: Any, maps: Tensor, residual: Tensor) -> None:
    """Add the Mix-FFN to `residual`. A band takes one more row on each side for the 3 x 3 convolution."""
    for images, rows in bands(maps, mlp.fc1.out_features):
        top = max(rows.start - 1, 0)
        hidden = convolve(mlp.dwconv.dwconv, mlp.fc1(maps[images, top : rows.stop + 1]))
        residual[images, rows] += mlp.fc2(mlp.activation_fn(hidden[:, rows.start - top : rows.stop - top]))


def works_in_bands(maps: Tensor) -> bool:
    return maps.device.type == "cpu" and not torch.compiler.is_compiling()


def bands(maps: Tensor, channels: int) -> list[tuple[slice, slice]]:
    """The (images, rows) pieces in which to compute a temporary of `channels` over `maps`."""
    batch, height, width, _ = maps.shape
    if not works_in_bands(maps):
        step = max(GPU_PIECE_ELEMENTS // (height * width * channels), 1)
        return [(slice(image, image + step), slice(0, height)) for image in range(0, batch, step)]
    count = math.ceil(height / max(BAND_ELEMENTS // (width * channels), 8))
    step = math.ceil(height / count)  # Even, since a last sliver would multiply slowly.
    return [
        (slice(image, image + 1), slice(top, min(top + step, height)))
        for image in range(batch)
        for top in range(0, height, step)
    ]


def fold_head(head: Any) -> tuple[list[Tensor], Tensor]:
    """One matrix per stage and one bias, equal to the projections, the fusing convolution and batch norm."""
    norm = head.batch_norm
    with full_precision(norm.weight):
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        fuse = head.linear_fuse.weight.flatten(1) * scale[:, None]
        # The stock head concatenates the deepest stage first.
        blocks = fuse.chunk(len(head.linear_projections), dim=1)[::-1]
        matrices, bias = [], norm.bias - norm.running_mean * scale
        if head.linear_fuse.bias is not None:
            bias = bias + head.linear_fuse.bias * scale
        for block, projection in zip(blocks, head.linear_projections, strict=True):
            matrices.append(block @ projection.proj.weight)
            if projection.proj.bias is not None:
                bias = bias + block @ projection.proj.bias
    return matrices, bias


def decode(head: Any, features: Sequence[Tensor]) -> Tensor:
    """The head's logits. Linear maps commute with upsampling, so each stage is projected at its own size."""
    (first_matrix, *matrices), bias = fold_head(head)
    first, *deeper = (feature.permute(0, 2, 3, 1) for feature in features)
    projected = [F.linear(maps, matrix) for maps, matrix in zip(deeper, matrices, strict=True)]
    batch, height, width, _ = first.shape
    add_upsampled = (GatheredUpsampling if works_in_bands(first) else WholeUpsampling)(projected, height, width)
    logits = projected[0].new_empty(batch, head.classifier.out_channels, height, width)
    for images, rows in bands(first, len(bias)):
        fused = F.linear(first[images, rows], first_matrix, bias)
        add_upsampled(fused, images, rows)
        scores = F.linear(fused.relu_(), head.classifier.weight.flatten(1), head.classifier.bias)
        logits[images, :, rows] = scores.permute(0, 3, 1, 2)
    return logits


class WholeUpsampling:
    """Adds the bilinear upsampling of several maps to whole images."""

    def __init__(self, stages: Sequence[Tensor], height: int, width: int) -> None:
        self.stages, self.size = stages, (height, width)

    def __call__(self, fused: Tensor, images: slice, rows: slice) -> None:
        for maps in self.stages:
            fused += F.interpolate(maps[images].permute(0, 3, 1, 2), self.size, mode="bilinear").permute(0, 2, 3, 1)


class GatheredUpsampling:
    """The same for a band of one image, in one pass: a pixel is a weighted sum of four pixels of each map.

    That is what `embedding_bag` computes, and on a CPU it is several times as fast as `interpolate`.
    """

    def __init__(self, stages: Sequence[Tensor], height: int, width: int) -> None:
        self.pixels = torch.cat([maps.flatten(1, 2) for maps in stages], dim=1)
        sources, weights, start = [], [], 0
        for maps in stages:
            _, low_height, low_width, _ = maps.shape
            rows, row_weights = neighbours(low_height, height, maps)
            columns, column_weights = neighbours(low_width, width, maps)
            sources.append((start + low_width * rows[:, None, :, None] + columns[:, None, :]).flatten(2))
            weights.append((row_weights[:, None, :, None] * column_weights[:, None, :]).flatten(2))
            start += low_height * low_width
        self.sources, self.weights = torch.cat(sources, dim=2), torch.cat(weights, dim=2).to(self.pixels.dtype)

    def __call__(self, fused: Tensor, images: slice, rows: slice) -> None:
        sources, weights = self.sources[rows].flatten(0, 1), self.weights[rows].flatten(0, 1)
        upsampled = F.embedding_bag(sources, self.pixels[images.start], per_sample_weights=weights, mode="sum")
        fused += upsampled.view(fused.shape)


def neighbours(low: int, high: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """For each of `high` pixels along an axis, the two of `low` pixels that it mixes, and their weights."""
    centres = torch.arange(high, device=like.device, dtype=torch.float64) + 0.5
    position = (centres * (low / high) - 0.5).clamp_min(0)
    before, share = position.long(), position.frac()
    return torch.stack([before, (before + 1).clamp_max(low - 1)], dim=1), torch.stack([1 - share, share], dim=1)
