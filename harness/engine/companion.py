"""Further work in an evaluation's pass over the images."""

from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback

from ..schema import Results

if TYPE_CHECKING:
    from .plan import Evaluation


class Companion(Callback):
    """Shares an evaluation's decoded images, its ranks and its folder.

    Its hooks run before a sample's record is journalled, so a record says that the companion has done the sample too.
    """

    def identity(self) -> Any:
        """The settings that a resumed run must find unchanged, as plain data."""
        return None

    def begin(self, scored_ids: set[str]) -> set[str]:
        """On rank 0: those of the samples of earlier attempts that need not be done again."""
        return scored_ids

    def gather(self) -> None:
        """On every rank, after the pass."""

    def finish(self, evaluation: "Evaluation", results: Results) -> None:
        """On rank 0, just before results.json marks the folder as finished."""
