"""Split names, the splits of a user's own data, and the validation hold-out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..errors import UserError, count, did_you_mean, require_choice
from ..files import digest
from .sample import Item

SPLIT_NAMES = {"train": ("train",), "val": ("val", "validation", "valid"), "test": ("test",)}
SPLIT_SPELLINGS = {spelling: split for split, spellings in SPLIT_NAMES.items() for spelling in spellings}
Paths = Mapping[str, Any]


def split_name(name: str, key: str = "dataset.split") -> str:
    require_choice(key, str(name).lower(), SPLIT_SPELLINGS)
    return SPLIT_SPELLINGS[str(name).lower()]


class OwnSplits:
    """Where each split of a user's data lies: under `dataset.train.*` and so on, or as one set."""

    def __init__(self, one_set: Paths, **splits: Paths | None) -> None:
        def given(paths: Paths | None) -> dict[str, Any]:
            return {key: value for key, value in (paths or {}).items() if value is not None}

        self._one_set = given(one_set)
        self._keys = list(one_set)
        self._named = {split: given(paths) for split, paths in splits.items() if given(paths)}
        if self._one_set and "train" in self._named and "test" not in self._named:
            self._named["test"] = self._one_set

    @property
    def own(self) -> set[str]:
        """The splits that have files of their own. One set counts as the training split."""
        return set(self._named) | ({"train"} if self._one_set else set())

    def gives(self, key: str) -> bool:
        """Whether any split has this kind of path."""
        return any(key in self.paths(split)[0] for split in self.own)

    def unused_settings(self, further_keys: Sequence[str] = ()) -> Iterator[str]:
        """`further_keys` are those that a named split takes beyond the keys of one set."""
        known = [*self._keys, *further_keys]
        named = {split: paths for split, paths in self._named.items() if paths is not self._one_set}
        for split, paths in named.items():
            for key in (key for key in paths if key not in known):
                hint = did_you_mean(key, known)
                yield f"dataset.{split}.{key} has no effect, since a split takes only {' and '.join(known)}.{hint}"
        for key in self._one_set:
            if {"train", "test"} <= named.keys():
                yield f"dataset.{key} has no effect, since dataset.train and dataset.test give their own files."
            elif len(self._one_set) < len(self._keys):
                # Half a set was probably meant to complete a named split.
                for split in (split for split, paths in named.items() if key not in paths):
                    yield f"dataset.{key} has no effect on the {split} split. Set dataset.{split}.{key}."

    def paths(self, split: str) -> tuple[Paths, str]:
        """A split's paths, and the config key that they stand under."""
        if split in self._named:
            paths = self._named[split]
            return paths, "dataset" if paths is self._one_set else f"dataset.{split}"
        if self._one_set:
            return self._one_set, "dataset"
        prefix = f"dataset.{split}" if self._named else "dataset"
        others = f", or choose dataset.split={next(iter(self._named))}" if self._named else ""
        wanted = " and ".join(f"{prefix}.{key}" for key in self._keys)
        raise UserError(f"No files are given for the {split} split. Set {wanted}{others}.")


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
    held: set[str] = set()
    wanted = fraction * len(items)
    for name in sorted(members, key=lambda name: digest(str(seed), name))[:-1]:
        if not held or len(held) + len(members[name]) / 2 <= wanted:
            held.update(members[name])
    return {
        "train": [item for item in items if item.id not in held],
        "val": [item for item in items if item.id in held],
    }
