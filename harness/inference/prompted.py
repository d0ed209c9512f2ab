"""Instance predictions from a model that is given each labelled object's box, or a point in it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..contract import PromptedModel
from ..data.instances import Instances
from ..data.rle_masks import RleMasks
from ..data.sample import Item, Sample
from ..data.tensors import normalise
from ..errors import NotFinite, UserError, count, require_choice
from .instance import Detections
from .predictor import Predictor
from .protocol import InferenceSettings


def box_prompts(masks: RleMasks) -> Tensor:
    """(N, 4): the x0, y0, x1, y1 edges of each mask."""
    boxes = masks.boxes().float()
    return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], dim=1)


def point_prompts(masks: RleMasks) -> Tensor:
    """(N, 2): x and y of each mask's pixel that is furthest from its outline. A centroid may lie outside the mask."""
    from scipy.ndimage import distance_transform_edt

    on_cpu = masks.moved(Tensor.cpu)
    table = on_cpu.table.numpy()
    bounds = np.searchsorted(table[0], np.arange(masks.count + 1))
    points = []
    for number, (left, top, width, height) in enumerate(on_cpu.boxes().tolist()):
        _, columns, tops, bottoms = table[:, bounds[number] : bounds[number + 1]]
        # The mask within its box and a margin of one pixel, so that the image's edge is an outline too.
        steps = np.zeros((height + 2, width + 2), np.int8)
        steps[tops - top + 1, columns - left + 1] += 1
        steps[bottoms - top + 1, columns - left + 1] -= 1
        row, column = divmod(int(distance_transform_edt(steps.cumsum(0, dtype=np.int8)).argmax()), width + 2)
        points.append([left + column - 1, top + row - 1])
    return torch.tensor(points, dtype=torch.float32).view(-1, 2).to(masks.table.device)


_PROMPTS: dict[str, Callable[[RleMasks], Tensor]] = {"boxes": box_prompts, "points": point_prompts}


class PromptedPredictor(Predictor):
    """One detection for each object that has a pixel and is no crowd, in the objects' order and with their classes."""

    memory_advice = "Each mask has the image's size: have the model answer fewer prompts at a time."

    def __init__(self, model: PromptedModel) -> None:
        super().__init__()
        require_choice(f"{type(model).__name__}.truth_prompts", model.truth_prompts, list(_PROMPTS))
        self.model = model

    def describe(self) -> dict[str, Any]:
        return {
            "inference": InferenceSettings().describe(),
            "normalisation": {"mean": list(self.model.mean), "std": list(self.model.std)},
            "model_settings": getattr(self.model, "settings", {}),
            "truth_prompts": self.model.truth_prompts,
            # Published models had to find the objects themselves.
            "benchmark": False,
        }

    def check(self, items: Sequence[Item]) -> None:
        if all(item.truth is None for item in items):
            raise UserError(
                f"The model is prompted with {self.model.truth_prompts} from the ground truth, and these images have "
                "no labels. Choose a labelled split, or let the model find the objects, as model.prompt=grid does."
            )

    def predict(self, samples: Sequence[Sample]) -> list[Detections]:
        return [self._predict_one(sample) for sample in samples]

    def _predict_one(self, sample: Sample) -> Detections:
        truth: Instances = sample.truth
        is_prompted = ~truth.crowd & (truth.runs.areas() > 0)
        objects = truth.runs.select(is_prompted)
        try:
            masks, scores = self._segment(sample, objects)
            if not scores.isfinite().all():
                raise FloatingPointError
        except FloatingPointError as error:
            raise NotFinite(
                f"The model's outputs for {sample.id} are NaN or infinite. "
                "Check the weights, or try trainer.precision=32-true."
            ) from error
        return Detections(masks, truth.labels[is_prompted], scores, masks.boxes().float())

    def _segment(self, sample: Sample, objects: RleMasks) -> tuple[RleMasks, Tensor]:
        """Each batch of dense masks is run-length encoded before the model makes the next."""
        assert sample.image is not None
        tables, scores, answered = [objects.table[:, :0]], [objects.table.new_zeros(0, dtype=torch.float32)], 0
        if objects.count:
            image = normalise(sample.image[None], self.model.mean, self.model.std)[0].to(torch.get_default_dtype())
            for batch in self.model.segment(image, _PROMPTS[self.model.truth_prompts](objects)):
                _check_batch(batch, sample)
                tables.append(RleMasks.from_masks(batch[0]).table)
                tables[-1][0] += answered
                scores.append(batch[1].float())
                answered += len(batch[1])
        if answered != objects.count:
            raise UserError(
                f"For {sample.id}, the model's `segment` gave {count(answered, 'mask')} for "
                f"{count(objects.count, 'prompt')}. It must give one for each, in their order."
            )
        return replace(objects, table=torch.cat(tables, dim=1)), torch.cat(scores)


def _check_batch(batch: Any, sample: Sample) -> None:
    if isinstance(batch, tuple | list) and len(batch) == 2 and all(isinstance(part, Tensor) for part in batch):
        masks, scores = batch
        if masks.dtype == torch.bool and scores.ndim == 1 and masks.shape == (len(scores), *(sample.size or ())):
            return
    raise UserError(
        f"For {sample.id}, the model's `segment` did not yield pairs of boolean masks (n, height, width) and scores "
        "(n,). The manual shows a promptable model (docs/models.md)."
    )
