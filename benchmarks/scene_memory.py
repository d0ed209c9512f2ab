"""Peak memory under `dataset.window`, against a scene of a tenth the area: `python -m benchmarks.scene_memory`."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import rasterio
import torch
from rasterio.windows import Window
from torch import Tensor, nn

from benchmarks.scaling import cost_of

PATCH, FIELD, BLOCK = 2048, 64, 256
MOST_MEBIBYTES, MOST_GROWTH = 2e9 / 2**20, 1.15


class Threshold(nn.Module):
    """Calls a pixel a roof where it is bright. A real model's memory would come on top, and not depend on the scene."""

    mean, std, classes = (0.5, 0.5, 0.5), (1, 1, 1), (None, None)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([-images[:, :1], images[:, :1]], dim=1)


def draw_scene(folder: Path, side: int) -> np.ndarray:
    """One patch of square fields, repeated. Returns the confusion matrix that `Threshold` must get."""
    rng = np.random.default_rng(0)
    is_roof, is_mislabelled = rng.random((2, PATCH // FIELD, PATCH // FIELD)) < [[[0.3]], [[0.1]]]
    bright, truth = (
        np.kron(fields, np.ones((FIELD, FIELD), np.uint8)) for fields in (is_roof, is_roof ^ is_mislabelled)
    )
    profile = {"driver": "GTiff", "height": side, "width": side, "dtype": "uint8", "crs": "EPSG:32633"}
    profile |= {"transform": rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 4_000_000), "compress": "zstd", "zstd_level": 1}
    profile |= {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK}
    folder.mkdir()
    for name, patch in [("ortho", np.stack([bright * 200] * 3)), ("labels", truth[None])]:
        with (
            rasterio.Env(GDAL_CACHEMAX=2**24),
            rasterio.open(folder / f"{name}.tif", "w", count=len(patch), **profile) as file,
        ):
            for top in range(0, side, PATCH):
                for left in range(0, side, PATCH):
                    part = patch[:, : side - top, : side - left]
                    file.write(part, window=Window(left, top, part.shape[2], part.shape[1]))
    repeats = np.bincount(np.arange(side) % PATCH, minlength=PATCH)
    return np.bincount((2 * truth + bright).ravel(), np.outer(repeats, repeats).ravel()).reshape(2, 2)


def measure(scratch: Path, side: int) -> dict[str, float]:
    """The mebibytes of a live model that saves its predictions, and of scoring those."""
    folder = scratch / str(side)
    matrix = draw_scene(folder, side)
    expected = np.mean(matrix.diagonal() / (matrix.sum(0) + matrix.sum(1) - matrix.diagonal()))
    data = ["dataset=folder", f"dataset.images={folder / 'ortho.tif'}", f"dataset.masks={folder / 'labels.tif'}"]
    data += ["dataset.classes=[ground,roof]", "dataset.window=2048", "num_workers=0"]
    live = cost_of(scratch, *data, "+model._target_=benchmarks.scene_memory.Threshold", "save_predictions=true")
    saved = cost_of(scratch, *data, "model=predictions", f"model.path={live.folder / 'predictions'}")
    costs = {"live model, saving": live, "saved predictions": saved}
    for name, cost in costs.items():
        results = json.loads((cost.folder / "results.json").read_text())
        if abs(results["metrics"]["miou"] - expected) > 1e-12:
            raise SystemExit(f"{name}: the mIoU is {results['metrics']['miou']}, and not {expected}.")
        print(f"{side:,} x {side:,}, {results['num_samples']} windows, {name}: {cost.mebibytes:.0f} MiB", flush=True)
    return {name: cost.mebibytes for name, cost in costs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scene_memory", description=__doc__)
    parser.add_argument("--side", type=int, default=40_000)
    side = parser.parse_args().side
    with tempfile.TemporaryDirectory() as name:
        small, large = (measure(Path(name), each) for each in (round(side / 10**0.5), side))
    for job, peak in large.items():
        print(f"{job}: {peak / small[job]:.2f} times the memory for ten times the area")
    if any(peak > min(MOST_MEBIBYTES, MOST_GROWTH * small[job]) for job, peak in large.items()):
        raise SystemExit(f"The target is under 2 GB, and at most {MOST_GROWTH} times the memory.")


if __name__ == "__main__":
    main()
