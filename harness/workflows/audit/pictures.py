"""Pictures of what an audit found, and of a few samples of each split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch
from PIL import Image, ImageDraw

from ...data.base import SegmentationData
from ...data.formats.masks import pack_colours, read_mask_pixels
from ...data.instances import Instances
from ...data.sample import Item, Source
from ...errors import UserError
from ...labels import LabelSpace
from ...render.overlays import Colour, overlay
from ...results.examples import thumbnail
from .audit import Audit
from .findings import Finding
from .report import MARK, SAMPLES, Example
from .samples import read_pixels, read_what_can_be

_GROUND = (40, 46, 56)
_SIDE = 400


def draw_examples(data: SegmentationData, audit: Audit, most: int) -> list[Example]:
    items = {(name, item.id): item for name, split in audit.listed.items() for item in split.items}
    examples: list[Example] = []
    drawn: dict[str, set[object]] = defaultdict(set)
    for finding in audit.findings:
        places = [
            place for place in [(finding.split or "", finding.id or ""), finding.other] if place and place in items
        ]
        subject = (*places, finding.box)
        if places and len(drawn[finding.kind]) < most and subject not in drawn[finding.kind]:
            views = {place: view for place in places if (view := _view(data, audit, items[place], finding))}
            if len(views) == len(places):
                examples += [Example(finding.kind, *place, view) for place, view in views.items()]
                drawn[finding.kind].add(subject)
    for name, split in audit.listed.items():
        for item in _spread(split.items, most):
            if view := _view(data, audit, item, None):
                examples.append(Example(SAMPLES, name, item.id, view))
    return examples


def _spread(items: list[Item], most: int) -> Iterator[Item]:
    shown = min(most, len(items))
    return (items[number * len(items) // shown] for number in range(shown))


def _fitted(pixels: np.ndarray) -> Image.Image:
    """A small picture is enlarged, so that outlines on it stay thin."""
    picture = thumbnail(pixels)
    width, height = (max(round(side * _SIDE / max(picture.size)), 1) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BICUBIC if pixels.ndim == 3 else Image.Resampling.NEAREST)


def _view(data: SegmentationData, audit: Audit, item: Item, finding: Finding | None) -> Image.Image | None:
    """The image under its labels, or whichever of the two can be read."""
    photo, size = None, None
    if item.image is not None:
        with suppress(UserError):
            pixels = read_pixels(data, item)
            photo, size = _fitted(pixels), (pixels.shape[0], pixels.shape[1])
    if item.truth is None or audit.labels is None or (finding and finding.other):
        return photo
    try:
        if finding and finding.kind == "unknown_values":
            unknown = _unknown(item.truth, audit.labels)
            return _painted(photo, np.asarray(_fitted(unknown.astype(np.uint8))), [MARK], 1)
        truth, size, *_ = read_what_can_be(data, item.truth, size)
    except UserError:
        return photo
    if isinstance(truth, Instances):
        shrunk = [max(side * min(2 * _SIDE, max(size)) // max(size), 1) for side in size]
        ids = truth.runs.id_map((shrunk[0], shrunk[1]), truth.runs.areas()).numpy()
        classes: Sequence[int] = truth.labels.tolist()
    elif isinstance(truth, torch.Tensor):
        ids, classes = (truth.numpy().astype(np.int32) + 1) % (audit.labels.void + 1), range(len(audit.labels))
    else:
        return photo
    colours = [audit.labels.colours[index] for index in classes]
    view = _painted(photo, np.asarray(_fitted(ids)), colours, 0.4 if photo else 0.8)
    if finding and finding.box:
        x, y, width, height = (value * view.width / size[1] for value in finding.box)
        ImageDraw.Draw(view).rectangle((x - 6, y - 6, x + width + 6, y + height + 6), outline=MARK, width=3)
    return view


def _unknown(source: Source, labels: LabelSpace) -> np.ndarray:
    pixels, _ = read_mask_pixels(source)
    known = [*labels.values, *labels.ignored]
    if pixels.ndim == 2:
        return ~np.isin(pixels, known)
    colours = [*labels.colour_table, *((value,) * 3 for value in known if 0 <= value < 256)]
    return ~np.isin(pack_colours(pixels), pack_colours(np.array(colours, np.uint8).reshape(-1, 3)))


def _painted(photo: Image.Image | None, ids: np.ndarray, colours: Sequence[Colour], fill: float) -> Image.Image:
    """Tint each region but that of 0, and outline it."""
    size = (ids.shape[1], ids.shape[0])
    ground = photo.resize(size) if photo else Image.new("RGB", size, _GROUND)
    return Image.fromarray(overlay(np.asarray(ground), ids, colours, fill, outline=1))
