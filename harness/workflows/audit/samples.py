"""The audit of one sample: its faults, and the summary that the checks across samples use."""

import io
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image

from ...data.alignment import check_alignment
from ...data.base import SegmentationData
from ...data.faults import collect_faults
from ...data.formats.coco_file import CocoImage
from ...data.formats.mask_files import read_mask
from ...data.formats.tiff import content_of
from ...data.instances import Instances
from ...data.remarks import collect_remarks, remark_warnings
from ...data.sample import Item, Sample, Size, Source, size_text
from ...data.windows import SceneWindow
from ...errors import UserError, count
from ...files import digest
from ...metrics.appearance import SIGNATURE_SIDE, signature
from ...metrics.matches import overlaps
from .findings import Finding

_TINY_PIXELS = 4
_COINCIDING_IOU = 0.9


@dataclass
class InspectedSample:
    split: str
    item: Item
    findings: list[Finding] = field(default_factory=list)
    pixel_digest: str | None = None
    """None if the image is missing, unreadable or blank, as are `signature` and `grey`."""
    signature: np.ndarray | None = None
    grey: np.ndarray | None = None
    """A thumbnail of the signature's size."""
    amounts: dict[int, int] | None = None
    """The pixels, or objects, of each class index. None without readable labels."""

    def report(self, kind: str, message: str, box: tuple[int, ...] | None = None) -> None:
        self.findings.append(Finding(kind, message, self.split, self.item.id, box=box))


def inspect_sample(data: SegmentationData, split: str, item: Item, with_labels: bool) -> InspectedSample:
    """Check the image and the labels separately, so that a fault in one cannot hide a fault in the other."""
    sample = InspectedSample(split, item)
    with collect_remarks() as remarks:
        size = None if item.image is None else _inspect_image(data, sample, item.image)
        if with_labels and item.truth is not None:
            _inspect_labels(data, sample, item.truth, size)
            try:
                check_alignment(item.truth, [item.image], data.options.check_grids)
            except UserError as error:
                sample.report("different_grids", str(error))
    for warning in remark_warnings(remarks):
        sample.report(warning.code, warning.text)
    return sample


def read_pixels(data: SegmentationData, item: Item) -> np.ndarray:
    return _pixels_of(data.load_without_truth(item))


def _pixels_of(sample: Sample) -> np.ndarray:
    return np.ascontiguousarray(sample.picture().permute(1, 2, 0).numpy())


def _inspect_image(data: SegmentationData, sample: InspectedSample, source: Source) -> Size | None:
    """Returns the image's size, or None if it is unreadable."""
    try:
        loaded = data.load_without_truth(sample.item)
    except UserError as error:
        sample.report("unreadable_image", str(error))
        return None
    assert loaded.image is not None
    pixels = _pixels_of(loaded)
    height, width = pixels.shape[:2]
    picture = Image.fromarray(pixels)
    if all(len(set(np.ravel(extrema))) == 1 for extrema in picture.getextrema()):
        # The corners of an orthomosaic are blank.
        if sample.item.window is None:
            sample.report("blank_image", f"{source} is all of one colour.")
    else:
        small = picture.convert("L").convert("F").resize((4 * SIGNATURE_SIDE,) * 2, Image.Resampling.BILINEAR)
        # A stretched picture of three bands may be the same for images that are not.
        compared = pixels if loaded.is_rgb8 else np.ascontiguousarray(loaded.image.numpy())
        sample.pixel_digest = digest(str(compared.shape), compared.data)
        sample.signature = signature(torch.from_numpy(np.array(small))[None]).astype(np.float16)
        sample.grey = np.rint(np.asarray(small.reduce(4))).astype(np.uint8)
    # Orientations 5 to 8 swap the sides, which shows as a size mismatch unless the image is square.
    same_size_orientations = range(2, 9) if height == width else range(2, 5)
    if sample.item.truth is not None and _exif_orientation(source) in same_size_orientations:
        sample.report(
            "turned_image",
            f"{source} is rotated or mirrored by its EXIF tag, and keeps its size. Labels that were drawn with a tool "
            "that ignores the tag do not fit it.",
        )
    return height, width


def _exif_orientation(source: Source) -> object:
    """The value of a JPEG's orientation tag. None without the tag, and for other formats."""
    content = content_of(source, in_part=True)
    if not isinstance(content, bytes) or not content.startswith(b"\xff\xd8"):
        return None
    return Image.open(io.BytesIO(content), formats=["JPEG"]).getexif().get(ExifTags.Base.Orientation)


class ValidTruth(NamedTuple):
    """A sample's truth without its unreadable annotations."""

    truth: Any
    size: Size
    source: Source
    faults: list[str]


