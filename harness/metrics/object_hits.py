"""How much of each labelled object a class mask gets right, from which iIoU is read."""

from collections.abc import Mapping, Sequence

import torch

from ..data.objects import ObjectSample
from ..data.sample import Sample
from ..inference.semantic import SemanticPrediction
from ..labels import LabelSpace
from ..scores.categories import ObjectHitsRecord, category_of_each_class
from .base import MetricCallback


class ObjectHits(MetricCallback):
    name = "object_hits"

    def __init__(self, labels: LabelSpace, categories: Mapping[str, Sequence[str]]) -> None:
        self.void, self.categories = labels.void, list(categories)
        self.category_of = torch.from_numpy(category_of_each_class(labels, categories))

    def record(self, sample: Sample, prediction: SemanticPrediction) -> ObjectHitsRecord | None:
        if not isinstance(sample, ObjectSample) or sample.object_pixels is None:
            return None
        positions, owners = sample.object_pixels
        objects, columns = len(sample.object_classes), self.void + 1
        cells = owners * columns + prediction.labels.flatten()[positions]
        counts = torch.bincount(cells, minlength=objects * columns).view(objects, columns).cpu()
        classes = torch.tensor(sample.object_classes, dtype=torch.int64)
        categories = self.category_of[classes]
        in_class = counts[torch.arange(objects), classes]
        in_category = (counts * (self.category_of == categories[:, None])).sum(dim=1)

        false_positives = {}
        for name, predicted in (sample.category_only or {}).items():
            category = self.categories.index(name)
            on_objects = torch.bincount(owners[predicted.flatten()[positions]], minlength=objects).cpu()
            in_category += on_objects * (categories == category)
            on_classes = torch.bincount(sample.truth[predicted], minlength=columns).cpu()
            false_positives[name] = int((on_classes * (self.category_of != category))[: self.void].sum())
        rows = torch.stack([classes, counts.sum(dim=1), in_class, in_category], dim=1)[classes != self.void]
        return {"objects": rows.tolist(), "category_false_positives": false_positives}
