"""Evaluate segmentation models on published protocols, with error bars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .analysis.comparison import Comparison
    from .api import compare, evaluate, load, score
    from .data.base import SegmentationData
    from .data.folder import FolderData
    from .data.sample import File, Item
    from .errors import UserError
    from .labels import LabelSpace
    from .metrics.base import MetricCallback
    from .results.run import Run
    from .schema import MetricInfo

__all__ = [
    "Comparison",
    "File",
    "FolderData",
    "Item",
    "LabelSpace",
    "MetricCallback",
    "MetricInfo",
    "Run",
    "SegmentationData",
    "UserError",
    "compare",
    "evaluate",
    "load",
    "score",
]

# Each name is imported on first use, so that reading and comparing runs needs no torch.
_HOMES = {
    "Comparison": "analysis.comparison",
    "File": "data.sample",
    "FolderData": "data.folder",
    "Item": "data.sample",
    "LabelSpace": "labels",
    "MetricCallback": "metrics.base",
    "MetricInfo": "schema",
    "Run": "results.run",
    "SegmentationData": "data.base",
    "UserError": "errors",
    **dict.fromkeys(["compare", "evaluate", "load", "score"], "api"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
