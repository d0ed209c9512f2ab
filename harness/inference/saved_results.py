"""Instance predictions in a COCO results file: reading another tool's, and writing ours."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from math import isfinite
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from ..data.formats.coco_file import as_box, as_number, digest_bytes
from ..data.formats.deferred_json import looks_like_a_mask, parse
from ..data.formats.results_file import Entry, ImageResults, entry_error, read_results
from ..data.formats.rle import read_segmentations, rectangle, write_segmentations
from ..data.instances import Id, InstanceData, image_id_of
from ..data.listing import clean_id
from ..data.sample import Item, Sample
from ..errors import UserError, count, format_list
from ..files import as_path
from ..garbage_collection import collector_paused
from ..labels import LabelSpace
from ..limits import check_limit
from ..log import note, warn
from .categories import ClassMap
from .encodings import Encoding
from .instance import Detections
from .predictor import SavedPredictions
from .saved_ids import AmbiguousName, ResultImages, SavedCategories

RESULTS_FILE = "results.json"


def coco_results(detections: Detections, image_id: Id, labels: LabelSpace) -> list[dict[str, Any]]:
    """One image's detections, as entries of a COCO results file."""
    columns = (
        detections.labels.tolist(),
        write_segmentations(detections.runs),
        detections.boxes.tolist(),
        detections.scores.tolist(),
    )
    return [
        {"image_id": image_id, "category_id": labels.values[label], "segmentation": rle, "bbox": box, "score": score}
        for label, rle, box, score in zip(*columns, strict=True)
    ]


def warn_of_images_without_results(path: Path, data: InstanceData, without_results: Sequence[Item], total: int) -> None:
    """Warn, since the format cannot tell an image without detections from one that the model never saw."""
    object_counts = {}
    for item in without_results:
        truth = data.load(item, with_image=False).truth
        if truth is not None:
            object_counts[item.id] = int((~truth.crowd).sum())
    if with_objects := [sample_id for sample_id, number in object_counts.items() if number > 0]:
        missed = count(sum(object_counts.values()), "missed object")
        warn(
            "images_without_results",
            f"{path.name} has no result for {count(len(with_objects), 'image')} with objects, of the "
            f"{total:,} being scored: {format_list(with_objects, 3)}. That makes {missed}. "
            "If the model was not run on them, the scores are too low: run it on the whole split.",
        )


