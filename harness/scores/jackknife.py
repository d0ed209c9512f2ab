"""The jackknife: how far a score moves when some of its images are left out."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np

from ..schema import CLASS
from .statistic import Pooled, Scores, Statistic

LEVEL = 0.95
FEWEST_IMAGES = 5
"""With fewer there is no interval."""
BLOCKS = 20
"""A statistic that is not pooled is read afresh for each leave-out, so it gets no more than this many."""
FEWER_BLOCKS = 10
"""For slices, of which a run may have hundreds, and for costly scores."""

Bounds = dict[str, tuple[np.ndarray, np.ndarray]]
"""Each score's lower and upper end, NaN where it has no interval."""


@dataclass(frozen=True)
class Replicates:
    whole: Scores
    """One row: the scores of all the images."""
    left_out: Scores
    """One row for each image, group or block that was left out."""


def assign_blocks(units: np.ndarray, most: int) -> np.ndarray:
    """Deal the units into blocks. At random, as neighbouring frames are alike, but the same way each time."""
    number = int(units.max()) + 1
    return units if number <= most else (np.random.default_rng(0).permutation(number) % most)[units]


def sum_by_unit(counts: np.ndarray, units: np.ndarray) -> np.ndarray:
    order = np.argsort(units, kind="stable")
    return np.add.reduceat(counts[order], np.unique(units[order], return_index=True)[1])


def leave_out(
    statistic: Statistic, members: np.ndarray, units: np.ndarray | None = None, blocks: int = BLOCKS
) -> Replicates:
    """Score the images of a boolean row, then again without each unit. `units` numbers the members' groups from 0."""
    size = int(members.sum())
    if isinstance(statistic, Pooled):
        counts = statistic.counts[members].astype(np.float64, copy=False)
        counts = counts if units is None else sum_by_unit(counts, units)
        total = counts.sum(axis=0, keepdims=True)
        return Replicates(statistic.read(total), statistic.read(total - counts))
    dealt = assign_blocks(np.arange(size) if units is None else units, blocks)
    chosen = np.zeros((dealt.max() + 2, len(members)), bool)
    chosen[:, members] = dealt != np.arange(-1, dealt.max() + 1)[:, None]
    scores = statistic.scores(chosen)
    return Replicates({key: rows[:1] for key, rows in scores.items()}, {key: rows[1:] for key, rows in scores.items()})


def t_quantile(freedom: np.ndarray | float) -> np.ndarray:
    from scipy.special import stdtrit  # scipy.stats takes several times as long to import.

    return stdtrit(freedom, (1 + LEVEL) / 2)


def _margin(name: str, whole: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """NaN if a leave-out makes the score undefined, as it then rests on that one unit."""
    units = len(left_out)
    error = np.sqrt((units - 1) * (left_out - whole).var(axis=0))
    if not name.startswith(CLASS):
        return t_quantile(units - 1) * error
    # An image without the class says nothing about it, and so gives no degree of freedom.
    telling = (np.abs(left_out - whole) > 1e-12).sum(axis=0)
    return t_quantile(np.maximum(telling - 1, 1)) * error


def bounds(replicates: Replicates, lowest: float = 0.0, unbounded: Container[str] = ()) -> Bounds:
    """Student's interval around each score, clipped to its range. A difference's range starts at -1.

    The scores in `unbounded` are not fractions, and are never clipped.
    """
    ends = {}
    for name, left_out in replicates.left_out.items():
        value = replicates.whole[name][0]
        margin = _margin(name, value, left_out)
        # A user's score may have another range, which shows when it lies outside this one.
        inside = (lowest <= value) & (value <= 1) & (name not in unbounded)
        low, high = np.where(inside, lowest, -np.inf), np.where(inside, 1, np.inf)
        ends[name] = (np.maximum(value - margin, low), np.minimum(value + margin, high))
    return ends


def method_of(replicates: Replicates, units: int, noun: str) -> Mapping[str, str]:
    """How each score's interval was made, for results.json."""
    return {
        name: f"jackknife over {units} {noun}" + (f" in {len(rows)} blocks" if len(rows) < units else "")
        for name, rows in replicates.left_out.items()
    }
