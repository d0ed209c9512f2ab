"""The jackknife: how far a score moves when some of its images are left out."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..schema import CLASS
from .class_cells import ClassCells
from .class_pooled import ClassPooled
from .statistic import Pooled, Scores, Statistic
from .student import critical_value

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
_ROUNDING_ERROR = 1e-12

Bounds = dict[str, tuple[np.ndarray, np.ndarray]]
"""Each score's lower and upper end, NaN where it has no interval."""
Shifts = np.ndarray | ClassCells
"""How far a score moves without each unit: (units,), or (units, classes) in full or as cells."""


@dataclass(frozen=True)
class Replicates:
    whole: Scores
    """One row: the scores of all the images."""
    shifts: Mapping[str, Shifts]
    units: int
    """The number of images, groups or blocks that were left out."""

    def left_out(self, name: str) -> np.ndarray:
        """The score without each unit: (units,) or (units, classes)."""
        shifts = self.shifts[name]
        return self.whole[name] + (shifts if isinstance(shifts, np.ndarray) else shifts.dense()[:, 0])


class Moments(NamedTuple):
    """Of a score's shifts. Each array is a scalar, or (classes,)."""

    units: int
    mean: np.ndarray
    variance: np.ndarray
    informative_units: np.ndarray
    """Those that move the score."""


Reach = Callable[[str, Moments], tuple[np.ndarray, np.ndarray]]
"""From a score's name and its leave-outs, how far its interval reaches down and up."""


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
    if isinstance(statistic, ClassPooled):
        cells = statistic.counts.of_images(members)
        if units is not None:
            cells = cells.by_unit(units)
        return Replicates(*ClassPooled(cells, statistic.read).without_each_image(), cells.images)
    if isinstance(statistic, Pooled):
        counts = statistic.counts[members].astype(np.float64, copy=False)
        if units is not None:
            counts = sum_by_unit(counts, units)
        total = counts.sum(axis=0, keepdims=True)
        return _replicates(statistic.read(total), statistic.read(total - counts), len(counts))
    if units is None:
        units = np.arange(members.sum())
    left_out = none_then_each_block(assign_blocks(units, blocks))
    chosen = np.zeros((len(left_out), len(members)), bool)
    chosen[:, members] = ~left_out
    scores = statistic.scores(chosen)
    whole = {name: rows[:1] for name, rows in scores.items()}
    return _replicates(whole, {name: rows[1:] for name, rows in scores.items()}, len(chosen) - 1)


def _replicates(whole: Scores, left_out: Scores, units: int) -> Replicates:
    return Replicates(whole, {name: rows - whole[name] for name, rows in left_out.items()}, units)


def _moments(shifts: Shifts) -> Moments:
    if isinstance(shifts, np.ndarray):
        informative_units = (np.abs(shifts) > _ROUNDING_ERROR).sum(axis=0)
        return Moments(len(shifts), shifts.mean(axis=0), shifts.var(axis=0), informative_units)
    units, (values,) = shifts.images, shifts.values
    mean = shifts.sum_by_class(values) / units
    # A unit without a cell of the class has a shift of 0.
    without_cell = units - np.bincount(shifts.label, minlength=shifts.classes)
    squares = shifts.sum_by_class(np.square(values - mean[shifts.label])) + without_cell * np.square(mean)
    return Moments(units, mean, squares / units, shifts.sum_by_class(np.abs(values) > _ROUNDING_ERROR))


def t_quantile(degrees_of_freedom: np.ndarray | float) -> np.ndarray:
    """The critical value of Student's t for a two-sided interval at `LEVEL`."""
    values = [critical_value(degrees, LEVEL) for degrees in np.ravel(degrees_of_freedom).tolist()]
    return np.reshape(values, np.shape(degrees_of_freedom))


def _margin(name: str, shifts: Moments) -> np.ndarray:
    """The interval's half-width. NaN if a leave-out makes the score undefined, as it then rests on that one unit."""
    standard_error = np.sqrt((shifts.units - 1) * shifts.variance)
    if not name.startswith(CLASS):
        return t_quantile(shifts.units - 1) * standard_error
    # An image without the class says nothing about it, and so gives no degree of freedom.
    return t_quantile(np.maximum(shifts.informative_units - 1, 1)) * standard_error


def student_reach(name: str, shifts: Moments) -> tuple[np.ndarray, np.ndarray]:
    """How far Student's interval reaches below the score and above it."""
    margin = _margin(name, shifts)
    return margin, margin


def stretched_reach(name: str, shifts: Moments) -> tuple[np.ndarray, np.ndarray]:
    """The same for an interval that allows for two faults of a small sample.

    Its score is biased, so the margin is kept around the bias-corrected score too. And it tends to lack the few images
    that carry a rare class, and so shows too little spread.
    """
    margin = _margin(name, shifts) * (1 + _MOST_ALLOWANCE * min(1, _ALLOWANCE_UNITS / shifts.units))
    bias = (shifts.units - 1) * shifts.mean
    return margin + np.maximum(bias, 0), margin - np.minimum(bias, 0)


def bounds(
    replicates: Replicates, lowest: float = 0.0, unbounded: Container[str] = (), reach: Reach = student_reach
) -> Bounds:
    """The interval around each score, clipped to its range. A difference's range starts at -1.

    The scores in `unbounded` are not fractions, and are never clipped.
    """
    ends = {}
    for name, shifts in replicates.shifts.items():
        value = replicates.whole[name][0]
        below, above = reach(name, _moments(shifts))
        # A user's score may have another range, which shows when it lies outside this one.
        in_range = (lowest <= value) & (value <= 1) & (name not in unbounded)
        floor, ceiling = np.where(in_range, lowest, -np.inf), np.where(in_range, 1, np.inf)
        ends[name] = (np.maximum(value - below, floor), np.minimum(value + above, ceiling))
    return ends


def describe_methods(replicates: Replicates, units: int, unit_noun: str) -> Mapping[str, str]:
    """How each score's interval was made, for results.json."""
    method = f"{METHOD} over {units} {unit_noun}"
    if replicates.units < units:
        method += f" in {replicates.units} blocks"
    return dict.fromkeys(replicates.shifts, method)
