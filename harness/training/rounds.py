"""Handing one loader's batches to Lightning round by round, so that its workers start once and never run dry."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ..data.sample import Sample
from .budget import Budget


class Rounds:
    """`loader` makes the DataLoader for a range of steps."""

    def __init__(self, loader: Callable[[range], Iterable[list[Sample]]], budget: Budget) -> None:
        self._loader, self.budget = loader, budget
        self._remaining: Iterator[list[Sample]] | None = None

    def next_batches(self, steps: range) -> Iterator[list[Sample]]:
        """Rounds follow each other without a gap, since one that is cut short ends the fit."""
        if self._remaining is None:
            self._remaining = iter(self._loader(range(steps.start, self.budget.steps)))
        for _ in range(len(steps) * self.budget.batching.accumulation):
            yield next(self._remaining)

    def close(self) -> None:
        """End the workers, which torch does when their iterator is freed."""
        self._remaining = None


@dataclass(frozen=True)
class Round:
    """What Lightning takes for an epoch's loader. It may call `iter` twice, which takes no batch."""

    rounds: Rounds
    steps: range

    def __len__(self) -> int:
        return len(self.steps) * self.rounds.budget.batching.accumulation

    def __iter__(self) -> Iterator[list[Sample]]:
        return self.rounds.next_batches(self.steps)
