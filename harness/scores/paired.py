"""Two runs on the same images: the difference of their scores, its interval, and a permutation test."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .jackknife import BLOCKS, Replicates, leave_out, sum_by_unit
from .statistic import Pooled, Scores, Statistic

_CELLS = 2_000_000
"""Choices of images are made in batches of about this many entries."""


def _mean_difference(pairs: Sequence[tuple[Scores, Scores]]) -> Scores:
    names = [name for name in pairs[0][0] if all(name in scores for pair in pairs for scores in pair)]
    return {name: np.mean([after[name] - before[name] for before, after in pairs], axis=0) for name in names}


@dataclass(frozen=True)
class Paired:
    """One statistic, as (baseline, other) for each pair of runs. Several pairs, one for each seed, are averaged."""

    pairs: Sequence[tuple[Statistic, Statistic]]

    @property
    def pooled(self) -> bool:
        return isinstance(self.pairs[0][0], Pooled)

    @cached_property
    def _joined(self) -> list[Statistic]:
        return [before.joined(after) for before, after in self.pairs]

    def difference(self, chosen: np.ndarray) -> Scores:
        return _mean_difference([(before.scores(chosen), after.scores(chosen)) for before, after in self.pairs])

    def leave_out(self, members: np.ndarray, units: np.ndarray | None = None, blocks: int = BLOCKS) -> Replicates:
        """Each image, or group, is left out of both runs at once."""
        both = [[leave_out(statistic, members, units, blocks) for statistic in pair] for pair in self.pairs]
        return Replicates(
            _mean_difference([(before.whole, after.whole) for before, after in both]),
            _mean_difference([(before.left_out, after.left_out) for before, after in both]),
        )

    def within_groups(self, name: str, units: np.ndarray) -> np.ndarray:
        """The difference in one score on each group alone."""

        def scores(statistic: Statistic) -> np.ndarray:
            if isinstance(statistic, Pooled):
                return statistic.read(sum_by_unit(statistic.counts, units))[name]
            batches = np.array_split(np.unique(units), int(units.max()) * len(units) // _CELLS + 1)
            return np.concatenate([statistic.scores(units == batch[:, None])[name] for batch in batches])

        return np.mean([scores(after) - scores(before) for before, after in self.pairs], axis=0)

    def _swapped(self, members: np.ndarray, batches: Iterator[np.ndarray]) -> Iterator[Scores]:
        """The differences when the two runs trade their predictions on the marked members."""
        pooled = [(a, b) for a, b in self.pairs if isinstance(a, Pooled) and isinstance(b, Pooled)]
        sums = [
            (a.read, a.counts[members].sum(0), b.counts[members].sum(0), b.counts[members] - 1.0 * a.counts[members])
            for a, b in pooled
        ]
        for swaps in batches:
            both = []
            weights = swaps.astype(np.float64)
            for read, before, after, gains in sums:
                moved = np.tensordot(weights, gains, axes=1)
                both.append((read(before + moved), read(after - moved)))
            for joined in () if pooled else self._joined:
                chosen = np.zeros((len(swaps), 2, len(members)), bool)
                chosen[:, 0, members], chosen[:, 1, members] = ~swaps, swaps
                before, after = (joined.scores(side.reshape(len(swaps), -1)) for side in (chosen, chosen[:, ::-1]))
                both.append((before, after))
            yield _mean_difference(both)

    def p_values(self, members: np.ndarray, draws: int) -> Scores:
        """Two-sided. Exact where `draws` are enough to try every swap, and seeded otherwise."""
        observed = {name: np.abs(rows[0]) for name, rows in self.difference(members[None]).items()}
        hits, tried = dict.fromkeys(observed, np.array(1)), 1
        for batch in self._swapped(members, _swaps(int(members.sum()), draws, len(members))):
            for name in observed:
                # A swap that leaves the score undefined counts against the difference.
                weaker = np.abs(batch[name]) < observed[name] - 1e-12
                hits[name] = hits[name] + (~weaker).sum(axis=0)
            tried += len(weaker)
        return {name: np.where(np.isnan(seen), np.nan, hits[name] / tried) for name, seen in observed.items()}


def _swaps(images: int, draws: int, width: int) -> Iterator[np.ndarray]:
    """Boolean (M, images) batches. The observed order is left to the caller."""
    # Swapping every image only changes the sign, so the exact test keeps the last one in place.
    exact = images <= draws.bit_length()
    total, step = 2 ** (images - 1) - 1 if exact else draws, int(np.clip(_CELLS // width, 1, 1000))
    random = np.random.default_rng(0)
    for start in range(0, total, step):
        numbers = np.arange(start, min(start + step, total)) + 1
        if exact:
            yield (numbers[:, None] >> np.arange(images) & 1).astype(bool)
        else:
            yield random.integers(0, 2, (len(numbers), images), bool)


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjusted p-values. An undefined one is no test, and stays undefined."""
    raw = np.asarray(p_values, np.float64)
    order = np.argsort(raw, kind="stable")[: np.count_nonzero(~np.isnan(raw))]
    adjusted = np.full(len(raw), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(raw[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted
