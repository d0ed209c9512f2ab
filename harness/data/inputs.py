"""The input of `segharness predict`: an image, a video, a scene, or a folder of any of them."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import UserError, count, did_you_mean, format_list, require_whole
from ..files import as_path
from ..log import note
from .base import SegmentationData
from .formats.grid import Window
from .formats.images import IMAGE_EXTENSIONS, read_bands, read_picture, read_size
from .formats.pictures import Picture
from .formats.tiff import TIFF_EXTENSIONS, content_of, is_tiff, open_tiff, read_grid
from .formats.video import VIDEO_EXTENSIONS, FrameReader, Video, read_video, require_pyav
from .listing import clean_id, walk
from .published import Published
from .sample import File, Item, Sample, Source

TOP_FOLDER, FOLDER, VIDEO = "top folder", "folder", "video"
"""The tags that the input gives by itself."""
_EXTENSIONS = (*IMAGE_EXTENSIONS, *VIDEO_EXTENSIONS)
_OTHER_FORMATS = (
    *(".heic", ".heif", ".avif", ".jxl", ".gif", ".jp2", ".ecw", ".sid"),
    *(".dng", ".gpr", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf"),
    *(".3gp", ".flv", ".mxf", ".insv"),
)
"""Photos, scenes and videos that cannot be read, and so are missing from the totals."""
_LARGE_SCENE, _WINDOW = 4096**2, 2048


@dataclass(frozen=True)
class Frame:
    """One frame of a video, as the bytes of an uncompressed image, which every reader of images takes."""

    video: Video
    video_id: str
    number: int
    reader: FrameReader = field(compare=False)

    @property
    def name(self) -> str:
        return self.video.path.name

    def read(self) -> bytes:
        content = io.BytesIO()
        Image.fromarray(self.reader.read(self.video, self.number)).save(content, "BMP")
        return content.getvalue()

    def __str__(self) -> str:
        return f"{self.video.path} (frame {self.number})"


@dataclass(frozen=True)
class Gap:
    """A file, or the end of a video, that gives no image. It is listed as an item at first, to get its site's tags."""

    path: Path
    error: str

    @property
    def name(self) -> str:
        return self.path.name

    def read(self) -> bytes:
        raise UserError(self.error)


class InputData(SegmentationData):
    """Images without labels. `task`, `labels` and `published` are the model's, and are set once that is built."""

    name = "new images"
    own_splits = frozenset({"test"})

    def __init__(self, path: str | Path | None, every: int = 1, apart: Sequence[str | Path] = ()) -> None:
        """Of a video, one frame in `every` is taken. The folders `apart` hold no input."""
        super().__init__()
        if path is None or str(path) == "":
            raise UserError("Give what to predict on as input=PATH: an image, a folder, a video or a GeoTIFF.")
        require_whole("every", every)
        self.path, self.every = as_path(path), every
        self.files = _files_at(self.path, [as_path(folder).resolve() for folder in apart])
        self.root: Path = self.path if self.path.is_dir() else self.path.parent
        self.has_videos = any(map(_is_video, self.files))
        if self.has_videos:
            require_pyav()
        self.frame_reader = FrameReader()
        self.published = Published()
        self.gaps: list[tuple[Gap, Mapping[str, str]]] = []
        """Each with its tags."""
        self._chose_window = False

    def published_facts(self) -> Published:
        return self.published

    def cut_large_scenes(self) -> None:
        """Choose `dataset.window`, if a GeoTIFF is too large to predict whole."""
        if self.options.window is None and not self.has_videos:
            grids = (read_grid(File(path)) for path in self.files)
            if any(grid and grid.size[0] * grid.size[1] > _LARGE_SCENE for grid in grids):
                self.options, self._chose_window = replace(self.options, window=_WINDOW), True

    def take_task(self, task: str) -> None:
        self.task = task
        if self._chose_window and self.has_class_masks:
            note(f"The input is too large to predict whole, so it is read by window: dataset.window={_WINDOW}.")
        elif self._chose_window:
            self.options, self._splits = replace(self.options, window=None), {}

    def checked_items(self, split: str) -> list[Item]:
        if self.has_videos and self.options.window:
            raise UserError("dataset.window cuts scenes, not videos. Leave it out, or use inference=tiled.")
        items = super().checked_items(split)
        self.gaps = [(item.image, item.tags) for item in self._listings[split] if isinstance(item.image, Gap)]
        self._listings[split] = _without_gaps(self._listings[split])
        return _without_gaps(items)

    def _windows_of(self, scenes: list[Item], split: str, side: int) -> list[Item]:
        return super()._windows_of(_without_gaps(scenes), split, side)

    def list_items(self, split: str) -> list[Item]:
        depth = max(self._id_of(path).count("/") for path in self.files)
        items = []
        for path in self.files:
            folder = self._id_of(path).rpartition("/")[0] or "."
            tags = {TOP_FOLDER: folder.partition("/")[0]} if depth > 1 else {}
            tags |= {FOLDER: folder} if depth else {}
            tags |= {VIDEO: self._id_of(path)} if _is_video(path) else {}
            try:
                items += self._items_of(path, tags)
            except UserError as error:
                items.append(self._gap(path, str(error), tags))
        if isinstance(first := items[0].image, Gap) and not _without_gaps(items):
            raise UserError(first.error)
        return items

    def _id_of(self, path: Path) -> str:
        return clean_id(path.relative_to(self.root).with_suffix("").as_posix())

    def _gap(self, path: Path, error: str, tags: dict[str, str]) -> Item:
        # The extension tells it from a photo of the same name.
        return Item(self._id_of(path) + path.suffix, Gap(path, error), None, tags)

    def _items_of(self, path: Path, tags: dict[str, str]) -> list[Item]:
        if _is_other_format(path):
            raise UserError(f"{path} is in a format that cannot be read. Convert it to JPEG, PNG, TIFF or MP4.")
        if _is_video(path):
            return self._frames(path, tags)
        if self.options.window:
            read_size(File(path))  # Without a size it has no windows.
        return [Item(self._id_of(path), File(path), None, tags)]

    def _frames(self, path: Path, tags: dict[str, str]) -> list[Item]:
        video, video_id = read_video(path), self._id_of(path)
        items = [
            Item(f"{video_id}_{number:06}", Frame(video, video_id, number, self.frame_reader), None, tags)
            for number in range(0, len(video.seconds), self.every)
        ]
        if video.missing_frames:
            error = f"{path} is truncated, and lacks {count(video.missing_frames, 'frame')}."
            items.append(self._gap(path, error, tags))
        return items

    def sample_aliases(self, item: Item) -> list[str]:
        """One row of metadata serves all frames of a video."""
        source = item.image
        if not isinstance(source, Frame | Gap):
            return []
        path = source.video.path if isinstance(source, Frame) else source.path
        return [self._id_of(path), self._id_of(path) + path.suffix, path.stem]

    def file_name(self, item: Item) -> str:
        """The path of an item's file within the input."""
        source = item.image
        assert isinstance(source, File | Frame)
        path = source.video.path if isinstance(source, Frame) else source.path
        return path.relative_to(self.root).as_posix()

    def image_name(self, item: Item) -> str:
        """What a labelling tool calls an item. A frame has the name of its picture in `to_label/`."""
        return f"{item.id}.png" if isinstance(item.image, Frame) else self.file_name(item)

    def read_no_data(self, item: Item, sample: Sample) -> np.ndarray | None:
        """True where a TIFF has no data in any band, as around an orthomosaic. None if it has data everywhere."""
        image = sample.without_margins().image
        assert image is not None
        assert item.image is not None
        bands, window = self.options.bands, item.window.area if item.window else None
        is_named_tiff = item.image.name.lower().endswith(TIFF_EXTENSIONS)
        missing = None
        if image.is_floating_point():
            missing = image.isnan().all(0).numpy()
        elif is_named_tiff:
            picture = read_bands(item.image, bands, window).as_picture() if bands else read_picture(item.image, window)
            missing = picture.without_data()
        if bands and is_named_tiff and (transparent := _read_transparent(item.image, window)) is not None:
            missing = transparent if missing is None else missing | transparent
        return missing if missing is not None and missing.any() else None


