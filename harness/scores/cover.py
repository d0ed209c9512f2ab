"""Benthic cover, which is what reef ecologists read from a segmentation."""

from collections.abc import Sequence
from typing import Any, TypedDict, cast

import numpy as np

from ..labels import LabelSpace
from ..schema import MetricInfo, Record, RunProtocol
from .confusions import Confusions
from .semantic import mean_over_images
from .statistic import Pooled, Scores, Scoring, Statistic, ratio


class CoverClasses(TypedDict):
    """Classes by their mask values."""

    kinds: dict[str, list[int]]
    not_benthic: list[int]
    doubtful: list[int]
    """Those that are easily taken for coral."""


class CoverProtocol(RunProtocol):
    cover: CoverClasses


def metric_info(protocol: RunProtocol) -> dict[str, MetricInfo]:
    labels, cover = protocol["labels"], cast(CoverProtocol, protocol)["cover"]
    info = {}
    # The terminal has a table of these.
    for kind in cover["kinds"]:
        for key in (f"{kind}_cover_error", f"{kind}_cover_error_per_image"):
            info[key] = MetricInfo(direction="lower", prominence="detail")
    for value in cover["doubtful"]:
        name = labels["names"][labels["values"].index(value)]
        info |= dict.fromkeys([f"{name}_as_coral", f"coral_as_{name}"], MetricInfo(direction="lower"))
    return info


def _shares(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return ratio(counts[..., 0], counts[..., 1]), ratio(counts[..., 2], counts[..., 3])


def _cover_error(name: str, counts: np.ndarray) -> Pooled:
    def read(totals: np.ndarray) -> Scores:
        return {name: np.abs(np.subtract(*_shares(totals)))}

    return Pooled(counts, read)


def _share(name: str, part: np.ndarray, whole: np.ndarray) -> Pooled:
    return Pooled(np.stack([part, whole], axis=1), lambda totals: {name: ratio(totals[..., 0], totals[..., 1])})


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    """Cover is a kind's share of the benthic pixels. Truth and prediction are both read on labelled pixels."""
    labels, cover = LabelSpace.from_description(protocol["labels"]), cast(CoverProtocol, protocol)["cover"]
    cells = Confusions.of(records, len(labels))

    def among(values: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        indices = [labels.values.index(value) for value in values]
        return np.isin(cells.truth, indices), np.isin(cells.predicted, indices)

    benthic = among([value for value in labels.values if value not in cover["not_benthic"]])
    statistics: dict[str, Statistic] = {}
    shown: dict[str, Any] = {}
    for kind, values in cover["kinds"].items():
        own = among(values)
        counts = np.stack([cells.by_image(c) for c in (own[0], benthic[0], own[1], benthic[1])], axis=1)
        truth, predicted = _shares(counts.sum(axis=0))
        shown[kind] = {"truth": truth, "predicted": predicted, "difference": predicted - truth}
        pooled, per_image = f"{kind}_cover_error", f"{kind}_cover_error_per_image"
        statistics[pooled] = _cover_error(pooled, counts)
        statistics[per_image] = mean_over_images(per_image, np.abs(np.subtract(*_shares(counts))))

    coral = among([value for values in cover["kinds"].values() for value in values])
    for value in cover["doubtful"]:
        name, own = labels.names[labels.values.index(value)], among([value])
        for key, source, target in [(f"{name}_as_coral", own, coral), (f"coral_as_{name}", coral, own)]:
            statistics[key] = _share(key, cells.by_image(source[0] & target[1]), cells.by_image(source[0]))
    return Scoring(list(statistics.values()), {"cover": shown})
