"""How often the 95% interval of a real run's headline holds, with that run's images as the population.

python -m benchmarks.coverage_of_run RUN [--images 20 50 200] [--trials 4000] [--clip-length 1]

Each trial draws images with replacement. With --clip-length it draws clips of neighbouring images instead, as filming
does, and also leaves out one clip at a time.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from segharness import Run
from segharness.scores.intervals import intervals
from segharness.scores.jackknife import bounds, leave_out
from segharness.tasks.scoring import build_scoring


def resample(run: Run, images: int, trials: int, clip_length: int = 1) -> dict[str, tuple[float, float]]:
    """For each kind of interval, its coverage and its mean width."""
    headline = str(run.results["headline"])
    population = len(run.records)
    statistics = build_scoring(run.records, run.results["protocol"]).statistics
    position = next(at for at, each in enumerate(statistics) if headline in each.scores(np.ones((1, population), bool)))
    random, truth = np.random.default_rng(images), run.metrics[headline]
    clips = images // clip_length
    everything, clip_of_image = np.ones(clips * clip_length, bool), np.arange(clips).repeat(clip_length)
    ends = defaultdict(list)
    for _ in range(trials):
        drawn = (random.integers(population, size=(clips, 1)) + np.arange(clip_length)).ravel() % population
        records = [run.records[index] for index in drawn]
        sample = build_scoring(records, run.results["protocol"]).statistics[position]
        ends["plain jackknife"].append(bounds(leave_out(sample, everything))[headline])
        ends["over images"].append(intervals([sample], everything).ends[headline])
        if clip_length > 1:
            ends["over clips"].append(intervals([sample], everything, clip_of_image).ends[headline])
    found = {}
    for kind, pairs in ends.items():
        low, high = np.transpose(pairs)
        found[kind] = float(np.mean((low <= truth) & (truth <= high))), float(np.nanmean(high - low))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[20, 50, 200])
    parser.add_argument("--trials", type=int, default=4000)
    parser.add_argument("--clip-length", type=int, default=1)
    options = parser.parse_args()
    run = Run.load(options.run)
    for images in options.images:
        print(f"{run.results['headline']}, {images} images, {options.trials} trials")
        for kind, (covered, width) in resample(run, images, options.trials, options.clip_length).items():
            print(f"  {kind:<16} covered {covered:.1%}; {100 * width:.2f} points wide", flush=True)


if __name__ == "__main__":
    main()
