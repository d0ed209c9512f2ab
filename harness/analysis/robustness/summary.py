"""From the cells' records to robustness.json. One cell is in memory at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf

import numpy as np

from ...results.robustness_file import FORMAT_VERSION, Cell, CellScores, ClassRobustness, Degraded, RobustnessResults
from ...schema import CLASS, CorruptionDescription, Record, Results, info_of
from ...scores.robustness import Resampled, Resampler, at_least_zero, mean
from ...scores.statistic import Scoring
from ...scores.summary import all_scores

FAILING_SHARE = 0.5
"""A class fails where it keeps less than this share of its clean score."""
LEAST_CLEAN_SCORE = 0.05
"""A class that scores less on clean images has nothing to lose."""


def degraded(clean: Resampled, corrupted: Resampled, is_fraction: bool = True, of_class: bool = False) -> Degraded:
    kept = (corrupted / clean).estimate(of_class=of_class)
    if is_fraction:
        kept = at_least_zero(kept)
    return {
        "score": corrupted.as_score(is_fraction, of_class),
        "drop": (clean - corrupted).estimate(of_class=of_class),
        "kept": kept,
    }


def grouped_means(scores: Mapping[Cell, Resampled], key: Callable[[Cell], object]) -> dict[str, Resampled]:
    groups: dict[str, list[Resampled]] = {}
    for cell, score in scores.items():
        groups.setdefault(str(key(cell)), []).append(score)
    return {name: mean(members) for name, members in groups.items()}


class _ClassScores:
    """Each class's score in each cell. Only the sum keeps its leave-outs."""

    def __init__(self, clean: Resampled) -> None:
        self.clean, self.total = clean, clean - clean
        self.values: dict[Cell, np.ndarray] = {}

    def add(self, cell: Cell, scores: Resampled) -> None:
        self.total += scores
        self.values[cell] = scores.value.copy()

    def of_class(self, index: int) -> ClassRobustness:
        clean = self.clean.of_class(index)
        values = {cell: float(by_class[index]) for cell, by_class in self.values.items()}
        failed = sorted((cell for cell in values if values[cell] < FAILING_SHARE * clean.value), key=values.__getitem__)
        fails_at = min((cell.severity for cell in failed), default=None)
        return {
            "clean": float(clean.value),
            **degraded(clean, self.total.of_class(index) / len(values), of_class=True),
            "by_severity": {
                str(severity): float(np.mean([values[cell] for cell in values if cell.severity == severity]))
                for severity in sorted({cell.severity for cell in values})
            },
            "fails_at": fails_at,
            "fails_under": [cell.name for cell in failed if cell.severity == fails_at],
        }

    def ranked(self, results: Results) -> dict[str, ClassRobustness]:
        excluded = results["protocol"]["labels"].get("exclude_from_mean", [])
        classes = {
            name: self.of_class(index)
            for index, name in enumerate(results["per_class"])
            if name not in excluded and self.clean.value[index] >= LEAST_CLEAN_SCORE
        }
        return dict(sorted(classes.items(), key=lambda item: (item[1]["fails_at"] or inf, item[1]["kept"]["value"])))


def summarise_robustness(
    results: Results,
    records: Sequence[Record],
    cells: Iterable[tuple[CorruptionDescription, Sequence[Record]]],
    scoring_of: Callable[[Sequence[Record]], Scoring],
    metric: str | None,
    examples: Sequence[str],
) -> RobustnessResults:
    """`results` and `records` are the clean run's. `metric` takes the headline's place."""
    metric = metric or str(results["headline"])
    info = info_of(results, metric)
    resampler = Resampler(metric, records, results["protocol"].get("group"))
    clean_scoring = scoring_of(records)
    class_key = resampler.class_key(clean_scoring)
    keys = [metric] if class_key is None else [metric, class_key]
    clean, *clean_classes = resampler.resample(clean_scoring, keys)
    classes = _ClassScores(*clean_classes) if clean_classes else None

    scores: dict[Cell, Resampled] = {}
    described: dict[str, dict[str, CellScores]] = {}
    for corruption, cell_records in cells:
        cell, scoring = Cell(corruption["name"], corruption["severity"]), scoring_of(cell_records)
        scores[cell], *by_class = resampler.resample(scoring, keys)
        if classes is not None:
            classes.add(cell, *by_class)
        every_score = all_scores(scoring, resampler.everything[None])
        described.setdefault(cell.name, {})[str(cell.severity)] = {
            **degraded(clean, scores[cell], info.is_percent),
            "corruption": corruption,
            "metrics": {key: float(rows[0]) for key, rows in every_score.items() if not key.startswith(CLASS)},
        }

    def means_by(key: Callable[[Cell], object]) -> dict[str, Degraded]:
        return {name: degraded(clean, score, info.is_percent) for name, score in grouped_means(scores, key).items()}

    overall = degraded(clean, mean(list(scores.values())), info.is_percent)
    summary: RobustnessResults = {
        "format_version": FORMAT_VERSION,
        "metric": metric,
        "metric_info": info.describe(),
        "num_samples": len(records),
        "partial": results["partial"],
        "clean": float(clean.value),
        "mpc": overall["score"]["value"],
        "rpc": overall["kept"]["value"],
        "corruptions": {
            name: {severity: cell["score"]["value"] for severity, cell in by_severity.items()}
            for name, by_severity in described.items()
        },
        "overall": overall,
        "by_corruption": means_by(lambda cell: cell.name),
        "by_severity": means_by(lambda cell: cell.severity),
        "cells": described,
        "classes": {} if classes is None else classes.ranked(results),
        "examples": list(examples),
    }
    if class_key is not None:
        summary["class_metric"] = class_key.removeprefix(CLASS)
    return summary
