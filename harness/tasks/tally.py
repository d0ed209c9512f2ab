"""What `segharness predict` asks of a task: how much of each class an image holds, and how that looks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NotRequired, TypedDict

import numpy as np

from ..data.base import SegmentationData
from ..data.sample import Item
from ..inference.predictor import Predictor
from ..labels import LabelSpace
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

    def __init__(self, data: SegmentationData, options: Mapping[str, Any]) -> None:
        self.data, self.options = data, options
        self.labels = data.scored_labels

    @classmethod
    def takes_output(cls, output: object) -> bool:
        """Whether a model that returns this, and states no task, is one of this task."""
        raise NotImplementedError

    @classmethod
    def labels_of(cls, outputs: Sequence[str | None]) -> LabelSpace:
        """The classes of a model with these outputs."""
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
        """The true `amounts` of the items that have labels in a file or folder, by id."""
        raise NotImplementedError

    def write_annotations(self, folder: Path, sizes: Mapping[str, Sequence[int]], names: Mapping[str, str]) -> None:
        """Add to `predictions/` what labelling tools import. The images' sizes and file names are by id."""


def class_names(outputs: Sequence[str | None]) -> list[str]:
    """Distinct names for a model's outputs. One without a name of its own goes by its position."""
    names = [f"class {position}" if name is None else str(name) for position, name in enumerate(outputs)]
    return [name if name not in names[:position] else f"{name} {position}" for position, name in enumerate(names)]
