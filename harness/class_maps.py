"""Class maps: reading one, and merging, renaming or ignoring a dataset's classes by it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from .errors import UserError, count, did_you_mean, format_list, repeated
from .files import as_path, digest, read_text
from .labels import UNLABELLED, LabelSpace, find_name, require_class

ClassMap = Mapping[str, str | None]
"""From a class to the one that it becomes, or to None."""
GivenClassMap = Mapping[str, str | Sequence[str] | None] | str | os.PathLike[str]
"""A table, the same as text, a YAML or JSON file of it, or the name of a shipped one."""

_NULLS = (None, "null", "~")
_FORMS = "Write it as {old:new,other:null}, or as {new:[old,older]}."


class _TableLoader(yaml.BaseLoader):
    """Leaves names such as `no` and `010` as text, and refuses a repeated key, of which YAML would keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        if repeats := repeated(str(key.value) for key, _ in node.value):
            raise yaml.YAMLError(f"it names {format_list(repeats)} twice")
        return super().construct_mapping(node, deep)


def _yaml_text(key: str, given: str) -> str:
    shipped = {path.stem: path for path in Path(str(files("segharness.conf")), "class_map").glob("*.yaml")}
    if given in shipped:
        return read_text(shipped[given])
    # Unlike Path.is_file, this takes text that is too long for a file name.
    if os.path.isfile(path := as_path(given)):  # noqa: PTH113
        return read_text(path)
    if ":" not in given and not given.lstrip().startswith("{"):
        raise UserError(
            f"{key}={given} is not a dictionary, a file or a shipped map "
            f"({format_list(sorted(shipped))}).{did_you_mean(given, shipped)} {_FORMS}"
        )
    # Hydra's grammar takes no spaces or accents in a dictionary's keys, so a table arrives as text.
    # YAML needs a space after each colon that is not within quotes.
    return re.sub(r"""((?<=[{\[,:])\s*(?:"[^"]*"|'[^']*'))|:""", lambda match: match[1] or ": ", given)


