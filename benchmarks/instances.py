"""Instance scoring beside its peers. A folder of data holds a COCO `annotations.json` and `results.json`."""

import json
import tempfile
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools import mask

from benchmarks.coco_like import draw_coco_like
from benchmarks.race import Runner, race, timed
from segharness.cli.main import main
from segharness.data.coco import CocoData
from segharness.data.formats.rle import read_segmentations, write_segmentations
from segharness.engine.cluster import usable_cores
from segharness.engine.module import SampleReader
from segharness.inference.instance import read_output
from segharness.inference.model import LoadedModel
from segharness.inference.predictor import PredictionFiles
from segharness.inference.protocol import InferenceSettings
from segharness.tasks.instance.task import InstanceTask
from segharness.tasks.scoring import summarise

SIZE = (1024, 1536)
NO_CAP = 100_000


def draw_scenes(folder: Path, images: int = 5, objects: int = 270) -> Path:
    """Round objects that overlap, and results that are those objects, shifted a little."""
    rng, turn = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 24, endpoint=False)
    circle = np.stack([np.cos(turn), np.sin(turn)], axis=1)
    annotations, results = [], []
    for image in range(1, images + 1):
        radii = rng.lognormal(3.1, 0.5, (objects, 1, 1))
        corners = rng.random((objects, 1, 2)) * SIZE[::-1] + radii * circle
        outlines, shifted = (
            [[own.round().ravel().tolist()] for own in corners + rng.normal(0, spread, (objects, 1, 2)) * radii]
            for spread in (0, 0.15)
        )
        truth, found = (read_segmentations(shapes, SIZE, str) for shapes in (outlines, shifted))
        where = {"image_id": image, "category_id": 1}
        for outline, area, box in zip(outlines, truth.areas().tolist(), truth.boxes().tolist(), strict=True):
            annotations.append({**where, "segmentation": outline, "area": area, "bbox": box, "iscrowd": 0})
        results += [{**where, "segmentation": rle, "score": rng.random()} for rle in write_segmentations(found)]
    frames = [{"id": n, "file_name": f"{n}.png", "height": SIZE[0], "width": SIZE[1]} for n in range(1, images + 1)]
    content = {"images": frames, "categories": [{"id": 1, "name": "cap"}], "annotations": annotations}
    (folder / "annotations.json").write_text(json.dumps(content))
    (folder / "results.json").write_text(json.dumps(results))
    return folder


def repeated(source: Path, folder: Path, times: int) -> Path:
    content, results = (json.loads((source / f"{name}.json").read_text()) for name in ("annotations", "results"))
    # vernier needs a box with each mask.
    results = [{"bbox": mask.toBbox(result["segmentation"]).tolist(), **result} for result in results]
    step = max(image["id"] for image in content["images"]) + 1

    def copies(entries: list[dict[str, Any]], key: str) -> list[dict[str, Any]]:
        return [{**entry, key: entry[key] + copy * step} for copy in range(times) for entry in entries]

    annotations = [{**own, "id": n} for n, own in enumerate(copies(content["annotations"], "image_id"), start=1)]
    content |= {"info": {}, "images": copies(content["images"], "id"), "annotations": annotations}
    folder.mkdir()
    (folder / "annotations.json").write_text(json.dumps(content))
    (folder / "results.json").write_text(json.dumps(copies(results, "image_id")))
    return folder


def _saved_parts(folder: Path) -> tuple[Any, ...]:
    data = CocoData(folder / "annotations.json")
    task, model = InstanceTask(data, {}), LoadedModel(PredictionFiles(str(folder / "results.json")))
    predictor, (metric,) = task.predictor(model, InferenceSettings(), frozenset()), task.metrics()
    predictor.check(data.split().items)
    load = SampleReader(data, predictor)
    protocol = {"task": data.task, **task.describe(model), "metrics": metric.settings()}
    return data.split().items, load, predictor, metric, protocol


def _ap(records: list[dict[str, Any]], protocol: dict[str, Any]) -> float:
    return summarise(records, protocol, with_intervals=False).scores["metrics"]["ap"]


