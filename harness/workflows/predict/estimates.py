"""From the images' counts, and any labels, to the estimates."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from ...errors import count, format_list
from ...files import digest, to_json_types
from ...labels import LabelSpace
from ...log import warn
from ...scores.cover import coral_classes
from ...scores.prediction_powered import LEAST_LABELLED, Amounts, correct
from .schema import Estimate, ImageRecord, Labelled, PredictResults, Totals, Unreadable

T = TypeVar("T")

LABEL_WARNINGS = ("unpaired_labels", "labels_counted", "labels_not_random", "labels_untouched", "too_few_labels")
"""The codes that hold only for one set of labels."""
_UNLIKELY = 0.001


class Quantities:
    """What is estimated: each class's share or objects per image, and then each kind of coral's cover."""

    def __init__(self, labels: LabelSpace, counts_objects: bool) -> None:
        self.classes, self.counts_objects = list(labels.names), counts_objects
        cover = None if counts_objects else coral_classes(labels)
        kinds = cover["kinds"] if cover else {}
        self.kinds = list(kinds)
        self._of_kinds = np.array([np.isin(labels.values, values) for values in kinds.values()], float)
        self._is_benthic = ~np.isin(labels.values, cover["not_benthic"] if cover else [])

    @classmethod
    def of(cls, results: PredictResults) -> "Quantities":
        labels = LabelSpace.from_description(results["protocol"]["labels"])
        return cls(labels, results["predict"]["unit"] == "objects")

    def amounts(self, by_image: Iterable[Sequence[int]]) -> Amounts:
        """From each image's pixels, or objects, of each class."""
        parts = np.array(list(by_image), float).reshape(-1, len(self.classes))
        wholes = np.ones_like(parts) * (1 if self.counts_objects else parts.sum(1, keepdims=True))
        if not self.kinds:
            return Amounts(parts, wholes)
        coral, benthic = parts @ self._of_kinds.T, parts[:, self._is_benthic].sum(1, keepdims=True)
        return Amounts(np.hstack([parts, coral]), np.hstack([wholes, np.ones_like(coral) * benthic]))

    def predicted(self, records: Iterable[ImageRecord]) -> Amounts:
        return self.amounts(record["counts"]["amounts"] for record in records)

    def square_metres(self, records: Sequence[ImageRecord]) -> np.ndarray | None:
        """(images, quantities). None unless every image is georeferenced, since a total would lack the others."""
        if not records or not all("square_metres" in record["counts"] for record in records):
            return None
        areas = np.array([record["counts"]["square_metres"] for record in records])
        return np.hstack([areas, areas @ self._of_kinds.T]) if self.kinds else areas

    def named(self, values: Sequence[T]) -> tuple[dict[str, T], dict[str, T]]:
        """One value for each quantity, by class and by kind of coral."""
        of_classes, of_kinds = values[: len(self.classes)], values[len(self.classes) :]
        return dict(zip(self.classes, of_classes, strict=True)), dict(zip(self.kinds, of_kinds, strict=True))


def with_data(records: Sequence[ImageRecord]) -> list[ImageRecord]:
    """The images that estimates are of. A window beyond a scene's edge has nothing to label."""
    return [record for record in records if record["no_data"] < record["size"][0] * record["size"][1]]


def random_order(records: Sequence[ImageRecord], seed: int) -> list[str]:
    """The ids, shuffled by the seed and their names alone. Any first few are a simple random sample."""
    return sorted((record["id"] for record in with_data(records)), key=lambda name: digest("label", str(seed), name))


def describe_labels(
    path: Path, amounts: Mapping[str, list[int]], records: Sequence[ImageRecord], seed: int
) -> Labelled:
    order = random_order(records, seed)
    usable = {name: amounts[name] for name in order if name in amounts}
    as_listed = list(usable) == order[: len(usable)]
    if not as_listed:
        warn(
            "labels_not_random",
            f"The {count(len(usable), 'labelled image')} are not the first of to_label.csv for seed={seed}, of which "
            f"{format_list((name for name in order[: len(usable)] if name not in usable), 3)} lack labels. The "
            "corrected figures hold only if they were drawn at random from all the images. An image with nothing to "
            "mark needs its empty labels too.",
        )
    return {"path": str(path), "amounts": usable, "as_listed": as_listed, "population": len(order)}


