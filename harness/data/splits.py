"""Split names, the splits of a user's own data, and the validation hold-out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import UserError, count, did_you_mean, require_choice
from ..files import digest
from .listing import subfolder
from .sample import Item

SPLIT_NAMES = {"train": ("train",), "val": ("val", "validation", "valid"), "test": ("test",)}
SPLIT_SPELLINGS = {spelling: split for split, spellings in SPLIT_NAMES.items() for spelling in spellings}
Paths = Mapping[str, Any]
"""One split's path settings, such as `images` and `masks`."""


def split_name(name: str, key: str = "dataset.split") -> str:
    require_choice(key, str(name).lower(), SPLIT_SPELLINGS)
    return SPLIT_SPELLINGS[str(name).lower()]


def split_folder_in(parent: Path | None, split: str) -> Path | None:
    """The child of `parent` that is named for the split, in any spelling. None if either is absent."""
    return None if parent is None else subfolder(parent, *SPLIT_NAMES[split])


def _without_nulls(paths: Paths | None) -> dict[str, Any]:
    return {key: value for key, value in (paths or {}).items() if value is not None}


class UserSplits:
    """The paths of each split of a user's data.

    They are given by split, as in `dataset.train.images`, or at the top level, as in `dataset.images`.
    """

    def __init__(self, top_level: Paths, **splits: Paths | None) -> None:
        self._top_level = _without_nulls(top_level)
        self._keys = list(top_level)
        self._named = {split: _without_nulls(paths) for split, paths in splits.items() if _without_nulls(paths)}
        if self._top_level and "train" in self._named and "test" not in self._named:
            self._named["test"] = self._top_level

    @property
    def names(self) -> set[str]:
        """The splits that have files of their own. The top-level paths count as the training split."""
        names = set(self._named)
        if self._top_level:
            names.add("train")
        return names

    def gives(self, key: str) -> bool:
        """Whether any split has this kind of path."""
        return any(key in self.paths(split)[0] for split in self.names)

    def unused_settings(self, further_keys: Sequence[str] = ()) -> Iterator[str]:
        """A warning for each path that has no effect. A named split takes `further_keys` beyond the top-level ones."""
        known = [*self._keys, *further_keys]
        named = {split: paths for split, paths in self._named.items() if paths is not self._top_level}
        for split, paths in named.items():
            unknown = [key for key in paths if key not in known]
            for key in unknown:
                hint = did_you_mean(key, known)
                yield f"dataset.{split}.{key} has no effect, since a split takes only {' and '.join(known)}.{hint}"
        for key in self._top_level:
            if {"train", "test"} <= named.keys():
                yield f"dataset.{key} has no effect, since dataset.train and dataset.test give their own files."
            elif len(self._top_level) < len(self._keys):
                # Incomplete top-level paths were probably meant to complete a named split.
                for split, paths in named.items():
                    if key not in paths:
                        yield f"dataset.{key} has no effect on the {split} split. Set dataset.{split}.{key}."

    def paths(self, split: str) -> tuple[Paths, str]:
        """A split's paths, and the config key that they stand under."""
        if split in self._named:
            paths = self._named[split]
            return paths, "dataset" if paths is self._top_level else f"dataset.{split}"
        if self._top_level:
            return self._top_level, "dataset"
        prefix = f"dataset.{split}" if self._named else "dataset"
        alternative = f", or choose dataset.split={next(iter(self._named))}" if self._named else ""
        wanted = " and ".join(f"{prefix}.{key}" for key in self._keys)
        raise UserError(f"No files are given for the {split} split. Set {wanted}{alternative}.")


def hold_out(items: Sequence[Item], fraction: float, seed: int, group: str | None) -> dict[str, list[Item]]:
    """Split into `train` and `val`, keeping groups whole. The choice rests on the seed and the names alone."""
    members = defaultdict(list)
    for item in items:
        members[item.tags.get(group, item.id) if group else item.id].append(item.id)
    if len(members) < 2:
        raise UserError(
            f"Cannot hold out validation data from {count(len(members), group or 'image')}. "
            "Add data, or give a validation split under dataset.val."
        )
    held_out: set[str] = set()
    target_size = fraction * len(items)
    shuffled = sorted(members, key=lambda name: digest(str(seed), name))
    # The last group always stays, so that the training split is never empty.
    for name in shuffled[:-1]:
        if not held_out or len(held_out) + len(members[name]) / 2 <= target_size:
            held_out.update(members[name])
    return {
        "train": [item for item in items if item.id not in held_out],
        "val": [item for item in items if item.id in held_out],
    }
