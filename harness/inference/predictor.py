"""What the engine asks for predictions, and what the predictors with a live model share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..data.sample import Item, Sample
from ..errors import UserError, require_choice
from ..log import warn

Key = TypeVar("Key")


class Predictor(nn.Module):
    """Turns samples into the task's predictions, from a model or from saved files."""

    batch_size = 1
    """The most images or tiles in one forward pass."""
    memory_advice = "Use smaller images, or a device with more memory."
    """What to do when even a batch of one does not fit."""

    def check(self, items: Sequence[Item]) -> None:
        """Refuse, before anything is scored, samples that cannot be predicted or that the saved files do not fit."""

    def with_margins(self, items: Sequence[Item]) -> list[Item]:
        """The items, in which a scene's window says how much around it must be read to predict it."""
        return list(items)

    def describe(self) -> dict[str, Any]:
        """The settings that affect the predictions, apart from the weights. They become part of the protocol."""
        raise NotImplementedError

    def predict(self, samples: Sequence[Sample]) -> list[Any]:
        raise NotImplementedError


@dataclass(frozen=True)
class PredictionFiles:
    """`model=predictions`: what stands in a model's place when another tool made the predictions."""

    path: str | None
    resize: bool = False
    encoding: str | Sequence[int] | None = None
    scores: str | None = None
    background: int | Sequence[int] | None = None
    binary: str | None = None

    def __post_init__(self) -> None:
        if self.path is None:
            raise UserError("model=predictions needs model.path: a folder of masks, or a COCO results file.")
        if self.scores is not None:
            require_choice("model.scores", self.scores, ["probabilities", "logits"])

    def warn_of_unused(self, keys: Sequence[str], reason: str) -> None:
        for key in keys:
            if getattr(self, key) is not None:
                warn("no_effect", f"model.{key} has no effect: {reason}.")


class SavedPredictions(Predictor):
    """Predictions that another tool wrote. The loader's workers read them."""

    def content(self, item: Item) -> bytes:
        """The bytes of a sample's prediction, by which a resumed run notices a change."""
        raise NotImplementedError

    def read(self, item: Item, sample: Sample) -> Any:
        """The prediction, which `predict` then finds in `sample.saved`."""
        raise NotImplementedError

    def predict(self, samples: Sequence[Sample]) -> list[Any]:
        return [sample.saved for sample in samples]


def equal_size_batches(inputs: Iterable[tuple[Key, Tensor]], batch_size: int) -> Iterator[tuple[list[Key], Tensor]]:
    """Stack consecutive inputs of one size into batches, and yield each with its keys.

    Nothing is padded, since that would make a prediction depend on the other images in its batch.
    """
    keys: list[Key] = []
    tensors: list[Tensor] = []
    for key, tensor in inputs:
        if tensors and (len(tensors) == batch_size or tensor.shape != tensors[0].shape):
            yield keys, torch.stack(tensors)
            keys, tensors = [], []
        keys.append(key)
        tensors.append(tensor)
    if tensors:
        yield keys, torch.stack(tensors)
