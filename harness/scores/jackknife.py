"""The jackknife: how far a score moves when some of its images are left out."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

import numpy as np

from ..schema import CLASS
from .statistic import Pooled, Scores, Statistic

LEVEL = 0.95
METHOD = "stretched jackknife"
FEWEST_IMAGES = 5
"""With fewer there is no interval."""
BLOCKS = 20
"""A statistic that is not pooled is read afresh for each leave-out, so on many images it gets this many."""
FEWER_BLOCKS = 10
"""For slices, of which a run may have hundreds, and for costly scores."""
_IMAGES_READ = 2500
"""What all the leave-outs of a small split may read together."""
_MOST_ALLOWANCE, _ALLOWANCE_UNITS = 0.1, 50
"""A margin grows by this share up to this many units, and by less beyond. Set with benchmarks/coverage.py."""

Bounds = dict[str, tuple[np.ndarray, np.ndarray]]
"""Each score's lower and upper end, NaN where it has no interval."""
Reach = Callable[[str, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a score's name, its value and its leave-outs, how far its interval reaches down and up."""


@dataclass(frozen=True)
class Replicates:
    whole: Scores
    """One row: the scores of all the images."""
    left_out: Scores
    """One row for each image, group or block that was left out."""


def blocks_for(images: int) -> int:
    """A small split is quick to read, and more blocks give it a narrower interval."""
    return max(BLOCKS, _IMAGES_READ // images)


def assign_blocks(units: np.ndarray, max_blocks: int) -> np.ndarray:
    """Each image's block, given its unit: the image itself or its group, numbered from 0.

    Units are assigned at random, since neighbouring frames are alike, but with a fixed seed.
    """
    unit_count = int(units.max()) + 1
    if unit_count <= max_blocks:
        return units
    block_of_unit = np.random.default_rng(0).permutation(unit_count) % max_blocks
    return block_of_unit[units]


def none_then_each_block(block_of_image: np.ndarray) -> np.ndarray:
    """Boolean (1 + blocks, images). The first row selects no image, and each later row the images of one block."""
    return block_of_image == np.arange(-1, block_of_image.max() + 1)[:, None]


def sum_by_unit(counts: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Sum (images, ...) counts to (units, ...)."""
    order = np.argsort(units, kind="stable")
    _, unit_starts = np.unique(units[order], return_index=True)
    return np.add.reduceat(counts[order], unit_starts)


def leave_out(
    statistic: Statistic, members: np.ndarray, units: np.ndarray | None = None, blocks: int = BLOCKS
) -> Replicates:
    """Score the images that boolean `members` selects, and then again without each unit.

    A unit is one image, or one group if `units` numbers the members' groups from 0.
    """
    if isinstance(statistic, Pooled):
        counts = statistic.counts[members].astype(np.float64, copy=False)
        if units is not None:
            counts = sum_by_unit(counts, units)
        total = counts.sum(axis=0, keepdims=True)
        return Replicates(statistic.read(total), statistic.read(total - counts))
    if units is None:
        units = np.arange(members.sum())
    left_out = none_then_each_block(assign_blocks(units, blocks))
    chosen = np.zeros((len(left_out), len(members)), bool)
    chosen[:, members] = ~left_out
    scores = statistic.scores(chosen)
    return Replicates(
        whole={key: rows[:1] for key, rows in scores.items()},
        left_out={key: rows[1:] for key, rows in scores.items()},
    )


def t_quantile(degrees_of_freedom: np.ndarray | float) -> np.ndarray:
    """The critical value of Student's t for a two-sided interval at `LEVEL`."""
    from scipy.special import stdtrit  # scipy.stats takes several times as long to import.

    return stdtrit(degrees_of_freedom, (1 + LEVEL) / 2)


def _margin(name: str, whole: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """The interval's half-width. NaN if a leave-out makes the score undefined, as it then rests on that one unit."""
    units = len(left_out)
    standard_error = np.sqrt((units - 1) * (left_out - whole).var(axis=0))
    if not name.startswith(CLASS):
        return t_quantile(units - 1) * standard_error
    # An image without the class says nothing about it, and so gives no degree of freedom.
    informative_units = (np.abs(left_out - whole) > 1e-12).sum(axis=0)
    return t_quantile(np.maximum(informative_units - 1, 1)) * standard_error


def student_reach(name: str, whole: np.ndarray, left_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far Student's interval reaches below the score and above it."""
    margin = _margin(name, whole, left_out)
    return margin, margin


def stretched_reach(name: str, whole: np.ndarray, left_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for an interval that allows for two faults of a small sample.

    Its score is biased, so the margin is kept around the bias-corrected score too. And it tends to lack the few images
    that carry a rare class, and so shows too little spread.
    """
    units = len(left_out)
    margin = _margin(name, whole, left_out) * (1 + _MOST_ALLOWANCE * min(1, _ALLOWANCE_UNITS / units))
    bias = (units - 1) * (left_out - whole).mean(axis=0)
    return margin + np.maximum(bias, 0), margin - np.minimum(bias, 0)


def bounds(
    replicates: Replicates, lowest: float = 0.0, unbounded: Container[str] = (), reach: Reach = student_reach
) -> Bounds:
    """The interval around each score, clipped to its range. A difference's range starts at -1.

    The scores in `unbounded` are not fractions, and are never clipped.
    """
    ends = {}
    for name, left_out in replicates.left_out.items():
        value = replicates.whole[name][0]
        below, above = reach(name, value, left_out)
        # A user's score may have another range, which shows when it lies outside this one.
        in_range = (lowest <= value) & (value <= 1) & (name not in unbounded)
        floor, ceiling = np.where(in_range, lowest, -np.inf), np.where(in_range, 1, np.inf)
        ends[name] = (np.maximum(value - below, floor), np.minimum(value + above, ceiling))
    return ends


def describe_methods(replicates: Replicates, units: int, unit_noun: str) -> Mapping[str, str]:
    """How each score's interval was made, for results.json."""
    methods = {}
    for name, rows in replicates.left_out.items():
        methods[name] = f"{METHOD} over {units} {unit_noun}"
        if len(rows) < units:
            methods[name] += f" in {len(rows)} blocks"
    return methods
