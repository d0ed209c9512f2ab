"""What the intervals, `compare`, the report and Boundary IoU's band cost, on simulated runs with five sites.

python -m benchmarks.statistics_speed [--images 2000] [--classes 40] [--task semantic|instance]

It counts processor time, which other work on the machine disturbs least. Set OMP_NUM_THREADS=1.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.simulated_runs import TASKS, protocol
from segharness.results.folder import RunFolder
from segharness.tasks.scoring import summarise


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def command(*arguments: object) -> float:
    """With start-up."""
    start = os.times()
    subprocess.run([sys.executable, "-m", "segharness", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return sum(os.times()[2:4]) - sum(start[2:4])


def time_runs(task: str, images: int, classes: int, root: Path) -> None:
    rules = protocol(task, classes, group="site")
    models = TASKS[task][0](0, images, classes, skills=(0, 0.1), sites=5)
    for name, records in zip("ab", models, strict=True):
        results = {"num_samples": images, "partial": False, **summarise(records, rules).scores, "protocol": rules}
        RunFolder(root / name).finish(records, {**results, "provenance": {}, "warnings": []})
    plain, full = (seconds(partial(summarise, models[0], rules, with_intervals=on)) for on in (False, True))
    print(f"{task}, {images:,} images, {classes} classes")
    print(f"  scores {plain:.2f} s; intervals add {full - plain:.2f} s")
    runs = (root / "a", root / "b")
    print(f"  compare --json {command('compare', *runs, '--json', root / 'c.json'):.2f} s")
    print(f"  compare with its report and tables {command('compare', *runs, '--output-dir', root / 'c'):.2f} s")
    print(f"  report {command('report', runs[0]):.2f} s, {(runs[0] / 'report.html').stat().st_size / 1e6:.2f} MB")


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
    options = parser.parse_args()
    for task in [options.task] if options.task else TASKS:
        with tempfile.TemporaryDirectory() as root:
            time_runs(task, options.images, options.classes, Path(root))
    if not options.task:
        time_band()


if __name__ == "__main__":
    main()
