"""Pictures of what an audit found, and of a few samples of each split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch
from PIL import Image, ImageDraw

from ...data.base import SegmentationData
from ...data.formats.grid import Window
from ...data.formats.mask_files import no_data_pixels, read_mask
from ...data.formats.masks import pack_colours
from ...data.instances import Instances
from ...data.sample import Item, Source
from ...errors import UserError
from ...labels import LabelSpace
from ...render.overlays import Colour, overlay
from ...results.examples import thumbnail
from .audit import Audit
from .findings import Finding
from .report import HIGHLIGHT, SAMPLES, Example
from .samples import read_pixels, read_valid_truth

_BACKGROUND = (40, 46, 56)
_SIDE = 400


def draw_examples(data: SegmentationData, audit: Audit, most: int) -> list[Example]:
    """Pictures of up to `most` findings of each kind, and of up to `most` samples of each split."""
    examples = _finding_examples(data, audit, most)
    for name, split in audit.listed.items():
        for item in _evenly_spaced(split.items, most):
            view = _draw_sample(data, audit.labels, item, None)
            if view is not None:
                examples.append(Example(SAMPLES, name, item.id, view))
    return examples


def _finding_examples(data: SegmentationData, audit: Audit, limit: int) -> list[Example]:
    items = {(name, item.id): item for name, split in audit.listed.items() for item in split.items}
    examples: list[Example] = []
    drawn_by_kind: dict[str, set[object]] = defaultdict(set)
    for finding in audit.findings:
        mentioned = [(finding.split or "", finding.id or "")]
        if finding.other:
            mentioned.append(finding.other)
        keys = [key for key in mentioned if key in items]
        subject = (*keys, finding.box)
        drawn = drawn_by_kind[finding.kind]
        if not keys or len(drawn) >= limit or subject in drawn:
            continue
        views = {}
        for key in keys:
            view = _draw_sample(data, audit.labels, items[key], finding)
            if view is not None:
                views[key] = view
        # A pair is shown whole or not at all.
        if len(views) == len(keys):
            examples += [Example(finding.kind, split, sample_id, view) for (split, sample_id), view in views.items()]
            drawn.add(subject)
    return examples


def _evenly_spaced(items: list[Item], limit: int) -> Iterator[Item]:
    shown = min(limit, len(items))
    return (items[number * len(items) // shown] for number in range(shown))


def _resize(pixels: np.ndarray) -> Image.Image:
    """Resize to a longer side of `_SIDE`. A small picture is enlarged, so that outlines drawn on it stay thin."""
    picture = thumbnail(pixels)
    width, height = (max(round(side * _SIDE / max(picture.size)), 1) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BICUBIC if pixels.ndim == 3 else Image.Resampling.NEAREST)


def _draw_sample(
    data: SegmentationData, labels: LabelSpace | None, item: Item, finding: Finding | None
) -> Image.Image | None:
    """The image under its labels, or whichever of the two can be read."""
    photo, size = None, None
    if item.image is not None:
        with suppress(UserError):
            pixels = read_pixels(data, item)
            photo, size = _resize(pixels), (pixels.shape[0], pixels.shape[1])
    if item.truth is None or labels is None or (finding and finding.other):
        return photo
    try:
        if finding and finding.kind == "unknown_values":
            unknown = _unknown_pixels(item.truth, item.window.area if item.window else None, labels)
            return _paint(photo, np.asarray(_resize(unknown.astype(np.uint8))), [HIGHLIGHT], 1)
        truth, size, *_ = read_valid_truth(data, item, size)
    except UserError:
        return photo
    if isinstance(truth, Instances):
        longer_side = min(2 * _SIDE, max(size))
        map_height, map_width = (max(side * longer_side // max(size), 1) for side in size)
        ids = truth.runs.id_map((map_height, map_width), truth.runs.areas()).numpy()
        classes: Sequence[int] = truth.labels.tolist()
    elif isinstance(truth, torch.Tensor):
        # Class indices move up by one, and the ignored index becomes 0, which is not painted.
        ids = (truth.numpy().astype(np.int32) + 1) % (labels.void + 1)
        classes = range(len(labels))
    else:
        return photo
    colours = [labels.colours[index] for index in classes]
    view = _paint(photo, np.asarray(_resize(ids)), colours, 0.4 if photo else 0.8)
    if finding and finding.box:
        x, y, width, height = (value * view.width / size[1] for value in finding.box)
        ImageDraw.Draw(view).rectangle((x - 6, y - 6, x + width + 6, y + height + 6), outline=HIGHLIGHT, width=3)
    return view


def _unknown_pixels(source: Source, window: Window | None, labels: LabelSpace) -> np.ndarray:
    """True where a mask holds a value or colour that is neither a class nor ignored."""
    mask = read_mask(source, window)
    pixels, no_data = mask.pixels, no_data_pixels(mask)
    known = [*labels.values, *labels.ignored]
    if pixels.ndim == 2:
        return ~np.isin(pixels, known) & (True if no_data is None else ~no_data)
    greys = [(value, value, value) for value in known if 0 <= value < 256]
    colours = [*labels.colour_table, *greys]
    return ~np.isin(pack_colours(pixels), pack_colours(np.array(colours, np.uint8).reshape(-1, 3)))


def _paint(photo: Image.Image | None, ids: np.ndarray, colours: Sequence[Colour], fill: float) -> Image.Image:
    """Tint and outline each region, except the one with id 0."""
    size = (ids.shape[1], ids.shape[0])
    background = photo.resize(size) if photo else Image.new("RGB", size, _BACKGROUND)
    return Image.fromarray(overlay(np.asarray(background), ids, colours, fill, outline=1))
