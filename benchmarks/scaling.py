"""How the whole command's memory and time grow with the job.

python -m benchmarks.scaling [memory] [many] [large] [processes] [instances]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from segharness.demo.reef import draw_reef

MODEL = ["model=fpn", "model.encoder=tu-test_resnet", "model.pretrained=false", "model.allow_untrained=true"]
CLASSES = "dataset.classes=[" + ",".join(f"c{value}" for value in range(40)) + "]"


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float
    folder: Path


def cost_of(scratch: Path, *overrides: str, command: str = "evaluate") -> Cost:
    """The wall time of a segharness command, and the peak resident memory of its largest process."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    words = [sys.executable, "-m", "segharness", command, *overrides, "trainer.accelerator=cpu"]
    began = time.perf_counter()
    with (scratch / "log").open("w") as log:
        process = subprocess.Popen([*words, f"output_dir={folder}"], stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit((scratch / "log").read_text())
    return Cost(time.perf_counter() - began, usage.ru_maxrss / 1024, folder)


def repeated(scratch: Path, size: tuple[int, int], copies: int, tiles: int = 1) -> list[str]:
    """A dataset of links to one generated frame."""
    reef = draw_reef(scratch / f"reef{size[0]}", sites=1, frames_per_site=1, size=size)
    root = Path(tempfile.mkdtemp(dir=scratch))
    for kind, name in [("images", "leftImg8bit"), ("masks", "gtFine")]:
        pixels = np.asarray(Image.open(next((reef / name / "test").rglob("*.png"))))
        pixels = np.tile(pixels, (tiles, tiles, 1)[: pixels.ndim])
        Image.fromarray(pixels).save(root / f"{kind}.png", compress_level=1)
        (root / kind).mkdir()
        for number in range(copies):
            (root / kind / f"{number}.png").symlink_to(root / f"{kind}.png")
    return ["dataset=folder", f"dataset.images={root / 'images'}", f"dataset.masks={root / 'masks'}", CLASSES]


def memory(scratch: Path) -> None:
    few, many = (cost_of(scratch, *repeated(scratch, (512, 1024), n), *MODEL) for n in (15, 150))
    print(f"Peak memory, 15 and 150 frames of 512 x 1024: {few.mebibytes:.0f} and {many.mebibytes:.0f} MiB")
    print(f"  ratio {many.mebibytes / few.mebibytes:.2f}")


def many(scratch: Path) -> None:
    costs = []
    for copies in (2_000, 20_000):
        data = repeated(scratch, (32, 64), copies)
        costs.append(cost_of(scratch, *data, "model=predictions", data[2].replace("dataset.masks", "model.path")))
    print(f"2,000 and 20,000 saved masks of 32 x 64: {costs[0].seconds:.1f} and {costs[1].seconds:.1f} s")
    in_time, in_memory = costs[1].seconds / costs[0].seconds, costs[1].mebibytes / costs[0].mebibytes
    print(f"  ratio {in_time:.1f} in time, {in_memory:.2f} in memory")


def large(scratch: Path) -> None:
    data = repeated(scratch, (500, 500), 1, tiles=20)
    cost = cost_of(scratch, *data, *MODEL, "inference=tiled", "inference.window=1024", "examples=0")
    print(f"One image of 10,000 x 10,000, 40 classes, tiles of 1024: {cost.mebibytes:.0f} MiB, {cost.seconds:.0f} s")


def processes(scratch: Path) -> None:
    data, seconds = repeated(scratch, (512, 1024), 60), []
    os.environ["OMP_NUM_THREADS"] = "1"
    for devices in (1, 2):
        cost = cost_of(scratch, *data, *MODEL, f"trainer.devices={devices}", "num_workers=0", "examples=0")
        seconds.append(sum(json.loads((cost.folder / "results.json").read_text())["provenance"]["seconds"].values()))
    print(f"Scoring 60 frames on 1 and 2 processes of one thread: {seconds[0]:.1f} and {seconds[1]:.1f} s")
    print(f"  speed-up {seconds[0] / seconds[1]:.2f}")


def instances(scratch: Path) -> None:
    """Of the COCO files in $COCO_FILES (`annotations.json` and `results.json`), or else of generated ones."""
    folder = Path(os.environ.get("COCO_FILES", scratch))
    if folder == scratch:
        # In a process of its own: a child's peak memory starts at its parent's.
        draw = "import sys, pathlib, benchmarks.instances as i; i.draw_scenes(pathlib.Path(sys.argv[1]))"
        subprocess.run([sys.executable, "-c", draw, scratch], check=True)
    files = [f"dataset.annotations={folder / 'annotations.json'}", f"model.path={folder / 'results.json'}"]
    print(f"A saved COCO file: {cost_of(scratch, 'dataset=coco', 'model=predictions', *files).mebibytes:.0f} MiB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, many, large, processes, instances)}
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or parts:
            parts[part](Path(name))
