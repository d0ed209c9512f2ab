"""What each of the fast CPU kernels earns, and that the labels stay those of torch's own."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor, nn

from benchmarks.live import ENCODERS, Tiles, random_smp, read_normalised
from benchmarks.race import race
from segharness.inference.cpu import interception, winograd
from segharness.inference.cpu.allocator import freed_memory_kept
from segharness.inference.cpu.convolution import Convolution
from segharness.inference.cpu.runner import FastKernels, has_fast_kernels

Predict = Callable[[], Tensor]


def on_fast_kernels(model: nn.Module, tile: Tensor, change: AbstractContextManager) -> Tensor:
    """As a run predicts, but for `change`."""
    with change:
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
    models = {architecture: random_smp(architecture, tiles) for architecture in ENCODERS}
    other_choice = not winograd.pays()
    for architecture, model in models.items():
        changes = {
            "segharness": nullcontext(),
            "batch norm not folded": patch.object(interception, "_extend", lambda *_: None),
            f"{'with' if other_choice else 'no'} Winograd": patch.object(winograd, "pays", lambda: other_choice),
        }
        if architecture == "deeplabv3plus":
            changes["no sums of shifts"] = patch.object(Convolution, "_is_sparse_depthwise", lambda _: False)
        paths = {name: partial(on_fast_kernels, model, tile, change) for name, change in changes.items()}
        paths["torch's own kernels"] = partial(model, tile)
        with freed_memory_kept():
            race_on_labels(f"One tile through a {architecture}, with freed memory kept", paths, rounds)

    @torch.inference_mode()
    def three_tiles(memory: Callable[[], AbstractContextManager]) -> None:
        with memory():
            for _ in range(3):
                FastKernels().run(models["unet"], tile)

    runners = {
        "freed memory kept": partial(three_tiles, freed_memory_kept),
        "handed back": partial(three_tiles, nullcontext),
    }
    race("Three tiles through a unet", runners, rounds, 0)
