"""Instance predictions in a COCO results file: reading another tool's, and writing ours."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from ..data.formats.coco_file import as_box, as_number, plain_bytes
from ..data.formats.rle import read_segmentations, rectangle, write_segmentations
from ..data.instances import Id, InstanceData, as_id, image_id_of
from ..data.listing import clean_id
from ..data.sample import Item, Sample
from ..errors import UserError, count, format_list
from ..files import as_path, read_json
from ..garbage_collection import collector_paused
from ..labels import LabelSpace, name_key
from ..limits import check_limit
from ..log import note, warn
from .categories import ClassMap, class_index, read_class_map
from .instance import Detections
from .predictor import SavedPredictions

RESULTS_FILE = "results.json"


class _Result(NamedTuple):
    number: int
    label: int
    score: float
    segmentation: Any
    box: list[float] | None


def coco_results(found: Detections, image_id: Id, labels: LabelSpace) -> list[dict[str, Any]]:
    columns = (found.labels.tolist(), write_segmentations(found.runs), found.boxes.tolist(), found.scores.tolist())
    return [
        {"image_id": image_id, "category_id": labels.values[label], "segmentation": rle, "bbox": box, "score": score}
        for label, rle, box, score in zip(*columns, strict=True)
    ]


def _whole_entries(text: str) -> int:
    """How many entries of a damaged JSON list can be read."""
    decoder, between, place, number = json.JSONDecoder(), re.compile(r"\s*[\[,]\s*"), 0, 0
    with suppress(ValueError):
        while gap := between.match(text, place):
            place, number = decoder.raw_decode(text, gap.end())[1], number + 1
    return number


def _named_ids(content: dict[str, Any], table: str, key: str) -> list[tuple[Id, str]]:
    entries = content[table] if isinstance(content.get(table), list) else []
    pairs = ((as_id(entry.get("id")), entry.get(key)) for entry in entries if type(entry) is dict)
    return [(own, name) for own, name in pairs if own is not None and isinstance(name, str)]


class SavedResults(SavedPredictions):
    """With `boxes`, a result without a mask is its box. With `agnostic`, any category is accepted."""

    def __init__(
        self,
        path: str,
        data: InstanceData,
        class_map: ClassMap | None = None,
        agnostic: bool = False,
        boxes: bool = False,
    ) -> None:
        super().__init__()
        self.path = as_path(path) / RESULTS_FILE if as_path(path).is_dir() else as_path(path)
        if not self.path.is_file():
            raise UserError(f"{self.path} does not exist. For instances, model.path is a COCO results file.")
        self.class_map = class_map
        self._data, self._agnostic, self._boxes = data, agnostic, boxes
        self._classes: dict[Id | None, int | None] = {value: i for i, value in enumerate(data.labels.values)}
        self._classes |= {} if agnostic else dict.fromkeys(data.unscored_categories)
        self._classes |= {as_id(key): index for key, index in read_class_map(class_map or {}, data.labels).items()}
        self._results: dict[Id, list[_Result]] = {}

    def _refusal(self, number: int, fault: str) -> UserError:
        return UserError(f"{self.path}: entry {number} {fault}")

    def _entries(self, items: Sequence[Item]) -> list[Any]:
        try:
            entries = read_json(self.path)
        except UserError as error:
            if isinstance(cause := error.__cause__, json.JSONDecodeError) and cause.doc.lstrip().startswith("["):
                raise UserError(f"{error} The fault lies in entry {_whole_entries(cause.doc)}.") from error
            raise
        if isinstance(entries, dict) and isinstance(entries.get("annotations"), list):
            self._follow_tables(entries, items)
            return entries["annotations"]
        if not isinstance(entries, list):
            raise UserError(
                f"{self.path} is not a COCO results file: a list of objects with image_id, category_id, "
                "segmentation and score. Check model.path. With save_predictions=true, a run has one in predictions/."
            )
        return entries

    def _follow_tables(self, content: dict[str, Any], items: Sequence[Item]) -> None:
        """A whole COCO file names its ids, and the tool that wrote it may have numbered them anew."""
        image_ids, labels = {item.id: image_id_of(item) for item in items}, self._data.labels
        for key, name in _named_ids(content, "images", "file_name"):
            if (ours := image_ids.get(clean_id(name).rpartition(".")[0], key)) != key:
                raise UserError(
                    f"{self.path} gives {name} the id {key}, but the dataset gives it {ours}. "
                    "Save the results with the dataset's image ids."
                )
        stated = {as_id(name_key(theirs)) for theirs in self.class_map or {}}
        for key, name in _named_ids(content, "categories", "name"):
            if key not in stated and (index := class_index(name, labels)) is not None:
                self._classes[key] = index
            elif key not in stated and name in self._data.unscored_categories.values() and not self._agnostic:
                self._classes[key] = None

    def _label(self, number: int, entry: dict[str, Any]) -> int | None:
        category = as_id(entry.get("category_id"))
        category = name_key(category) if isinstance(category, str) and category not in self._classes else category
        if category not in self._classes and not self._agnostic:
            labels = self._data.labels
            known = format_list(
                (f"{value} {name}" for value, name in zip(labels.values, labels.names, strict=True)), 10
            )
            raise self._refusal(
                number,
                f"has the unknown category_id {entry.get('category_id')!r:.80}. The dataset's are: {known}. If the "
                "file numbers them otherwise, state each, as in model.class_map={0:name,1:other,2:null}.",
            )
        return self._classes.get(category, 0)

    def _result(self, number: int, label: int, entry: dict[str, Any]) -> _Result:
        score, shape, box = as_number(entry.get("score")), entry.get("segmentation"), as_box(entry.get("bbox"))
        if score is None:
            raise self._refusal(number, f"has the score {entry.get('score')!r:.80}. Give each a finite number.")
        if shape is None or (box and not shape):
            if not (self._boxes and box):
                raise self._refusal(
                    number, "has no segmentation. Save masks, or score boxes alone with metrics.box_ap=true."
                )
            shape = rectangle(*box)
        return _Result(number, label, score, shape, box)

    @collector_paused()
    def check(self, items: Sequence[Item]) -> None:
        wanted = {image_id_of(item) for item in items}
        if len(wanted) < len(items):
            twice = [key for key, times in Counter(map(image_id_of, items)).items() if times > 1]
            raise UserError(f"Several images would have the image_id {format_list(twice)}. Rename them.")
        results, answered, elsewhere, dropped = defaultdict(list), set(), 0, 0
        entries = self._entries(items)
        for number, entry in enumerate(entries):
            if type(entry) is not dict:
                raise self._refusal(number, "is not an object with keys. Write the file again.")
            image_id = as_id(entry.get("image_id"))
            if image_id in wanted:
                answered.add(image_id)
                if (label := self._label(number, entry)) is None:
                    dropped += 1
                else:
                    results[image_id].append(self._result(number, label, entry))
            elif image_id in self._data.known_images:
                elsewhere += 1
            else:
                raise self._refusal(
                    number,
                    f"has the unknown image_id {entry.get('image_id')!r:.80}. This split's are "
                    f"{format_list(map(image_id_of, items))}. Check that the results are for this split.",
                )
        for image_id, own in results.items():
            check_limit("instances", len(own), f"{self.path} (image {image_id})")
        if elsewhere:
            note(f"Left out {count(elsewhere, 'result')} for images of the dataset that are not being scored.")
        if self._boxes and not all(entry.get("segmentation") for entry in entries):
            warn(
                "boxes_as_masks",
                f"Some results in {self.path.name} have no mask. Their boxes stand in, so read only the box scores.",
            )
        if dropped:
            warn("detections_dropped", f"Dropped {count(dropped, 'result')} of categories that are not scored here.")
        self._warn_of_left_out([item for item in items if image_id_of(item) not in answered], len(items))
        self._results = dict(results)

    def _warn_of_left_out(self, unanswered: Sequence[Item], total: int) -> None:
        """The format cannot tell an image in which nothing was found from one that the model never saw."""
        truths = ((item.id, self._data.load(item, with_image=False).truth) for item in unanswered)
        objects = {sample: int((~truth.crowd).sum()) for sample, truth in truths if truth is not None}
        if left_out := [sample for sample, number in objects.items() if number]:
            warn(
                "images_without_results",
                f"{self.path.name} has no result for {count(len(left_out), 'image')} with objects, of the {total:,} "
                f"being scored: {format_list(left_out, 3)}. That makes "
                f"{count(sum(objects.values()), 'missed object')}. "
                "If the model was not run on them, the scores are too low: run it on the whole split.",
            )

    def content(self, item: Item) -> bytes:
        return plain_bytes([result[1:] for result in self._results.get(image_id_of(item), [])])

    def read(self, item: Item, sample: Sample) -> Detections:
        if sample.size is None:
            raise UserError(f"{sample.id} has no labels, so its saved results cannot be scored. Give its labels.")
        results = self._results.get(image_id_of(item), [])
        shapes = [result.segmentation for result in results]
        runs = read_segmentations(shapes, sample.size, lambda i: f"{self.path}: entry {results[i].number}")
        return Detections(
            runs,
            torch.tensor([result.label for result in results], dtype=torch.int64),
            torch.tensor([result.score for result in results], dtype=torch.float64),
            torch.tensor(runs.boxes_or([result.box for result in results]), dtype=torch.float64).view(-1, 4),
        )

    def describe(self) -> dict[str, Any]:
        return {"inference": {"mode": "saved"}, "class_map": self.class_map}
