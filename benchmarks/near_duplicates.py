"""The audit's search for copies against the plain one: python benchmarks/near_duplicates.py [IMAGES]."""

import sys
import time
import tracemalloc

import numpy as np

from segharness.scores.similarity import nearest
from segharness.workflows.audit.near_duplicates import best_matches

PLAIN_ROWS = 512
PLANTED = 200


def main(images: int) -> None:
    """A fifth of the images are searched for among the rest. The plain search is timed on a few, and scaled."""
    rng = np.random.default_rng(0)
    everything = rng.standard_normal((images, 32, 32), np.float32).astype(np.float16)
    signatures, among = everything[: images // 5], everything[images // 5 :]
    originals = rng.choice(len(among), PLANTED, replace=False)
    signatures[:PLANTED] = among[originals, ::-1] + 0.6 * signatures[:PLANTED]
    tracemalloc.start()
    start = time.process_time()
    matches = best_matches(signatures, among, 0.8)
    ours, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    right = sum(row < PLANTED and originals[row] == match for row, match, _ in matches)
    wide, plain = among.astype(np.float32), []
    for rows in (1, 1 + PLAIN_ROWS):
        start = time.process_time()
        nearest(signatures[:rows].astype(np.float32), wide)
        plain.append(time.process_time() - start)
    scaled = plain[0] + (plain[1] - plain[0]) * len(signatures) / PLAIN_ROWS
    print(f"{images:,} images: {ours:.1f} s of CPU and {peak / 1e6:.0f} MB; {scaled / ours:.1f} times the plain speed.")
    print(f"Found {right} of {PLANTED} planted copies, and {len(matches) - right} others.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
