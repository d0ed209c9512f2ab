"""Peak memory on a video, and on one 10 times as long: `python -m benchmarks.predict_memory`."""

import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor, nn

from benchmarks.scaling import cost_of
from segharness.data.formats.video import write_video

SIZE = (360, 640)


class StrongestColour(nn.Module):
    """So small that the peak is the harness's own."""

    mean, std, classes = (0, 0, 0), (1, 1, 1), ("red", "green", "blue")

    def forward(self, images: Tensor) -> Tensor:
        return images[..., ::4, ::4]


def main() -> None:
    patches = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 16, 3), dtype=np.uint8))
    pixels = np.asarray(patches.resize(SIZE[::-1]))
    with tempfile.TemporaryDirectory() as name:
        for frames in (30, 300):
            video = Path(name) / f"{frames}.mp4"
            write_video(video, (Image.fromarray(np.roll(pixels, step, 1)) for step in range(frames)), Fraction(30))
            job = [f"input={video}", "+model._target_=benchmarks.predict_memory.StrongestColour", "num_workers=0"]
            cost = cost_of(Path(name), *job, command="predict")
            print(f"{frames} frames of {SIZE[0]} x {SIZE[1]}: {cost.mebibytes:.0f} MiB")


if __name__ == "__main__":
    main()