class SavedResults(SavedPredictions):
    """With `boxes`, a result without a mask is its box. With `agnostic`, any category is accepted."""

    def __init__(
        self,
        path: str | Path,
        data: InstanceData,
        class_map: ClassMap | None = None,
        agnostic: bool = False,
        boxes: bool = False,
        encoding: Encoding | None = None,
    ) -> None:
        super().__init__()
        self.path = as_path(path)
        self.class_map, self._encoding = class_map, encoding
        self._data, self._agnostic, self._boxes = data, agnostic, boxes
        self._categories = SavedCategories(data, encoding, class_map, agnostic)
        self._results: dict[Id, ImageResults] = {}

    def _check_image_names(self, names: Sequence[tuple[Id, str]], items: Sequence[Item]) -> None:
        """A whole COCO file may number its images anew."""
        image_ids = {item.id: image_id_of(item) for item in items}
        for saved_id, name in names:
            sample_id = clean_id(name).rpartition(".")[0]
            dataset_id = image_ids.get(sample_id, saved_id)
            if dataset_id != saved_id:
                raise UserError(
                    f"{self.path} gives {name} the id {saved_id}, but the dataset gives it {dataset_id}. "
                    "Save the results with the dataset's image ids."
                )

    def _unknown_category(self, number: int, entries: Sequence[Entry]) -> UserError:
        advice = self._categories.advice(entry.category_id for entry in entries)
        category = entries[number].category_id
        return entry_error(self.path, number, f"has the unknown category_id {category!r:.80}. {advice}")

    def _mend(self, number: int, entry: Entry) -> None:
        """Make an unusual entry's score a float, and its box its mask if it has none, or refuse it."""
        score = as_number(entry.score)
        if score is None:
            raise entry_error(self.path, number, f"has the score {entry.score!r:.80}. Give each a finite number.")
        entry.score = score
        segmentation, box = parse(entry.segmentation, self.path), as_box(parse(entry.bbox, self.path))
        if segmentation is None or (box and not segmentation):
            if not (self._boxes and box):
                raise entry_error(
                    self.path, number, "has no segmentation. Save masks, or score boxes alone with metrics.box_ap=true."
                )
            entry.segmentation = msgspec.Raw(msgspec.json.encode(rectangle(*box)))

    def _has_mask(self, entry: Entry) -> bool:
        return bool(looks_like_a_mask(entry.segmentation) or parse(entry.segmentation, self.path))

    @collector_paused()
    def check(self, items: Sequence[Item]) -> None:
        wanted = {image_id_of(item) for item in items}
        if len(wanted) < len(items):
            repeated = [image_id for image_id, times in Counter(map(image_id_of, items)).items() if times > 1]
            raise UserError(f"Several images would have the image_id {format_list(repeated)}. Rename them.")
        entries, image_names, category_names = read_results(self.path)
        self._check_image_names(image_names, items)
        self._categories.match_by_name(category_names)
        boxes_stand_in = self._boxes and not all(map(self._has_mask, entries))
        images = ResultImages(self._data, items)
        numbers_by_image: dict[Any, list[int]] = defaultdict(list)
        labels: list[Any] = [None] * len(entries)
        for_other_images = dropped = 0
        for number, entry in enumerate(entries):
            try:
                image_id = images.id_of(entry.image_id, entry.file_name)
            except AmbiguousName as error:
                raise entry_error(self.path, number, str(error)) from error
            if image_id in wanted:
                numbers = numbers_by_image[image_id]
                try:
                    label = labels[number] = self._categories.index(entry.category_id)
                except KeyError:
                    raise self._unknown_category(number, entries) from None
                if label is None:
                    dropped += 1
                    continue
                if not (type(entry.score) is float and isfinite(entry.score) and looks_like_a_mask(entry.segmentation)):
                    self._mend(number, entry)
                numbers.append(number)
            elif image_id in self._data.known_images:
                for_other_images += 1
            else:
                raise entry_error(
                    self.path,
                    number,
                    f"has the unknown image_id {entry.image_id!r:.80}. This split's are "
                    f"{format_list(map(image_id_of, items))}. Check that the results are for this split.",
                )
        for image_id, numbers in numbers_by_image.items():
            check_limit("instances", len(numbers), f"{self.path} (image {image_id})")
        if images.unknown_names:
            warn(
                "unpaired_files",
                f"{self.path.name} names files that the dataset does not have: {format_list(images.unknown_names, 3)}. "
                "Their results were paired by image_id alone: check that they are of the same images.",
            )
        if for_other_images:
            note(f"Left out {count(for_other_images, 'result')} for images of the dataset that are not being scored.")
        if boxes_stand_in:
            warn(
                "boxes_as_masks",
                f"Some results in {self.path.name} have no mask. Their boxes are scored as rectangular masks, so only "
                "the box scores are meaningful.",
            )
        if dropped:
            warn("detections_dropped", f"Dropped {count(dropped, 'result')} of categories that are not scored here.")
        without_results = [item for item in items if image_id_of(item) not in numbers_by_image]
        warn_of_images_without_results(self.path, self._data, without_results, len(items))
        self._results = {
            image_id: ImageResults.of(self.path, numbers, [entries[n] for n in numbers], [labels[n] for n in numbers])
            for image_id, numbers in numbers_by_image.items()
        }

    def _results_of(self, item: Item) -> ImageResults:
        return self._results.get(image_id_of(item)) or ImageResults.of(self.path, [], [], [])

    def content(self, item: Item) -> bytes:
        results = self._results_of(item)
        columns = results.labels, results.scores, results.segmentations(), results.boxes()
        return digest_bytes(list(zip(*columns, strict=True)))

    def read(self, item: Item, sample: Sample) -> Detections:
        if sample.size is None:
            raise UserError(f"{sample.id} has no labels, so its saved results cannot be scored. Give its labels.")
        results = self._results_of(item)
        runs = read_segmentations(results.segmentations(), sample.size, results.where)
        # numpy reads a list several times as fast as torch.
        return Detections(
            runs,
            torch.from_numpy(np.array(results.labels, np.int64)),
            torch.from_numpy(np.array(results.scores, np.float64)),
            torch.from_numpy(np.fromiter(chain.from_iterable(runs.boxes_or(results.boxes())), float).reshape(-1, 4)),
        )

    def describe(self) -> dict[str, Any]:
        encoding = {} if self._encoding is None else {"encoding": self._encoding}
        return {"inference": {"mode": "saved", **encoding}, "class_map": self.class_map}
