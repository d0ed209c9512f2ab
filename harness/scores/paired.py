"""Two runs on the same images: the difference of their scores, its interval, and a permutation test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from .class_cells import ClassCells, Entries
from .class_pooled import ClassPooled
from .jackknife import BLOCKS, Replicates, Shifts, assign_blocks, leave_out, none_then_each_block, sum_by_unit
from .permutation import SwapBatch, SwappableCounts, Swaps, p_values
from .statistic import BATCH_CELLS, Pooled, Scores, Statistic


def _mean_difference(pairs: Sequence[tuple[Scores, Scores]]) -> Scores:
    """Other minus baseline, averaged over (baseline, other) pairs, for the scores that all of them have."""
    runs = [scores for pair in pairs for scores in pair]
    names = [name for name in runs[0] if all(name in scores for scores in runs)]
    return {name: _mean_gain([(baseline[name], other[name]) for baseline, other in pairs]) for name in names}


def _mean_gain(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    gains = [other - baseline for baseline, other in pairs]
    return gains[0] if len(gains) == 1 else np.mean(gains, axis=0)


def _mean_shifts(pairs: Sequence[tuple[Shifts, Shifts]]) -> Shifts:
    """The shifts of the mean difference, from those of (baseline, other) pairs."""
    first = pairs[0][0]
    if isinstance(first, np.ndarray):
        return _mean_gain(cast(list[tuple[np.ndarray, np.ndarray]], pairs))
    terms = []
    for baseline, other in cast(list[tuple[ClassCells, ClassCells]], pairs):
        terms += [baseline.entries(0, -1 / len(pairs)), other.entries(0, 1 / len(pairs))]
    entries = Entries(*map(np.concatenate, zip(*terms, strict=True)))
    return ClassCells.summed(first.images, first.classes, [entries])


@dataclass(frozen=True)
class Paired:
    """One statistic, as (baseline, other) for each pair of runs. Several pairs, one for each seed, are averaged."""

    pairs: Sequence[tuple[Statistic, Statistic]]

    def difference(self, chosen: np.ndarray) -> Scores:
        return _mean_difference([(baseline.scores(chosen), other.scores(chosen)) for baseline, other in self.pairs])

    def leave_out(self, members: np.ndarray, units: np.ndarray | None = None, blocks: int = BLOCKS) -> Replicates:
        """The jackknife of the difference: each image, or group, is left out of both runs at once."""
        replicates = [[leave_out(statistic, members, units, blocks) for statistic in pair] for pair in self.pairs]
        whole = _mean_difference([(baseline.whole, other.whole) for baseline, other in replicates])
        shifts = {
            name: _mean_shifts([(baseline.shifts[name], other.shifts[name]) for baseline, other in replicates])
            for name in whole
        }
        return Replicates(whole, shifts, replicates[0][0].units)

    def within_groups(self, name: str, units: np.ndarray) -> np.ndarray:
        """(groups,): the difference in one score on each group alone."""

        def group_scores(statistic: Statistic) -> np.ndarray:
            if isinstance(statistic, ClassPooled):
                return ClassPooled(statistic.counts.by_unit(units), statistic.read).of_each_image()[name]
            if isinstance(statistic, Pooled):
                return statistic.read(sum_by_unit(statistic.counts, units))[name]
            batch_count = int(units.max()) * len(units) // BATCH_CELLS + 1
            batches = np.array_split(np.unique(units), batch_count)
            return np.concatenate([statistic.scores(units == batch[:, None])[name] for batch in batches])

        return np.mean([group_scores(other) - group_scores(baseline) for baseline, other in self.pairs], axis=0)

    def p_values(self, members: np.ndarray, draws: int, blocks: int = BLOCKS) -> Scores:
        """The permutation test on the images that boolean `members` selects."""
        return p_values([self.swaps(members, blocks)], draws)[0]

    def swaps(self, members: np.ndarray, blocks: int = BLOCKS) -> Swaps:
        """Pooled counts are swapped image by image, and any other statistic in blocks."""
        first, has_class = self.pairs[0][0], None
        if isinstance(first, ClassPooled):
            class_pairs = cast(list[tuple[ClassPooled, ClassPooled]], self.pairs)
            has_class = np.zeros(first.counts.classes, bool)
            for counts in (statistic.counts for pair in class_pairs for statistic in pair):
                has_class[counts.label[members[counts.image]]] = True
            pair_counts = [SwappableCounts.of_classes(*pair, members, has_class) for pair in class_pairs]
        elif isinstance(first, Pooled):
            pooled_pairs = cast(list[tuple[Pooled, Pooled]], self.pairs)
            pair_counts = [SwappableCounts.of_pooled(*pair, members) for pair in pooled_pairs]
        else:
            return self._swaps_of_blocks(members, blocks)

        def after_swaps(batch: SwapBatch) -> Scores:
            return _mean_difference([counts.scores_after(batch) for counts in pair_counts])

        return Swaps(int(members.sum()), after_swaps, has_class)

    def _swaps_of_blocks(self, members: np.ndarray, blocks: int) -> Swaps:
        """Each block is swapped once, and the effects are added.

        Computing AP afresh for each draw would take minutes.
        """
        swapped = none_then_each_block(assign_blocks(np.arange(members.sum()), blocks))
        # A joined statistic has the baseline's images and then the other's, so axis 1 picks the run.
        chosen = np.zeros((len(swapped), 2, len(members)), bool)
        chosen[:, 0, members] = ~swapped
        chosen[:, 1, members] = swapped
        as_baseline = chosen.reshape(len(swapped), -1)
        as_other = chosen[:, ::-1].reshape(len(swapped), -1)
        joined = (baseline.joined(other) for baseline, other in self.pairs)
        differences = _mean_difference([(both.scores(as_baseline), both.scores(as_other)) for both in joined])
        # Swapping a block flips the sign of its contribution, and so moves the difference by twice as much.
        contributions = {name: (rows[0] - rows[1:]) / 2 for name, rows in differences.items()}

        def after_swaps(batch: SwapBatch) -> Scores:
            signs = 1 - 2 * batch.float64.T
            return {name: signs @ by_block for name, by_block in contributions.items()}

        return Swaps(len(swapped) - 1, after_swaps)


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values. An undefined one is no test, and stays undefined."""
    raw = np.asarray(p_values, np.float64)
    tests = np.count_nonzero(~np.isnan(raw))
    order = np.argsort(raw, kind="stable")[:tests]  # NaN sorts last.
    scaled = raw[order] * np.arange(tests, 0, -1)
    adjusted = np.full(len(raw), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted
