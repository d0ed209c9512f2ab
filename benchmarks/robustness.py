"""What a robustness run costs: `python -m benchmarks.robustness OVERRIDES`, which name a dataset and a model."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.race import hardware, timed
from benchmarks.scaling import cost_of
from segharness.cli.main import main as segharness
from segharness.transforms.catalogue import BUILT_IN, FAMILIES

SEVERITY = 3
EVERY_FAMILY = f"corruptions=[{','.join(FAMILIES)}]"


def cpu_seconds(folder: Path, *arguments: str) -> float:
    """Of a command in this process, so that a single run does not pay for starting Python."""
    began = time.process_time()
    status, _ = timed(lambda: segharness([*arguments, f"output_dir={folder}"]))
    if status:
        raise SystemExit(f"This failed: segharness {' '.join(arguments)}")
    return time.process_time() - began


def read(path: Path) -> Any:
    return json.loads(path.read_text())


def against_single_runs(scratch: Path, job: list[str]) -> None:
    cpu_seconds(scratch / "warm-up", "evaluate", *job, "dataset.limit=1")
    together = cpu_seconds(scratch / "all", "robustness", *job, EVERY_FAMILY, f"severities={SEVERITY}")
    summary = read(scratch / "all/robustness.json")
    apart = 0.0
    for name in [None, *BUILT_IN]:
        corruption = [] if name is None else [f"corruption={name}", f"corruption.severity={SEVERITY}"]
        apart += cpu_seconds(scratch / str(name), "evaluate", *job, *corruption)
        cell = summary["clean"] if name is None else summary["corruptions"][name][str(SEVERITY)]
        if cell != read(scratch / str(name) / "results.json")["metrics"][summary["metric"]]:
            raise SystemExit(f"The cell of {name} differs from its single run.")
    seconds = read(scratch / "all/results.json")["provenance"]["seconds"]
    print(f"{summary['num_samples']} images, {len(BUILT_IN)} corruptions; each cell equals its single run")
    print(f"  corrupting takes {seconds['transform'] / sum(seconds.values()):.1%} of the pass")
    print(f"  the single runs take {apart / together:.2f} x the job's CPU time ({apart:.1f} s and {together:.1f} s)")


def memory(scratch: Path, job: list[str]) -> None:
    grids = [["corruptions=gaussian_noise", f"severities={SEVERITY}"], [EVERY_FAMILY]]
    one, every = (cost_of(scratch, *job, "dataset.limit=1", *grid, command="robustness").mebibytes for grid in grids)
    print(f"  {5 * len(BUILT_IN)} cells take {every / one:.2f} x the memory of one ({every:.0f} MiB and {one:.0f} MiB)")


def main() -> None:
    job = [*sys.argv[1:], "num_workers=0", "examples=0", "trainer.accelerator=cpu"]
    print(hardware())
    with tempfile.TemporaryDirectory() as name:
        against_single_runs(Path(name), job)
        memory(Path(name), job)


if __name__ == "__main__":
    main()
