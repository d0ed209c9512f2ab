"""The predictions of a scene's windows, from the ranks that made them to one GeoTIFF.

Each window waits in a hidden file of its own, so that ranks and resumed runs never write to one file.
"""

import shutil
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..files import atomic_file, digest, read_bytes
from ..labels import LabelSpace
from .formats.grid import Window
from .formats.masks import geotiff_values
from .formats.tiff import BLOCK_SIDE, write_tiff_in_parts
from .windows import Scene, SceneWindow, intersection, relative_to

_WAITING = ".windows"


def _waiting_file(folder: Path, window: SceneWindow) -> Path:
    return folder / _WAITING / digest(window.scene.id) / "_".join(map(str, window.area))


def save_window(folder: Path, window: SceneWindow, indices: np.ndarray, labels: LabelSpace) -> None:
    with atomic_file(_waiting_file(folder, window)) as file:
        file.write(zlib.compress(indices.astype(labels.index_type).tobytes(), 1))


def join_windows(
    folder: Path, windows: Iterable[SceneWindow], labels: LabelSpace, path_of: Callable[[str], Path]
) -> None:
    """Write each scene to `path_of` its id. Where no window was saved, as past `dataset.limit`, it has no-data."""
    by_scene: dict[Scene, list[SceneWindow]] = defaultdict(list)
    for window in windows:
        by_scene[window.scene].append(window)
    values, colours = geotiff_values(labels)
    for scene, of_scene in by_scene.items():
        files = {window.area: _waiting_file(folder, window) for window in of_scene}
        # An earlier attempt may have been stopped while it cleared the windows away.
        if path_of(scene.id).is_file() and not all(file.is_file() for file in files.values()):
            continue
        parts = ((area, values[indices]) for area, indices in _in_whole_blocks(scene, files, labels))
        write_tiff_in_parts(path_of(scene.id), scene.size, scene.grid, values[-1], colours, parts)
    shutil.rmtree(folder / _WAITING, ignore_errors=True)


def _in_whole_blocks(
    scene: Scene, files: dict[Window, Path], labels: LabelSpace
) -> Iterator[tuple[Window, np.ndarray]]:
    """The windows, cut anew along the TIFF's blocks. GDAL would store a block twice that two of them share."""

    @lru_cache(maxsize=4)
    def read(area: Window) -> np.ndarray:
        try:
            indices = np.frombuffer(zlib.decompress(read_bytes(files[area])), labels.index_type)
            return indices.reshape(area.height, area.width)
        except (UserError, zlib.error, ValueError) as error:
            raise UserError(
                f"{files[area]}, the prediction for a window of {scene.id}, is missing or damaged. Restore it, or "
                "start again in another output_dir."
            ) from error

    longest = max(max(area.height, area.width) for area in files)
    side = -(-longest // BLOCK_SIDE) * BLOCK_SIDE
    by_corner: dict[tuple[int, int], list[Window]] = defaultdict(list)
    for area in files:
        for top in range(area.top // side * side, area.top + area.height, side):
            for left in range(area.left // side * side, area.left + area.width, side):
                by_corner[top, left].append(area)
    for (top, left), areas in sorted(by_corner.items()):
        part = Window(top, left, min(side, scene.size[0] - top), min(side, scene.size[1] - left))
        indices = np.full((part.height, part.width), labels.void, labels.index_type)
        for area in areas:
            shared = intersection(part, area)
            assert shared is not None
            indices[relative_to(shared, part).slices] = read(area)[relative_to(shared, area).slices]
        yield part, indices
