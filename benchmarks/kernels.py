"""What each of the fast CPU kernels earns, and that the labels stay those of torch's own."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor, nn

from benchmarks.live import ENCODERS, Tiles, random_smp, read_normalised
from benchmarks.race import race
from segharness.inference.cpu import allocator, interception
from segharness.inference.cpu.convolution import Convolution
from segharness.inference.cpu.runner import FastKernels, has_fast_kernels

Predict = Callable[[], Tensor]


def on_fast_kernels(model: nn.Module, tile: Tensor, change: AbstractContextManager | None = None) -> Tensor:
    """As a run predicts, but for `change`."""
    with change or nullcontext(), allocator.freed_memory_kept():
        return FastKernels().run(model, tile)


@torch.inference_mode()
def race_on_labels(title: str, paths: Mapping[str, Predict], rounds: int, device: str = "cpu") -> None:
    """Each path must give the first one's label to 99.99% of the pixels."""
    reference = next(iter(paths.values()))().max(dim=1).indices  # It also warms up.
    runners = {
        name: lambda path=path: (path().max(dim=1).indices == reference).double().mean().item()
        for name, path in paths.items()
    }
    race(f"{title}; the score is the share of equal labels", runners, rounds, 1e-4, device)


def each_gain(tiles: Tiles, rounds: int, device: str) -> None:
    if not has_fast_kernels(torch.device(device)):
        print("\nkernels is skipped, as they are for x86 processors.")
        return
    tile = read_normalised(tiles.files("images_png")[0])
    for architecture in ENCODERS:
        model = random_smp(architecture, tiles)
        changes = {
            "segharness": None,
            "batch norm not folded": patch.object(interception, "_extend", lambda *_: None),
            "no Winograd": patch.object(Convolution, "_suits_winograd", lambda _: False),
            "freed memory not kept": patch.object(allocator, "freed_memory_kept", nullcontext),
        }
        if architecture == "deeplabv3plus":
            changes["no sums of shifts"] = patch.object(Convolution, "_is_sparse_depthwise", lambda _: False)
        paths = {name: partial(on_fast_kernels, model, tile, change) for name, change in changes.items()}
        race_on_labels(f"One tile through a {architecture}", {**paths, "stock": partial(model, tile)}, rounds)
