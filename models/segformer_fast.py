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

# On a CPU, wide temporaries are made a band of rows at a time. A band stays in the cache, and the allocator
# reuses its memory, where a whole map would be mapped and zeroed afresh by the system each time.
BAND_ELEMENTS = 2**20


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
    return convolution(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def add_attention(attention: Any, maps: Tensor, residual: Tensor) -> None:
    """Add fused attention over spatially reduced keys to `residual`."""

    def heads(tokens: Tensor) -> Tensor:
        return tokens.reshape(len(tokens), -1, attention.num_attention_heads, attention.head_dim).transpose(
            1, 2
        )

    context = maps
    if attention.sequence_reduction_ratio > 1:
        reduction = attention.sequence_reduction
        context = reduction.layer_norm(convolve(reduction.sequence_reduction, maps))
    keys, values = heads(attention.k_proj(context)), heads(attention.v_proj(context))
    mixed = F.scaled_dot_product_attention(heads(attention.q_proj(maps)), keys, values)
    residual += attention.o_proj(mixed.transpose(1, 2).reshape(maps.shape))


def add_mlp(mlp: Any, maps: Tensor, residual: Tensor) -> None:
    """Add the Mix-FFN to `residual`. A band takes one more row on each side for the 3 x 3 convolution."""
    for images, rows in bands(maps, mlp.fc1.out_features):
        top = max(rows.start - 1, 0)
        hidden = convolve(mlp.dwconv.dwconv, mlp.fc1(maps[images, top : rows.stop + 1]))
        residual[images, rows] += mlp.fc2(mlp.activation_fn(hidden[:, rows.start - top : rows.stop - top]))


def bands(maps: Tensor, channels: int) -> list[tuple[slice, slice]]:
    """The (images, rows) pieces in which to compute a temporary of `channels` over `maps`."""
    batch, height, width, _ = maps.shape
    if maps.device.type != "cpu":
        return [(slice(0, batch), slice(0, height))]
    step = max(BAND_ELEMENTS // (width * channels), 8)
    return [
        (slice(image, image + 1), slice(top, min(top + step, height)))
        for image in range(batch)
        for top in range(0, height, step)
    ]


def fold_head(head: Any) -> tuple[list[Tensor], Tensor]:
    """One matrix per stage and one bias, equal to the projections, the fusing convolution and batch norm."""
    norm = head.batch_norm
    with torch.autocast(norm.weight.device.type, enabled=False):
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
    matrices, bias = fold_head(head)
    maps = [feature.permute(0, 2, 3, 1) for feature in features]
    fused = F.linear(maps[0], matrices[0], bias).permute(0, 3, 1, 2)
    for stage, matrix in zip(maps[1:], matrices[1:], strict=True):
        fused += F.interpolate(F.linear(stage, matrix).permute(0, 3, 1, 2), fused.shape[-2:], mode="bilinear")
    return head.classifier(fused.relu_())
