"""How the whole command's memory and time grow with the job.

python -m benchmarks.scaling [memory] [many] [large] [processes] [instances] [classes] [statistics]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.simulated_runs import write_runs
from segharness.demo.reef import draw_reef

MODEL = ["model=fpn", "model.encoder=tu-test_resnet", "model.pretrained=false", "model.allow_untrained=true"]
CLASSES = "dataset.classes=[" + ",".join(f"c{value}" for value in range(40)) + "]"


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float
    folder: Path


def cost_of(scratch: Path, *overrides: str, command: str = "evaluate") -> Cost:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    return measure(scratch, folder, command, *overrides, "trainer.accelerator=cpu", f"output_dir={folder}")


def measure(scratch: Path, folder: Path, *arguments: object) -> Cost:
    """The wall time of a segharness command that writes to `folder`, and the peak memory of its largest process."""
    words = [sys.executable, "-m", "segharness", *map(str, arguments)]
    began = time.perf_counter()
    with (scratch / "log").open("w") as log:
        process = subprocess.Popen(words, stdout=log, stderr=log)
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


def frames_of_many_classes(root: Path, class_count: int, frames: int = 20, side: int = 256) -> list[str]:
    """A dataset whose masks are 16 squares, each of a random class and in that class's colour."""
    random = np.random.default_rng(0)
    colours = random.integers(0, 256, (class_count, 3), np.uint8)
    for kind in ("images", "masks"):
        (root / kind).mkdir(parents=True)
    for number in range(frames):
        mask = random.integers(0, class_count, (4, 4), np.uint16).repeat(side // 4, 0).repeat(side // 4, 1)
        Image.fromarray(colours[mask]).save(root / f"images/{number}.png")
        Image.fromarray(mask).save(root / f"masks/{number}.png")
    names = ",".join(f"c{value}" for value in range(class_count))
    files = [f"dataset.images={root / 'images'}", f"dataset.masks={root / 'masks'}"]
    return ["dataset=folder", *files, f"dataset.classes=[{names}]", "dataset.ignore=[65535]"]


def classes(scratch: Path) -> None:
    """The model's own last layer is ten times as large too."""
    costs = [cost_of(scratch, *frames_of_many_classes(scratch / f"classes{n}", n), *MODEL) for n in (150, 1500)]
    files = [cost.folder / "results.json" for cost in costs]
    loops = [sum(json.loads(file.read_text())["provenance"]["seconds"].values()) for file in files]
    print("A live run on 20 frames of 256 x 256, with 150 and 1,500 classes")
    for title, (few, many) in {
        "the whole command, s": [cost.seconds for cost in costs],
        "predicting and counting, s": loops,
        "peak memory, MiB": [cost.mebibytes for cost in costs],
        "results.json, MB": [file.stat().st_size / 1e6 for file in files],
    }.items():
        print(f"  {title}: {few:.1f} and {many:.1f}; ratio {many / few:.1f}")


def statistics(scratch: Path) -> None:
    """Each command holds the records too. `rescore` makes all the scores and intervals anew, and the report."""
    for task, images, class_count in [("semantic", 20_000, 1500), ("instance", 5000, 1200)]:
        root = scratch / task
        # In a process of its own: a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            first, second = pool.submit(write_runs, root, task, images, class_count).result()
        print(f"Simulated {task} runs of {images:,} images and {class_count:,} classes")
        for command, *arguments in [
            ("rescore", first, f"output_dir={root / 'rescore'}"),
            ("report", first),
            ("export", first, second, "--output-dir", root / "export"),
            ("compare", first, second, "--output-dir", root / "compare"),
        ]:
            cost = measure(scratch, root / command, command, *arguments)
            print(f"  {command}: {cost.seconds:.1f} s, {cost.mebibytes:.0f} MiB", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, many, large, processes, instances, classes, statistics)}
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or parts:
            parts[part](Path(name))
