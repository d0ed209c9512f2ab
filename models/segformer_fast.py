"""SegFormer's inference with less arithmetic and less memory traffic than transformers' own.

Everything here reads the stock modules' weights on each call, so nothing can go stale. Maps are
(batch, height, width, channels) throughout: linear layers and convolutions both take that without a copy.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import full_precision

# On a CPU, wide temporaries are made a band of rows at a time. A band stays in the cache, and the allocator
# reuses its memory, where a whole map would be mapped and zeroed afresh by the system each time.
BAND_ELEMENTS = 2**20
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
        return tokens.reshape(len(tokens), -1, attention.num_attention_heads, attention.head_dim).transpose(1, 2)

    context = maps
    if attention.sequence_reduction_ratio > 1:
        reduction = attention.sequence_reduction
        context = reduction.layer_norm(convolve(reduction.sequence_reduction, maps))
    keys, values = split_heads(attention.k_proj(context)), split_heads(attention.v_proj(context))
    for images, rows in bands(maps, 3 * maps.shape[-1]):  # The queries, their mix and its projection.
        queries = attention.q_proj(maps[images, rows])
        mixed = F.scaled_dot_product_attention(split_heads(queries), keys[images], values[images])
        residual[images, rows] += attention.o_proj(mixed.transpose(1, 2).reshape(queries.shape))


def add_mlp(mlp: Any, maps: Tensor, residual: Tensor) -> None:
    """Add the Mix-FFN to `residual`. A band takes one more row on each side for the 3 x 3 convolution."""
    for images, rows in bands(maps, mlp.fc1.out_features):
        top = max(rows.start - 1, 0)
        hidden = convolve(mlp.dwconv.dwconv, mlp.fc1(maps[images, top : rows.stop + 1]))
        residual[images, rows] += mlp.fc2(mlp.activation_fn(hidden[:, rows.start - top : rows.stop - top]))


def bands(maps: Tensor, channels: int) -> list[tuple[slice, slice]]:
    """The (images, rows) pieces in which to compute a temporary of `channels` over `maps`."""
    batch, height, width, _ = maps.shape
    if maps.device.type != "cpu" or torch.compiler.is_compiling():
        step = max(GPU_PIECE_ELEMENTS // (height * width * channels), 1)
        return [(slice(image, image + step), slice(0, height)) for image in range(0, batch, step)]
    step = max(BAND_ELEMENTS // (width * channels), 8)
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
        for block, projection in zip(blocks, head.linear_projections, strict=True):
            matrices.append(block @ projection.proj.weight)
            bias = bias + block @ projection.proj.bias
    return matrices, bias


def decode(head: Any, features: Sequence[Tensor]) -> Tensor:
    """The head's logits. Linear maps commute with upsampling, so each stage is projected at its own size."""
    (first_matrix, *matrices), bias = fold_head(head)
    first, *deeper = (feature.permute(0, 2, 3, 1) for feature in features)
    projected = [F.linear(maps, matrix) for maps, matrix in zip(deeper, matrices, strict=True)]
    batch, height, width, _ = first.shape
    logits = projected[0].new_empty(batch, head.classifier.out_channels, height, width)
    for images, rows in bands(first, len(bias)):
        fused = F.linear(first[images, rows], first_matrix, bias)
        for maps in projected:
            fused += upsample_rows(maps[images], rows, height, width)
        scores = F.linear(fused.relu_(), head.classifier.weight.flatten(1), head.classifier.bias)
        logits[images, :, rows] = scores.permute(0, 3, 1, 2)
    return logits


def upsample_rows(maps: Tensor, rows: slice, height: int, width: int) -> Tensor:
    """These rows of the bilinear upsampling of `maps` to (height, width)."""
    count = rows.stop - rows.start
    if count < height:
        last = maps.shape[1] - 1
        centres = torch.arange(rows.start, rows.stop, device=maps.device) + 0.5
        position = (centres * (maps.shape[1] / height) - 0.5).clamp_min(0)
        above = position.long()
        below = (above + 1).clamp_max(last)
        weight_below = position.frac().to(maps.dtype)[:, None, None]
        maps = maps.index_select(1, above).lerp_(maps.index_select(1, below), weight_below)
    return F.interpolate(maps.permute(0, 3, 1, 2), (count, width), mode="bilinear").permute(0, 2, 3, 1)
