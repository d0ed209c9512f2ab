"""What each of SegFormer's fast paths earns, and how near they come to the best matrix rate of any library."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor, nn

from benchmarks import onnx_peer
from benchmarks.frames import Frames
from benchmarks.kernels import on_fast_kernels, race_on_labels
from benchmarks.live import TILE, exported_segformer, random_b2, read_normalised
from benchmarks.race import timed
from segharness.inference.cpu import products
from segharness.inference.cpu.allocator import freed_memory_kept
from segharness.inference.cpu.runner import FastKernels, has_fast_kernels
from segharness.inference.operations import count_operations
from segharness.models.segformer import load_segformer

_SIDES = (1024, 2048)


def _has_onnx(device: str) -> bool:
    return device == "cpu" and bool(find_spec("onnxruntime") and find_spec("onnxscript"))


def _products(side: int, scratch: Path, device: str) -> dict[str, Callable[[], object]]:
    """One product of square matrices, by each library."""
    layer, rows = nn.Linear(side, side, bias=False).requires_grad_(False).to(device), torch.randn(side, side).to(device)
    uses_mkl = device == "cpu" and torch.backends.mkl.is_available()
    by_library = {"MKL" if uses_mkl else "torch": partial(layer, rows)}
    if has_fast_kernels(torch.device(device)):
        by_library["oneDNN"] = partial(products.linear, rows, layer.weight)
    if _has_onnx(device):
        session = onnx_peer.load(onnx_peer.export(layer, rows, scratch / f"product{side}.onnx"))
        by_library["ONNX Runtime's MLAS"] = partial(session, rows)
    if device == "cpu":
        by_library["numpy's BLAS"] = lambda: rows.numpy() @ layer.weight.numpy()
    return by_library


def matrix_rates(scratch: Path, device: str) -> dict[str, float]:
    """Each library's best FLOP/s. The first tries are slow, as the idle threads of the last library still spin."""
    rates: dict[str, float] = {}
    with freed_memory_kept():
        for side in _SIDES:
            for library, multiply in _products(side, scratch, device).items():
                rate = 2 * side**3 / min(timed(multiply, device)[1] for _ in range(10))
                rates[library] = max(rate, rates.get(library, 0))
    return rates


def paths_and_ceiling(frames: Frames, rounds: int) -> None:
    device, weights = frames.device, random_b2(frames.scratch / "b2")
    model = load_segformer(str(weights)).to(device)
    tile = read_normalised(frames.files("leftImg8bit")[0])[..., :TILE].contiguous().to(device)

    def on_torch(fold_head: bool) -> Tensor:
        with patch.multiple(model, fold_head=fold_head, fast_encoder=False):
            return model(tile)

    paths = {"segharness": partial(FastKernels().run, model, tile)}
    if has_fast_kernels(tile.device):
        other_choice = not products.prefers_onednn()
        change = patch.object(products, "prefers_onednn", lambda: other_choice)
        paths[f"with {'oneDNN' if other_choice else 'MKL'} instead"] = partial(on_fast_kernels, model, tile, change)
    paths |= {"folded head alone": partial(on_torch, True), "stock": partial(on_torch, False)}
    if _has_onnx(device):
        paths["stock on ONNX Runtime"] = partial(onnx_peer.load(exported_segformer(weights, frames.scratch)), tile)
    with freed_memory_kept():
        race_on_labels(f"One tile of {TILE} through a SegFormer-B2, with freed memory kept", paths, rounds, device)

    with torch.inference_mode(), freed_memory_kept():
        flops = 2 * count_operations(model, partial(model, tile)).macs
        rate = flops / min(timed(partial(FastKernels().run, model, tile), device)[1] for _ in range(3))
    rates = matrix_rates(frames.scratch, device)
    print(
        f"  Large matrix products, in GFLOP/s: {', '.join(f'{name} {best / 1e9:.0f}' for name, best in rates.items())}"
    )
    print(
        f"  The B2's {flops / 1e9:.0f} GFLOP run at {rate / 1e9:.0f}, or {rate / max(rates.values()):.0%} of the best"
    )
