"""What a run's conditions show: `conditions` in results.json, and the warnings about them."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np

from ..errors import count, format_list, plural
from ..labels import LabelSpace
from ..schema import Record, RunProtocol, RunWarning
from .class_cells import ClassCells
from .conditions import FEWEST_TO_CUT, Thirds
from .jackknife import sum_by_unit
from .slices import Groups, groups_of
from .statistic import Scoring
from .weakness import SIGNIFICANCE, adjusted_gaps

_CONFOUNDED_SHARE = 1 / 3
_PLACE_COLUMNS = ("site", "sequence", "domain")


class ThirdTest(TypedDict):
    measure: str
    level: str
    gap: float
    p_value: float


class MeasureFindings(TypedDict):
    slice: str
    thresholds: list[float]
    explained_by_group: float | None
    confounded: bool


class ConditionFindings(TypedDict):
    measures: dict[str, MeasureFindings]
    score: str | None
    """The score of each class on which the thirds are tested."""
    within: str | None
    """The kind of group within which they are."""
    tests: list[ThirdTest]
    weakest: ThirdTest | None


def _sites(records: Sequence[Record], protocol: RunProtocol) -> Groups | None:
    """The run's groups, or else the first of its columns that says where an image was taken."""
    columns = {kind for record in records for kind in record["tags"]}
    place = next((kind for kind in _PLACE_COLUMNS if kind in columns), None)
    groups = groups_of(records, protocol.get("group") or place)
    return groups if groups and len(groups.names) > 1 else None


def _explained_by(groups: Groups, thirds: Thirds) -> tuple[float | None, float]:
    """The share of the thirds' variance that the groups explain beyond chance (adjusted R²), and its F test's p."""
    from scipy.special import fdtrc

    measured = ~np.isnan(thirds.position)
    position, units = thirds.position[measured], groups.units[measured]
    between_df, within_df = len(set(units)) - 1, len(units) - len(set(units))
    if not (thirds.thresholds and between_df and within_df):
        return None, 1.0
    centred = position - position.mean()
    total = np.square(centred).sum()
    between = (np.square(sum_by_unit(centred, units)) / sum_by_unit(np.ones(len(units)), units)).sum()
    within = max(total - between, 1e-12) / within_df
    share = max(1 - within / (total / (len(units) - 1)), 0)
    return float(share), float(fdtrc(between_df, within_df, between / between_df / within))


def _test_thirds(class_scores: ClassCells, all_thirds: Sequence[Thirds], groups: Groups | None) -> list[ThirdTest]:
    members = {(thirds.measure, level): row for thirds in all_thirds for level, row in thirds.members.items()}
    if not members:
        return []
    units = groups.units if groups else np.zeros(class_scores.images, np.int64)
    gaps = adjusted_gaps(class_scores, np.stack(list(members.values())), units)
    return [
        {"measure": measure, "level": level, "gap": float(gap), "p_value": float(p_value)}
        for (measure, level), gap, p_value in zip(members, gaps.gap, gaps.p_value, strict=True)
        if not np.isnan(gap)
    ]


def condition_findings(
    all_thirds: Sequence[Thirds], scoring: Scoring, records: Sequence[Record], protocol: RunProtocol
) -> ConditionFindings:
    groups = _sites(records, protocol)
    measures: dict[str, MeasureFindings] = {}
    for thirds in all_thirds:
        share, p_value = _explained_by(groups, thirds) if groups else (None, 1.0)
        measures[thirds.measure] = {
            "slice": thirds.kind,
            "thresholds": thirds.thresholds,
            "explained_by_group": share,
            "confounded": (share or 0) >= _CONFOUNDED_SHARE and p_value * len(all_thirds) < SIGNIFICANCE,
        }
    by_class, tests = scoring.image_class_scores, []
    if by_class is not None:
        in_mean = LabelSpace.from_description(protocol["labels"]).in_mean
        tests = _test_thirds(by_class.cells.where(np.isin(by_class.cells.label, in_mean)), all_thirds, groups)
    significant = [test for test in tests if test["p_value"] < SIGNIFICANCE and test["gap"] < 0]
    return {
        "measures": measures,
        "score": by_class.label if by_class else None,
        "within": groups.kind if groups else None,
        "tests": tests,
        "weakest": min(significant, key=lambda test: test["gap"], default=None),
    }


def condition_warnings(all_thirds: Sequence[Thirds], findings: ConditionFindings) -> Iterator[RunWarning]:
    for thirds in all_thirds:
        if thirds.kind != thirds.measure:
            yield RunWarning(
                "condition_renamed",
                f"The dataset has its own column {thirds.measure}, so the slices by measured {thirds.measure} are "
                f"named {thirds.kind}.",
            )
    if uncut := [thirds.measure for thirds in all_thirds if not thirds.thresholds]:
        yield RunWarning(
            "condition_not_cut",
            f"There are no slices by {format_list(uncut)}: that takes at least {FEWEST_TO_CUT} images, not all alike.",
        )
    if blank := int(np.isnan([thirds.position for thirds in all_thirds]).any(axis=0).sum()):
        yield RunWarning(
            "condition_not_cut",
            f"The slices by condition leave out {count(blank, 'image')} with too few valid pixels to measure.",
        )
    shares = [
        f"{measure} ({found['explained_by_group']:.0%})"
        for measure, found in findings["measures"].items()
        if found["confounded"]
    ]
    if shares:
        kind = str(findings["within"])
        yield RunWarning(
            "condition_confounded",
            f"Conditions are confounded with {kind}, which explains much of the variance of {format_list(shares)}. A "
            f"difference between those slices may be a difference between {plural(kind)}.",
        )
