"""How much the demo's batched sphere drawing gains over a loop: `python benchmarks/demo_spheres.py`."""

import time

import numpy as np

from segharness.demo.drawing import SphereView, draw_spheres


def draw_one_by_one(
    shape: tuple[int, ...], x: np.ndarray, y: np.ndarray, depth: np.ndarray, radius: np.ndarray
) -> SphereView:
    owner, nearest = np.full(shape, -1), np.full(shape, np.inf)
    rows, columns = np.indices(shape)
    for index, (column, row, middle, size) in enumerate(zip(x, y, depth, radius, strict=True)):
        box = tuple(slice(max(int(at - size), 0), max(int(at + size) + 2, 0)) for at in (row, column))
        squared = size**2 - (rows[box] - row) ** 2 - (columns[box] - column) ** 2
        surface = middle - np.sqrt(np.maximum(squared, 0))
        wins = (squared >= 0) & (surface < nearest[box])
        owner[box][wins], nearest[box][wins] = index, surface[wins]
    return SphereView(owner, nearest)


def main() -> None:
    x, y, depth, radius = np.random.default_rng(0).uniform((0, 0, 0, 1), (512, 256, 500, 4), (40_000, 4)).T
    seconds = []
    for draw in (draw_one_by_one, draw_spheres):
        start = time.process_time()
        draw((256, 512), x, y, depth, radius)
        seconds.append(time.process_time() - start)
    print(f"{len(x):,} spheres in a 256 x 512 frame: {seconds[0] / seconds[1]:.0f} times as fast as a loop")


if __name__ == "__main__":
    main()
