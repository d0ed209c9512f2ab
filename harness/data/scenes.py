"""`dataset.window`: from a split's scenes to their windows, and back."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..errors import UserError, count, format_list
from ..log import warn
from .faults import report_fault
from .formats.images import read_size
from .formats.tiff import TIFF_EXTENSIONS, content_of, is_tiff, open_tiff, read_grid
from .sample import File, Item, Size, Source, Split, size_text
from .windows import Scene

SCENE = "scene"
"""The tag, and by default the group, of a scene's windows."""
_MOST_WINDOWS = 1_000_000
# Decoding this many times the pixels that are wanted is worth a warning.
_SLOW_FACTOR = 8


def cut_into_windows(items: Sequence[Item], side: int, tag_prefix: str, labels_by_window: bool) -> list[Item]:
    """Only the headers of TIFFs are read.

    `tag_prefix` tells apart the scenes of two splits that have one name. Without `labels_by_window`, the labels are in
    a format of the dataset's own.
    """
    scenes = [(item, scene) for item in items if (scene := _scene_of(item, labels_by_window))]
    total = sum(-(-scene.size[0] // side) * -(-scene.size[1] // side) for _, scene in scenes)
    if total > _MOST_WINDOWS:
        raise UserError(
            f"dataset.window={side} makes {total:,} windows, and the limit is {_MOST_WINDOWS:,}. It is a window's "
            "side in pixels: try dataset.window=2048."
        )
    files = [(item.image, scene.size) for item, scene in scenes if item.image]
    if labels_by_window:
        files += [(item.truth, scene.size) for item, scene in scenes if isinstance(item.truth, File)]
    elif total >= _SLOW_FACTOR * len(scenes):
        warn("untiled_scene", "This dataset reads a scene's labels whole, and does so again for every window.")
    warn_of_slow_files(files, side)
    return [
        replace(item, id=window.id, tags={SCENE: tag_prefix + item.id, **item.tags}, window=window)
        for item, scene in scenes
        for window in scene.windows(side)
    ]


def _scene_of(item: Item, labels_by_window: bool) -> Scene | None:
    """None after a fault."""
    # Other labels, such as polygons, have the size of their image.
    truth = item.truth if item.image is None or (labels_by_window and isinstance(item.truth, File)) else None
    sizes = []
    for source, fault in [(item.image, "unreadable_image"), (truth, "unreadable_labels")]:
        try:
            sizes += [] if source is None else [read_size(source)]
        except UserError as error:
            report_fault(str(error), fault)
            return None
    if not sizes:
        raise UserError(f"{item.id} has no file that dataset.window could cut. Leave that key out.")
    if sizes[0] != sizes[-1]:
        report_fault(different_sizes(item, *sizes), "size_mismatch")
        return None
    return Scene(item.id, sizes[0], read_grid(item.image) or read_grid(truth))


def different_sizes(item: Item, image_size: Size | None, truth_size: Size) -> str:
    return (
        f"{item.image} is {size_text(image_size)}, but its labels in {item.truth} are "
        f"{size_text(truth_size)} (height x width). Labels are never resized: export both at one size."
    )


def warn_of_slow_files(files: Iterable[tuple[Source, Size]], side: int) -> None:
    """Warn of the files that are decoded many times over. Each comes with its size."""
    slow = []
    for source, size in files:
        wanted = min(side, size[0]) * min(side, size[1])
        if size[0] * size[1] >= max(_SLOW_FACTOR * wanted, 2048**2):
            height, width = _block_size(source) or size
            if max(height, min(side, size[0])) * max(width, min(side, size[1])) >= _SLOW_FACTOR * max(wanted, 512**2):
                slow.append(source)
    if slow:
        warn(
            "untiled_scene",
            f"{count(len(slow), 'file')} cannot be read by window, so much of each is decoded again for every "
            f"window: {format_list(slow, 3)}. `gdal_translate -co TILED=YES` makes a tiled TIFF, which is faster.",
        )


def _block_size(source: Source) -> Size | None:
    """The least that can be decoded of a TIFF. None for other formats."""
    if not source.name.lower().endswith(TIFF_EXTENSIONS):
        return None
    content = content_of(source, in_part=True)
    if isinstance(content, bytes) and not is_tiff(content):
        return None
    with open_tiff(content, source) as tiff:
        return tiff.block_size


def whole_scenes(items: Sequence[Item]) -> list[Item]:
    """One item for each scene that these are windows of. Other items stay as they are."""
    scenes = {}
    for item in items:
        scene = replace(item, id=item.window.scene.id, window=None) if item.window else item
        scenes[scene.id] = scene
    return list(scenes.values())


def is_one_scene(items: Sequence[Item]) -> bool:
    """Whether these are windows, and all of the same scene."""
    scenes = {item.window.scene.id if item.window else None for item in items}
    return len(scenes) == 1 and None not in scenes


def hold_out_strip(items: Sequence[Item], fraction: float, seed: int) -> dict[str, list[Item]]:
    """Split one scene's windows into `train`, and a strip at one end of its longer side as `val`.

    The row or column of windows between the two is in neither, as neighbours are alike. The seed chooses the end.
    """
    windows = [item.window for item in items if item.window]
    scene = windows[0].scene
    axis = int(scene.size[1] > scene.size[0])
    line_of = [window.area.slices[axis] for window in windows]
    widths = {line.start: line.stop - line.start for line in line_of}
    starts = sorted(widths, reverse=seed % 2 == 0)
    if len(starts) < 3:
        raise UserError(
            f"Cannot hold out validation data from the one scene {scene.id}, which is {count(len(starts), 'window')} "
            "long. It takes three: one to validate on, one to train on, and one to keep them apart. Lower "
            "dataset.window, or give another area under dataset.val."
        )
    strip_widths = np.cumsum([widths[start] for start in starts[:-2]])
    gap = 1 + int(np.abs(strip_widths - fraction * scene.size[axis]).argmin())
    end = [("bottom", "top"), ("right", "left")][axis][seed % 2]
    warn(
        "held_out_validation",
        f"The one scene {scene.id} is split spatially: a strip of {strip_widths[gap - 1]:,} pixels at its {end} is "
        f"for validation, and the next {widths[starts[gap]]:,} are left out, as neighbouring windows are alike. The "
        "strip still has the training area's date, sensor and landscape, so its score is optimistic for other scenes.",
    )
    starts_by_split = {"val": set(starts[:gap]), "train": set(starts[gap + 1 :])}
    return {
        split: [item for item, line in zip(items, line_of, strict=True) if line.start in kept]
        for split, kept in starts_by_split.items()
    }


def warn_of_windows(split: Split, side: int) -> None:
    """Say what the intervals and the scores by image mean."""
    scenes = len(whole_scenes(split.items))
    if scenes == len(split.items):
        return
    intervals = "treat them as independent and so are too narrow"
    if scenes > 1:
        intervals += ". The interval over scenes, or over dataset.group, does not"
    warn(
        "windows_alike",
        f'The {len(split.items):,} "images" are windows of up to {side:,} x {side:,} pixels, from '
        f"{count(scenes, 'scene')}. Neighbouring windows are correlated, but intervals and tests over images "
        f"{intervals}. Pooled scores, such as mIoU, do not depend on dataset.window. Means over images and Boundary "
        "IoU are computed per window, and do depend on it.",
    )
