"""Synthetic pairs against real ones: how their labels, their images and the fit of the two differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy.spatial.distance import jensenshannon

from ...labels import LabelSpace
from ...scores.confusions import Confusions
from ...scores.distances import SEED, SUBSET_SIZE, SUBSETS, equal_draws, precision_recall, yardstick
from ...scores.frequency import frequency_groups
from ...scores.image_sets import distances
from ...scores.semantic import class_iou
from ...scores.statistic import defined_mean, ratio
from .distribution_schema import (
    Agreement,
    ClassShares,
    ColourComparison,
    FeatureComparison,
    Gap,
    LabelComparison,
    LabelYardstick,
    Outcome,
    PairAccuracy,
    SetComparison,
    TestedGap,
)
from .shift_tests import ALPHA, Side, gap_beyond_labels, kernel_distance, largest_gap, shift_test, shortfall
from .survey_record import SurveyRecord

MIN_EFFECT = 0.5
"""In standard deviations of the real images. With thousands of images, any gap at all is significant."""
_KID_SETTINGS = {"kid_subsets": SUBSETS, "kid_subset_size": SUBSET_SIZE, "kid_seed": SEED}
_NUM_WORST = 20


@dataclass(frozen=True)
class SurveyedSets:
    """The records of each set. `held_out` is real data that the judge was not trained on."""

    synthetic: Sequence[SurveyRecord]
    real: Sequence[SurveyRecord]
    held_out: Sequence[SurveyRecord]

    @property
    def sizes(self) -> tuple[int, int, int]:
        return len(self.synthetic), len(self.real), len(self.held_out)

    def of_domain(self, domain: str) -> "SurveyedSets":
        def select(records: Sequence[SurveyRecord]) -> list[SurveyRecord]:
            return [record for record in records if record["domain"] == domain]

        return SurveyedSets(select(self.synthetic), select(self.real), select(self.held_out))


def _matrix(records: Sequence[Mapping[str, Any]], key: str) -> np.ndarray:
    """The records' values under one key, with a row for each image."""
    return np.array([record[key] for record in records], np.float64).reshape(len(records), -1)


def _shares(pixels: np.ndarray) -> np.ndarray:
    return ratio(pixels, pixels.sum(axis=-1, keepdims=True))


def jensen_shannon(first: np.ndarray, second: np.ndarray) -> float:
    """The distance between two sets of class counts: 0 for equal shares, 1 for disjoint ones."""
    return float(jensenshannon(first, second, base=2))


def _label_yardstick(synthetic_pixels: np.ndarray, real_pixels: np.ndarray) -> LabelYardstick | None:
    draws = equal_draws(synthetic_pixels, real_pixels)
    if not draws:
        return None
    from_synthetic, from_real = [], []
    for synthetic, real, reference in draws:
        from_synthetic.append(jensen_shannon(synthetic.sum(axis=0), reference.sum(axis=0)))
        from_real.append(jensen_shannon(real.sum(axis=0), reference.sum(axis=0)))
    return {"images": len(draws[0][0]), "generated": float(np.mean(from_synthetic)), "real": float(np.mean(from_real))}


def _compare_labels(sets: SurveyedSets, class_names: Sequence[str]) -> LabelComparison:
    synthetic_pixels, real_pixels = _matrix(sets.synthetic, "pixels"), _matrix(sets.real, "pixels")
    totals = {"real": real_pixels.sum(axis=0), "synthetic": synthetic_pixels.sum(axis=0)}
    totals["mixed"] = totals["real"] + totals["synthetic"]
    shares = {name: _shares(total) for name, total in totals.items()}
    times_seen = ratio(shares["mixed"], shares["real"])
    group_of = {index: group for group, members in frequency_groups(totals["real"]).items() for index in members}
    per_class = {}
    for index, name in enumerate(class_names):
        per_class[name] = ClassShares(
            group=group_of[index],
            real=shares["real"][index],
            synthetic=shares["synthetic"][index],
            mixed=shares["mixed"][index],
            times_seen=times_seen[index],
        )
    return {
        "per_class": per_class,
        "jensen_shannon": {key: jensen_shannon(totals["real"], totals[key]) for key in ("synthetic", "mixed")},
        "yardstick": _label_yardstick(synthetic_pixels, real_pixels),
    }


def _side(records: Sequence[SurveyRecord], values: np.ndarray) -> Side:
    """Pair each image's values with its class shares."""
    return values.reshape(len(values), -1), _shares(_matrix(records, "pixels"))


def _outcome(p_value: float, is_large: bool) -> Outcome:
    if np.isnan(p_value):
        return {"p_value": p_value, "differs": None}
    return {"p_value": p_value, "differs": p_value <= ALPHA and is_large}


