"""An instance model's peak memory on two photos, whole and in tiles: `python -m benchmarks.tiled_memory`."""

import json
import tempfile
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from benchmarks.scaling import cost_of

CELL, OBJECT = 128, 100
TILES = ["inference=tiled", "inference.window=512"]


class Squares(nn.Module):
    """Finds each white square, or the part of it that it sees. Like any detector, it returns dense masks."""

    mean, std, classes = (0, 0, 0), (1, 1, 1), (None,)

    def forward(self, images: Tensor) -> list[dict[str, Tensor]]:
        from scipy import ndimage

        outputs = []
        for image in images:
            windows = ndimage.find_objects(ndimage.label(image[0].numpy())[0])
            masks = torch.full((len(windows), *image.shape[1:]), False)
            for mask, window in zip(masks, windows, strict=True):
                mask[window] = True
            boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in windows])
            ones = torch.ones(len(windows))
            outputs.append({"boxes": boxes, "labels": 0 * ones, "scores": ones, "masks": masks})
        return outputs


def draw_photo(folder: Path, height: int, width: int) -> Path:
    """One square in each cell, placed so that the seams cut some. Returns the COCO file."""
    photo, annotations = Image.new("RGB", (width, height)), []
    for top in range(CELL // 2, height - OBJECT, CELL):
        for left in range(CELL // 2, width - OBJECT, CELL):
            right, bottom = left + OBJECT, top + OBJECT
            photo.paste("white", (left, top, right, bottom))
            outline = [left, top, right, top, right, bottom, left, bottom]
            annotations.append({"id": len(annotations) + 1, "image_id": 1, "category_id": 1, "segmentation": [outline]})
    folder.mkdir()
    photo.save(folder / "photo.png")
    images = [{"id": 1, "file_name": "photo.png", "height": height, "width": width}]
    content = {"images": images, "categories": [{"id": 1, "name": "cap"}], "annotations": annotations}
    (folder / "labels.json").write_text(json.dumps(content))
    return folder / "labels.json"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        for height, width in [(1024, 1536), (2048, 3072)]:
            labels = draw_photo(Path(name) / str(height), height, width)
            job = ["dataset=coco", f"dataset.annotations={labels}", "+model._target_=benchmarks.tiled_memory.Squares"]
            for mode, inference in [("whole", []), ("tiles of 512", TILES)]:
                cost = cost_of(Path(name), *job, *inference, "num_workers=0", "examples=0")
                results = json.loads((cost.folder / "results.json").read_text())
                objects, f1 = results["counts"]["objects"], results["metrics"]["f1"]
                print(f"{height} x {width}, {objects} objects, {mode}: {cost.mebibytes:.0f} MiB, F1 {f1:.3f}")


if __name__ == "__main__":
    main()
