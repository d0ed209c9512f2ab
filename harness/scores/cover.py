"""Benthic cover, which is what reef ecologists read from a segmentation."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from ..class_maps import load_class_map
from ..labels import LabelSpace, name_key
from ..schema import MetricInfo, Record, RunProtocol, RunWarning
from .confusions import Confusions
from .semantic import mean_over_images
from .statistic import Pooled, Scoring, Statistic, ratio, ratio_of_sums


class CoverClasses(TypedDict):
    """Classes by their mask values."""

    kinds: dict[str, list[int]]
    not_benthic: list[int]
    doubtful: list[int]
    """Those that are easily taken for coral."""


class CoverProtocol(RunProtocol):
    cover: CoverClasses


_KINDS = ("live", "bleached", "dead")
_NOT_BENTHIC = ("human", "transect tools", "fish", "background", "dark")
_DOUBTFUL = ("background", "dark")


@cache
def _coralscapes_roles() -> dict[str, str | None]:
    """What each class of Coralscapes is to cover, by its `name_key`."""
    health = load_class_map("dataset.class_map", "coralscapes_health")
    return {name_key(name): "not benthic" if name in _NOT_BENTHIC else kind for name, kind in health.items()}


def coral_classes(labels: LabelSpace) -> CoverClasses | None:
    """For labels with the names of Coralscapes, in any order. None if a class map joins what cover tells apart."""
    roles = _coralscapes_roles()
    renamed = labels.class_map[:-1] or [(name, name) for name in labels.names]
    if {name_key(old) for old, _ in renamed} - {"unlabelled", "unlabeled"} != set(roles):
        return None
    role_of: dict[str, str | None] = {}
    for old, new in renamed:
        role = roles.get(name_key(old), "not benthic")
        if new is not None and role_of.setdefault(new, role) != role:
            return None

    def values_of(names: Sequence[str]) -> list[int]:
        indices = [labels.names.index(name) for name in names]
        return sorted(value for value, index in labels.index_by_value.items() if index in indices)

    def values_with(role: str) -> list[int]:
        return values_of([name for name in role_of if role_of[name] == role])

    return {
        "kinds": {kind: values_with(kind) for kind in _KINDS},
        "not_benthic": values_with("not benthic"),
        "doubtful": values_of([new for old, new in renamed if new is not None and name_key(old) in _DOUBTFUL]),
    }


def cover_classes(protocol: RunProtocol) -> CoverClasses | None:
    """Those that the dataset states, or else those that its classes' names give."""
    if "cover" in protocol:
        return cast(CoverProtocol, protocol)["cover"]
    return coral_classes(LabelSpace.from_description(protocol["labels"]))


def _mixed_classes(labels: LabelSpace, cover: CoverClasses) -> list[str]:
    """The classes of a class map that join what cover tells apart, or that hold unlabelled pixels."""
    roles = [*cover["kinds"].values(), cover["not_benthic"]]
    index_of = labels.index_by_value
    mixed = {
        labels.names[index_of[value]]
        for value, first in labels.merged_values
        if any((value in role) != (first in role) for role in roles)
    }
    if labels.class_map and (of_unlabelled := labels.class_map[-1][1]):
        mixed.add(of_unlabelled)
    return sorted(mixed)


def _doubtful(labels: LabelSpace, cover: CoverClasses) -> list[int]:
    """Those that are still a class of their own."""
    merged = {first for _, first in labels.merged_values}
    return [value for value in cover["doubtful"] if value in labels.values and value not in merged]


def metric_info(protocol: RunProtocol) -> dict[str, MetricInfo]:
    labels, cover = LabelSpace.from_description(protocol["labels"]), cover_classes(protocol)
    info: dict[str, MetricInfo] = {}
    if cover is None or _mixed_classes(labels, cover):
        return info
    # These are details, since the terminal shows them in a cover table of their own.
    for kind in cover["kinds"]:
        for key in (f"{kind}_cover_error", f"{kind}_cover_error_per_image"):
            info[key] = MetricInfo(direction="lower", prominence="detail")
    for value in _doubtful(labels, cover):
        name = labels.names[labels.values.index(value)]
        info |= dict.fromkeys([f"{name}_as_coral", f"coral_as_{name}"], MetricInfo(direction="lower"))
    return info


class _Cells(NamedTuple):
    """For each cell of `Confusions`, whether its truth, and whether its prediction, is among some classes."""

    truth: np.ndarray
    predicted: np.ndarray


def _covers(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """True and predicted cover, from (..., 4) pixel counts: the kind's and the benthic ones, true and predicted."""
    return ratio(counts[..., 0], counts[..., 1]), ratio(counts[..., 2], counts[..., 3])


def _cover_error(counts: np.ndarray) -> np.ndarray:
    truth, predicted = _covers(counts)
    return np.abs(truth - predicted)


def _pooled_cover_error(name: str, counts: np.ndarray) -> Pooled:
    return Pooled(counts, lambda totals: {name: _cover_error(totals)})


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    """Cover is a kind's share of the benthic pixels. Truth and prediction are both read on labelled pixels."""
    labels = LabelSpace.from_description(protocol["labels"])
    if (cover := cover_classes(protocol)) is None:
        return Scoring([])
    if mixed := _mixed_classes(labels, cover):
        text = (
            f"Coral cover is left out: the mapped class {mixed[0]!r} merges classes that coral cover must keep apart, "
            "such as the seabed and the water. A run without the map has it."
        )
        return Scoring([], warnings=[RunWarning("scores_left_out", text)])
    confusions = Confusions.of(records, len(labels))

    def cells_of(values: Sequence[int]) -> _Cells:
        indices = [index for index, value in enumerate(labels.values) if value in values]
        return _Cells(np.isin(confusions.truth, indices), np.isin(confusions.predicted, indices))

    def confusion_rate(name: str, actual: _Cells, taken_for: _Cells) -> Pooled:
        confused = confusions.by_image(actual.truth & taken_for.predicted)
        return ratio_of_sums(name, np.stack([confused, confusions.by_image(actual.truth)], axis=1))

    benthic = cells_of([value for value in labels.values if value not in cover["not_benthic"]])
    statistics: dict[str, Statistic] = {}
    cover_table: dict[str, Any] = {}
    for kind, values in cover["kinds"].items():
        of_kind = cells_of(values)
        columns = (of_kind.truth, benthic.truth, of_kind.predicted, benthic.predicted)
        counts = np.stack([confusions.by_image(cells) for cells in columns], axis=1)  # (images, 4)
        truth, predicted = _covers(counts.sum(axis=0))
        cover_table[kind] = {"truth": truth, "predicted": predicted, "difference": predicted - truth}
        pooled_key, per_image_key = f"{kind}_cover_error", f"{kind}_cover_error_per_image"
        statistics[pooled_key] = _pooled_cover_error(pooled_key, counts)
        statistics[per_image_key] = mean_over_images(per_image_key, _cover_error(counts))

    coral = cells_of([value for values in cover["kinds"].values() for value in values])
    for value in _doubtful(labels, cover):
        name = labels.names[labels.values.index(value)]
        doubtful = cells_of([value])
        for key, actual, taken_for in [(f"{name}_as_coral", doubtful, coral), (f"coral_as_{name}", coral, doubtful)]:
            statistics[key] = confusion_rate(key, actual, taken_for)
    return Scoring(list(statistics.values()), {"cover": cover_table})