def _read_transparent(source: Source, window: Window | None) -> np.ndarray | None:
    """Where a TIFF's alpha band marks no data. `dataset.bands` takes it for a band like any other."""
    content = content_of(source, in_part=True)
    if isinstance(content, bytes) and not is_tiff(content):
        return None
    with open_tiff(content, source) as tiff:
        if "alpha" not in tiff.band_colours:
            return None
        alpha = tiff.read([tiff.band_colours.index("alpha") + 1], window)[0]
        return Picture(alpha, tiff.tags.bits, alpha=alpha).without_data()


def _is_video(path: Path) -> bool:
    return path.name.lower().endswith(VIDEO_EXTENSIONS)


def _is_other_format(path: Path) -> bool:
    return path.name.lower().endswith(_OTHER_FORMATS)


def _without_gaps(items: Sequence[Item]) -> list[Item]:
    return [item for item in items if not isinstance(item.image, Gap)]


def _files_at(path: Path, apart: Sequence[Path]) -> list[Path]:
    kinds = f"segharness predict reads {format_list(_EXTENSIONS, 30)}"
    if path.is_file():
        if not path.name.lower().endswith(_EXTENSIONS):
            raise UserError(f"input={path} does not have the extension of an image or a video: {kinds}.")
        return [path]
    if not path.is_dir():
        beside: list[str] = []
        with suppress(OSError):
            beside = [child.name for child in path.parent.iterdir()]
        raise UserError(f"input={path} does not exist.{did_you_mean(path.name, beside)}")
    files = list(walk(path, (*_EXTENSIONS, *_OTHER_FORMATS)))
    below = {folder for file in files for folder in file.parents if folder.is_relative_to(path) and folder != path}
    # The masks and overlays of a run, this one included, are no input.
    skipped = {folder for folder in below if folder.resolve() in apart or _is_run(folder)}
    files = [file for file in files if skipped.isdisjoint(file.parents)]
    if not files:
        raise UserError(f"input={path} holds no image and no video: {kinds}.")
    # A camera's raw file beside its JPEG is the same photo.
    readable = {file.with_suffix("") for file in files if not _is_other_format(file) and not _is_video(file)}
    return [file for file in files if not (_is_other_format(file) and file.with_suffix("") in readable)]


def _is_run(folder: Path) -> bool:
    return (folder / "run.json").is_file() and (folder / "predictions").is_dir()