def _gap(synthetic: Side, real: Side) -> Gap:
    """Compare the means of a single measure."""
    synthetic_values, real_values = synthetic[0][:, 0], real[0][:, 0]
    synthetic_mean = float(defined_mean(synthetic_values))
    real_mean = float(defined_mean(real_values))
    real_sd = float(np.sqrt(defined_mean((real_values - real_mean) ** 2)))
    unit = real_sd + 1e-3
    gap = (synthetic_mean - real_mean) / unit
    beyond_labels = gap_beyond_labels(synthetic, real) / unit
    # False if `beyond_labels` is NaN, so that the plain gap then decides alone.
    explained_by_labels = beyond_labels * np.sign(gap) < MIN_EFFECT
    return {
        "synthetic": synthetic_mean,
        "real": real_mean,
        "real_sd": real_sd,
        "gap": gap,
        "gap_beyond_labels": beyond_labels,
        "large": abs(gap) >= MIN_EFFECT and not explained_by_labels,
    }


def _test_shortfall(synthetic: Side, real: Side) -> TestedGap:
    """Test whether a single measure is lower in the synthetic images."""
    gap = _gap(synthetic, real)
    # On logarithms, so that a few very high values cannot hide a fall in the rest.
    log_synthetic, log_real = ((np.log(values + 0.1), shares) for values, shares in (synthetic, real))
    p_value = shift_test(shortfall, log_synthetic, log_real)
    return {**gap, **_outcome(p_value, gap["large"])}


def _compare_features(sets: SurveyedSets) -> FeatureComparison:
    synthetic, real = _matrix(sets.synthetic, "features"), _matrix(sets.real, "features")
    scores = distances(synthetic, real, _KID_SETTINGS)
    precision, recall = precision_recall(synthetic, real)
    synthetic_side, real_side = _side(sets.synthetic, synthetic), _side(sets.real, real)
    p_value = shift_test(kernel_distance, synthetic_side, real_side)
    p_value_beyond_labels = shift_test(kernel_distance, synthetic_side, real_side, beyond_labels=True)
    comparison = {
        **scores,
        "metrics": {**scores["metrics"], "precision": precision, "recall": recall},
        "yardstick": yardstick(synthetic, real),
        **_outcome(p_value, is_large=p_value_beyond_labels <= ALPHA),
        "p_value_beyond_labels": p_value_beyond_labels,
    }
    return cast(FeatureComparison, comparison)


def _compare_colour(sets: SurveyedSets) -> ColourComparison:
    synthetic = np.array([list(record["colour"].values()) for record in sets.synthetic])
    real = np.array([list(record["colour"].values()) for record in sets.real])
    measures = {}
    for column, name in enumerate(sets.real[0]["colour"]):
        measures[name] = _gap(_side(sets.synthetic, synthetic[:, column]), _side(sets.real, real[:, column]))
    p_value = shift_test(largest_gap, _side(sets.synthetic, synthetic), _side(sets.real, real))
    return {"measures": measures, **_outcome(p_value, any(gap["large"] for gap in measures.values()))}


def _compare_outlines(sets: SurveyedSets) -> TestedGap:
    synthetic = _side(sets.synthetic, _matrix(sets.synthetic, "outline"))
    real = _side(sets.real, _matrix(sets.real, "outline"))
    return _test_shortfall(synthetic, real)


def _judge_scores(records: Sequence[SurveyRecord], labels: LabelSpace) -> tuple[np.ndarray, float]:
    """The judge's pixel accuracy on each image, and its mIoU on all."""
    counts = Confusions.of_cells([record["confusion"] for record in records], len(labels)).class_counts()
    correct, labelled, _ = map(counts.sum_by_image, counts.values)
    return ratio(correct, labelled), float(defined_mean(class_iou(counts.totals())[labels.in_mean]))


def _compare_agreement(sets: SurveyedSets, labels: LabelSpace) -> Agreement | None:
    if "confusion" not in sets.synthetic[0]:
        return None
    accuracy, miou = _judge_scores(sets.synthetic, labels)
    real_accuracy, real_miou = _judge_scores(sets.held_out, labels)
    worst: list[PairAccuracy] = []
    for index in np.argsort(accuracy, kind="stable")[:_NUM_WORST]:
        if not np.isnan(accuracy[index]):
            worst.append({"id": sets.synthetic[index]["id"], "pixel_accuracy": accuracy[index]})
    mious: dict[str, float | None] = {"synthetic": miou, "real": real_miou}
    if not sets.held_out:
        mean_accuracy = float(defined_mean(accuracy))
        return {"miou": mious, "held_out_images": 0, "worst": worst, "synthetic": mean_accuracy, "differs": None}
    tested = _test_shortfall(_side(sets.synthetic, accuracy), _side(sets.held_out, real_accuracy))
    return {"miou": mious, "held_out_images": len(sets.held_out), "worst": worst, **tested}


def compare_sets(sets: SurveyedSets, labels: LabelSpace) -> SetComparison:
    return {
        "num_real": len(sets.real),
        "num_synthetic": len(sets.synthetic),
        "labels": _compare_labels(sets, labels.names),
        "images": _compare_features(sets),
        "colour": _compare_colour(sets),
        "outlines": _compare_outlines(sets),
        "agreement": _compare_agreement(sets, labels),
    }
