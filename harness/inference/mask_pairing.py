"""Which saved mask belongs to which sample, with every file on both sides accounted for."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from ..data.base import SegmentationData
from ..data.formats.arrays import ARCHIVE_EXTENSION, ARRAY_EXTENSION
from ..data.formats.masks import MASK_EXTENSIONS
from ..data.formats.metadata import file_stems
from ..data.listing import files_by_id
from ..data.sample import File, Item
from ..data.splits import SPLIT_SPELLINGS
from ..errors import UserError, count, format_list
from ..log import warn


def _stem(key: str) -> str:
    return key.rpartition("/")[2]


def _folders(key: str) -> list[str]:
    return key.split("/")[:-1]


def _paths(item: Item) -> list[Path]:
    """The sample's label file and image file, in this order, as far as it has them."""
    return [source.path for source in (item.truth, item.image) if isinstance(source, File)]


def _folders_on_disk(item: Item) -> set[str]:
    return {name for path in _paths(item) for name in path.parent.parts}


def _is_subsequence(short: Sequence[str], long: Sequence[str]) -> bool:
    rest = iter(long)  # Each `in` consumes it up to the match.
    return all(name in rest for name in short)


ARRAY_EXTENSIONS = (ARRAY_EXTENSION, ARCHIVE_EXTENSION)


def mask_files(folder: Path, prefer_arrays: bool = False) -> dict[str, Path]:
    """A folder's masks and arrays by key. A sample may have both, as nnU-Net writes them."""
    if not prefer_arrays:
        return files_by_id(folder, [ARCHIVE_EXTENSION]) | files_by_id(folder, MASK_EXTENSIONS)
    pictures = [extension for extension in MASK_EXTENSIONS if extension not in ARRAY_EXTENSIONS]
    return files_by_id(folder, pictures) | files_by_id(folder, ARRAY_EXTENSIONS)


