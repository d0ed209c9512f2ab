"""Two runs on the same images: the difference of their scores, its interval, and a permutation test."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from .jackknife import BLOCKS, Replicates, assign_blocks, leave_out, sum_by_unit
from .statistic import Pooled, Scores, Statistic

_CELLS = 2_000_000
"""Choices of images are made in batches of about this many entries."""
AfterSwaps = Callable[[np.ndarray], Scores]
"""The differences for each row of (M, units) swaps."""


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

    def p_values(self, members: np.ndarray, draws: int, blocks: int = BLOCKS) -> Scores:
        """Two-sided. Exact where `draws` are enough to try every swap, and seeded otherwise."""
        units, after_swaps = self._trade_images(members) if self.pooled else self._trade_blocks(members, blocks)
        observed = {name: np.abs(rows[0]) for name, rows in after_swaps(np.zeros((1, units))).items()}
        hits, tried = dict.fromkeys(observed, np.array(1)), 1
        for swaps in _swaps(units, draws):
            tried += len(swaps)
            for name, rows in after_swaps(swaps.astype(np.float64)).items():
                # A swap that leaves the score undefined counts against the difference.
                hits[name] = hits[name] + (~(np.abs(rows) < observed[name] - 1e-12)).sum(axis=0)
        return {name: np.where(np.isnan(seen), np.nan, hits[name] / tried) for name, seen in observed.items()}

    def _trade_images(self, members: np.ndarray) -> tuple[int, AfterSwaps]:
        """The two runs trade their predictions on the marked images, which moves counts between their totals."""
        sides = [
            (a.read, a.counts[members], b.counts[members]) for a, b in cast(list[tuple[Pooled, Pooled]], self.pairs)
        ]
        sums = []
        for read, a, b in sides:
            # Many counts, such as those of the truth, are the same in both runs.
            differ = (a != b).any(axis=0)
            gains = np.subtract(b[:, differ], a[:, differ], dtype=np.float64)
            sums.append((read, a.sum(axis=0), b.sum(axis=0), differ, gains))

        def after_swaps(swaps: np.ndarray) -> Scores:
            both = []
            for read, before, after, differ, gains in sums:
                moved = np.zeros((len(swaps), *before.shape))
                moved[:, differ] = swaps @ gains
                both.append((read(before + moved), read(after - moved)))
            return _mean_difference(both)

        return int(members.sum()), after_swaps

    def _trade_blocks(self, members: np.ndarray, blocks: int) -> tuple[int, AfterSwaps]:
        """Reading AP afresh for each draw would take minutes. So each block is traded once, and the effects add up."""
        dealt = assign_blocks(np.arange(members.sum()), blocks)
        swaps = dealt == np.arange(-1, dealt.max() + 1)[:, None]
        chosen = np.zeros((len(swaps), 2, len(members)), bool)
        chosen[:, 0, members], chosen[:, 1, members] = ~swaps, swaps
        sides = [side.reshape(len(swaps), -1) for side in (chosen, chosen[:, ::-1])]
        joined = (before.joined(after) for before, after in self.pairs)
        traded = _mean_difference([(both.scores(sides[0]), both.scores(sides[1])) for both in joined])
        shares = {name: (rows[0] - rows[1:]) / 2 for name, rows in traded.items()}
        return len(swaps) - 1, lambda swaps: {name: (1 - 2 * swaps) @ own for name, own in shares.items()}


def _swaps(images: int, draws: int) -> Iterator[np.ndarray]:
    """Boolean (M, images) batches. The observed order is left to the caller."""
    # Swapping every image only changes the sign, so the exact test keeps the last one in place.
    exact = images <= draws.bit_length()
    total, step = 2 ** (images - 1) - 1 if exact else draws, int(np.clip(_CELLS // images, 1, 500))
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
