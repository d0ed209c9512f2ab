"""Instance predictions from a live model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..contract import InstanceModel
from ..data.instances import Objects
from ..data.rle_masks import RleMasks
from ..data.sample import Sample
from ..data.tensors import normalise
from ..errors import NotFinite, UserError, format_list
from ..labels import LabelSpace
from ..limits import check_limit
from .predictor import Predictor, equal_size_batches
from .protocol import Inference


@dataclass(frozen=True)
class Detections(Objects):
    scores: Tensor
    """(N,)."""
    boxes: Tensor
    """(N, 4): x, y, width and height."""


def read_output(found: Any, sample: Sample, classes: Sequence[int | None]) -> Detections:
    """Check one image's output, and keep its masks as runs. `classes` is from `match_classes`."""
    keys = ("boxes", "labels", "scores", "masks")
    shapes = [getattr(found.get(key), "shape", None) for key in keys] if isinstance(found, Mapping) else []
    number = shapes[2][0] if shapes and shapes[2] else 0
    expected = [(number, 4), (number,), (number,), (number, *(sample.size or ()))]
    if shapes != expected or found["masks"].dtype != torch.bool:
        raise UserError(
            f"For {sample.id}, the model did not return a dict of boxes {expected[0]}, labels and scores "
            f"{expected[1]}, and boolean masks {expected[3]}. docs/extending.md lists what a model needs."
        )
    check_limit("instances", number, f"The model's output for {sample.id}")
    corners, outputs, scores = found["boxes"].float(), found["labels"].long(), found["scores"].float()
    if not (scores.isfinite() & corners.isfinite().all(1) & (outputs >= 0) & (outputs < len(classes))).all():
        raise NotFinite(
            f"For {sample.id}, the model returned a score or a box that is NaN or infinite, or a label outside "
            f"0 to {len(classes) - 1}. Check the weights, or try trainer.precision=32-true."
        )
    labels = outputs.new_tensor([-1 if index is None else index for index in classes])[outputs]
    boxes = torch.cat([corners[:, :2], (corners[:, 2:] - corners[:, :2]).clamp_min(0)], dim=1)
    if None not in classes:
        return Detections(RleMasks.from_masks(found["masks"]), labels, scores, boxes)
    keep = labels >= 0
    return Detections(RleMasks.from_masks(found["masks"]).select(keep), labels[keep], scores[keep], boxes[keep])


class InstancePredictor(Predictor):
    memory_advice = "Each detection's mask has the image's size: cut the images smaller, or lower model.max_detections."

    def __init__(self, model: InstanceModel, labels: LabelSpace, classes: Sequence[int | None]) -> None:
        super().__init__()
        self.model, self.labels, self.classes = model, labels, classes

    def describe(self) -> dict[str, Any]:
        return {
            "inference": Inference().describe(),
            "normalisation": {"mean": list(self.model.mean), "std": list(self.model.std)},
            "outputs": [None if index is None else self.labels.names[index] for index in self.classes],
            "model_settings": getattr(self.model, "settings", {}),
        }

    def predict(self, samples: Sequence[Sample]) -> list[Detections]:
        images = ((sample, sample.image) for sample in samples if sample.image is not None)
        return [found for group in equal_size_batches(images, self.batch_size) for found in self._forward(*group)]

    def _forward(self, samples: Sequence[Sample], images: Tensor) -> list[Detections]:
        try:
            # Lightning's `bf16-true` and the like change the default type.
            outputs = self.model(normalise(images, self.model.mean, self.model.std).to(torch.get_default_dtype()))
        except FloatingPointError as error:
            raise NotFinite(
                f"The model's outputs for {format_list(sample.id for sample in samples)} are NaN or infinite. "
                "Check the weights, or try trainer.precision=32-true."
            ) from error
        if not isinstance(outputs, list | tuple) or len(outputs) != len(samples):
            raise UserError(
                f"The model returned a {type(outputs).__name__}, not a list with each image's detections. "
                "This dataset has instances, so it needs an instance model, such as model=maskrcnn."
            )
        return [read_output(found, sample, self.classes) for found, sample in zip(outputs, samples, strict=True)]