class MaskPairing:
    """Pairs a folder's masks with samples. A file's key is its path within the folder, without the extension."""

    def __init__(self, folder: Path, data: SegmentationData, files: Mapping[str, Path]) -> None:
        self._folder, self._data, self._files = folder, data, files
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_sample: dict[str, list[str]] = defaultdict(list)
        for key in self._files:
            self._by_stem[_stem(key)].append(key)
            self._by_sample[data.sample_of_prediction(_stem(key))].append(key)

    def pair(self, items: Sequence[Item], allow_missing: bool = False) -> dict[str, Path]:
        """The file of each sample's id. Refuses a missing or ambiguous one, and warns of what is doubtful."""
        candidates = {item.id: self._candidates(item) for item in items}
        unpaired = self._describe_unpaired({key for keys in candidates.values() for key in keys})
        missing = [sample_id for sample_id, keys in candidates.items() if not keys]
        if missing and (not allow_missing or (unpaired and len(missing) == len(items))):
            kind, suffix = ("file", ".txt") if allow_missing else ("mask", ".png")
            unpaired_note = f" It also has {unpaired}." if unpaired else ""
            raise UserError(
                f"{self._folder} has no prediction for {len(missing):,} of {count(len(items), 'sample')}: "
                f"{format_list(missing)}.{unpaired_note} Name each {kind} like its image, as in {missing[0]}{suffix}."
            )
        item_by_key: dict[str, Item] = {}
        for item in items:
            keys = candidates[item.id]
            if not keys:
                continue
            if len(keys) > 1:
                files = format_list(self._files[key] for key in keys)
                raise UserError(f"Several files could be the prediction for {item.id}: {files}. Keep one.")
            key = keys[0]
            first_item = item_by_key.setdefault(key, item)
            if first_item is not item:
                raise UserError(
                    f"{self._files[key]} could belong to {first_item.id} or {item.id}. Use the dataset's subfolders."
                )
        self._check_folders(item_by_key)
        self._warn_if_labels_are_predictions(item_by_key)
        if unpaired:
            warn(
                "unpaired_files",
                f"{self._folder} has {unpaired}. Such files are not scored: check that no labels are missing.",
            )
        return {item.id: self._files[key] for key, item in item_by_key.items()}

    def _candidates(self, item: Item) -> list[str]:
        """The keys of the files named like the sample, or else like an alias, or else as the dataset allows."""
        folder = item.id.removesuffix(_stem(item.id))
        if keys := self._keys_named(folder, file_stems(item)):
            return keys
        return self._keys_named(folder, self._data.sample_aliases(item)) or self._by_sample.get(item.id, [])

    def _keys_named(self, folder: str, names: Sequence[str]) -> list[str]:
        """Files at the sample's own path if there are any, else files of its name in any subfolder."""
        stems = list(dict.fromkeys(map(_stem, names)))
        exact = [folder + stem for stem in stems if folder + stem in self._files]
        if exact:
            return exact
        return [key for stem in stems for key in self._by_stem.get(stem, [])]

    @cached_property
    def _known_items(self) -> list[Item]:
        """All samples that the dataset knows. Lazy, since it lists further splits."""
        return self._data.known_samples()

    def _describe_unpaired(self, used: set[str]) -> str:
        """A phrase that lists the files without a sample, or "" if there are none.

        A file for a sample of another split, or for one past `dataset.limit`, is not listed.
        """
        scored_folders = {name.lower() for key in used for name in _folders(key)}
        other_splits = SPLIT_SPELLINGS.keys() - scored_folders
        keys = [key for key in self._files if key not in used and other_splits.isdisjoint(_folders(key.lower()))]
        if not keys:
            return ""
        claimed = {key for item in self._known_items for key in self._candidates(item)}
        elsewhere = self._data.names_of_other_splits([_stem(key) for key in keys])
        paths = [self._files[key] for key in keys if key not in claimed and _stem(key) not in elsewhere]
        if not paths:
            return ""
        names = format_list((path.relative_to(self._folder) for path in paths), 3)
        return f"{count(len(paths), 'file')} without a sample: {names}"

    def _check_folders(self, item_by_key: dict[str, Item]) -> None:
        """Check files that were paired by name alone: each may be for a sample of that name in another folder."""
        moved = {key: item for key, item in item_by_key.items() if _folders(key) not in ([], _folders(item.id))}
        if not moved:
            return
        dataset_folders = {name for item in self._known_items for name in _folders(item.id)}
        namesakes: dict[str, list[Item]] = defaultdict(list)
        for item in self._known_items:
            namesakes[_stem(item.id)].append(item)
        doubtful: dict[tuple[Path, str], int] = defaultdict(int)
        for key, item in moved.items():
            namesake_folders = {name for namesake in namesakes[_stem(item.id)] for name in _folders_on_disk(namesake)}
            namesake_folders -= _folders_on_disk(item)
            foreign_folders = (dataset_folders | namesake_folders) - set(_folders(item.id))
            if clashing := [name for name in _folders(key) if name in foreign_folders]:
                raise UserError(
                    f"{self._files[key]} is the only prediction named like the sample {item.id}, but {clashing[0]} is "
                    f"another of the dataset's folders. Put this sample's own at {self._folder / item.id}.png."
                )
            if sample_folder := self._conflicting_folder(key, item):
                doubtful[self._files[key].parent, sample_folder] += 1
        if doubtful:
            pairs = (
                f"{number:,} in {prediction_folder} with samples in {sample_folder}"
                for (prediction_folder, sample_folder), number in doubtful.items()
            )
            warn(
                "paired_across_folders",
                f"Predictions were paired by file name alone, across folders: {format_list(pairs, 3)}. "
                "Check that they are of the same images.",
            )

    def _conflicting_folder(self, key: str, item: Item) -> str | None:
        """The sample's folder, if the prediction's seems to name another."""
        prediction_folders, sample_folders = _folders(key), _folders(item.id)
        if sample_folders:
            shorter, longer = sorted([prediction_folders, sample_folders], key=len)
            return None if _is_subsequence(shorter, longer) else "/".join(sample_folders)
        # The id names no folder, but the labels may lie in siteA/ or siteA/masks/, with a siteB/ beside it.
        paths = _paths(item)
        if not paths:
            return None
        path = paths[0]
        foreign_folders = set(prediction_folders) - _folders_on_disk(item)
        for site in path.parents[:2]:
            for name in foreign_folders:
                namesake = site.parent / name / path.relative_to(site)
                if os.path.isfile(namesake) and not _same_file(namesake, self._files[key]):  # noqa: PTH113
                    return str(path.parent)
        return None

    def _warn_if_labels_are_predictions(self, item_by_key: dict[str, Item]) -> None:
        labels = {key: getattr(item.truth, "path", None) for key, item in item_by_key.items()}
        if same := [self._files[key] for key, path in labels.items() if path and _same_file(self._files[key], path)]:
            warn(
                "labels_as_predictions",
                f"For {len(same):,} of {count(len(item_by_key), 'sample')} the prediction is the label file itself, "
                f"so the score is meaningless: {format_list(same, 3)}. Point model.path at the model's masks.",
            )


def _same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # Reading the file will name the fault.
        return False
