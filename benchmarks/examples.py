"""What the report's default examples add to the whole command on one image of 8,000 x 8,000.

python -m benchmarks.examples [semantic] [instances] [--rounds N]
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.scaling import MODEL, cost_of, repeated
from benchmarks.tiled_memory import TILES, draw_photo

SIDE = 8000


def semantic(scratch: Path) -> list[str]:
    """A very small network, beside which the examples weigh the most."""
    return [*repeated(scratch, (500, 500), 1, tiles=SIDE // 500), *MODEL, "inference=tiled", "inference.window=1024"]


def instances(scratch: Path) -> list[str]:
    """Some objects have no label, so the report also shows crops of their detections."""
    labels = draw_photo(scratch / "photo", SIDE, SIDE)
    content = json.loads(labels.read_text())
    labels.write_text(json.dumps({**content, "annotations": content["annotations"][20:]}))
    return ["dataset=coco", f"dataset.annotations={labels}", "+model._target_=benchmarks.tiled_memory.Squares", *TILES]


def main() -> None:
    jobs = {job.__name__: job for job in (semantic, instances)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.examples", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(jobs)}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name in options.only or jobs:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            job = jobs[name](scratch)
            pairs = [(cost_of(scratch, *job, "examples=0"), cost_of(scratch, *job)) for _ in range(options.rounds)]
        ratios = [shown.seconds / bare.seconds for bare, shown in pairs]
        bare, shown = pairs[-1]
        print(
            f"{name}: {statistics.median(ratios):.2f} x ({min(ratios):.2f} to {max(ratios):.2f}) the time of "
            f"examples=0. Last round: {shown.seconds:.1f} s and {shown.mebibytes:.0f} MiB against "
            f"{bare.seconds:.1f} s and {bare.mebibytes:.0f} MiB",
            flush=True,
        )


if __name__ == "__main__":
    main()
