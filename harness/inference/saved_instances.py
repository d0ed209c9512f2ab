"""Instance predictions with a file for each image, as YOLO text or id masks, and telling the formats apart."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..class_maps import ClassMap
from ..data.alignment import check_alignment
from ..data.formats.metadata import file_stems
from ..data.formats.yolo_text import BOX_NUMBERS, Row, draw_rows, read_prediction_rows
from ..data.instance_masks import IdMapReader
from ..data.instances import InstanceData
from ..data.listing import files_by_id, subfolder
from ..data.rle_masks import RleMasks
from ..data.sample import File, Item, Sample, Size, size_text
from ..errors import UserError, count, format_list
from ..files import as_path, read_text
from ..log import warn
from .categories import match_classes
from .encodings import Encoding
from .instance import Detections
from .mask_pairing import MaskPairing, mask_files
from .predictor import PredictionFiles, SavedPredictions
from .saved_ids import SavedCategories
from .saved_results import RESULTS_FILE, SavedResults, warn_of_images_without_results

_RESULTS_FILES = (RESULTS_FILE, "predictions.json")
_ID_MASK_KEYS = ("background", "binary")
_FORMATS = "For instances, model.path is a COCO results file, or a folder of YOLO text files or of id masks."


def saved_instances(
    files: PredictionFiles, data: InstanceData, class_map: ClassMap | None, agnostic: bool, boxes: bool
) -> SavedPredictions:
    """The reader for what `model.path` holds. With `boxes`, a box may stand for a mask."""
    path = as_path(str(files.path))
    files.warn_of_unused(["scores"], "it applies to the class scores of a semantic model")
    if not path.exists():
        raise UserError(f"{path} does not exist. {_FORMATS}")
    results = next((file for file in (path, *(path / name for name in _RESULTS_FILES)) if file.is_file()), None)
    if results is not None:
        if results.suffix.lower() == ".txt" and not read_text(results).lstrip().startswith(("[", "{")):
            raise UserError(f"{path} is one text file. {_FORMATS}")
        files.warn_of_unused(_ID_MASK_KEYS, f"{results.name} is a results file, and holds no id masks")
        return SavedResults(results, data, class_map, agnostic, boxes, files.encoding)
    # Ultralytics puts its text files into labels/, and pictures beside that.
    folder = subfolder(path, "labels") or path
    texts, masks = files_by_id(folder, [".txt"]), mask_files(folder)
    texts.pop("classes", None)
    if texts and (not masks or _names_a_sample(texts, data)):
        files.warn_of_unused(_ID_MASK_KEYS, f"{folder} holds YOLO text, not id masks")
        return SavedYoloText(folder, texts, data, class_map, agnostic, boxes, files.encoding)
    if not masks:
        raise UserError(f"{folder} holds no {RESULTS_FILE}, and no other predictions. {_FORMATS}")
    files.warn_of_unused(["encoding"], "id masks hold no classes")
    reader = IdMapReader(files.background or 0, files.binary or "refuse", section="model")
    return SavedIdMasks(folder, masks, data, class_map, agnostic, reader)


def _names_a_sample(files: Mapping[str, Path], data: InstanceData) -> bool:
    stems = {name.rpartition("/")[2] for item in data.known_samples() for name in file_stems(item)}
    return any(key.rpartition("/")[2] in stems for key in files)


def _size_of(sample: Sample) -> Size:
    if sample.size is None:
        raise UserError(f"{sample.id} has no labels, so its saved predictions cannot be scored. Give its labels.")
    return sample.size


def _detections(masks: RleMasks, labels: Sequence[int], scores: Sequence[float]) -> Detections:
    return Detections(
        masks,
        torch.tensor(labels, dtype=torch.int64),
        torch.tensor(scores, dtype=torch.float64),
        masks.boxes().double(),
    )


def _warn_of_no_confidence(what: str, remedy: str) -> None:
    warn(
        "no_confidence",
        f"{what} no confidence, so every object gets a score of 1. F1 is valid, but AP needs a ranking, and is not "
        f"comparable with that of a model with scores. {remedy}",
    )


class SavedYoloText(SavedPredictions):
    """An image without a file has no detections. A row's class is an index, unless `encoding` says otherwise."""

    def __init__(
        self,
        folder: Path,
        files: Mapping[str, Path],
        data: InstanceData,
        class_map: ClassMap | None,
        agnostic: bool,
        boxes: bool,
        encoding: Encoding | None,
    ) -> None:
        super().__init__()
        self.folder, self.class_map = folder, class_map
        self._files, self._data, self._boxes, self._encoding = files, data, boxes, encoding
        self._categories = SavedCategories(data, "indices" if encoding is None else encoding, class_map, agnostic)
        self._order_is_assumed = encoding is None and not class_map and not agnostic
        self._paths: dict[str, Path] = {}
        self._rows: dict[Path, list[Row]] = {}
        self._are_boxes = False

    def check(self, items: Sequence[Item]) -> None:
        self._paths = MaskPairing(self.folder, self._data, self._files).pair(items, allow_missing=True)
        self._rows = {path: read_prediction_rows(read_text(path), path) for path in self._paths.values()}
        rows = [(path, row) for path, of_file in self._rows.items() for row in of_file]
        self._check_classes(rows)
        self._refuse_track_ids([row for _, row in rows])
        self._check_confidences(rows)
        # Among polygons, four numbers are the outline of a mask that is one pixel thin.
        self._are_boxes = bool(rows) and all(len(row.coordinates) == BOX_NUMBERS for _, row in rows)
        if self._are_boxes:
            if not self._boxes:
                raise UserError(
                    f"{self.folder} holds boxes, not polygons. Save masks, or score boxes alone with "
                    "metrics.box_ap=true."
                )
            warn(
                "boxes_as_masks",
                f"{self.folder} holds boxes, which are scored as rectangular masks. Only the box scores are "
                "meaningful.",
            )
        if repeating := [path for path, of_file in self._rows.items() if _has_repeats(of_file)]:
            warn(
                "repeated_detections",
                f"Rows are repeated in {count(len(repeating), 'file')}: {format_list(repeating, 3)}. Each duplicate "
                "is a false positive. Ultralytics appends to a file that exists, so predict into an empty folder.",
            )
        without_file = [item for item in items if item.id not in self._paths]
        warn_of_images_without_results(self.folder, self._data, without_file, len(items))

    def _check_classes(self, rows: Sequence[tuple[Path, Row]]) -> None:
        dropped = 0
        for path, row in rows:
            try:
                dropped += self._categories.index(row.label) is None
            except KeyError:
                advice = self._categories.advice(row.label for _, row in rows)
                raise UserError(f"{path}, line {row.line} has the unknown class {row.label}. {advice}") from None
        if dropped:
            warn("detections_dropped", f"Dropped {count(dropped, 'result')} of categories that are not scored here.")
        labels = self._data.labels
        if self._order_is_assumed and len(labels) > 1 and list(labels.values) != list(range(len(labels))):
            warn(
                "classes_by_position",
                "YOLO's class numbers count from 0, so they are taken in the dataset's order: "
                f"{format_list(labels.names, 20)}. Confirm that with model.encoding=indices, or give model.class_map.",
            )

    def _refuse_track_ids(self, rows: Sequence[Row]) -> None:
        """A tracker ends each row with an id from 1, which would pass for a confidence or for the last corner's y."""
        confidences = [row.confidence for row in rows if row.confidence is not None]
        if confidences:
            are_tracked = max(confidences) > 1 and all(value >= 1 and value % 1 == 0 for value in confidences)
        else:
            are_tracked = bool(rows) and all(
                len(row.coordinates) not in (0, BOX_NUMBERS) and row.coordinates[-1] == 1 for row in rows
            )
        if are_tracked:
            raise UserError(
                f"Every row in {self.folder} ends in a whole number, as Ultralytics' track ids do. Write the rows as "
                "`class x y x y ... confidence`, with a confidence from 0 to 1, as predict does with save_conf=True."
            )

    def _check_confidences(self, rows: Sequence[tuple[Path, Row]]) -> None:
        without = [(path, row) for path, row in rows if row.confidence is None]
        if 0 < len(without) < len(rows):
            path, row = without[0]
            raise UserError(
                f"{path}, line {row.line} has no confidence after its x y pairs, though other rows have one. "
                "Write the predictions again, into an empty folder."
            )
        if without:
            _warn_of_no_confidence(f"The rows in {self.folder} have", "With Ultralytics, add save_conf=True.")

    def content(self, item: Item) -> bytes:
        return File(self._paths[item.id]).read() if item.id in self._paths else b""

    def read(self, item: Item, sample: Sample) -> Detections:
        path = self._paths.get(item.id)
        classified = [(row, self._categories.index(row.label)) for row in (self._rows[path] if path else [])]
        rows = [row for row, index in classified if index is not None]
        return _detections(
            draw_rows(rows, _size_of(sample), path, self._are_boxes),
            [index for _, index in classified if index is not None],
            [1.0 if row.confidence is None else row.confidence for row in rows],
        )

    def describe(self) -> dict[str, Any]:
        encoding = "indices" if self._encoding is None else self._encoding
        return {"inference": {"mode": "saved", "encoding": encoding}, "class_map": self.class_map}