def _parse_table(key: str, given: str | os.PathLike[str]) -> object:
    try:
        # JSON may be indented with tabs, which YAML refuses.
        return yaml.load(_yaml_text(key, os.fspath(given)).expandtabs(2), _TableLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{key}={given} is not a dictionary: {getattr(error, 'problem', error)}. {_FORMS}") from error


def load_class_map(key: str, given: GivenClassMap | None) -> dict[str, str | None]:
    """The value of the setting `key`, as one new name for each old one."""
    if given is None:
        return {}
    table = _parse_table(key, given) if isinstance(given, str | os.PathLike) else given
    if not isinstance(table, Mapping):
        raise UserError(f"{key}={given} is not a dictionary. {_FORMS}")
    pairs = []
    for name, entry in table.items():
        pairs += [(old, name) for old in entry] if isinstance(entry, list | tuple) else [(name, entry)]
    for old, new in pairs:
        if not isinstance(old, str | int | float) or not isinstance(new, str | int | float | None) or new == "":
            raise UserError(f"{key} pairs {old!r:.40} with {new!r:.40}, which are not two names. {_FORMS}")
    if repeats := repeated(str(old) for old, _ in pairs):
        raise UserError(f"{key} names {format_list(repeats)} twice. Map each class once.")
    return {str(old): None if new in _NULLS else str(new) for old, new in pairs}


@dataclass(frozen=True)
class ClassMapping:
    """A dataset's own classes, the classes that are scored, and the way from the first to the second."""

    source: LabelSpace
    labels: LabelSpace
    """Over the same mask values as `source`."""
    table: tuple[int, ...]
    """The new index of each old one. The last entry is for the ignored index."""

    @classmethod
    def of(
        cls,
        source: LabelSpace,
        class_map: GivenClassMap | None = None,
        exclude_from_mean: Sequence[str] | str | None = None,
    ) -> "ClassMapping":
        """Apply `dataset.class_map` and `dataset.exclude_from_mean`. None keeps what `source` excludes."""
        given = load_class_map("dataset.class_map", class_map)
        excluded = [exclude_from_mean] if isinstance(exclude_from_mean, str) else exclude_from_mean
        new_names = _new_names(source, given, excluded or ())
        labels = source if new_names == [*source.names, None] else _mapped_labels(source, new_names)
        if excluded is not None:
            labels = replace(labels, exclude_from_mean=_excluded_classes(labels, excluded))
        if not labels.in_mean:
            raise UserError("dataset.exclude_from_mean leaves no class in the means. Name fewer.")
        index_of = {name: index for index, name in enumerate(labels.names)}
        return cls(source, labels, tuple(labels.void if name is None else index_of[name] for name in new_names))

    @classmethod
    def between(cls, source: LabelSpace, labels: LabelSpace) -> "ClassMapping":
        """The mapping that led to `labels`, read from the mask values, which a map leaves as they are."""
        indices = labels.index_by_value
        of_ignored = indices[source.ignored[0]] if source.ignored else labels.void
        return cls(source, labels, (*(indices[value] for value in source.values), of_ignored))

    @property
    def changes_classes(self) -> bool:
        """Whether any class is merged, renamed, ignored or added."""
        return self.moves_pixels or self.labels.names != self.source.names

    @property
    def moves_pixels(self) -> bool:
        """Whether any index changes, which mere renaming does not do."""
        return len(self.labels) != len(self.source) or self.table != tuple(range(len(self.table)))

    def apply(self, indices: np.ndarray) -> np.ndarray:
        """Turn indices of `source` into those of `labels`."""
        if not self.moves_pixels:
            return indices
        return np.array(self.table, self.labels.index_type)[indices]

    def add_up(self, amounts: Sequence[float]) -> list[float]:
        """From an amount for each class of `source`, that of each class of `labels`."""
        totals: list[float] = [0] * (self.labels.void + 1)
        for index, amount in zip(self.table[:-1], amounts, strict=True):
            totals[index] += amount
        return totals[:-1]


def _new_names(source: LabelSpace, class_map: ClassMap, excluded: Sequence[str]) -> list[str | None]:
    """The name that each class gets, and last the name of the ignored pixels. None is ignored."""
    new_names: dict[str, str | None] = {name: name for name in source.names}
    ignored_names = [name for name in dict.fromkeys(source.ignored_names) if name not in source.names]
    new_names |= dict.fromkeys(ignored_names)
    # To be out of the mean, rather than ignored, the ignored pixels must first be a class.
    new_names |= {match: match for name in excluded if (match := find_name(str(name), ignored_names))}
    known = list(new_names)
    changes = {require_class("dataset.class_map", old, known): new for old, new in class_map.items()}
    if len(changes) < len(class_map):
        repeats = repeated(find_name(old, known) for old in class_map)
        raise UserError(f"dataset.class_map names {format_list(repeats)} twice. Map each class once.")
    # A new name that is spelled like a class that stays, or like an earlier new name, means that one.
    staying = {old: new for old, new in new_names.items() if old not in changes}
    for old, new in changes.items():
        if new is not None:
            new = staying.setdefault(find_name(new, list(staying)) or new, new)
        new_names[old] = new
    if len(of_ignored := {new_names[name] for name in ignored_names}) > 1:
        raise UserError(
            f"The ignored values ({format_list(ignored_names)}) are counted together, so they cannot be mapped "
            "separately. Leave them out of dataset.class_map and dataset.exclude_from_mean."
        )
    return [*(new_names[name] for name in source.names), next(iter(of_ignored), None)]


def _mapped_labels(source: LabelSpace, new_names: Sequence[str | None]) -> LabelSpace:
    """A merged class has the place of its first member, and the value and colour of its namesake or else of that."""
    old_names = [*source.names, *source.ignored_names[:1]]
    old_values: list[list[int]] = [[] for _ in new_names]
    for value, index in source.index_by_value.items():
        old_values[index].append(value)
    colour_of_value = {value: colour for colour, value in source.colour_table.items()}
    old_colours = [*source.colours, *(colour_of_value.get(value, (0, 0, 0)) for value in source.ignored[:1])]
    members: dict[str, list[int]] = {}
    for index, name in enumerate(new_names):
        if name is not None:
            members.setdefault(name, []).insert(0 if old_names[index] == name else len(new_names), index)
    if not members:
        raise UserError("dataset.class_map leaves no class to score. Map fewer classes to null.")
    values = [[value for index in indices for value in old_values[index]] for indices in members.values()]
    ignored = dict(zip(source.ignored, source.ignored_names, strict=True)) if new_names[-1] is None else {}
    for index, name in enumerate(source.names):
        if new_names[index] is None:
            ignored |= dict.fromkeys(old_values[index], name)

    def made_only_of(classes: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name, indices in members.items() if all(old_names[i] in classes for i in indices))

    return replace(
        source,
        names=tuple(members),
        values=tuple(row[0] for row in values),
        merged_values=tuple((value, row[0]) for row in values for value in row[1:]),
        colours=tuple(old_colours[indices[0]] for indices in members.values()),
        ignored=tuple(ignored),
        ignored_names=tuple(ignored.values()),
        exclude_from_mean=made_only_of(source.exclude_from_mean),
        second_mean_without=made_only_of(source.second_mean_without),
        class_map=_whole_map(source, new_names),
    )


def _whole_map(source: LabelSpace, new_names: Sequence[str | None]) -> tuple[tuple[str, str | None], ...]:
    """What became of each of the dataset's own classes, where `source` may have been mapped before."""
    step: dict[str | None, str | None] = dict(zip([*source.names, None], new_names, strict=True))
    ignored_name = next(iter(source.ignored_names), UNLABELLED)
    earlier = source.class_map or (*((name, name) for name in source.names), (ignored_name, None))
    whole = tuple((old, step[between]) for old, between in earlier)
    is_undone = whole[-1][1] is None and all(old == new for old, new in whole[:-1])
    return () if is_undone else whole


def _excluded_classes(labels: LabelSpace, excluded: Sequence[str]) -> tuple[str, ...]:
    """In the order of the classes. One that the map ignores is in no mean already."""
    key, earlier = "dataset.exclude_from_mean", dict(labels.class_map)
    chosen = set()
    for name in map(str, excluded):
        if find_name(name, labels.names) is None:
            if find_name(name, labels.ignored_names):
                continue
            if old := find_name(name, list(earlier)):
                raise UserError(
                    f"{key} names {name}, which dataset.class_map turns into {earlier[old]}. Use the new name."
                )
        chosen.add(require_class(key, name, labels.names))
    return tuple(name for name in labels.names if name in chosen)


def before_renaming(labels: LabelSpace) -> LabelSpace | None:
    """The classes under the dataset's own names, or None if their map does more than rename them."""
    if not labels.class_map:
        return labels
    old_names, new_names = zip(*labels.class_map, strict=True)
    if new_names != (*labels.names, None):
        return None
    old_name = dict(zip(new_names, old_names, strict=True))
    return replace(
        labels,
        names=old_names[:-1],
        exclude_from_mean=tuple(old_name[name] for name in labels.exclude_from_mean),
        second_mean_without=tuple(old_name[name] for name in labels.second_mean_without),
        class_map=(),
    )


def rule_digest(labels: LabelSpace) -> str:
    """Equal for labels that score alike, whichever maps led to them."""
    return digest(json.dumps([labels.names, sorted(labels.index_by_value.items()), labels.exclude_from_mean]))


def benchmark_keys(labels: LabelSpace, published_rules: Sequence[str]) -> dict[str, Any]:
    """What the protocol of a whole published split says of it. `published_rules` are `rule_digest`s.

    They are stored, so that `rescore` knows when it arrives at one of them, unless the run's own is the only one.
    """
    rule = rule_digest(labels)
    others = {} if list(published_rules) == [rule] else {"published_rules": list(published_rules)}
    return {"benchmark": rule in published_rules, **others}


def changed_classes(labels: LabelSpace) -> dict[str, str | None]:
    """The shortest `dataset.class_map` that gives these labels."""
    if not labels.class_map:
        return {}
    *classes, (ignored_name, of_ignored) = labels.class_map
    changes = {old: new for old, new in classes if old != new}
    return changes if of_ignored is None else {**changes, ignored_name: of_ignored}


def class_map_text(labels: LabelSpace) -> str:
    """`changed_classes` as on the command line."""
    pairs = (f"{_quoted(old)}:{_quoted(new) if new else 'null'}" for old, new in changed_classes(labels).items())
    return "{" + ",".join(pairs) + "}"


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"\w[\w /.-]*", name) else json.dumps(name, ensure_ascii=False)


def map_summary(labels: LabelSpace) -> str:
    """The class map in a few words."""
    members: dict[str | None, list[str]] = {}
    for old, new in changed_classes(labels).items():
        members.setdefault(new, []).append(old)
    phrases = []
    for new, olds in members.items():
        subject = " and ".join(olds) if len(olds) < 3 else count(len(olds), "class")
        phrases.append(
            f"{subject} ignored" if new is None else f"{subject} {'scored' if olds == [new] else f'as {new}'}"
        )
    return format_list(phrases, 6)
