"""The objects of each class among an image's detections."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...data.base import SegmentationData
from ...data.coco import CocoData
from ...data.formats.labelme_file import read_labelme
from ...data.instances import InstanceData, image_id_of
from ...data.labelme import LabelmeData
from ...data.listing import existing_folder, walk
from ...data.sample import Item, size_text
from ...errors import UserError, count, format_list
from ...files import atomic_file
from ...inference.categories import class_index
from ...inference.instance import Detections
from ...inference.saved_results import coco_results
from ...labels import LabelSpace
from ...log import warn
from ...metrics.base import SampleOutput
from ...render.overlays import overlay
from ...scores.matching import MatchSettings
from ..tally import CountedObjects, Counts, Tally, pair_labels

ANNOTATIONS_FILE = "annotations.json"


class ObjectTally(Tally):
    counts_objects = True
    option_keys = ("score_threshold",)
    first_value = 1
    unnamed_class = "object"

    def __init__(self, data: SegmentationData, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        self.threshold = MatchSettings.of(options).score_threshold

    @classmethod
    def takes_output(cls, output: object) -> bool:
        return isinstance(output, list | tuple) and all(isinstance(of_image, Mapping) for of_image in output)

    def settings(self) -> dict[str, Any]:
        return {"score_threshold": self.threshold}

    def _counted(self, detections: Detections) -> Detections:
        """Those at or above the score threshold that cover any pixel."""
        keep = (detections.scores.cpu().double() >= self.threshold).to(detections.scores.device)
        keep &= detections.runs.areas() > 0
        runs = detections.runs.select(keep)
        return Detections(runs, detections.labels[keep], detections.scores[keep], detections.boxes[keep])

    def count(self, output: SampleOutput, no_data: np.ndarray | None, pixel_areas: np.ndarray | None) -> Counts:
        counted, classes = self._counted(output.prediction), len(self.labels)
        labels, boxes = counted.labels.cpu().numpy(), counted.runs.boxes().cpu().numpy()
        objects: CountedObjects = {
            "label": labels.tolist(),
            "score": counted.scores.tolist(),
            "box": boxes.tolist(),
            "pixels": counted.runs.areas().tolist(),
        }
        counts: Counts = {
            "amounts": np.bincount(labels, minlength=classes).tolist(),
            "confidence": float(np.mean(objects["score"])) if len(counted) else None,
            "objects": objects,
        }
        if pixel_areas is not None:
            columns, rows = (boxes[:, :2] + boxes[:, 2:] // 2).T
            areas = pixel_areas[rows, columns] * objects["pixels"]
            objects["square_metres"] = areas.tolist()
            counts["square_metres"] = np.bincount(labels, areas, classes).tolist()
        return counts

    def draw(self, photo: np.ndarray, prediction: Detections, no_data: np.ndarray | None) -> np.ndarray:
        counted = self._counted(prediction)
        # The smaller object lies in front, so that none is hidden.
        ids = counted.runs.id_map((photo.shape[0], photo.shape[1]), counted.runs.areas()).cpu().numpy()
        colours = [self.labels.colours[label] for label in counted.labels.tolist()]
        return overlay(photo, ids, colours, fill=0.3, outline=1 + max(photo.shape) // 1000)

    def count_labels(self, path: Path, items: Sequence[Item]) -> dict[str, list[int]]:
        labelled, listed = _read_labels(path)
        label_items = {item.id: item for item in listed if item.truth is not None}
        pairs = pair_labels(path, label_items, [item.id for item in items])
        classes = self._classes_of(labelled.labels, path)
        amounts, crowds = {}, 0
        for item in (item for item in items if item.id in pairs):
            try:
                size = self.data.load(item).size
            except UserError:
                continue
            source = label_items[pairs[item.id]].truth
            assert source is not None
            truth, labelled_size, _ = labelled.read_truth(source, size)
            if labelled_size != size:
                raise UserError(
                    f"{item.image} is {size_text(size)}, but its labels in {path} are {size_text(labelled_size)} "
                    "(height x width). Check that they are of this image."
                )
            found = [classes[label] for label in truth.labels.tolist()]
            amounts[item.id] = [found.count(index) for index in range(len(self.labels))]
            crowds += int(truth.crowd.sum())
        if crowds:
            text = f"labels={path} marks {count(crowds, 'annotation')} as a crowd. Each is counted as one object."
            warn("labels_counted", text)
        return amounts

    def _classes_of(self, labelled: LabelSpace, path: Path) -> list[int | None]:
        """The counted class of each labelled one. A model that names no class finds objects of any."""
        if self.labels.names == (self.unnamed_class,):
            return [0] * len(labelled)
        classes = [class_index(name, self.labels) for name in labelled.names]
        unknown = [name for name, index in zip(labelled.names, classes, strict=True) if index is None]
        if len(unknown) == len(classes):
            raise UserError(
                f"The classes in labels={path} ({format_list(unknown)}) are not the model's "
                f"({format_list(self.labels.names)}). Rename them, or name the model's with model.classes=[...]."
            )
        if unknown:
            warn("labels_counted", f"The model lacks these classes of labels={path}: {format_list(unknown)}.")
        return classes

    def keep_annotations(self, output: SampleOutput) -> list[dict[str, Any]]:
        counted = self._counted(output.prediction)
        results = coco_results(counted, image_id_of(output.sample), self.labels)
        areas = counted.runs.areas().tolist()
        return [{**result, "area": area, "iscrowd": 0} for result, area in zip(results, areas, strict=True)]

    def write_annotations(
        self, folder: Path, images: Sequence[Mapping[str, Any]], annotations: Iterator[list[dict[str, Any]]]
    ) -> None:
        names = zip(self.labels.values, self.labels.names, strict=True)
        tables = {
            "images": [{"id": number, **image} for number, image in enumerate(images, 1)],
            "categories": [{"id": value, "name": name} for value, name in names],
        }
        numbered = ((number, entry) for number, entries in enumerate(annotations, 1) for entry in entries)
        with atomic_file(folder / ANNOTATIONS_FILE) as file:
            # Written entry by entry, since all masks together may not fit into memory.
            file.write(json.dumps(tables).removesuffix("}").encode() + b', "annotations": [')
            for number, (image_number, entry) in enumerate(numbered, 1):
                text = json.dumps({"id": number, **entry, "image_id": image_number})
                file.write((",\n" if number > 1 else "\n").encode() + text.encode())
            file.write(b"]}\n")


def _read_labels(path: Path) -> tuple[InstanceData, list[Item]]:
    """A COCO file, a folder with one, or a folder of labelme's files."""
    files = [path] if path.is_file() else list(walk(existing_folder(path, "labels"), [".json"]))
    if not files:
        raise UserError(f"labels={path} holds no JSON file. For objects, give a COCO file or labelme's files.")
    if path.is_dir() and any(read_labelme(file) for file in files):
        labelme = LabelmeData(path)
        return labelme, labelme.list_labels(path)
    if len(files) > 1:
        raise UserError(f"labels={path} holds several JSON files: {format_list(files, 3)}. Give the COCO file itself.")
    coco = CocoData(files[0])
    return coco, coco.list_items("train")
