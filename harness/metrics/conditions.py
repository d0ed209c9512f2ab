"""Each image's brightness, contrast, sharpness and colour cast, by which a run is sliced."""

import math
from statistics import pstdev
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from ..data.base import SegmentationData
from ..data.sample import Sample, Split
from ..errors import UserError, count, format_list
from ..labels import LabelSpace
from ..schema import with_metric_part
from ..scores.conditions import PART, SETTING
from .appearance import colour
from .base import MetricCallback


def measure_conditions(image: Tensor, has_data: Tensor) -> dict[str, float | None]:
    """Of the pixels of a (3, H, W) image that boolean (H, W) `has_data` selects. None where there are none."""
    measured = colour(image, has_data)
    brightness = measured["brightness"]
    channel_spread = math.nan
    if not math.isnan(brightness):
        channel_spread = pstdev([measured["red minus green"], 0.0, measured["blue minus green"]])
    conditions = {
        "brightness": brightness,
        "contrast": measured["contrast"],
        "sharpness": measured["sharpness"],
        # Relative, so that dimming an image does not weaken its cast.
        "colour_cast": 100 * channel_spread / abs(brightness) if brightness else 0.0,
    }
    return {name: None if math.isnan(value) else value for name, value in conditions.items()}


class Conditions(MetricCallback):
    """A record holds the four measures. The thirds are cut once all the records are there."""

    name = PART
    reads_image = True

    def __init__(self, labels: LabelSpace | None = None) -> None:
        self.labels = labels

    def settings(self) -> dict[str, Any]:
        return {SETTING: "thirds"}

    def check_split(self, data: SegmentationData, split: Split) -> None:
        if not data.has_labels:
            raise UserError(
                f"metrics=conditions breaks scores down by image condition, and so needs labels, which {data.name} "
                "lacks. Leave it out."
            )
        if imageless := [item.id for item in split.items if item.image is None]:
            raise UserError(
                f"metrics=conditions measures the images, but the {split.name} split of {data.name} has none for "
                f"{len(imageless):,} of its {count(len(split.items), 'sample')} ({format_list(imageless, 3)}). "
                "Give the dataset its images, as with dataset.images=FOLDER, or leave metrics=conditions out."
            )

    def record(self, sample: Sample, prediction: Any) -> Any:
        image = sample.rgb()
        has_data = torch.ones_like(image[0], dtype=torch.bool)
        if self.labels is not None and isinstance(sample.truth, Tensor) and sample.truth.shape == has_data.shape:
            # No-data is both black and unlabelled. Black alone may be a shadow, and unlabelled alone is still scene.
            has_data = (sample.truth != self.labels.void) | (image != 0).any(dim=0)
        return measure_conditions(image, has_data)

    def on_test_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *arguments: Any) -> None:
        """Measures the batch as it was loaded, so that a corrupted run has the clean run's slices."""
        loaded, *_ = arguments
        for output, sample in zip(outputs, loaded, strict=True):
            output.record = with_metric_part(output.record, self.name, self.record(sample, output.prediction))
