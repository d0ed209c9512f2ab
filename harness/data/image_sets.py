"""A real and a generated set of images, for FID and KID."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ..errors import UserError, count, format_list
from ..log import warn
from .base import SegmentationData
from .formats.images import IMAGE_EXTENSIONS, read_image
from .listing import IMAGE_FOLDERS, MASK_FOLDERS, clean_id, existing_folder, subfolder, walk
from .sample import File, Item, Sample, Split
from .splits import split_name

Side = str | SegmentationData | None
_MAGIC = {b"\x89PNG": "PNG", b"\xff\xd8": "JPEG", b"RIFF": "WEBP", b"BM": "BMP", b"II": "TIFF", b"MM": "TIFF"}


@dataclass
class SetImage(Sample):
    format: str = ""
    """By the file's content, whatever its name."""


def _splits_of(source: SegmentationData, name: str | None, side: str) -> list[Split]:
    """By default, a dataset whose validation split is only held out of its training split counts whole."""
    chosen = source.split(name and split_name(name, f"dataset.{side}_split"))
    whole = name is None and source.holds_out and chosen.name != "test"
    return [source.split("train"), source.split("val")] if whole else [chosen]


def _images_in(folder: Path, key: str) -> list[Path]:
    """Without the masks of a folder of pairs, which are image files too."""
    paths, names = list(walk(folder, IMAGE_EXTENSIONS)), (*MASK_FOLDERS, "masks_png_convert", "gtfine")
    below = {parent for own in {path.parent for path in paths} for parent in (own, *own.parents)} - {folder}
    named = [own for own in below - set(folder.parents) if own.name.casefold() in names]
    if masks := {own for own in named if subfolder(own.parent, *IMAGE_FOLDERS, "leftImg8bit")}:
        warn(
            "unpaired_files",
            f"{key} leaves out {format_list(sorted(masks), 3)}, since masks are not images to compare.",
        )
    return [path for path in paths if masks.isdisjoint(path.parents)]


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

    def _side(self, side: str) -> list[Item]:
        source, split = self._sides[side]
        if isinstance(source, SegmentationData):
            items = [item for part in _splits_of(source, split, side) for item in part.items if item.image is not None]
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
        """Only the slices that both sides have can be scored."""
        sides = [self._side(side) for side in self._sides]
        shared = set.intersection(*({kind for item in items for kind in item.tags} for items in sides))
        return [
            replace(item, tags={kind: value for kind, value in item.tags.items() if kind in shared})
            for items in sides
            for item in items
        ]

    def split(self, name: str | None = None) -> Split:
        """There is one split, and `dataset.limit` cuts each side."""
        if self.options.split is not None:
            raise UserError("Image sets have no dataset.split. Use dataset.real_split or dataset.generated_split.")
        if self.options.limit == 1:
            raise UserError("dataset.limit=1 leaves 1 image. FID and KID need at least 2 on each side.")
        if not self._splits:
            items = self._listed(self.default_split)
            sides = [[item for item in items if item.id.startswith(f"{side}/")] for side in self._sides]
            kept = [item for own in sides for item in own[: self.options.limit]]
            self._splits[self.default_split] = Split(self.default_split, kept, len(items))
        return self._splits[self.default_split]

    def sides(self) -> dict[str, Split]:
        """The real and the generated images, each as a split."""
        whole, sides = self.split(), {}
        for side in self._sides:
            items = [item for item in whole.items if item.id.startswith(f"{side}/")]
            sides[side] = Split(side, items, whole.full_size if whole.partial else len(items))
        return sides

    def sources(self) -> dict[str, str]:
        """What each side is, in words."""
        words = {side: str(source) for side, (source, _) in self._sides.items()}
        for side, (source, split) in self._sides.items():
            if isinstance(source, SegmentationData):
                first, *rest = _splits_of(source, split, side)
                words[side] = f"{source.name}, {first.name} split" + " with its held-out part" * bool(rest)
        return words

    def warn_of_departures(self, split: Split) -> None:
        for side, (source, name) in self._sides.items():
            if isinstance(source, SegmentationData):
                source.warn_of_departures(_splits_of(source, name, side)[0])

    def load(self, item: Item, with_image: bool = True) -> Sample:
        assert item.image is not None
        pixels, content = read_image(item.image, self.options.white_level), item.image.read()
        kind = next((name for magic, name in _MAGIC.items() if content.startswith(magic)), "unknown")
        image = torch.from_numpy(pixels).permute(2, 0, 1)
        return SetImage(item.id, image, None, (pixels.shape[0], pixels.shape[1]), item.tags, format=kind)
