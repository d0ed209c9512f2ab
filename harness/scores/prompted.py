"""How well a model outlines the objects that it was prompted with."""

from collections.abc import Sequence

import numpy as np

from ..schema import MetricInfo, Record, RunProtocol, RunWarning, metric_part
from .match_record import MatchRecord
from .statistic import Scoring, ratio_of_sums

METRICS = {"prompt_iou": MetricInfo("IoU with the prompting object", prominence="primary")}


def _prompt_ious(record: MatchRecord) -> list[float]:
    """The n-th detection answers the n-th object that has a pixel and is no crowd."""
    objects, overlaps = record["objects"], record["overlaps"]
    shared = dict(zip(zip(overlaps["detection"], overlaps["object"], strict=True), overlaps["pixels"], strict=True))
    prompted = [index for index, area in enumerate(objects["area"]) if area and not objects["crowd"][index]]
    ious = []
    for detection, (index, area) in enumerate(zip(prompted, record["detections"]["area"], strict=True)):
        pixels = shared.get((detection, index), 0)
        ious.append(pixels / (area + objects["area"][index] - pixels))
    return ious


def score(records: Sequence[Record], protocol: RunProtocol) -> Scoring:
    by_image = (_prompt_ious(metric_part(record, "matches")) for record in records)
    counts = np.array([(sum(ious), len(ious)) for ious in by_image], np.float64)
    warning = RunWarning(
        "truth_prompts",
        f"The model was prompted with {protocol['truth_prompts']} from the ground truth, and given each object's "
        "class. These scores measure its outlines, not whether it finds objects.",
    )
    return Scoring([ratio_of_sums("prompt_iou", counts)], warnings=[warning])
