"""Which class and which image of the dataset the ids in saved instance predictions stand for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from ..class_maps import ClassMap
from ..data.formats.metadata import clean_text, file_stems
from ..data.instances import Id, InstanceData, as_id, image_id_of
from ..data.listing import clean_id
from ..data.sample import Item
from ..errors import UserError, count, did_you_mean, format_list, repeated
from ..labels import name_key
from .categories import class_index, read_class_map
from .encodings import Encoding

Classes = dict[Id | None, int | None]
"""The class index of each saved id. The detections of an id with None are dropped."""


def _own_classes(data: InstanceData, agnostic: bool) -> Classes:
    scored: Classes = {value: index for index, value in enumerate(data.labels.values)}
    return scored if agnostic else scored | dict.fromkeys(data.unscored_categories)


def _named_encodings(data: InstanceData, agnostic: bool) -> dict[str, Classes]:
    own, indices = _own_classes(data, agnostic), range(len(data.labels))
    named: dict[str, Classes] = {}
    numbered = {category: index for category, index in own.items() if isinstance(category, int)}
    if len(numbered) == len(own):
        for name, shift in [("plus_one", 1), ("minus_one", -1)]:
            named[name] = {category + shift: index for category, index in numbered.items()}
    named["indices"] = {index: index for index in indices}
    named["indices_plus_one"] = {index + 1: index for index in indices}
    return named


def _encoded_classes(data: InstanceData, encoding: Encoding, agnostic: bool) -> Classes:
    named, names = _named_encodings(data, agnostic), data.labels.names
    if isinstance(encoding, str) and encoding in named:
        return named[encoding]
    if not isinstance(encoding, list | tuple):
        raise UserError(
            f"model.encoding={encoding} does not apply to {data.name}.{did_you_mean(str(encoding), named)} Choose "
            f"from {format_list(named, 20)}, or list the saved id of each class."
        )
    if any(type(category) is not int for category in encoding) or len(encoding) != len(names) or repeated(encoding):
        raise UserError(
            f"model.encoding={encoding} must list {count(len(names), 'different whole number')}, one for each of "
            f"{format_list(names)}. To merge categories, use model.class_map."
        )
    return {category: index for index, category in enumerate(encoding)}


class SavedCategories:
    """The dataset's category ids, unless `model.encoding` or `model.class_map` gives others."""

    def __init__(
        self, data: InstanceData, encoding: Encoding | None, class_map: ClassMap | None, agnostic: bool
    ) -> None:
        self._data, self._encoding, self._agnostic = data, encoding, agnostic
        self._mapped = {as_id(key): index for key, index in read_class_map(class_map or {}, data.labels).items()}
        classes = _own_classes(data, agnostic) if encoding is None else _encoded_classes(data, encoding, agnostic)
        self._classes = classes | self._mapped

    def match_by_name(self, categories: Iterable[tuple[Id, str]]) -> None:
        """Follow the file's own table of categories, where the user has not spoken."""
        for category, name in categories:
            if category in self._mapped or self._encoding is not None:
                continue
            index = class_index(name, self._data.labels)
            if index is not None:
                self._classes[category] = index
            elif name in self._data.unscored_categories.values() and not self._agnostic:
                self._classes[category] = None

    def index(self, saved: object) -> int | None:
        """The class index, or None if the category is not scored. Raises `KeyError` for an unknown one."""
        if type(saved) is int and saved in self._classes:
            return self._classes[saved]
        category = as_id(saved)
        if isinstance(category, str) and category not in self._classes:
            category = name_key(category)
        return self._classes.get(category, 0) if self._agnostic else self._classes[category]

    def advice(self, used: Iterable[object]) -> str:
        """The remedy for an unknown id, with the encodings that would know all that are `used`."""
        names, needed = self._data.labels.names, set(map(as_id, used)) - set(self._mapped)
        known = [f"{category} {names[index]}" for category, index in self._classes.items() if index is not None]
        fitting: dict[str, Classes] = {}
        for name, classes in _named_encodings(self._data, self._agnostic).items():
            if needed.issubset(classes) and classes not in fitting.values():
                fitting[f"model.encoding={name}"] = classes
        fit = f" Its ids would fit {' or '.join(fitting)}." if fitting else ""
        return (
            f"The dataset's are: {format_list(known, 10)}.{fit} If the file numbers them otherwise, state each, as "
            "in model.class_map={0:name,1:other,2:null}."
        )


class AmbiguousName(Exception):
    """Its text continues "entry N "."""


class ResultImages:
    """Finds the image of a result. A `file_name` decides, since Ultralytics writes the file's stem as the id."""

    def __init__(self, data: InstanceData, items: Sequence[Item]) -> None:
        self._data, self._items = data, items
        self._scored = set(map(image_id_of, items))
        self._found: dict[tuple[str, Id | None], Id | None] = {}
        self.unknown_names: list[str] = []
        """Files that the dataset lacks, though it has an image with their stem as its id."""

    @cached_property
    def _ids_by_name(self) -> dict[str, dict[Id, str]]:
        """For each path and stem, the image id and sample id of the images that have it."""
        ids: dict[str, dict[Id, str]] = defaultdict(dict)
        for item in [*self._data.known_samples(), *self._items]:
            for name in file_stems(item):
                for key in (name, name.rpartition("/")[2]):
                    ids[key][image_id_of(item)] = item.id
        return dict(ids)

    def id_of(self, image_id: object, name: object) -> Id | None:
        """From a result's `image_id` and `file_name`."""
        if name is None and type(image_id) is int:
            return image_id
        stated = as_id(image_id)
        if isinstance(name, str):
            if (name, stated) not in self._found:
                self._found[name, stated] = self._by_file_name(name, stated)
            return self._found[name, stated]
        if isinstance(stated, str) and stated not in self._scored and stated not in self._data.known_images:
            return self._choose(stated, self._ids_by_name.get(stated, {})) if stated in self._ids_by_name else stated
        return stated

    def _by_file_name(self, name: str, stated: Id | None) -> Id | None:
        path = PurePosixPath(clean_id(clean_text(name)))
        parts = [*path.parts[:-1], path.stem]
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        candidates = next((self._ids_by_name[tail] for tail in tails if tail in self._ids_by_name), {})
        states_the_stem = stated == as_id(path.stem)
        if not candidates:
            if states_the_stem and stated in self._scored:
                self.unknown_names.append(name)
            return stated
        return stated if stated in candidates and not states_the_stem else self._choose(name, candidates)

    def _choose(self, name: str, candidates: Mapping[Id, str]) -> Id:
        scored = [image_id for image_id in candidates if image_id in self._scored]
        if len(scored) > 1:
            raise AmbiguousName(
                f"names {name}, which could be {format_list(candidates[image_id] for image_id in scored)}. "
                "Give its file_name with the folder."
            )
        return scored[0] if scored else next(iter(candidates))
