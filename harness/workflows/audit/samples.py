"""The audit of one sample: its faults, and the little that the checks across samples need of it."""

import io
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image

from ...data.base import SegmentationData
from ...data.faults import collect_faults
from ...data.formats.coco_file import CocoImage
from ...data.formats.masks import read_mask_pixels
from ...data.instances import Instances
from ...data.sample import Item, Size, Source, size_text
from ...errors import UserError, count
from ...files import digest
from ...metrics.appearance import SIGNATURE_SIDE, signature
from ...metrics.matches import overlaps
from .findings import Finding

_TINY_PIXELS = 4
_COINCIDING_IOU = 0.9


@dataclass
class Inspected:
    split: str
    item: Item
    findings: list[Finding] = field(default_factory=list)
    content: str | None = None
    """A digest of the image's pixels. None without an image, and for a blank one."""
    signature: np.ndarray | None = None
    grey: np.ndarray | None = None
    """A thumbnail of the signature's size."""
    amounts: dict[int, int] | None = None
    """The pixels, or objects, of each class index. None without readable labels."""

    def report(self, kind: str, message: str, box: tuple[int, ...] | None = None) -> None:
        self.findings.append(Finding(kind, message, self.split, self.item.id, box=box))


def inspect_sample(data: SegmentationData, split: str, item: Item, with_labels: bool) -> Inspected:
    """The image and the labels are read apart, so that a fault in one cannot hide one in the other."""
    found = Inspected(split, item)
    size = None if item.image is None else _inspect_image(data, found, item.image)
    if with_labels and item.truth is not None:
        _inspect_labels(data, found, item.truth, size)
    return found


def read_pixels(data: SegmentationData, item: Item) -> np.ndarray:
    image = data.load(replace(item, truth=None)).image
    assert image is not None
    return np.ascontiguousarray(image.permute(1, 2, 0).numpy())


def _inspect_image(data: SegmentationData, found: Inspected, source: Source) -> Size | None:
    try:
        pixels = read_pixels(data, found.item)
    except UserError as error:
        found.report("unreadable_image", str(error))
        return None
    height, width = pixels.shape[:2]
    picture = Image.fromarray(pixels)
    if all(len(set(np.ravel(ends))) == 1 for ends in picture.getextrema()):
        found.report("blank_image", f"{source} is all of one colour.")
    else:
        small = picture.convert("L").convert("F").resize((4 * SIGNATURE_SIDE,) * 2, Image.Resampling.BILINEAR)
        found.content = digest(str(pixels.shape), pixels.data)
        found.signature = signature(torch.from_numpy(np.array(small))[None]).astype(np.float16)
        found.grey = np.rint(np.asarray(small.reduce(4))).astype(np.uint8)
    if found.item.truth is not None and _orientation(source) in range(2, 9 if height == width else 5):
        found.report(
            "turned_image",
            f"{source} is turned or mirrored by its EXIF tag, and keeps its size. Labels that were drawn with a "
            "tool that ignores the tag do not fit it.",
        )
    return height, width


def _orientation(source: Source) -> object:
    content = source.read()
    if not content.startswith(b"\xff\xd8"):
        return None
    return Image.open(io.BytesIO(content), formats=["JPEG"]).getexif().get(ExifTags.Base.Orientation)


class Readable(NamedTuple):
    """A sample's truth without its unreadable annotations."""

    truth: Any
    size: Size
    source: Source
    faults: list[str]


def read_what_can_be(data: SegmentationData, source: Source, size: Size | None) -> Readable:
    try:
        with collect_faults() as faults:
            return Readable(*data.read_truth(source, size)[:2], source, [message for _, message in faults])
    except UserError:
        if not isinstance(source, CocoImage) or source.size is None:
            raise
    good, messages = [], []
    for entry in source.annotations:
        try:
            data.read_truth(replace(source, annotations=[entry]), size)
            good.append(entry)
        except UserError as error:
            messages.append(str(error))
    source = replace(source, annotations=good)
    return Readable(*data.read_truth(source, size)[:2], source, messages)


def _inspect_labels(data: SegmentationData, found: Inspected, source: Source, image_size: Size | None) -> None:
    size: Size | None
    try:
        truth, size, source, messages = read_what_can_be(data, source, image_size)
    except UserError as error:
        size = _mask_size(source) if data.has_class_masks else None
        # Reading YOLO's labels opens the image, which may be what failed.
        if all(str(error) != finding.message for finding in found.findings):
            found.report("unknown_values" if size else "unreadable_labels", str(error))
    else:
        for message in messages:
            found.report("bad_annotation", message)
        if isinstance(truth, Instances):
            _inspect_objects(data, found, truth, source)
            if not len(truth) and not messages:
                found.report("empty_mask", f"{source} has no objects.")
        elif data.has_class_masks:
            _inspect_mask(data, found, truth)
    if size and image_size and size != image_size:
        found.report(
            "size_mismatch",
            f"{found.item.image} is {size_text(image_size)}, but its labels in {source} are {size_text(size)} "
            "(height x width). Export both at one size.",
        )


def _mask_size(source: Source) -> Size | None:
    try:
        height, width = read_mask_pixels(source)[0].shape[:2]
    except UserError:
        return None
    return height, width


def _inspect_mask(data: SegmentationData, found: Inspected, mask: torch.Tensor) -> None:
    pixels, labels = torch.bincount(mask.flatten()).tolist(), data.labels
    found.amounts = {index: amount for index, amount in enumerate(pixels) if amount}
    if set(found.amounts) == {labels.void}:
        found.report("empty_mask", f"{found.item.truth} has only ignored pixels.")
    elif set(found.amounts) == {0} and labels.values[0] == 0 and len(labels) > 1:
        found.report("empty_mask", f"{found.item.truth} is all 0, which is {labels.names[0]}.")


def _inspect_objects(data: SegmentationData, found: Inspected, truth: Instances, source: Source) -> None:
    crowd = truth.crowd.tolist()
    classes, areas, boxes = truth.labels.tolist(), truth.runs.areas().tolist(), truth.runs.boxes().tolist()
    found.amounts = dict(Counter(label for label, many in zip(classes, crowd, strict=True) if not many))

    def name(index: int) -> str:
        place = f"object {index + 1}"
        if isinstance(source, CocoImage):
            place = f"annotations[{source.annotations[index].number}]"
        return f"{place} ({data.labels.names[classes[index]]})"

    for index, area in enumerate(areas):
        if area == 0:
            found.report(
                "degenerate_instance",
                f"{source}: {name(index)} covers no pixel, so no model can find it. Draw it again, or remove it.",
            )
        elif area < _TINY_PIXELS:
            found.report(
                "tiny_instance", f"{source}: {name(index)} covers {count(area, 'pixel')}.", tuple(boxes[index])
            )
    repeats = set()
    for first, second, shared in overlaps(truth.runs, truth.runs).T.tolist():
        iou = shared / (areas[first] + areas[second] - shared)
        if first >= second or iou < _COINCIDING_IOU or second in repeats or crowd[first] or crowd[second]:
            continue
        repeats.add(second)
        pair, box = f"{source}: {name(first)} and {name(second)}", tuple(boxes[second])
        if iou == 1 and classes[first] == classes[second]:
            found.report("duplicate_instance", f"{pair} have the same mask, so one is always missed. Remove it.", box)
        else:
            found.report("overlapping_instance", f"{pair} overlap with an IoU of {iou:.2f}.", box)
