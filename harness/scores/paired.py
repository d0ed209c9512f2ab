"""Two runs on the same images: the difference of their scores, its interval, and a permutation test."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from .jackknife import BLOCKS, Replicates, assign_blocks, leave_out, none_then_each_block, sum_by_unit
from .statistic import Pooled, Scores, Statistic

_BATCH_CELLS = 2_000_000
"""Subsets of the images are scored in (M, images) batches of about this many cells."""
AfterSwaps = Callable[[np.ndarray], Scores]
"""The runs' differences for each row of an (M, units) array, which is 1 where their predictions are swapped."""


def _mean_difference(pairs: Sequence[tuple[Scores, Scores]]) -> Scores:
    """Other minus baseline, averaged over (baseline, other) pairs, for the scores that all of them have."""
    runs = [scores for pair in pairs for scores in pair]
    names = [name for name in runs[0] if all(name in scores for scores in runs)]
    return {name: np.mean([other[name] - baseline[name] for baseline, other in pairs], axis=0) for name in names}


class _SwappableCounts(NamedTuple):
    """Two runs' pooled counts. Swapping an image's predictions moves counts from one run's total to the other's."""

    read: Callable[[np.ndarray], Scores]
    baseline_total: np.ndarray
    other_total: np.ndarray
    differs: np.ndarray
    """Which counts differ in any image. Many, such as those of the truth, are the same in both runs."""
    gains: np.ndarray
    """(images, counts that differ): the other's minus the baseline's."""

    @classmethod
    def of(cls, baseline: Pooled, other: Pooled, members: np.ndarray) -> "_SwappableCounts":
        baseline_counts, other_counts = baseline.counts[members], other.counts[members]
        differs = (baseline_counts != other_counts).any(axis=0)
        gains = np.subtract(other_counts[:, differs], baseline_counts[:, differs], dtype=np.float64)
        return cls(baseline.read, baseline_counts.sum(axis=0), other_counts.sum(axis=0), differs, gains)

    def scores_after(self, swaps: np.ndarray) -> tuple[Scores, Scores]:
        """The baseline's scores and the other's, for each row of (M, images) swaps."""
        moved = np.zeros((len(swaps), *self.baseline_total.shape))
        moved[:, self.differs] = swaps @ self.gains
        return self.read(self.baseline_total + moved), self.read(self.other_total - moved)


@dataclass(frozen=True)
class Paired:
    """One statistic, as (baseline, other) for each pair of runs. Several pairs, one for each seed, are averaged."""

    pairs: Sequence[tuple[Statistic, Statistic]]

    @property
    def pooled(self) -> bool:
        return isinstance(self.pairs[0][0], Pooled)

    def difference(self, chosen: np.ndarray) -> Scores:
        return _mean_difference([(baseline.scores(chosen), other.scores(chosen)) for baseline, other in self.pairs])

    def leave_out(self, members: np.ndarray, units: np.ndarray | None = None, blocks: int = BLOCKS) -> Replicates:
        """The jackknife of the difference: each image, or group, is left out of both runs at once."""
        replicates = [[leave_out(statistic, members, units, blocks) for statistic in pair] for pair in self.pairs]
        return Replicates(
            whole=_mean_difference([(baseline.whole, other.whole) for baseline, other in replicates]),
            left_out=_mean_difference([(baseline.left_out, other.left_out) for baseline, other in replicates]),
        )

    def within_groups(self, name: str, units: np.ndarray) -> np.ndarray:
        """(groups,): the difference in one score on each group alone."""

        def group_scores(statistic: Statistic) -> np.ndarray:
            if isinstance(statistic, Pooled):
                return statistic.read(sum_by_unit(statistic.counts, units))[name]
            batch_count = int(units.max()) * len(units) // _BATCH_CELLS + 1
            batches = np.array_split(np.unique(units), batch_count)
            return np.concatenate([statistic.scores(units == batch[:, None])[name] for batch in batches])

        return np.mean([group_scores(other) - group_scores(baseline) for baseline, other in self.pairs], axis=0)

    def p_values(self, members: np.ndarray, draws: int, blocks: int = BLOCKS) -> Scores:
        """A two-sided paired permutation test: each image's two predictions are swapped with probability 1/2.

        It is exact where `draws` are enough to try every swap, and seeded otherwise.
        """
        if self.pooled:
            units, after_swaps = self._swap_images(members)
        else:
            units, after_swaps = self._swap_blocks(members, blocks)
        no_swap = np.zeros((1, units))
        observed = {name: np.abs(rows[0]) for name, rows in after_swaps(no_swap).items()}
        # The observed assignment counts as one permutation.
        as_extreme, tried = dict.fromkeys(observed, np.array(1)), 1
        for swaps in _swap_batches(units, draws):
            tried += len(swaps)
            for name, rows in after_swaps(swaps.astype(np.float64)).items():
                # NaN is never smaller, so a swap that leaves the score undefined counts against the difference.
                smaller = np.abs(rows) < observed[name] - 1e-12
                as_extreme[name] = as_extreme[name] + (~smaller).sum(axis=0)
        return {name: np.where(np.isnan(observed[name]), np.nan, as_extreme[name] / tried) for name in observed}

    def _swap_images(self, members: np.ndarray) -> tuple[int, AfterSwaps]:
        """For a pooled statistic: the number of images, and the differences after swapping some of them."""
        pairs = cast(list[tuple[Pooled, Pooled]], self.pairs)
        pair_counts = [_SwappableCounts.of(baseline, other, members) for baseline, other in pairs]

        def after_swaps(swaps: np.ndarray) -> Scores:
            return _mean_difference([counts.scores_after(swaps) for counts in pair_counts])

        return int(members.sum()), after_swaps

    def _swap_blocks(self, members: np.ndarray, blocks: int) -> tuple[int, AfterSwaps]:
        """For any other statistic: the number of blocks, and the differences after swapping some of them.

        Computing AP afresh for each draw would take minutes. So each block is swapped once, and the effects are added.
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

        def after_swaps(swaps: np.ndarray) -> Scores:
            signs = 1 - 2 * swaps
            return {name: signs @ by_block for name, by_block in contributions.items()}

        return len(swapped) - 1, after_swaps


def _swap_batches(units: int, draws: int) -> Iterator[np.ndarray]:
    """Boolean (M, units) batches of swaps. The observed assignment, with no swap, is left to the caller."""
    exact = units <= draws.bit_length()
    # Swapping every unit only changes the sign, so the exact test keeps the last one in place.
    total = 2 ** (units - 1) - 1 if exact else draws
    batch_size = int(np.clip(_BATCH_CELLS // units, 1, 500))
    random = np.random.default_rng(0)
    for start in range(0, total, batch_size):
        stop = min(start + batch_size, total)
        if exact:
            bit_patterns = np.arange(start, stop) + 1
            yield ((bit_patterns[:, None] >> np.arange(units)) & 1).astype(bool)
        else:
            yield random.integers(0, 2, (stop - start, units), bool)


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values. An undefined one is no test, and stays undefined."""
    raw = np.asarray(p_values, np.float64)
    tests = np.count_nonzero(~np.isnan(raw))
    order = np.argsort(raw, kind="stable")[:tests]  # NaN sorts last.
    scaled = raw[order] * np.arange(tests, 0, -1)
    adjusted = np.full(len(raw), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted
