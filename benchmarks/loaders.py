"""What an instance training example costs, and how many frames per second one core of the loader delivers."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from torchvision.transforms import v2

from benchmarks.crowded_beds import OBJECTS, SIDE, draw_crowded_beds
from benchmarks.dense_examples import dense_example
from benchmarks.race import hardware, peak_megabytes, race, reset_peak
from segharness.data.augment import Augment
from segharness.data.base import SegmentationData
from segharness.data.coco import CocoData
from segharness.data.colour_jitter import jitter_colours
from segharness.data.coralscapes import Coralscapes
from segharness.data.loading import evaluation_loader
from segharness.data.loveda import LoveDA
from segharness.data.sample import Item, Sample, size_text
from segharness.data.sampling import Batching, TrainingBatches
from segharness.demo.landcover import draw_landcover
from segharness.demo.reef import draw_reef
from segharness.engine.module import SampleReader
from segharness.inference.memory import tensor_bytes

_BATCH, _BATCHES = 2, 6


def augment_of(recipe: str) -> Augment:
    return Augment(**yaml.safe_load((files("segharness.conf") / f"recipe/{recipe}.yaml").read_text())["augment"])


def _seeded_race(title: str, works: dict[str, Callable[[], object]], rounds: int) -> None:
    """Each round has a seed of its own, the same for all."""

    def run(work: Callable[[], object], seeds: Iterator[int]) -> None:
        torch.default_generator.manual_seed(next(seeds))
        work()

    race(title, {name: partial(run, work, count()) for name, work in works.items()}, rounds, 0, memory=False)


def _with_first_seed(work: Callable[[], Any]) -> Any:
    torch.default_generator.manual_seed(0)
    return work()


def _peak_growth(work: Callable[[], object]) -> float:
    reset_peak("cpu")
    before = peak_megabytes("cpu")
    work()
    return peak_megabytes("cpu") - before


def colour_jitter(image: torch.Tensor, rounds: int) -> None:
    plain = v2.ColorJitter(0.2, 0.2, 0.2, 0.2 / 8)
    works: dict[str, Callable[[], object]] = {
        "segharness": lambda: jitter_colours(image, 0.2),
        "torchvision": lambda: plain(image),
        "torchvision, contiguous": lambda: plain(image.contiguous()),
    }
    assert torch.equal(_with_first_seed(works["segharness"]), _with_first_seed(works["torchvision"]))
    _seeded_race(f"Colour jitter at {size_text((image.shape[1], image.shape[2]))}", works, rounds)


def instance_example(data: CocoData, options: Augment, title: str, rounds: int) -> None:
    """From the files to what a worker hands over."""
    item = data.split().items[0]

    def ours() -> Sample:
        return data.augment_sample(data.load(item), options, None)

    def dense() -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        return dense_example(data.load(item), options)

    sample, (image, target) = _with_first_seed(ours), _with_first_seed(dense)
    torch.testing.assert_close((sample.image, sample.truth.as_tensors()), (image, target), atol=0, rtol=0)
    works: dict[str, Callable[[], object]] = {
        "segharness": ours,
        "and expanded on the CPU": lambda: ours().truth.as_tensors(),
        "decoding alone": lambda: data.load(item),
        "full-size masks": dense,
    }
    _seeded_race(title, works, rounds)
    handed_over = [sample.image, sample.truth.runs.table, sample.truth.labels, sample.truth.boxes]
    for name, tensors in [("segharness", handed_over), ("full-size masks", [image, *target.values()])]:
        growth = _peak_growth(partial(_with_first_seed, works[name]))
        print(f"  {name}: the example has {tensor_bytes(tensors) / 1e6:.1f} MB, and making it takes {growth:.0f} MB")


@dataclass(frozen=True)
class _WithWorkersTime:
    load: Callable[[Any], Sample]

    def __call__(self, key: Any) -> tuple[Sample, float]:
        return self.load(key), time.process_time()


def _seconds_per_frame(loader: Any) -> tuple[float, float]:
    """The processor time of a loader's one worker and of the main process, less the first batch."""
    loader.dataset.load = _WithWorkersTime(loader.dataset.load)
    times = np.array([(batch[-1][1], time.process_time()) for batch in loader])
    worker, main = (times[-1] - times[0]) / ((len(times) - 1) * _BATCH)
    return worker, main


def frame_rates(name: str, data: SegmentationData, items: list[Item], recipe: str, rounds: int) -> None:
    """Through the real loader, with the copy into shared memory. Files come from the system's cache."""
    frames = list(islice(cycle(items), _BATCH * _BATCHES * rounds))
    print(f"\n{name}, {size_text(data.load(items[0]).size)}: frames per second and core")

    def evaluation(part: int) -> Any:
        return evaluation_loader(frames[part::rounds], SampleReader(data), _BATCH, num_workers=1)

    def training(part: int) -> Any:
        batches = TrainingBatches(range(_BATCHES), len(frames), Batching(_BATCH, 1, 1), rank=0, seed=part)
        return data.training_loader(frames, batches, augment_of(recipe), workers=1)

    for phase, loader in [("evaluation", evaluation), (f"training, recipe={recipe}", training)]:
        worker, main = np.array([_seconds_per_frame(loader(part)) for part in range(rounds)]).T
        rates = 1 / worker
        rate = f"{statistics.median(rates):5.1f} ({rates.min():.1f} to {rates.max():.1f})"
        print(f"  {phase:<42}{rate:<24}and {1000 * np.median(main):.1f} ms a frame in the main process", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loaders", description=__doc__)
    parser.add_argument("only", nargs="?", choices=["example", "rates"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--coralscapes", type=Path, help="the official folders, in place of generated frames")
    parser.add_argument("--loveda", type=Path, help="the official folders, in place of generated tiles")
    parser.add_argument("--coco", type=Path, help="a folder with annotations.json and its images, as a further row")
    options = parser.parse_args()
    torch.set_num_threads(1)  # As in a loader's worker.
    print(hardware())
    with tempfile.TemporaryDirectory() as name:
        scratch, rounds = Path(name), options.rounds
        beds = CocoData(draw_crowded_beds(scratch / "beds", images=4) / "annotations.json")
        if options.only != "rates":
            title = f"An instance training example, {OBJECTS} objects at {SIDE} x {SIDE}"
            instance_example(beds, augment_of("instance"), f"{title}, recipe=instance", rounds)
            scaled = Augment(scale=[0.5, 2], crop=SIDE, flip=True)
            instance_example(beds, scaled, f"{title}, scaled by 0.5 to 2, cropped and flipped", rounds)
            colour_jitter(beds.load(beds.split().items[0]).image, rounds)
        if options.only == "example":
            return
        reef_root = options.coralscapes or draw_reef(scratch / "reef", sites=1, frames_per_site=1, size=(1024, 2048))
        land_root = options.loveda or draw_landcover(scratch / "land", tiles=(1, 0, 0), size=1024)
        reef, land = Coralscapes(str(reef_root)), LoveDA(str(land_root))
        frame_rates("Coralscapes", reef, reef.split("train").items, "coralscapes_segformer", rounds)
        frame_rates("LoveDA", land, land.split("train").items, "loveda", rounds)
        frame_rates(f"Generated beds of {OBJECTS} objects", beds, beds.split().items, "instance", rounds)
        if options.coco:
            coco = CocoData(options.coco / "annotations.json", options.coco)
            frame_rates(options.coco.name, coco, coco.split().items, "instance", rounds)


if __name__ == "__main__":
    main()
