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
from .cpu.runner import FastKernels
from .predictor import Predictor, equal_size_batches
from .protocol import InferenceSettings


@dataclass(frozen=True)
class Detections(Objects):
    scores: Tensor
    """(N,)."""
    boxes: Tensor
    """(N, 4): x, y, width and height."""


def read_output(output: Any, sample: Sample, classes: Sequence[int | None]) -> Detections:
    """Check a model's output for one image, and run-length encode its masks. `classes` is from `match_classes`."""
    _check_shapes(output, sample)
    check_limit("instances", output["scores"].shape[0], f"The model's output for {sample.id}")
    corners, model_labels, scores = output["boxes"].float(), output["labels"].long(), output["scores"].float()
    valid = scores.isfinite() & corners.isfinite().all(1) & (model_labels >= 0) & (model_labels < len(classes))
    if not valid.all():
        raise NotFinite(
            f"For {sample.id}, the model returned a score or a box that is NaN or infinite, or a label outside "
            f"0 to {len(classes) - 1}. Check the weights, or try trainer.precision=32-true."
        )
    class_table = torch.tensor([-1 if index is None else index for index in classes], dtype=torch.int64, device="cpu")
    labels = class_table.to(model_labels.device, non_blocking=model_labels.is_cuda)[model_labels]
    boxes = torch.cat([corners[:, :2], (corners[:, 2:] - corners[:, :2]).clamp_min(0)], dim=1)
    masks = RleMasks.from_masks(output["masks"])
    if None not in classes:
        return Detections(masks, labels, scores, boxes)
    keep = labels >= 0
    return Detections(masks.select(keep), labels[keep], scores[keep], boxes[keep])


def _check_shapes(output: Any, sample: Sample) -> None:
    tensors = output if isinstance(output, Mapping) else {}
    shapes = {key: getattr(tensors.get(key), "shape", None) for key in ("boxes", "labels", "scores", "masks")}
    number = shapes["scores"][0] if shapes["scores"] else 0
    expected = {"boxes": (number, 4), "labels": (number,), "scores": (number,), "masks": (number, *(sample.size or ()))}
    if shapes != expected or output["masks"].dtype != torch.bool:
        raise UserError(
            f"For {sample.id}, the model did not return a dict of boxes {expected['boxes']}, labels and scores "
            f"{expected['labels']}, and boolean masks {expected['masks']}. The manual lists what a model needs "
            "(docs/how-to/extend.md)."
        )


class InstancePredictor(Predictor):
    memory_advice = "Each detection's mask has the image's size: add inference=tiled, or lower model.max_detections."

    def __init__(self, model: InstanceModel, labels: LabelSpace, classes: Sequence[int | None]) -> None:
        super().__init__()
        self.model, self.labels, self.classes = model, labels, classes
        self._kernels = FastKernels()

    def describe(self) -> dict[str, Any]:
        return {
            "inference": InferenceSettings().describe(),
            "normalisation": {"mean": list(self.model.mean), "std": list(self.model.std)},
            "outputs": [None if index is None else self.labels.names[index] for index in self.classes],
            "model_settings": getattr(self.model, "settings", {}),
        }

    def predict(self, samples: Sequence[Sample]) -> list[Detections]:
        images = ((sample, sample.image) for sample in samples if sample.image is not None)
        detections = []
        for batch_samples, batch in equal_size_batches(images, self.batch_size):
            detections += self._forward(batch_samples, batch)
        return detections

    def _forward(self, samples: Sequence[Sample], images: Tensor) -> list[Detections]:
        try:
            # Lightning's `bf16-true` and the like change the default type.
            normalised = normalise(images, self.model.mean, self.model.std).to(torch.get_default_dtype())
            outputs = self._kernels.run(self.model, normalised)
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
        return [read_output(output, sample, self.classes) for output, sample in zip(outputs, samples, strict=True)]
