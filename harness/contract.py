"""What the harness asks of a model. Nothing has to inherit from these.

A model is an `nn.Module`. It raises `ValueError` or `OSError` for a user's mistake, and warns through
`logging.getLogger("segharness.models")`, whose warnings are kept in the result.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from torch import Tensor, nn


class Model(Protocol):
    mean: Sequence[float]
    """With `std`, the normalisation of each band, for values on which 1 is white."""
    std: Sequence[float]
    classes: Sequence[str | None]
    """The class of each output, or None where the weights do not name it."""


class SemanticModel(Model, Protocol):
    def __call__(self, images: Tensor) -> Tensor:
        """Map normalised (B, bands, H, W) images to (B, classes, h, w) logits that span the same extent."""


class InstanceModel(Model, Protocol):
    def __call__(self, images: Tensor) -> list[dict[str, Tensor]]:
        """Give, for each normalised image of a (B, 3, H, W) batch, its N detections.

        The keys are `boxes` (N, 4: x0, y0, x1, y1), `labels` (N, indices into `classes`, which has no
        background entry), `scores` (N) and `masks` (N, H, W, boolean).
        """


class PromptedModel(Protocol):
    """An instance model that is told where each labelled object is, and only outlines it."""

    mean: Sequence[float]
    std: Sequence[float]
    truth_prompts: Literal["boxes", "points"]

    def segment(self, image: Tensor, prompts: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
        """Yield boolean masks (n, H, W) and scores (n,) for a normalised (3, H, W) image, until each prompt has one.

        The prompts are in pixels: (N, 4) boxes as x0, y0, x1, y1, or (N, 2) points as x, y.
        """


class Extras(Protocol):
    """Optional members. A model may have any of them."""

    untrained: bool
    """Whether the head holds random weights."""
    history: Literal["generic", "unknown"]
    """`generic` if the weights are random or a listed backbone that saw no segmentation dataset."""
    revision: str | None
    """The Hub commit that the weights came from."""
    settings: dict[str, Any]
    """Plain options that change predictions but not weights. They join the protocol."""
    backbone: nn.Module
    """The part that is frozen, adapted by LoRA, or trained at its own learning rate."""
    lora_targets: Sequence[str]
    """The name suffixes of the backbone's layers that LoRA adapts."""
    training_refusal: str
    """Why train.py cannot train this model, and what to do instead."""
    parameters_outside_torch: int
    """The weights that another runtime holds, for `metrics=cost`."""
    input_bands: int
    """How many bands the model takes. Without it, as many as `mean` has values."""

    def adapt_input(self, bands: int, rgb_positions: Sequence[int]) -> None:
        """Change the first layer to take so many bands, of which red, green and blue are at these positions."""

    def without_shortcuts(self) -> AbstractContextManager[None]:
        """Compute as the published architecture does, for `metrics=cost`, where `forward` has a cheaper way."""

    def macs_outside_torch(self, *inputs: Tensor) -> tuple[int, Iterable[str]]:
        """For a `forward` that calls another runtime: its multiply-accumulates, and any operators left uncounted."""

    def new_head(self, classes: Sequence[str]) -> None:
        """Replace the last layer by a random one with these outputs."""

    def spec(self) -> dict[str, Any]:
        """Describe the architecture in plain data, so that a checkpoint can rebuild it offline."""

    def loss(self, images: list[Tensor], targets: list[dict[str, Tensor]]) -> Tensor:
        """An instance model's training loss. Targets hold `boxes`, `labels` and `masks`, as outputs do."""


def output_names(model: Any) -> list[str | None]:
    """The class of each output. If `classes` is a number, they are None until `name_outputs` sets them."""
    if isinstance(model.classes, int):
        return list(getattr(model, "_output_names", [None] * model.classes))
    return list(model.classes)


def name_outputs(model: Any, names: Sequence[str | None]) -> None:
    """Set the class of each output. A numeric `classes` is kept, since the model's code may compute with it."""
    if isinstance(getattr(model, "classes", None), int):
        model._output_names = list(names)
    else:
        model.classes = list(names)
