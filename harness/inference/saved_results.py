"""Instance predictions in a COCO results file: reading another tool's, and writing ours."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..data.formats.coco_file import as_box, as_number, digest_bytes
from ..data.formats.rle import read_segmentations, rectangle, write_segmentations
from ..data.instances import Id, InstanceData, as_id, image_id_of
from ..data.listing import clean_id
from ..data.sample import Item, Sample
from ..errors import UserError, count, format_list
from ..files import as_path, read_json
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


class _Result(NamedTuple):
    number: int
    """The position in the file's list, for error messages."""
    label: int
    score: float
    segmentation: Any
    box: list[float] | None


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


def _count_readable_entries(text: str) -> int:
    """How many entries of a damaged JSON list can be read."""
    decoder = json.JSONDecoder()
    separator = re.compile(r"\s*[\[,]\s*")
    position = readable = 0
    with suppress(ValueError):
        while match := separator.match(text, position):
            _, position = decoder.raw_decode(text, match.end())
            readable += 1
    return readable


def _named_ids(content: dict[str, Any], table: str, name_field: str) -> list[tuple[Id, str]]:
    """The id and name of each well-formed row in a COCO file's table of images or categories."""
    rows = content.get(table)
    if not isinstance(rows, list):
        return []
    pairs = ((as_id(row.get("id")), row.get(name_field)) for row in rows if type(row) is dict)
    return [(row_id, name) for row_id, name in pairs if row_id is not None and isinstance(name, str)]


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
        self._results: dict[Id, list[_Result]] = {}

    def _entry_error(self, number: int, fault: str) -> UserError:
        return UserError(f"{self.path}: entry {number} {fault}")

    def _read_entries(self, items: Sequence[Item]) -> list[Any]:
        try:
            entries = read_json(self.path)
        except UserError as error:
            cause = error.__cause__
            if isinstance(cause, json.JSONDecodeError) and cause.doc.lstrip().startswith("["):
                raise UserError(f"{error} The fault lies in entry {_count_readable_entries(cause.doc)}.") from error
            raise
        if isinstance(entries, dict) and isinstance(entries.get("annotations"), list):
            self._apply_id_tables(entries, items)
            return entries["annotations"]
        if not isinstance(entries, list):
            raise UserError(
                f"{self.path} is not a COCO results file: a list of objects with image_id, category_id, "
                "segmentation and score. Check model.path. With save_predictions=true, a run has one in predictions/."
            )
        return entries

    def _apply_id_tables(self, content: dict[str, Any], items: Sequence[Item]) -> None:
        """Check a whole COCO file's image ids, and match its categories by name, since it may number both anew."""
        image_ids = {item.id: image_id_of(item) for item in items}
        for saved_id, name in _named_ids(content, "images", "file_name"):
            sample_id = clean_id(name).rpartition(".")[0]
            dataset_id = image_ids.get(sample_id, saved_id)
            if dataset_id != saved_id:
                raise UserError(
                    f"{self.path} gives {name} the id {saved_id}, but the dataset gives it {dataset_id}. "
                    "Save the results with the dataset's image ids."
                )
        self._categories.match_by_name(_named_ids(content, "categories", "name"))

    def _label(self, number: int, entries: Sequence[Any]) -> int | None:
        """The class index of a result, or None if its category is not scored."""
        category = entries[number].get("category_id")
        try:
            return self._categories.index(category)
        except KeyError:
            used = (entry.get("category_id") for entry in entries if type(entry) is dict)
            advice = self._categories.advice(used)
            raise self._entry_error(number, f"has the unknown category_id {category!r:.80}. {advice}") from None

    def _result(self, number: int, label: int, entry: dict[str, Any]) -> _Result:
        score = as_number(entry.get("score"))
        segmentation = entry.get("segmentation")
        box = as_box(entry.get("bbox"))
        if score is None:
            raise self._entry_error(number, f"has the score {entry.get('score')!r:.80}. Give each a finite number.")
        if segmentation is None or (box and not segmentation):
            if not (self._boxes and box):
                raise self._entry_error(
                    number, "has no segmentation. Save masks, or score boxes alone with metrics.box_ap=true."
                )
            segmentation = rectangle(*box)
        return _Result(number, label, score, segmentation, box)

    @collector_paused()
    def check(self, items: Sequence[Item]) -> None:
        wanted = {image_id_of(item) for item in items}
        if len(wanted) < len(items):
            repeated = [image_id for image_id, times in Counter(map(image_id_of, items)).items() if times > 1]
            raise UserError(f"Several images would have the image_id {format_list(repeated)}. Rename them.")
        results = defaultdict(list)
        with_results = set()
        for_other_images = dropped = 0
        entries = self._read_entries(items)
        images = ResultImages(self._data, items)
        for number, entry in enumerate(entries):
            if type(entry) is not dict:
                raise self._entry_error(number, "is not an object with keys. Write the file again.")
            try:
                image_id = images.id_of(entry)
            except AmbiguousName as error:
                raise self._entry_error(number, str(error)) from error
            if image_id in wanted:
                with_results.add(image_id)
                label = self._label(number, entries)
                if label is None:
                    dropped += 1
                else:
                    results[image_id].append(self._result(number, label, entry))
            elif image_id in self._data.known_images:
                for_other_images += 1
            else:
                raise self._entry_error(
                    number,
                    f"has the unknown image_id {entry.get('image_id')!r:.80}. This split's are "
                    f"{format_list(map(image_id_of, items))}. Check that the results are for this split.",
                )
        for image_id, image_results in results.items():
            check_limit("instances", len(image_results), f"{self.path} (image {image_id})")
        if images.unknown_names:
            warn(
                "unpaired_files",
                f"{self.path.name} names files that the dataset does not have: {format_list(images.unknown_names, 3)}. "
                "Their results were paired by image_id alone: check that they are of the same images.",
            )
        if for_other_images:
            note(f"Left out {count(for_other_images, 'result')} for images of the dataset that are not being scored.")
        if self._boxes and not all(entry.get("segmentation") for entry in entries):
            warn(
                "boxes_as_masks",
                f"Some results in {self.path.name} have no mask. Their boxes stand in, so read only the box scores.",
            )
        if dropped:
            warn("detections_dropped", f"Dropped {count(dropped, 'result')} of categories that are not scored here.")
        without_results = [item for item in items if image_id_of(item) not in with_results]
        warn_of_images_without_results(self.path, self._data, without_results, len(items))
        self._results = dict(results)

    def content(self, item: Item) -> bytes:
        results = self._results.get(image_id_of(item), [])
        return digest_bytes([(result.label, result.score, result.segmentation, result.box) for result in results])

    def read(self, item: Item, sample: Sample) -> Detections:
        if sample.size is None:
            raise UserError(f"{sample.id} has no labels, so its saved results cannot be scored. Give its labels.")
        results = self._results.get(image_id_of(item), [])
        segmentations = [result.segmentation for result in results]
        runs = read_segmentations(
            segmentations, sample.size, lambda index: f"{self.path}: entry {results[index].number}"
        )
        return Detections(
            runs,
            torch.tensor([result.label for result in results], dtype=torch.int64),
            torch.tensor([result.score for result in results], dtype=torch.float64),
            torch.tensor(runs.boxes_or([result.box for result in results]), dtype=torch.float64).view(-1, 4),
        )

    def describe(self) -> dict[str, Any]:
        encoding = {} if self._encoding is None else {"encoding": self._encoding}
        return {"inference": {"mode": "saved", **encoding}, "class_map": self.class_map}