def _has_repeats(rows: Sequence[Row]) -> bool:
    drawn = [(row.label, row.coordinates.tobytes(), row.confidence) for row in rows if len(row.coordinates)]
    return len(set(drawn)) < len(drawn)


class SavedIdMasks(SavedPredictions):
    """Each object has a value, or a colour, of its own. All are of one class."""

    def __init__(
        self,
        folder: Path,
        files: Mapping[str, Path],
        data: InstanceData,
        class_map: ClassMap | None,
        agnostic: bool,
        reader: IdMapReader,
    ) -> None:
        super().__init__()
        self.folder, self.class_map = folder, class_map
        self._files, self._data, self._reader = files, data, reader
        self._paths: dict[str, Path] = {}
        names = data.labels.names
        if len(names) > 1 and not (class_map or agnostic):
            raise UserError(
                f"{folder} holds id masks, which name no class, but the dataset has {len(names)}: "
                f"{format_list(names)}. Add metrics.class_agnostic=true, or name the class of all their objects "
                f"with model.class_map={{object:{names[0]}}}."
            )
        self._label = (match_classes(["object"], data.labels, class_map)[0] if class_map else None) or 0

    def check(self, items: Sequence[Item]) -> None:
        self._paths = MaskPairing(self.folder, self._data, self._files).pair(items)
        _warn_of_no_confidence("Id masks have", "For AP, save a COCO results file with scores.")

    def content(self, item: Item) -> bytes:
        return File(self._paths[item.id]).read()

    def read(self, item: Item, sample: Sample) -> Detections:
        file = File(self._paths[item.id])
        check_alignment(file, [item.truth, item.image], self._data.options.check_grids)
        objects, size, _ = self._reader.read(file)
        if size != _size_of(sample):
            raise UserError(
                f"{file} is {size_text(size)}, but its labels are {size_text(sample.size)} (height x width). "
                "Save the id masks at the images' size."
            )
        return _detections(objects.runs, [self._label] * len(objects), [1.0] * len(objects))

    def describe(self) -> dict[str, Any]:
        inference = {"mode": "saved", "background": self._reader.background, "binary": self._reader.binary}
        return {"inference": inference, "class_map": self.class_map}
