"""The frames that the semantic benchmarks work on, and what their peers share."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassJaccardIndex

from segharness.cli.main import main
from segharness.demo.reef import draw_reef

CLASSES = 40


@dataclass(frozen=True)
class Frames:
    """Frames of 1024 x 2048 in the Coralscapes layout."""

    root: Path
    scratch: Path
    device: str
    weights: Path | None = None
    """A SegFormer that was fitted to such frames, and so has realistic logits."""

    @classmethod
    def generated(cls, scratch: Path, device: str) -> "Frames":
        frames = (1, 1, 2 if device == "cpu" else 8)
        return cls(draw_reef(scratch / "reef", sites=1, frames_per_site=frames, size=(1024, 2048)), scratch, device)

    def files(self, kind: str) -> list[Path]:
        return sorted((self.root / kind / "test").rglob("*.png"))

    def command(self, *overrides: str) -> float:
        """The mIoU of the real command, with its checks, digests, intervals and report."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        if main(["evaluate", *overrides, f"trainer.accelerator={self.device}", "examples=0", f"output_dir={folder}"]):
            raise SystemExit(f"segharness evaluate {' '.join(overrides)} failed.")
        return json.loads((folder / "results.json").read_text())["metrics"]["miou"]


def peer_metrics(device: str) -> MetricCollection:
    jaccard = MulticlassJaccardIndex(CLASSES, ignore_index=0)
    return MetricCollection({"miou": jaccard, "accuracy": MulticlassAccuracy(CLASSES, 1, "micro", ignore_index=0)}).to(
        device
    )


def read_png(path: Path) -> torch.Tensor:
    return torch.from_numpy(np.array(Image.open(path)))
