"""`metrics=cost`: what to measure of the model itself. `engine/cost.py` measures it."""

from ..data.base import SegmentationData
from ..data.sample import Split
from ..errors import UserError, require_whole
from .base import MetricCallback


class Cost(MetricCallback):
    """Parameters, multiply-accumulates, latency and peak memory, measured once the split is scored.

    It keeps no record and joins no protocol, so a run resumes and compares the same with it as without.
    """

    name = "cost"

    def __init__(self, images: int = 5, warmup: int = 2, repeats: int = 3) -> None:
        """`warmup` is the number of untimed passes for each image size, and `repeats` of timed ones for each image."""
        require_whole("metrics.extra.cost.images", images)
        require_whole("metrics.extra.cost.warmup", warmup)
        require_whole("metrics.extra.cost.repeats", repeats)
        self.images, self.warmup, self.repeats = images, warmup, repeats

    def check_split(self, data: SegmentationData, split: Split) -> None:
        if not data.has_labels:
            raise UserError(f"metrics=cost measures a segmentation model, and {data.name} runs none. Leave it out.")
