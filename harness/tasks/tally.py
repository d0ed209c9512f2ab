"""What `segharness predict` asks of a task: how much of each class an image holds, and how that looks."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NotRequired, TypedDict

import numpy as np

from ..data.base import SegmentationData
from ..data.sample import Item
from ..errors import UserError, count, format_list
from ..inference.predictor import Predictor
from ..log import warn
from ..metrics.base import SampleOutput


class CountedObjects(TypedDict):
    """One entry for each object."""

    label: list[int]
    score: list[float]
    box: list[list[int]]
    pixels: list[int]
    square_metres: NotRequired[list[float]]


class Counts(TypedDict):
    """What a model found in one image."""

    amounts: list[int]
    """The pixels, or the objects, of each class."""
    confidence: float | None
    square_metres: NotRequired[list[float]]
    """Of each class."""
    objects: NotRequired[CountedObjects]


class Tally:
    """`options` are the `metrics.*` keys."""

    counts_objects: ClassVar[bool]
    """Whether an estimate is objects per image, and not a share of the pixels."""
    option_keys: ClassVar[Sequence[str]] = ()
    """The keys of `options` that are read."""
    benchmarks: ClassVar[Sequence[type[SegmentationData]]] = ()
    """A model with the classes of one of these gets its mask values, colours and protocol."""
    first_value: ClassVar[int] = 0
    """Any other model's classes are numbered from this."""
    unnamed_class: ClassVar[str] = "class 0"
    """The name of a model's only class, if it has none."""

    def __init__(self, data: SegmentationData, options: Mapping[str, Any]) -> None:
        self.data, self.options = data, options
        self.labels = data.scored_labels

    @classmethod
    def takes_output(cls, output: object) -> bool:
        """Whether a model that returns this, and states no task, is one of this task."""
        raise NotImplementedError

    def prepare(self, predictor: Predictor) -> None:
        """Ask the predictor for what `count` needs."""

    def settings(self) -> dict[str, Any]:
        """Plain options that change the counts."""
        return {}

    def count(self, output: SampleOutput, no_data: np.ndarray | None, pixel_areas: np.ndarray | None) -> Counts:
        """Both maps are (H, W). The areas are in square metres."""
        raise NotImplementedError

    def draw(self, photo: np.ndarray, prediction: Any, no_data: np.ndarray | None) -> np.ndarray:
        """The prediction over an RGB photo, which is the image or a smaller copy."""
        raise NotImplementedError

    def count_labels(self, path: Path, items: Sequence[Item]) -> dict[str, list[int]]:
        """The true `amounts` of the items that have labels in a file or folder, by id. Unreadable images have none."""
        raise NotImplementedError

    def keep_annotations(self, output: SampleOutput) -> Any:
        """An image's part of a file that labelling tools import, as JSON values. None if the predictions serve."""

    def write_annotations(self, folder: Path, images: Sequence[Mapping[str, Any]], annotations: Iterator[Any]) -> None:
        """Join those parts in `predictions/`. Each image has its `file_name`, `height` and `width`."""


def pair_labels(path: Path, label_ids: Collection[str], image_ids: Collection[str]) -> dict[str, str]:
    """The id of each labelled image's labels. Labelling tools drop folders and add their own, so the rest may match."""
    by_tail = defaultdict(list)
    for image_id in image_ids:
        for tail in _tails(image_id):
            by_tail[tail].append(image_id)
    pairs: dict[str, str] = {}
    known, unpaired = set(image_ids), []
    for label_id in label_ids:
        with_more_folders = [tail for tail in _tails(label_id) if tail in known][:1]
        images = [label_id] if label_id in known else by_tail.get(label_id) or with_more_folders
        if len(images) > 1:
            raise UserError(
                f"In labels={path}, {label_id} could be {format_list(images)}. Put it in the same subfolder as its "
                "image."
            )
        if not images:
            unpaired.append(label_id)
        elif pairs.setdefault(images[0], label_id) != label_id:
            raise UserError(f"In labels={path}, {pairs[images[0]]} and {label_id} both label {images[0]}. Keep one.")
    if not pairs:
        found = f"Its names are {format_list(label_ids, 3)}" if label_ids else "It holds none"
        raise UserError(
            f"labels={path} has no labels for the input. {found}, and the images' ids are "
            f"{format_list(image_ids, 3)}. Name the labels as in to_label.csv."
        )
    if unpaired:
        warn(
            "unpaired_labels",
            f"labels={path} has {count(len(unpaired), 'image')} that the input lacks, which are left out: "
            f"{format_list(unpaired, 3)}.",
        )
    return pairs


def _tails(path: str) -> list[str]:
    """The path, and what is left of it without each further leading folder."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
