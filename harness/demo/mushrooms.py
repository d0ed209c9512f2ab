"""Generated mushroom beds: stand-ins for the SynWBM Hub dataset and for M18K's Roboflow export."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image

from .drawing import rgb
from .folder import NOTICE, require_at_least, write_generated
from .mushroom_bed import BROWN, WHITE, Style, draw_bed

SYNTHETIC_STYLES = {
    "blender": Style(
        soil=rgb("5a4636")[0],
        light=rgb("ffffff")[0],
        mycelium=0.0,
        blemishes=0.0,
        wobble=0.3,
        uneven_light=0.0,
        softness=0.15,
        grain=0.0,
    ),
    "sdxl": Style(
        soil=rgb("54402c")[0],
        light=rgb("fff8ec")[0],
        mycelium=0.4,
        blemishes=0.55,
        wobble=0.8,
        uneven_light=0.05,
        softness=0.35,
        grain=0.008,
    ),
}
FARM_STYLE = Style(
    soil=rgb("4a4038")[0],
    light=rgb("eef6fa")[0],
    mycelium=0.75,
    blemishes=1.0,
    wobble=1.1,
    uneven_light=0.1,
    softness=0.55,
    grain=0.02,
)
COLUMNS = ("image", "depth", "mask")
BABY_BELLA, WHITE_BUTTON = 1, 2
CATEGORIES = [
    {"id": 0, "name": "mushrooms", "supercategory": "none"},
    {"id": BABY_BELLA, "name": "BB", "supercategory": "mushrooms"},
    {"id": WHITE_BUTTON, "name": "WB", "supercategory": "mushrooms"},
]


def draw_synthetic_beds(root: str | Path, *, count: int = 80, size: int = 192, seed: int = 0) -> Path:
    """Write `count` beds to each of `{blender,sdxl}/train-00000-of-00001.parquet`, and return `root`."""
    require_at_least(1, count=count)
    require_at_least(0, seed=seed)
    require_at_least(32, size=size)

    def fill(folder: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        cell = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
        # As on the Hub, this tells `datasets` that the columns hold images.
        features = json.dumps({"info": {"features": {name: {"_type": "Image"} for name in COLUMNS}}})
        schema = pa.schema([(name, cell) for name in COLUMNS], metadata={"huggingface": features})
        for stream, (config, style) in enumerate(SYNTHETIC_STYLES.items(), start=1):
            rows = []
            for number in range(count):
                bed = draw_bed(np.random.default_rng([seed, number, stream]), style, (size, size))
                layers = bed.image, bed.depth, bed.instances
                cells = (_png_cell(pixels, f"{config}_{number:05d}.png") for pixels in layers)
                rows.append(dict(zip(COLUMNS, cells, strict=True)))
            (folder / config).mkdir()
            pq.write_table(pa.Table.from_pylist(rows, schema), folder / config / "train-00000-of-00001.parquet")

    return write_generated(root, fill)


def draw_real_beds(root: str | Path, *, count: int = 28, size: tuple[int, int] = (192, 256), seed: int = 1) -> Path:
    """Write `test/_annotations.coco.json` beside `count` JPEGs of `size` (height, width), and return `root`.

    Every fourth bed is brown. The file has M18K's quirks: an unused parent category, ids from 0,
    the box's area as `area`, and mushrooms without a label.
    """
    require_at_least(1, count=count)
    require_at_least(0, seed=seed)
    require_at_least(32, size=size)

    def fill(folder: Path) -> None:
        (folder / "test").mkdir()
        images, annotations = [], []
        for number in range(count):
            rng = np.random.default_rng([seed, number])
            category, colour = (BABY_BELLA, BROWN) if number % 4 == 3 else (WHITE_BUTTON, WHITE)
            bed = draw_bed(rng, FARM_STYLE, size, colour)
            name = f"bed_{number:04d}.jpg"
            Image.fromarray(bed.image).save(folder / "test" / name, quality=80)
            images.append({"id": number, "file_name": name, "height": size[0], "width": size[1]})
            for shape in _incomplete_annotations(rng, bed.instances):
                annotations.append({"image_id": number, "category_id": category, **shape, "iscrowd": 0})
        coco = {
            "info": {"year": "2024", "version": "1", "description": NOTICE},
            "licenses": [],
            "categories": CATEGORIES,
            "images": images,
            "annotations": [{"id": number, **fields} for number, fields in enumerate(annotations)],
        }
        (folder / "test" / "_annotations.coco.json").write_text(json.dumps(coco), encoding="utf-8")

    return write_generated(root, fill)


def _png_cell(pixels: np.ndarray, name: str) -> dict[str, bytes | str]:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return {"bytes": buffer.getvalue(), "path": name}


def _incomplete_annotations(rng: Generator, instances: np.ndarray) -> list[dict[str, Any]]:
    """COCO shapes of the mushrooms. Some are overlooked, the small ones most often."""
    areas = np.bincount(instances.ravel())[1:]
    overlooked = rng.random(len(areas)) < np.where(areas < 0.4 * np.median(areas), 0.35, 0.04)
    shapes = []
    for index in np.flatnonzero(~overlooked & (areas >= 6)):
        polygon = outline(instances == index + 1)
        width, height = np.ptp(polygon, axis=0).round(2).tolist()
        box = [*polygon.min(axis=0).tolist(), width, height]
        shapes.append({"bbox": box, "area": width * height, "segmentation": [polygon.ravel().tolist()]})
    return shapes


def outline(mask: np.ndarray, corners: int = 28) -> np.ndarray:
    """A polygon (corners x 2, x first) around a roundish region: where rays from its middle leave it."""
    from scipy.ndimage import map_coordinates

    pixels = np.argwhere(mask)
    middle = pixels.mean(axis=0)
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    rays = np.stack([np.sin(angles), np.cos(angles)])
    steps = np.arange(0, np.ptp(pixels, axis=0).max() + 1, 0.25)
    samples = middle[:, None, None] + rays[..., None] * steps
    inside = map_coordinates(mask.view(np.uint8), samples, np.float32, order=1, mode="grid-constant") >= 0.5
    ray_lengths = (inside * steps).max(axis=1) + 0.125  # half a step past the last sample inside
    points = middle + (rays * ray_lengths).T + 0.5
    return np.clip(points, 0, mask.shape)[:, ::-1].round(2)
