"""The benchmarks' published scores, shown beside a run on the whole of the same split."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..render.table import Score, Table
from ..schema import info_of


@dataclass(frozen=True)
class _Paper:
    source: str
    metrics: tuple[str, ...]
    rows: Mapping[str, tuple[float, ...]]
    """In percent, as printed."""
    note: str = ""


_PAPERS = {
    ("coralscapes", "test"): _Paper(
        "Sauder et al. 2025, arXiv:2503.20000",
        ("miou", "pixel_accuracy"),
        {
            "SegFormer B2": (54.682, 80.904),
            "SegFormer B5": (55.031, 80.939),
            "UNet++ ResNet-50": (42.906, 75.593),
            "DeepLabV3+ ResNet-50": (45.720, 78.171),
            "Linear head on DINOv2-B": (52.478, 81.339),
        },
    ),
    ("loveda", "val"): _Paper(
        "Wijenayake et al. 2026, arXiv:2602.04749",
        ("miou",),
        {
            "U-Net": (39.77,),
            "U-Net with synthetic data": (51.36,),
            "PSPNet": (43.01,),
            "PSPNet with synthetic data": (47.45,),
            "FactSeg": (46.01,),
            "FactSeg with synthetic data": (49.95,),
            "HRNet": (47.43,),
            "HRNet with synthetic data": (53.01,),
            "AerialFormer": (53.06,),
            "AerialFormer with synthetic data": (54.26,),
        },
        "Trained and scored on both domains.",
    ),
    ("m18k", "test"): _Paper(
        "Károly et al. 2025, arXiv:2512.08747",
        ("f1",),
        {"Mask R-CNN, trained on synthetic data": (85.9,)},
        "The paper scores 20 images of M18K. Which ones, and at what thresholds, is not verified.",
    ),
}


def _paper(results: Mapping[str, Any]) -> _Paper | None:
    protocol = results["protocol"]
    return _PAPERS.get((protocol["dataset"], protocol["split"])) if protocol.get("benchmark") else None


def published_rows(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Empty unless the run is on a whole benchmark split."""
    if (paper := _paper(results)) is None:
        return []
    return [
        {
            "name": name,
            "published": True,
            "source": paper.source,
            "metrics": {key: round(value / 100, 6) for key, value in zip(paper.metrics, values, strict=True)},
        }
        for name, values in paper.rows.items()
    ]


def published_table(runs: Mapping[str, Mapping[str, Any]]) -> Table | None:
    """`runs` are results on one split, by name."""
    first = next(iter(runs.values()))
    if (paper := _paper(first)) is None:
        return None
    entries = [(name, "measured", results) for name, results in runs.items()]
    entries += [(row["name"], "published", row) for row in published_rows(first)]
    return Table(
        ["model", "origin", *(info_of(first, key).label for key in paper.metrics)],
        [(name, origin, *(Score.of(entry, key, 2) for key in paper.metrics)) for name, origin, entry in entries],
        "Beside the published scores",
        f"Published rows are from {paper.source}, and have no interval or test. {paper.note}".strip(),
        left=2,
        bar=2,
    )
