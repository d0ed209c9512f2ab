"""The `matches` part of an instance record. Each list has one item for each object, detection or overlap."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict


class MaskColumns(TypedDict):
    label: list[int]
    area: list[int]
    """The pixels of the mask."""
    box: NotRequired[Sequence[Sequence[float]]]
    """x, y, width and height. Objects have boxes only with `metrics.box_ap`."""


class ObjectColumns(MaskColumns):
    crowd: list[bool]
    size: NotRequired[Sequence[float]]
    """The area that the labels state, which decides between small, medium and large."""


class DetectionColumns(MaskColumns):
    score: list[float]


class OverlapColumns(TypedDict):
    """The pairs whose masks share pixels, by their positions in the image's lists."""

    detection: list[int]
    object: list[int]
    pixels: list[int]


class MatchRecord(TypedDict):
    image_id: int | str
    objects: ObjectColumns
    detections: DetectionColumns
    overlaps: OverlapColumns
