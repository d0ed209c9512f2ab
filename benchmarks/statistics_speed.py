"""What the intervals, `compare`, the report and Boundary IoU's band cost, on simulated runs with five sites.

python -m benchmarks.statistics_speed [--images 2000] [--classes 40] [--task semantic|instance]
    [--baseline CHECKOUT] [--rounds 3]

It counts processor time, which other work on the machine disturbs least. Set OMP_NUM_THREADS=1.
`--baseline` names another checkout of segharness, as `git worktree add CHECKOUT COMMIT` makes one. Each command then
runs in turn from both, on the same runs, and the two comparisons must have the same differences and p-values.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.simulated_runs import TASKS, write_runs
from segharness.results.run import Run
from segharness.tasks.scoring import summarise

THIS_CHECKOUT = Path(__file__).resolve().parents[1]


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def command(checkout: Path, *arguments: object) -> float:
    """With start-up. In its folder, a checkout's package goes by the name `harness`."""
    start = os.times()
    words = [sys.executable, "-m", "harness", *map(str, arguments)]
    subprocess.run(words, check=True, cwd=checkout, stdout=subprocess.DEVNULL)
    return sum(os.times()[2:4]) - sum(start[2:4])


def tested_numbers(comparison_file: Path) -> dict[tuple[str, ...], list[float | None]]:
    """Of each row that has a test, by the row's names."""
    comparison = json.loads(comparison_file.read_text())
    rows = [row for part in ("comparisons", "per_class", "slices") for row in comparison[part]]
    keys = ("delta", "low", "high", "group_low", "group_high", "p_value")
    return {
        tuple(value for value in row.values() if isinstance(value, str)): [row[key] for key in keys]
        for row in rows
        if row["p_value"] is not None
    }


def time_runs(task: str, images: int, classes: int, root: Path, baseline: Path | None, rounds: int) -> None:
    runs = write_runs(root, task, images, classes)
    first = Run.load(runs[0])
    score = partial(summarise, first.records, first.results["protocol"])
    plain, full = (seconds(partial(score, with_intervals=on)) for on in (False, True))
    print(f"{task}, {images:,} images, {classes:,} classes")
    print(f"  scores {plain:.2f} s; intervals add {full - plain:.2f} s")
    checkouts = {"this": THIS_CHECKOUT} | ({"baseline": baseline} if baseline else {})
    commands = {
        "compare --json": lambda side: ("compare", *runs, "--json", root / f"{side}.json"),
        "compare with its report and tables": lambda side: ("compare", *runs, "--output-dir", root / side),
        "report": lambda side: ("report", runs[0]),
    }
    for title, arguments in commands.items():
        times = [[command(path, *arguments(side)) for side, path in checkouts.items()] for _ in range(rounds)]
        medians = np.median(times, axis=0)
        line = f"  {title} {medians[0]:.2f} s"
        if baseline:
            ratios = [theirs / ours for ours, theirs in times]
            line += f"; the baseline {medians[1]:.2f} s, which is {statistics.median(ratios):.2f} times as long"
            line += f" ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line, flush=True)
    if baseline:
        # An older checkout tests fewer scores, which also changes Holm's correction.
        ours, theirs = (tested_numbers(root / f"{side}.json") for side in checkouts)
        numbers = (np.array([side[row] for row in theirs], np.float64) for side in (ours, theirs))
        np.testing.assert_allclose(*numbers, atol=1e-10)


def time_band() -> None:
    import torch
    from torch.nn.functional import max_pool2d, pad

    from segharness.metrics.boundary import band, band_width

    labels = torch.randint(40, (8, 16), dtype=torch.uint8).repeat_interleave(128, 0).repeat_interleave(128, 1)
    reach = band_width(*labels.shape, 0.02)

    def by_pooling() -> torch.Tensor:
        both = pad(torch.stack([labels.float(), -labels.float()]), (reach,) * 4, value=1e6)
        highest, lowest = max_pool2d(max_pool2d(both, (1, 2 * reach + 1), 1), (2 * reach + 1, 1), 1)
        return highest != -lowest

    assert torch.equal(band(labels, reach), by_pooling())
    ours, plain = seconds(partial(band, labels, reach)), seconds(by_pooling)
    print(f"the band of a 1024 x 2048 mask: {ours:.3f} s, {plain / ours:.0f} times as fast as separable max-pooling")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--classes", type=int, default=40)
    parser.add_argument("--task", choices=TASKS)
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.baseline and not (options.baseline / "harness/__main__.py").is_file():
        parser.error(f"--baseline {options.baseline} is no checkout of segharness, as it has no harness/__main__.py")
    for task in [options.task] if options.task else TASKS:
        with tempfile.TemporaryDirectory() as root:
            time_runs(task, options.images, options.classes, Path(root), options.baseline, options.rounds)
    if not options.task:
        time_band()


if __name__ == "__main__":
    main()
