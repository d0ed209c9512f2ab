"""Handing one loader's batches to Lightning round by round, so that its workers start once and never run dry."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ..data.sample import Sample
from .budget import Budget


class Rounds:
    """`loader` makes the DataLoader for a range of steps."""

    def __init__(self, loader: Callable[[range], Iterable[list[Sample]]], budget: Budget) -> None:
        self._loader, self._budget = loader, budget
        self._paused: dict[int, Iterator[list[Sample]]] = {}
        """The batches that the last whole pass left over, by the step at which they begin."""

    def length(self, steps: range) -> int:
        return len(steps) * self._budget.batching.accumulation

    def batches(self, steps: range) -> Iterator[list[Sample]]:
        """Each pass owns its loader, so a callback that reads `trainer.train_dataloader` takes no batch away."""
        remaining = self._paused.pop(steps.start, None) or iter(self._loader(range(steps.start, self._budget.steps)))
        for _ in range(self.length(steps) - 1):
            yield next(remaining)
        # Lightning asks for nothing after the last batch.
        last, self._paused = next(remaining), {steps.stop: remaining}
        yield last

    def close(self) -> None:
        """End the workers, which torch does when their iterator is freed."""
        self._paused = {}


@dataclass(frozen=True)
class Round:
    """What Lightning takes for an epoch's loader. It may call `iter` twice, which takes no batch."""

    rounds: Rounds
    steps: range

    def __len__(self) -> int:
        return self.rounds.length(self.steps)

    def __iter__(self) -> Iterator[list[Sample]]:
        return self.rounds.batches(self.steps)
