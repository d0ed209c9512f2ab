"""A generated instance dataset for the benchmarks of training."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from segharness.demo.mushroom_bed import draw_bed
from segharness.demo.mushrooms import FARM_STYLE

SIDE, OBJECTS = 1024, 100


def draw_crowded_beds(folder: Path, images: int) -> Path:
    """`annotations.json` with round objects that overlap. All its images are one PNG, which they do not follow."""
    random, turn = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 24, endpoint=False)
    circle = np.stack([np.cos(turn), np.sin(turn)], axis=1)
    folder.mkdir()
    Image.fromarray(draw_bed(random, FARM_STYLE, (SIDE, SIDE)).image).save(folder / "0.png")
    annotations = []
    for image in range(images):
        if image:
            (folder / f"{image}.png").hardlink_to(folder / "0.png")
        outlines = random.uniform(0, SIDE, (OBJECTS, 1, 2)) + random.uniform(20, 70, (OBJECTS, 1, 1)) * circle
        annotations += [
            {"image_id": image, "category_id": 1, "segmentation": [outline.round(1).ravel().tolist()]}
            for outline in outlines
        ]
    entries = [{"id": image, "file_name": f"{image}.png", "height": SIDE, "width": SIDE} for image in range(images)]
    content = {"images": entries, "categories": [{"id": 1, "name": "cap"}], "annotations": annotations}
    (folder / "annotations.json").write_text(json.dumps(content))
    return folder


def training_overrides(folder: Path) -> list[str]:
    """Train, validate and test on the one set."""
    files = [f"dataset.{split}.annotations={folder / 'annotations.json'}" for split in ("train", "val", "test")]
    return ["dataset=coco", f"dataset.root={folder}", *files]
