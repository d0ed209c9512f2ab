"""Evaluate segmentation models on published protocols, with error bars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .analysis.comparison import Comparison
    from .analysis.robustness.comparison import RobustnessComparison
    from .analysis.robustness.run import Robustness
    from .api import compare, compare_robustness, evaluate, export, load, load_model, load_robustness, robustness, score
    from .data.ade20k import ADE20K
    from .data.base import SegmentationData
    from .data.camvid import CamVid
    from .data.cityscapes import Cityscapes
    from .data.class_masks import ClassMasks
    from .data.coco import CocoData
    from .data.coralscapes import Coralscapes
    from .data.folder import FolderData
    from .data.hub import HubData
    from .data.image_sets import ImageSets
    from .data.instance_masks import InstanceMasks
    from .data.isprs import Potsdam, Vaihingen
    from .data.labelme import LabelmeData
    from .data.loveda import LoveDA
    from .data.mushrooms import M18K, SynWBM, mushroom_field
    from .data.options import DataOptions
    from .data.sample import File, Item
    from .data.voc import PascalVOC
    from .data.yolo import YoloData
    from .errors import UserError
    from .labels import LabelSpace
    from .metrics.base import MetricCallback
    from .metrics.cost import Cost
    from .results.run import Run
    from .schema import MetricInfo
    from .torch_metrics.instance import InstanceMetrics
    from .torch_metrics.semantic import SemanticMetrics
    from .transforms.corruption import Corruption
    from .workflows.predict.api import Predictions, predict

__all__ = [
    "ADE20K",
    "M18K",
    "CamVid",
    "Cityscapes",
    "ClassMasks",
    "CocoData",
    "Comparison",
    "Coralscapes",
    "Corruption",
    "Cost",
    "DataOptions",
    "File",
    "FolderData",
    "HubData",
    "ImageSets",
    "InstanceMasks",
    "InstanceMetrics",
    "Item",
    "LabelSpace",
    "LabelmeData",
    "LoveDA",
    "MetricCallback",
    "MetricInfo",
    "PascalVOC",
    "Potsdam",
    "Predictions",
    "Robustness",
    "RobustnessComparison",
    "Run",
    "SegmentationData",
    "SemanticMetrics",
    "SynWBM",
    "UserError",
    "Vaihingen",
    "YoloData",
    "compare",
    "compare_robustness",
    "evaluate",
    "export",
    "load",
    "load_model",
    "load_robustness",
    "mushroom_field",
    "predict",
    "robustness",
    "score",
]

# Each name is imported on first use, so that reading and comparing runs needs no torch.
_HOMES = {
    "ADE20K": "data.ade20k",
    "CamVid": "data.camvid",
    "Cityscapes": "data.cityscapes",
    "ClassMasks": "data.class_masks",
    "CocoData": "data.coco",
    "Comparison": "analysis.comparison",
    "Coralscapes": "data.coralscapes",
    "Corruption": "transforms.corruption",
    "Cost": "metrics.cost",
    "DataOptions": "data.options",
    "File": "data.sample",
    "FolderData": "data.folder",
    "HubData": "data.hub",
    "ImageSets": "data.image_sets",
    "InstanceMasks": "data.instance_masks",
    "InstanceMetrics": "torch_metrics.instance",
    "Item": "data.sample",
    "LabelSpace": "labels",
    "LabelmeData": "data.labelme",
    "LoveDA": "data.loveda",
    "M18K": "data.mushrooms",
    "MetricCallback": "metrics.base",
    "MetricInfo": "schema",
    "PascalVOC": "data.voc",
    "Potsdam": "data.isprs",
    "Robustness": "analysis.robustness.run",
    "RobustnessComparison": "analysis.robustness.comparison",
    "Run": "results.run",
    "SegmentationData": "data.base",
    "SemanticMetrics": "torch_metrics.semantic",
    "SynWBM": "data.mushrooms",
    "UserError": "errors",
    "Vaihingen": "data.isprs",
    "YoloData": "data.yolo",
    "mushroom_field": "data.mushrooms",
    **dict.fromkeys(["Predictions", "predict"], "workflows.predict.api"),
    **dict.fromkeys(["compare", "evaluate", "export", "load", "load_model", "score"], "api"),
    **dict.fromkeys(["compare_robustness", "load_robustness", "robustness"], "api"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
