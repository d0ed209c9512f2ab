"""What a comparison found, in one sentence."""

from dataclasses import dataclass
from math import isnan

from ..errors import count, plural
from ..render.formatting import score_text
from ..render.table import Score
from ..schema import MetricInfo
from ..scores.differences import Difference
from ..scores.intervals import no_interval_reason
from ..scores.jackknife import LEVEL
from ..scores.seeds import Spread

_ALPHA = round(1 - LEVEL, 6)
ONLY_P_IS_CORRECTED = "p is corrected for multiple comparisons, and the interval is not"


@dataclass(frozen=True)
class Evidence:
    """A tested difference, with what its verdict needs to know of the data."""

    row: Difference
    images: int
    info: MetricInfo
    group: str | None
    seed_interval: tuple[float, float]


def excludes_zero(low: float, high: float) -> bool:
    return low > 0 or high < 0


def is_significant(row: Difference) -> bool:
    """Whether the corrected p-value and the interval both show a difference."""
    return row.p_holm <= _ALPHA and excludes_zero(row.low, row.high)


def delta_cell(row: Difference, info: MetricInfo) -> Score:
    return Score(row.delta, row.low, row.high, info, digits=2, signed=True)


def has_seed_interval(interval: tuple[float, float]) -> bool:
    return not isnan(interval[0])


def _why_intervals_do_not_decide(evidence: Evidence) -> list[str]:
    """For a difference that is not shown, although an interval beside it excludes 0."""
    row, reasons = evidence.row, []
    if excludes_zero(row.low, row.high):
        reason = "the permutation test does not confirm that"
        if row.p_holm > row.p_value:
            reason = ONLY_P_IS_CORRECTED
        reasons.append(f"The interval over images excludes 0, but {reason}.")
    if excludes_zero(*evidence.seed_interval):
        reasons.append("The interval over seeds excludes 0, but it is not corrected, and holds for these images only.")
    return reasons


def spread_sentence(info: MetricInfo, spread: Spread) -> str:
    """Takes the verdict's place for a sweep with one setting."""
    mean, sd = (score_text(info, value, 2) for value in (spread.mean, spread.sd))
    if spread.runs == 1:
        return f"{info.label} is {mean}, and no other run is on the same samples."
    return f"Over {spread.runs} seeds, {info.label} has a mean of {mean} and a standard deviation of {sd}."


def verdict(name: str, baseline: str, evidence: Evidence) -> str:
    """Say whether the setting `name` is better or worse than the baseline, and how far that holds."""
    row, info, metric = evidence.row, evidence.info, evidence.info.label
    unit = "points" if info.is_percent else info.unit
    size = f"{delta_cell(row, info)} {unit} of {metric}" if unit else f"{delta_cell(row, info)} in {metric}"
    if isnan(row.delta):
        return f"{name} cannot be compared with {baseline} on {metric}, which is undefined."
    if isnan(row.p_value):
        return f"{name} differs from {baseline} by {size}, a score that has no paired test."
    scope = ""
    if evidence.group and not excludes_zero(row.group_low, row.group_high):
        scope = f" on these {plural(evidence.group)}"
    p_text = "p < 0.001" if row.p_holm < 0.001 else f"p = {row.p_holm:.3f}"
    figures = f"{size}, {p_text}"
    low, high = evidence.seed_interval
    if has_seed_interval(evidence.seed_interval):
        seed_range = " to ".join(score_text(info, end, 2, signed=True) for end in (low, high))
        figures = f"over images: {figures}; over seeds: {seed_range}"
    if not is_significant(row):
        if no_interval_reason(evidence.images):
            scope += f", as a test needs more than {count(evidence.images, 'image')}"
        test_disagrees = excludes_zero(row.low, row.high) and row.p_holm <= row.p_value
        strength = "only weak" if row.p_holm <= _ALPHA or test_disagrees else "no"
        finding = f"There is {strength} evidence of a difference between {name} and {baseline}{scope} ({figures})."
        return " ".join([finding, *_why_intervals_do_not_decide(evidence)])
    outcome = "better" if (row.delta < 0) == info.lower_is_better else "worse"
    if isnan(low) or excludes_zero(low, high):
        return f"{name} is {outcome} than {baseline}{scope} ({figures})."
    return (
        f"These runs of {name} are {outcome} than those of {baseline}{scope} ({figures}), "
        "but other seeds could reverse that."
    )