def warn_of_untouched_labels(labelled: Labelled, records: Sequence[ImageRecord], counts_objects: bool) -> None:
    """A labelling tool exports every image, and leaves those that nobody reached blank, or as the model had them."""
    predicted, amounts = {record["id"]: record["counts"]["amounts"] for record in records}, labelled["amounts"]
    # A blank mask is all of the first class.
    is_marked = [any(of_image if counts_objects else of_image[1:]) for of_image in amounts.values()]
    is_changed = [of_image != predicted[name] for name, of_image in amounts.items()]
    for state, is_touched in [("are blank", is_marked), ("equal the model's prediction", is_changed)]:
        reached = max(np.flatnonzero(is_touched), default=-1) + 1
        # The order is random, so this bounds the chance that the touched ones all come so early.
        if reached and (reached / len(amounts)) ** sum(is_touched) < _UNLIKELY:
            warn(
                "labels_untouched",
                f"In labels={labelled['path']}, the labels of all {len(amounts) - reached:,} images after the first "
                f"{reached:,} of the random order {state}. They are used as ground truth. If nobody labelled them, "
                "the corrected figures are wrong: leave those images out of the labels.",
            )
            return


def estimate(
    quantities: Quantities, all_records: Sequence[ImageRecord], labelled: Labelled | None
) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """By class, and by kind of coral."""
    records = with_data(all_records)
    predicted, areas = quantities.predicted(records), quantities.square_metres(records)
    estimates = [
        Estimate(
            model=value,
            corrected=None,
            low=None,
            high=None,
            labels_alone=None,
            model_weight=None,
            few_images=None,
            total=int(total),
        )
        for value, total in zip(predicted.pooled, predicted.parts.sum(0), strict=True)
    ]
    if areas is not None:
        for entry, area in zip(estimates, areas.sum(0), strict=True):
            entry["square_metres"] = area
    if labelled is not None:
        _add_correction(estimates, quantities, records, labelled["amounts"])
    return quantities.named(to_json_types(estimates))


def _add_correction(
    estimates: Sequence[Estimate],
    quantities: Quantities,
    records: Sequence[ImageRecord],
    amounts: Mapping[str, list[int]],
) -> None:
    rows = [row for row, record in enumerate(records) if record["id"] in amounts]
    if len(rows) < min(LEAST_LABELLED, len(records)) or not rows:
        warn(
            "too_few_labels",
            f"There is no corrected estimate: it takes labels for at least {LEAST_LABELLED} images, and there are "
            f"{len(rows)}. Label those in to_label.csv.",
        )
        return
    truth = quantities.amounts(amounts[records[row]["id"]] for row in rows)
    correction = correct(quantities.predicted(records), truth, np.array(rows), quantities.counts_objects)
    corrected, alone = correction.corrected, correction.labels_alone
    for index, entry in enumerate(estimates):
        entry["corrected"] = corrected.value[index]
        entry["low"], entry["high"] = corrected.low[index], corrected.high[index]
        entry["labels_alone"] = {"value": alone.value[index], "low": alone.low[index], "high": alone.high[index]}
        entry["model_weight"], entry["few_images"] = correction.weight[index], correction.few_images[index]


def totals_by_tag(
    quantities: Quantities, records: Sequence[ImageRecord], unreadable: Sequence[Unreadable]
) -> dict[str, dict[str, Totals]]:
    members: dict[str, dict[str, list[ImageRecord]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        for kind, value in record["tags"].items():
            members[kind][value].append(record)
    for entry in unreadable:
        for kind, value in entry["tags"].items():
            members[kind].setdefault(value, [])

    def totals(kind: str, value: str) -> Totals:
        counted = with_data(members[kind][value])
        amounts, areas = quantities.predicted(counted), quantities.square_metres(counted)
        shares, cover = quantities.named(to_json_types(amounts.pooled))
        of_tag: Totals = {
            "num_samples": len(members[kind][value]),
            "unreadable": sum(entry["tags"].get(kind) == value for entry in unreadable),
            "estimates": shares,
            "cover": cover,
            "totals": quantities.named(amounts.parts.sum(0).astype(int).tolist())[0],
        }
        if areas is not None:
            of_tag["square_metres"] = quantities.named(areas.sum(0).tolist())[0]
        return of_tag

    return {kind: {value: totals(kind, value) for value in by_value} for kind, by_value in members.items()}
