"""A fourth task, depth estimation, made outside the package with one registration."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from segharness import File, Item, MetricCallback, MetricInfo, SegmentationData
from segharness.files import digest
from segharness.inference.predictor import Predictor
from segharness.scores.statistic import Pooled, Scoring
from segharness.tasks.registry import register_task
from segharness.tasks.task import Task
from segharness.tasks.view import TaskView


class DepthMaps(SegmentationData):
    task, name = "depth", "rooms"

    def __init__(self, root):
        super().__init__()
        self.root = Path(root)

    def list_items(self, split):
        photos = self.root.glob("*.png")
        return [Item(p.stem, File(p), File(p.with_suffix(".npy")), {"floor": str(int(p.stem) % 2)}) for p in photos]

    def read_truth(self, source, image_size):
        depth = np.load(source.path)
        return torch.from_numpy(depth), depth.shape, digest(depth.data)


class RedIsDepth(torch.nn.Module):
    """Stops at the first image whose corner is `stop_on`, while the file `only_if` exists."""

    def __init__(self, offset=0.0, stop_on=None, only_if=""):
        super().__init__()
        self.register_buffer("offset", torch.tensor(offset))
        self.stop_on, self.only_if = stop_on, only_if

    def forward(self, image):
        if image[0, 0, 0] == self.stop_on and Path(self.only_if).exists():
            raise KeyboardInterrupt
        return image[0] + self.offset


class DepthPredictor(Predictor):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def describe(self):
        return {}

    def predict(self, samples):
        return [self.model(sample.image) for sample in samples]


class DepthError(MetricCallback):
    name = "error"

    def record(self, sample, prediction):
        return [float((prediction - sample.truth).abs().sum()), prediction.numel()]


class DepthTask(Task):
    def metrics(self):
        return [DepthError()]

    def predictor(self, model, inference, needs):
        return DepthPredictor(model.module)

    def describe(self, model):
        return {}


def read_totals(key, totals):
    return {key: totals[..., 0] / totals[..., 1]}


def score(records, protocol):
    counts = np.array([record["error"] for record in records])
    return Scoring([Pooled(counts, partial(read_totals, "mae"))], headline="mae")


class DepthView(TaskView):
    name = "depth"

    def task_class(self):
        return DepthTask

    def scorers(self, protocol):
        return [score]

    def metric_info(self, protocol):
        return {"mae": MetricInfo("MAE", unit="m", direction="lower", prominence="primary")}


register_task(DepthView())
