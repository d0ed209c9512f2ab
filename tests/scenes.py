"""Small instance scenes in COCO's format, stub detectors, and pycocotools as the reference."""

import contextlib
import copy
import io
import json
from typing import ClassVar

import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from segharness.data.coco import CocoData
from segharness.engine.module import SampleReader, predict_batch
from segharness.files import to_json_types
from segharness.inference.model import LoadedModel
from segharness.inference.predictor import PredictionFiles
from segharness.inference.protocol import InferenceSettings
from segharness.tasks.instance.task import InstanceTask
from segharness.tasks.scoring import summarise

TWELVE = ["ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"]
TWELVE += ["ar_1", "ar_10", "ar", "ar_small", "ar_medium", "ar_large"]
SIZE = (64, 64)


def square(x, y, side=4, size=SIZE, height=None):
    mask = np.zeros(size, bool)
    mask[y : y + (height or side), x : x + side] = True
    return mask


def grid(count, side=4, step=6, size=SIZE):
    across = size[1] // step
    return [square(n % across * step, n // across * step, side, size) for n in range(count)]


def rle(mask):
    encoded = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(mask.shape), "counts": encoded["counts"].decode()}


def entry(mask, image=1, category=1, **more):
    return {"image_id": image, "category_id": category, "segmentation": rle(mask), **more}


def coco(annotations, images=(1,), categories=("cap",), size=SIZE, first_id=1):
    return {
        "images": [{"id": n, "file_name": f"bed{n}.png", "height": size[0], "width": size[1]} for n in images],
        "categories": [{"id": n, "name": name} for n, name in enumerate(categories, start=1)],
        "annotations": [{"id": n, "iscrowd": 0, **own} for n, own in enumerate(annotations, start=first_id)],
    }


def exactly(content):
    """The annotations as results, with falling scores."""
    keys = ("image_id", "category_id", "segmentation")
    return [{**{k: own[k] for k in keys}, "score": 0.9 - n * 1e-4} for n, own in enumerate(content["annotations"])]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def saved(folder, content, results=None):
    """Write both files, and return the overrides that score them."""
    annotations = write(folder / "annotations.json", content)
    found = write(folder / "found.json", exactly(content) if results is None else results)
    return ["dataset=coco", f"dataset.annotations={annotations}", *predictions(found)]


def predictions(path):
    return ["model=predictions", f"model.path={path}", "num_workers=0", "examples=0"]


def records_for(data, results, **rules):
    """Records and protocol by the engine's own parts, without a Trainer or a run folder."""
    task, model = InstanceTask(data, rules), LoadedModel(PredictionFiles(str(results)))
    predictor, items, (metric,) = (
        task.predictor(model, InferenceSettings(), frozenset()),
        data.split().items,
        task.metrics(),
    )
    predictor.check(items)
    batch = predict_batch(predictor, list(map(SampleReader(data, predictor), items)))
    metric.add_to(batch)
    protocol = {"task": data.task, **task.describe(model), "metrics": metric.settings()}
    return [scored.record for scored in batch], protocol


def summary_of(annotations, results, **rules):
    summary = summarise(*records_for(CocoData(annotations), results, **rules), with_intervals=False)
    return to_json_types({**summary.scores, "warnings": [warning.text for warning in summary.warnings]})


def score(folder, content, results=None, **rules):
    saved(folder, content, results)
    return summary_of(folder / "annotations.json", folder / "found.json", **rules)


def reference(content, results, kind="segm", caps=(1, 10, 100), **params):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}, **copy.deepcopy(content)}
        truth.createIndex()
        evaluator = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), kind)
        evaluator.params.maxDets = list(caps)
        vars(evaluator.params).update(params)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator


def random_scenes(seed, images=6, size=(120, 130)):
    """Overlapping rectangles of all sizes, with crowds, tied scores, tied IoUs and empty images."""
    rng = np.random.default_rng(seed)
    ids, annotations, results = rng.permutation(30)[:images].tolist(), [], []

    def boxed(x, y, width, height, image, category, **more):
        mask = square(x, y, width, size, height)
        return entry(mask, image, category, bbox=coco_mask.toBbox(rle(mask)).tolist(), **more), mask.sum()

    for image in ids:
        for _ in range(rng.choice([0, 3, 14])):
            x, y = (rng.integers(0, 4, 2) * 4).tolist()
            width, height = rng.choice([[8, 8], [12, 8], [32, 32], [40, 32], [96, 96], [104, 100]]).tolist()
            category = int(rng.integers(1, 4))
            own, area = boxed(x, y, width, height, image, category, iscrowd=int(rng.random() < 0.15))
            annotations.append({**own, "area": float(area * rng.choice([0.7, 1, 1.3]))})
            for _ in range(rng.integers(0, 4)):
                dx, dy, dw = (rng.integers(0, 3, 3) * 2).tolist()
                label = category if rng.random() < 0.8 else int(rng.integers(1, 5))
                results.append(boxed(x + dx, y + dy, width + dw, height, image, label, score=rng.integers(11) / 10)[0])
        if rng.random() < 0.6:
            results.append(boxed(110, 110, 6, 6, image, 1, score=0.7)[0])
    content = coco(annotations, ids, ["a", "b", "c", "d"], size)
    for number, image in enumerate(content["images"]):
        image["file_name"] = f"{number}.png"
    return content, [results[n] for n in rng.permutation(len(results))]


class PaintDetector(torch.nn.Module):
    """Each red value of the image is a detection, whose green is its class and whose blue is its score."""

    mean, std = (0, 0, 0), (1, 1, 1)

    def __init__(self, classes=("cap",), fault=None):
        super().__init__()
        self.classes, self.fault = list(classes), fault

    def forward(self, images):
        if self.fault == "logits":
            return images
        return [self._detect(*(image * 255).round().long()) for image in images]

    def _detect(self, red, green, blue):
        from segharness.models.detections import tight_boxes

        values = red.unique()
        masks = red == values[values > 0, None, None]
        found = {
            "boxes": tight_boxes(masks),
            "labels": (masks * green).amax((1, 2)),
            "scores": (masks * blue).amax((1, 2)) / 255,
            "masks": masks,
        }
        faults = {"nan": {"scores": found["scores"] * torch.nan}, "float": {"masks": masks.float()}}
        return found | faults.get(self.fault, {})


class TrainablePainter(PaintDetector):
    """Training changes nothing that it detects. It notes the size of each input."""

    history = "generic"
    sizes: ClassVar[list] = []

    def __init__(self, classes=("cap",), fault=None):
        super().__init__(classes, fault)
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, images):
        self.sizes.extend([tuple(images.shape[2:])] * len(images))
        return super().forward(images)

    def loss(self, images, targets):
        return self.weight.square()


def paint(path, masks, labels=None, scores=None, size=SIZE):
    """An image in which `PaintDetector` finds these disjoint masks."""
    pixels = np.zeros((*size, 3), np.uint8)
    for n, mask in enumerate(masks):
        pixels[mask] = (n + 1, labels[n] if labels else 0, scores[n] if scores else 230)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def painter(folder, classes=("cap",), fault=None, target="PaintDetector"):
    """The overrides that run `PaintDetector`, or a subclass."""
    config = {"_target_": f"tests.scenes.{target}", "classes": None, "fault": fault}
    write(folder / "conf" / "model" / "painter.yaml", config)
    names = f"model.classes=[{','.join(classes)}]"
    return ["--config-dir", folder / "conf", "model=painter", names, "num_workers=0"]