def read_valid_truth(data: SegmentationData, item: Item, image_size: Size | None) -> ValidTruth:
    """Read the truth. If that fails for a COCO image, try each annotation alone and keep the readable ones."""
    source = item.truth
    assert source is not None
    try:
        with collect_faults() as faults:
            truth, size, _ = data.truth_of(item, image_size)
            return ValidTruth(data.scored_truth(truth), size, source, [message for _, message in faults])
    except UserError:
        if not isinstance(source, CocoImage) or source.size is None:
            raise
    readable, messages = [], []
    for index in range(len(source.annotations)):
        try:
            data.truth_of(replace(item, truth=source.with_only([index])), image_size)
            readable.append(index)
        except UserError as error:
            messages.append(str(error))
    source = source.with_only(readable)
    truth, size, _ = data.truth_of(replace(item, truth=source), image_size)
    return ValidTruth(truth, size, source, messages)


def _inspect_labels(data: SegmentationData, sample: InspectedSample, source: Source, image_size: Size | None) -> None:
    size: Size | None
    try:
        truth, size, source, messages = read_valid_truth(data, sample.item, image_size)
    except UserError as error:
        size = _mask_size(source, sample.item.window) if data.has_class_masks else None
        # Reading YOLO's labels opens the image, which may be what failed.
        if all(str(error) != finding.message for finding in sample.findings):
            sample.report("unknown_values" if size else "unreadable_labels", str(error))
    else:
        for message in messages:
            sample.report("bad_annotation", message)
        if isinstance(truth, Instances):
            _inspect_objects(data, sample, truth, source)
            if not len(truth) and not messages:
                sample.report("empty_mask", f"{source} has no objects.")
        elif data.has_class_masks:
            _inspect_mask(data, sample, truth)
    if size and image_size and size != image_size:
        sample.report(
            "size_mismatch",
            f"{sample.item.image} is {size_text(image_size)}, but its labels in {source} are {size_text(size)} "
            "(height x width). Export both at one size.",
        )


def _mask_size(source: Source, window: SceneWindow | None) -> Size | None:
    try:
        height, width = read_mask(source, window.area if window else None).pixels.shape[:2]
    except UserError:
        return None
    return height, width


def _inspect_mask(data: SegmentationData, sample: InspectedSample, mask: torch.Tensor) -> None:
    labels = data.scored_labels
    pixel_counts = torch.bincount(mask.flatten()).tolist()
    sample.amounts = {index: amount for index, amount in enumerate(pixel_counts) if amount}
    if sample.item.window is not None:  # Any scene has stretches without a label.
        return
    if set(sample.amounts) == {labels.void}:
        sample.report("empty_mask", f"{sample.item.truth} has only ignored pixels.")
    elif set(sample.amounts) == {0} and labels.values[0] == 0 and len(labels) > 1:
        sample.report("empty_mask", f"{sample.item.truth} is all 0, which is {labels.names[0]}.")


def _inspect_objects(data: SegmentationData, sample: InspectedSample, truth: Instances, source: Source) -> None:
    crowd = truth.crowd.tolist()
    classes = truth.labels.tolist()
    areas = truth.runs.areas().tolist()
    boxes = truth.runs.boxes().tolist()
    sample.amounts = dict(Counter(label for label, is_crowd in zip(classes, crowd, strict=True) if not is_crowd))

    def name(index: int) -> str:
        place = f"object {index + 1}"
        if isinstance(source, CocoImage):
            place = f"annotations[{source.annotations[index].number}]"
        return f"{place} ({data.labels.names[classes[index]]})"

    for index, area in enumerate(areas):
        if area == 0:
            sample.report(
                "degenerate_instance",
                f"{source}: {name(index)} covers no pixel, so no model can find it. Draw it again, or remove it.",
            )
        elif area < _TINY_PIXELS:
            sample.report(
                "tiny_instance", f"{source}: {name(index)} covers {count(area, 'pixel')}.", tuple(boxes[index])
            )
    reported = set()
    for first, second, intersection in overlaps(truth.runs, truth.runs).T.tolist():
        iou = intersection / (areas[first] + areas[second] - intersection)
        if first >= second or iou < _COINCIDING_IOU or second in reported or crowd[first] or crowd[second]:
            continue
        reported.add(second)
        pair = f"{source}: {name(first)} and {name(second)}"
        box = tuple(boxes[second])
        if iou == 1 and classes[first] == classes[second]:
            sample.report("duplicate_instance", f"{pair} have the same mask, so one is always missed. Remove it.", box)
        else:
            sample.report("overlapping_instance", f"{pair} overlap with an IoU of {iou:.2f}.", box)
