"""An image's feature vector, with what is known of its file."""

from typing import Any

import numpy as np

from ..data.sample import Sample
from ..scores.image_sets import pack_vector
from .base import MetricCallback


class Features(MetricCallback):
    name = "features"

    def __init__(self, kid_settings: dict[str, int]) -> None:
        self._settings = kid_settings

    def settings(self) -> dict[str, Any]:
        return self._settings

    def record(self, sample: Sample, prediction: np.ndarray) -> Any:
        return {"vector": pack_vector(prediction), "size": sample.size, "format": getattr(sample, "format", None)}