def live_masks(folder: Path, rounds: int, device: str) -> None:
    """From a model's dense masks of one image to every score. Each side has the truth in its own form."""
    from torchmetrics.detection import MeanAveragePrecision

    items, load, _, metric, protocol = _saved_parts(folder)
    sample = min(map(load, items[:20]), key=lambda sample: abs(len(sample.truth) - 200))
    found = {"masks": sample.saved.masks(), "scores": sample.saved.scores.float(), "labels": sample.saved.labels}
    truth = {"masks": sample.truth.masks(), "labels": sample.truth.labels, "iscrowd": sample.truth.crowd.long()}
    found, truth = ({key: part.to(device) for key, part in side.items()} for side in (found, truth))
    boxes, classes = torch.zeros(len(sample.saved), 4, device=device), range(len(protocol["labels"]["names"]))
    sample = sample.to(torch.device(device))

    def ours() -> float:
        part = metric.record(sample, read_output({**found, "boxes": boxes}, sample, classes))
        return _ap([{"id": sample.id, "tags": {}, "matches": part}], protocol)

    def peer() -> float:
        caps = [1, 10, NO_CAP]
        theirs = MeanAveragePrecision(iou_type="segm", max_detection_thresholds=caps, extended_summary=True)
        theirs.warn_on_many_detections = False
        theirs.update([found], [truth])
        return _mean_precision(theirs.compute()["precision"].cpu().numpy())

    def read_once() -> None:
        found["masks"].view(torch.uint8).amax()

    title = "{} live masks of {} x {} to F1 and AP".format(*found["masks"].shape)
    # torchmetrics keeps its recall thresholds in float32, which moves a few points of the curve.
    race(
        title, {"segharness": ours, "reading the masks once": read_once, "torchmetrics": peer}, 2 * rounds, 1e-3, device
    )


def _mean_precision(precision: Any) -> float:
    """The peers' own summaries assume a cap of 100."""
    uncapped = np.asarray(precision)[..., 0, -1]
    return float(uncapped[uncapped > -1].mean())


def _coco_api(module: str, evaluator_module: str, evaluator_name: str, folder: Path) -> float:
    truth = import_module(module).COCO(str(folder / "annotations.json"))
    results = truth.loadRes(str(folder / "results.json"))
    evaluator = getattr(import_module(evaluator_module), evaluator_name)(truth, results, "segm")
    evaluator.params.maxDets = [1, 10, NO_CAP]
    evaluator.evaluate()
    evaluator.accumulate()
    return _mean_precision(evaluator.eval["precision"])


def _vernier(folder: Path) -> float:
    """Through its own interface, which is faster than its copy of pycocotools', and on every core."""
    from vernier.instance import Evaluator, Segm

    evaluator = Evaluator(iou=Segm(), max_dets=(1, 10, NO_CAP))
    truth, results = ((folder / f"{name}.json").read_bytes() for name in ("annotations", "results"))
    return evaluator.evaluate(truth, results, num_threads=usable_cores()).stats[0]


_PEERS = {
    "hotcoco": partial(_coco_api, "hotcoco", "hotcoco", "COCOeval"),
    "vernier": _vernier,
    "ultrafast-pycocotools": partial(_coco_api, "ultrafast_pycocotools", "ultrafast_pycocotools", "COCOeval"),
    "faster-coco-eval": partial(_coco_api, "faster_coco_eval", "faster_coco_eval", "COCOeval_faster"),
    "pycocotools": partial(_coco_api, "pycocotools.coco", "pycocotools.cocoeval", "COCOeval"),
}


def evaluate_command(folder: Path) -> float:
    """The AP of the real command, with its checks, digests, journal, intervals and report."""
    files = f"dataset.annotations={folder / 'annotations.json'}", f"model.path={folder / 'results.json'}"
    with tempfile.TemporaryDirectory() as run:
        settings = "trainer.accelerator=cpu", "examples=0", f"output_dir={run}"
        if main(["evaluate", "dataset=coco", "model=predictions", *files, *settings]):
            raise SystemExit(f"segharness evaluate failed on {folder}.")
        return json.loads((Path(run) / "results.json").read_text())["metrics"]["ap"]


def saved_file(folder: Path, rounds: int, with_pycocotools: bool) -> None:
    """From the two files to every score, with no cap. A first run on two images does each side's imports.

    The last row is what the command costs at any size: composing its config, starting the loop and drawing the plots.
    """
    scorers = {"segharness": evaluate_command}
    for name, scorer in _PEERS.items():
        if not find_spec(name.replace("-", "_")):
            print(f"{name} is not installed, so it is skipped.")
        elif name != "pycocotools" or with_pycocotools:
            scorers[name] = scorer
    content = json.loads((folder / "annotations.json").read_text())
    sizes = (f"{len(content[table]):,} {table}" for table in ("images", "categories", "annotations"))
    title = f"A saved COCO file of {(folder / 'results.json').stat().st_size / 1e6:.0f} MB, for {', '.join(sizes)}"
    del content
    with tempfile.TemporaryDirectory() as name:
        small = draw_coco_like(Path(name), images=2)
        for scorer in scorers.values():
            timed(partial(scorer, small))

        def fixed_cost() -> None:
            evaluate_command(small)

        runners: dict[str, Runner] = {name: partial(scorer, folder) for name, scorer in scorers.items()}
        race(title, runners | {"segharness on two images": fixed_cost}, 1 if with_pycocotools else rounds, 1e-8)
