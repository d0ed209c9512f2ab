"""A real and a generated set of images, for FID and KID."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ..errors import UserError, count, format_list
from ..log import warn
from .base import SegmentationData
from .formats.arrays import ARRAY_EXTENSION
from .formats.images import IMAGE_EXTENSIONS, read_image
from .listing import IMAGE_FOLDERS, MASK_FOLDERS, clean_id, existing_folder, subfolder, walk
from .sample import File, Item, Sample, Split
from .splits import split_name

Side = str | SegmentationData | None
_IMAGE_FOLDER_NAMES = (*IMAGE_FOLDERS, "leftImg8bit")
_MASK_FOLDER_NAMES = (*MASK_FOLDERS, "masks_png_convert", "gtfine")
_FILE_SIGNATURES = {b"\x89PNG": "PNG", b"\xff\xd8": "JPEG", b"RIFF": "WEBP", b"BM": "BMP", b"II": "TIFF", b"MM": "TIFF"}


@dataclass
class SetImage(Sample):
    format: str = ""
    """By the file's content, whatever its name."""


def _splits_of(source: SegmentationData, name: str | None, side: str) -> list[Split]:
    """The splits that make up one side. Unless one is named, `train` and a `val` held out of it count together."""
    chosen = source.split(split_name(name, f"dataset.{side}_split") if name else None)
    rejoin_held_out = name is None and source.holds_out and chosen.name != "test"
    return [source.split("train"), source.split("val")] if rejoin_held_out else [chosen]


def _images_in(folder: Path, key: str) -> list[Path]:
    """The images below a folder, without those in a mask folder that lies beside an image folder."""
    paths = list(walk(folder, IMAGE_EXTENSIONS)) or list(walk(folder, [ARRAY_EXTENSION]))
    parents = {path.parent for path in paths}
    ancestors = {ancestor for parent in parents for ancestor in (parent, *parent.parents)}
    mask_folders = {
        nested
        for nested in ancestors - {folder, *folder.parents}
        if nested.name.casefold() in _MASK_FOLDER_NAMES and subfolder(nested.parent, *_IMAGE_FOLDER_NAMES)
    }
    if mask_folders:
        warn(
            "unpaired_files",
            f"{key} leaves out {format_list(sorted(mask_folders), 3)}, since masks are not images to compare.",
        )
    return [path for path in paths if mask_folders.isdisjoint(path.parents)]


def _slice_kinds(items: list[Item]) -> set[str]:
    return {kind for item in items for kind in item.tags}


def _on_side(items: list[Item], side: str) -> list[Item]:
    return [item for item in items if item.id.startswith(f"{side}/")]


class ImageSets(SegmentationData):
    """Each side is a folder, or a split of another dataset. A sample's id begins with its side."""

    task = "image_sets"
    name = "image_sets"
    has_labels = False

    def __init__(
        self, real: Side, generated: Side, real_split: str | None = None, generated_split: str | None = None
    ) -> None:
        super().__init__()
        self._sides = {"real": (real, real_split), "generated": (generated, generated_split)}
        for side, (source, split) in self._sides.items():
            if source is None:
                raise UserError(
                    f"Give the {side} images: dataset.{side}=DIR, or a dataset, as in dataset@dataset.{side}=m18k."
                )
            if split is not None and not isinstance(source, SegmentationData):
                raise UserError(f"dataset.{side}_split applies to a dataset, but dataset.{side} is a folder.")

    def _side_items(self, side: str) -> list[Item]:
        source, split = self._sides[side]
        if isinstance(source, SegmentationData):
            items = []
            for source_split in _splits_of(source, split, side):
                items += [item for item in source_split.items if item.image is not None]
            where = f"dataset.{side} ({self.sources()[side]})"
        else:
            folder = existing_folder(str(source), f"dataset.{side}")
            paths = _images_in(folder, f"dataset.{side}")
            items = [Item(clean_id(path.relative_to(folder).as_posix()), File(path), None) for path in paths]
            where = f"dataset.{side}={folder}"
        if len(items) < 2:
            raise UserError(f"{where} has {count(len(items), 'image')}. FID and KID need at least 2 on each side.")
        return [replace(item, id=f"{side}/{item.id}", truth=None) for item in items]

    def list_items(self, split: str) -> list[Item]:
        """The images of both sides. They keep only the slice kinds that both sides have."""
        real, generated = self._side_items("real"), self._side_items("generated")
        shared = _slice_kinds(real) & _slice_kinds(generated)
        return [
            replace(item, tags={kind: value for kind, value in item.tags.items() if kind in shared})
            for item in real + generated
        ]

    def split(self, name: str | None = None) -> Split:
        """There is one split, and `dataset.limit` cuts each side."""
        if self.options.split is not None:
            raise UserError("Image sets have no dataset.split. Use dataset.real_split or dataset.generated_split.")
        if self.options.limit == 1:
            raise UserError("dataset.limit=1 leaves 1 image. FID and KID need at least 2 on each side.")
        if not self._splits:
            items = self.checked_items(self.default_split)
            kept = []
            for side in self._sides:
                kept += _on_side(items, side)[: self.options.limit]
            self._splits[self.default_split] = Split(self.default_split, kept, len(items))
        return self._splits[self.default_split]

    def sides(self) -> dict[str, Split]:
        """The real and the generated images, each as a split."""
        whole = self.split()
        sides = {}
        for side in self._sides:
            items = _on_side(whole.items, side)
            sides[side] = Split(side, items, whole.full_size if whole.partial else len(items))
        return sides

    def sources(self) -> dict[str, str]:
        """What each side is, in words."""
        descriptions = {}
        for side, (source, split) in self._sides.items():
            if isinstance(source, SegmentationData):
                first, *held_out = _splits_of(source, split, side)
                descriptions[side] = f"{source.name}, {first.name} split"
                if held_out:
                    descriptions[side] += " with its held-out part"
            else:
                descriptions[side] = str(source)
        return descriptions

    def warn_of_departures(self, split: Split) -> None:
        for side, (source, name) in self._sides.items():
            if isinstance(source, SegmentationData):
                source.warn_of_departures(_splits_of(source, name, side)[0])

    def load(self, item: Item, with_image: bool = True) -> Sample:
        assert item.image is not None
        pixels = read_image(item.image, self.options.white_level, self.options.rgb_bands or self.options.bands)
        content = item.image.read()
        file_format = next(
            (name for signature, name in _FILE_SIGNATURES.items() if content.startswith(signature)), "unknown"
        )
        image = torch.from_numpy(pixels).permute(2, 0, 1)
        return SetImage(item.id, image, None, (pixels.shape[0], pixels.shape[1]), item.tags, format=file_format)
