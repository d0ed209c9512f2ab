"""Cutting a run's images into thirds by each measured condition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..schema import Record, RunProtocol, metric_part

PART = "conditions"
"""The key of the measures in a record."""
SETTING = "condition_slices"
"""In `protocol.metrics`, this says that the records hold them."""
PHRASES = {
    "brightness": {"low": "darkest images", "middle": "images of medium brightness", "high": "brightest images"},
    "contrast": {
        "low": "images of lowest contrast",
        "middle": "images of medium contrast",
        "high": "images of highest contrast",
    },
    "sharpness": {"low": "least sharp images", "middle": "images of medium sharpness", "high": "sharpest images"},
    "colour_cast": {
        "low": "images with the least colour cast",
        "middle": "images with a medium colour cast",
        "high": "images with the most colour cast",
    },
}
"""The measures, and what a sentence calls each third."""
FEWEST_TO_CUT = 3
_LEVELS = {0: (), 1: ("low", "high"), 2: ("low", "middle", "high")}
"""By the number of thresholds."""


@dataclass(frozen=True)
class Thirds:
    measure: str
    kind: str
    """The slices' kind: the measure's name, unless a column of the dataset has taken that."""
    thresholds: list[float]
    position: np.ndarray
    """How many thresholds each image lies above. NaN for one that could not be measured."""

    @property
    def members(self) -> dict[str, np.ndarray]:
        """A boolean row over the records for each third."""
        return {level: self.position == index for index, level in enumerate(_LEVELS[len(self.thresholds)])}

    def label(self, level: str) -> str:
        """A third's name with its range, in as many digits as tell the thresholds apart."""
        for digits in range(3, 18):
            texts = [f"{threshold:.{digits}g}" for threshold in self.thresholds]
            if len(set(texts)) == len(texts):
                break
        ranges = {"low": f"under {texts[0]}", "middle": " to ".join(texts), "high": f"over {texts[-1]}"}
        return f"{level} ({ranges[level]})"


def thresholds_of(values: np.ndarray) -> list[float]:
    """The midpoints of the gaps nearest to one third and two thirds of the values. Equal values stay together."""
    distinct, repeats = np.unique(values, return_counts=True)
    if len(values) < FEWEST_TO_CUT or len(distinct) < 2:
        return []
    below_gap = np.cumsum(repeats)[:-1]
    gaps = sorted({int(np.abs(3 * below_gap - third * len(values)).argmin()) for third in (1, 2)})
    return [float(distinct[gap] + distinct[gap + 1]) / 2 for gap in gaps]


def has_conditions(protocol: RunProtocol) -> bool:
    return SETTING in protocol.get("metrics", {})


def settings_in(protocol: RunProtocol) -> dict[str, str]:
    """The conditions' part of `protocol.metrics`, which holds under any rules of scoring."""
    return {SETTING: protocol["metrics"][SETTING]} if has_conditions(protocol) else {}


def thirds_of(records: Sequence[Record], protocol: RunProtocol) -> list[Thirds]:
    """One for each measure, or none if the run did not measure conditions."""
    if not has_conditions(protocol):
        return []
    taken = {kind for record in records for kind in record["tags"]}
    all_thirds = []
    for measure in PHRASES:
        values = np.array([metric_part(record, PART)[measure] for record in records], np.float64)
        measured = ~np.isnan(values)
        thresholds = thresholds_of(values[measured])
        kind = measure
        while kind in taken:
            kind = f"measured_{kind}"
        position = np.where(measured, np.searchsorted(thresholds, values), np.nan)
        all_thirds.append(Thirds(measure, kind, thresholds, position))
    return all_thirds
