"""What the report's default examples add to a run on one image of 8,000 x 8,000.

python -m benchmarks.examples [semantic] [instances] [--rounds N]

Two whole runs differ by more than the examples take. So one run's time is split into the examples' steps and the rest.
That errs against the examples: they are charged with the whole report, and the rest leaves out Lightning's import.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

from benchmarks.race import hardware, timed
from benchmarks.scaling import MODEL, repeated
from benchmarks.tiled_memory import TILES, draw_photo
from segharness.cli.main import main as segharness

SIDE = 8000
STEPS = (
    "segharness.engine.examples.PredictionKeeper.on_test_batch_end",
    "segharness.engine.evaluate.save_examples",
    "segharness.cli.jobs.session.write_report",
)


def semantic(scratch: Path) -> list[str]:
    """A very small network on tiles that do not overlap, beside which the examples weigh the most."""
    tiles = ["inference=tiled", "inference.window=1024", "inference.stride=1024"]
    return [*repeated(scratch, (500, 500), 1, tiles=SIDE // 500), *MODEL, *tiles]


def instances(scratch: Path) -> list[str]:
    """The worst case: a stand-in model that takes almost no time, and unlabelled objects, which get crops too."""
    labels = draw_photo(scratch / "photo", SIDE, SIDE)
    content = json.loads(labels.read_text())
    labels.write_text(json.dumps({**content, "annotations": content["annotations"][20:]}))
    return ["dataset=coco", f"dataset.annotations={labels}", "+model._target_=benchmarks.tiled_memory.Squares", *TILES]


def _clocked(step: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    def run(*arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter()
        outcome = step(*arguments, **keywords)
        seconds.append(time.perf_counter() - start)
        return outcome

    return run


def split_run(job: list[str], folder: Path) -> tuple[float, float]:
    """The seconds of the examples' steps, and of the rest of the command."""
    seconds: list[float] = []
    with ExitStack() as patches:
        for step in STEPS:
            patches.enter_context(patch(step, _clocked(resolve_name(step), seconds)))
        status, whole = timed(lambda: segharness(["evaluate", *job, "trainer.accelerator=cpu", f"output_dir={folder}"]))
    if status or len(seconds) != len(STEPS):
        raise SystemExit(f"segharness evaluate {' '.join(job)} failed, or did not take each of {STEPS} once.")
    return sum(seconds), whole - sum(seconds)


def main() -> None:
    jobs = {job.__name__: job for job in (semantic, instances)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.examples", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(jobs)}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(hardware())
    for name in options.only or jobs:
        with tempfile.TemporaryDirectory() as folder:
            job = jobs[name](Path(folder))
            splits = [split_run(job, Path(folder, f"run{number}")) for number in range(options.rounds)]
        shares = [examples / rest for examples, rest in splits]
        examples, rest = map(statistics.median, zip(*splits, strict=True))
        print(
            f"{name}: the examples add {statistics.median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%}): "
            f"{examples:.2f} s to {rest:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
