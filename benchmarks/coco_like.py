"""Annotations and results with the shape of COCO's validation set and of a Mask R-CNN's output on it.

An image has 7 objects on average, as polygons of about 24 corners, with a median width near 45 pixels. One object in
a hundred is a crowd, as an uncompressed RLE. It has 100 detections, whose RLE strings average about 270 characters.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask

CLASSES = 80
_SIZES = [(480, 640), (427, 640), (640, 480), (640, 427), (375, 500), (640, 640)]
_DETECTIONS = 100
_NEAR_AN_OBJECT = 60
_CLASS_SHARES = 1 / np.arange(1, CLASSES + 1) / (1 / np.arange(1, CLASSES + 1)).sum()


class _Shapes(NamedTuple):
    centres: np.ndarray
    """(N, 2), x first."""
    radii: np.ndarray
    """(N, 2)."""
    phases: np.ndarray
    """(N, 2), of the two waves that dent the outline."""
    labels: np.ndarray


def _random_shapes(rng: np.random.Generator, number: int, size: tuple[int, int], classes: np.ndarray) -> _Shapes:
    sides = np.array(size[::-1])
    radii = (rng.lognormal(3.15, 1.1, (number, 1)) * rng.lognormal(0, 0.3, (number, 2))).clip(2, sides / 2)
    centres = radii + rng.random((number, 2)) * (sides - 2 * radii)
    return _Shapes(centres, radii, rng.random((number, 2)) * 2 * np.pi, rng.choice(classes, number))


def _guesses(rng: np.random.Generator, objects: _Shapes, classes: np.ndarray) -> tuple[_Shapes, np.ndarray]:
    """Shapes near the objects, and their scores. An object's first one is close and confident, and the others not."""
    order = np.arange(_NEAR_AN_OBJECT)
    is_first = order < len(objects.labels)
    centres, radii, phases, labels = (column[order % len(objects.labels)] for column in objects)
    errors = rng.lognormal(np.where(is_first, -2.2, -0.8), 0.7).clip(max=1)[:, None]
    centres = centres + radii * errors * rng.normal(size=centres.shape)
    radii = radii * np.exp(errors / 2 * rng.normal(size=radii.shape))
    is_confused = rng.random(len(order)) < np.where(is_first, 0.1, 0.5)
    labels = np.where(is_confused, rng.choice(classes, len(order)), labels)
    return _Shapes(centres, radii, phases, labels), rng.beta(np.where(is_first, 4, 1), np.where(is_first, 1, 7))


def _outlines(shapes: _Shapes, corners: int, size: tuple[int, int]) -> np.ndarray:
    """(N, corners, 2), inside the image."""
    turn = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    dents = 1 + 0.25 * np.sin(3 * turn + shapes.phases[:, :1]) + 0.2 * np.sin(7 * turn + shapes.phases[:, 1:])
    rays = dents[..., None] * np.stack([np.cos(turn), np.sin(turn)], axis=1)
    return (shapes.centres[:, None] + shapes.radii[:, None] * rays).clip(0, size[::-1]).round(2)


def _annotations(rng: np.random.Generator, objects: _Shapes, size: tuple[int, int]) -> list[dict[str, Any]]:
    annotations = []
    for index, label in enumerate(objects.labels.tolist()):
        shape = _Shapes(*(column[index : index + 1] for column in objects))
        polygons = [_outlines(shape, int(12 + shape.radii.mean() / 3), size).ravel().tolist()]
        (rle,) = mask.frPyObjects(polygons, *size)
        is_crowd = rng.random() < 0.01
        annotations.append(
            {
                "category_id": label,
                "segmentation": {"counts": _counts(rle), "size": size} if is_crowd else polygons,
                "area": float(mask.area(rle)),
                "bbox": mask.toBbox(rle).tolist(),
                "iscrowd": int(is_crowd),
            }
        )
    return annotations


def _counts(rle: dict[str, Any]) -> list[int]:
    pixels = mask.decode(rle).ravel(order="F")
    return np.diff(np.flatnonzero(np.diff(pixels, prepend=0)), prepend=0, append=len(pixels)).tolist()


def _results(shapes: _Shapes, scores: np.ndarray, size: tuple[int, int]) -> list[dict[str, Any]]:
    """Scores and boxes have all the digits of a float32, as detectron2 and MMDetection write them."""
    outlines = _outlines(shapes, 24, size)
    rles = mask.frPyObjects(outlines.reshape(len(outlines), -1).tolist(), *size)
    boxes = np.concatenate([outlines.min(1), np.ptp(outlines, axis=1)], axis=1).astype(np.float32)
    columns = shapes.labels.tolist(), boxes.tolist(), scores.astype(np.float32).tolist(), rles
    return [
        {"category_id": label, "bbox": box, "score": score, "segmentation": {**rle, "counts": rle["counts"].decode()}}
        for label, box, score, rle in zip(*columns, strict=True)
    ]


def draw_coco_like(folder: Path, images: int = 5000) -> Path:
    """Write `annotations.json` and `results.json`."""
    rng = np.random.default_rng(0)
    frames, annotations, results = [], [], []
    for image in range(1, images + 1):
        size = _SIZES[rng.integers(len(_SIZES))]
        frames.append({"id": image, "file_name": f"{image:012}.jpg", "height": size[0], "width": size[1]})
        classes = 1 + rng.choice(CLASSES, 12, p=_CLASS_SHARES)
        objects = _random_shapes(rng, rng.geometric(1 / 7.3), size, classes[:4])
        near, scores = _guesses(rng, objects, classes)
        elsewhere = _random_shapes(rng, _DETECTIONS - _NEAR_AN_OBJECT, size, classes)
        detections = _results(near, scores, size) + _results(elsewhere, rng.beta(1, 8, len(elsewhere.labels)), size)
        annotations += [{"image_id": image, **annotation} for annotation in _annotations(rng, objects, size)]
        results += [{"image_id": image, **detection} for detection in detections]
    content = {
        "info": {},
        "images": frames,
        "categories": [{"id": label, "name": f"class {label}"} for label in range(1, CLASSES + 1)],
        "annotations": [{"id": number, **annotation} for number, annotation in enumerate(annotations, start=1)],
    }
    folder.mkdir(exist_ok=True)
    (folder / "annotations.json").write_text(json.dumps(content))
    (folder / "results.json").write_text(json.dumps(results))
    return folder
