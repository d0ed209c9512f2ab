"""Benchmarks that are downloaded by hand and lie in folders. Each states its layout, and this module reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from ..errors import UserError, count, format_list
from ..files import read_bytes
from .base import SegmentationData
from .faults import NoSuchSplit, report_fault
from .formats.images import IMAGE_EXTENSIONS
from .formats.masks import MASK_EXTENSIONS
from .listing import clean_id, existing_folder, files_by_id, files_in, find_root, pair_files, subfolder
from .sample import Item
from .splits import SPLIT_NAMES


class Layout(Protocol):
    """One way in which copies of a benchmark are arranged."""

    def example(self, split: str) -> str:
        """A path that such a copy has, for messages."""

    def fits(self, root: Path) -> bool: ...

    def list_items(self, root: Path, split: str) -> list[Item]:
        """Empty if this copy lacks the split."""


def nested_folder(root: Path, path: str) -> Path | None:
    """The folder at a relative path, in any letter case."""
    folder: Path | None = root
    for name in Path(path).parts:
        folder = subfolder(folder, name) if folder else None
    return folder


@dataclass(frozen=True)
class Folders:
    """Images and masks that pair by name. In a path, `{split}` stands for the split's name."""

    images: str
    masks: str
    image_suffix: str = ""
    mask_suffix: str = ""
    split_list: str | None = None
    """A text file with the ids of a split, where all splits share their folders."""
    split_names: Mapping[str, str] = field(default_factory=dict)
    """The benchmark's names for `train`, `val` and `test`, where they differ."""

    def _path(self, pattern: str, split: str) -> str:
        return pattern.replace("{split}", self.split_names.get(split, split))

    def example(self, split: str) -> str:
        return self._path(self.split_list or self.masks, split)

    def fits(self, root: Path) -> bool:
        patterns = [self.images, self.masks]
        return any(nested_folder(root, self._path(pattern, split)) for pattern in patterns for split in SPLIT_NAMES)

    def list_items(self, root: Path, split: str) -> list[Item]:
        def files(pattern: str, extensions: Sequence[str], suffix: str) -> dict[str, Path]:
            folder = nested_folder(root, self._path(pattern, split))
            return files_by_id(folder, extensions, suffix) if folder else {}

        items = pair_files(
            files(self.images, IMAGE_EXTENSIONS, self.image_suffix),
            files(self.masks, MASK_EXTENSIONS, self.mask_suffix),
        )
        if self.split_list is None:
            # The id leaves out subfolders, such as a city's, so that it is the same in a flattened copy.
            return [replace(item, id=item.id.rpartition("/")[2]) for item in items]
        split_list = root / self._path(self.split_list, split)
        return _listed_items(items, split_list) if split_list.is_file() else []


def _listed_items(items: Sequence[Item], split_list: Path) -> list[Item]:
    by_id = {item.id: item for item in items}
    ids = [clean_id(word) for word in read_bytes(split_list).decode("utf-8-sig", "replace").split()]
    if missing := [sample_id for sample_id in ids if sample_id not in by_id]:
        report_fault(
            f"{split_list} names {count(len(missing), 'sample')} with neither an image nor a mask: "
            f"{format_list(missing, 3)}. Unpack the whole archive, or remove those lines.",
            "missing_file",
        )
    return [by_id[sample_id] for sample_id in ids if sample_id in by_id]


class LocalBenchmark(SegmentationData):
    """Set `name`, `labels`, `published_sizes`, `layouts` and `how_to_get`. Write `tags_of` for slices."""

    layouts: Sequence[Layout]
    """The first that fits the copy is used."""
    how_to_get: str
    """One sentence, for the user who has no copy."""
    default_split = "val"
    lists_locally = True
    root: Path

    def __init__(self, root: str | None = None) -> None:
        super().__init__()
        if root is None:
            raise UserError(f"dataset={self.name} reads a local copy: give dataset.root=DIR. {self.how_to_get}")
        self.root = self._find_copy(existing_folder(root, "dataset.root"))
        self.layout = next(layout for layout in self.layouts if layout.fits(self.root))

    def _find_copy(self, folder: Path) -> Path:
        if root := find_root(folder, lambda path: any(layout.fits(path) for layout in self.layouts)):
            return root
        if archives := [path.name for path in files_in(folder, (".zip", ".tar", ".tar.gz", ".tgz"))]:
            remedy = f"Unpack {format_list(archives)} first."
        else:
            remedy = f"Point dataset.root at the folder that holds it. {self.how_to_get}"
        examples = " or ".join(dict.fromkeys(layout.example(self.default_split) for layout in self.layouts))
        raise UserError(f"{folder} is not a copy of {self.name}: it has no {examples}. {remedy}")

    def tags_of(self, item: Item) -> dict[str, str]:
        """The slices that a sample belongs to."""
        return {}

    def list_items(self, split: str) -> list[Item]:
        items = self.layout.list_items(self.root, split)
        if not items:
            raise NoSuchSplit(
                f"{self.root} has nothing of the {split} split of {self.name}, such as "
                f"{self.layout.example(split)}. Unpack that split there, or choose another dataset.split."
            )
        return [replace(item, tags=self.tags_of(item)) for item in items]
