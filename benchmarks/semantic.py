"""Semantic scoring beside the scripts that it replaces."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassJaccardIndex

from benchmarks.race import race, timed
from segharness.cli.main import main
from segharness.data.coralscapes import LABELS
from segharness.demo.reef import draw_reef
from segharness.engine.devices import has_native_bf16
from segharness.inference.upsampling import upsampled_argmax
from segharness.metrics.confusion import count_pairs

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


def _peer_metrics(device: str) -> MetricCollection:
    jaccard = MulticlassJaccardIndex(CLASSES, ignore_index=0)
    return MetricCollection({"miou": jaccard, "accuracy": MulticlassAccuracy(CLASSES, 1, "micro", ignore_index=0)}).to(
        device
    )


def _read(path: Path) -> torch.Tensor:
    return torch.from_numpy(np.array(Image.open(path)))


def _random_b2(folder: Path) -> Path:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    if not folder.exists():
        torch.manual_seed(0)
        shape = {"depths": [3, 4, 6, 3], "hidden_sizes": [64, 128, 320, 512], "decoder_hidden_size": 768}
        SegformerForSemanticSegmentation(SegformerConfig(num_labels=CLASSES, **shape)).save_pretrained(folder)
    return folder


@torch.no_grad()
def _stock_segformer(frames: Frames, weights: Path, limit: int) -> float:
    from transformers import SegformerForSemanticSegmentation, SegformerImageProcessor

    processor, metrics = SegformerImageProcessor(do_resize=False), _peer_metrics(frames.device)
    model = SegformerForSemanticSegmentation.from_pretrained(weights).to(frames.device).eval()
    for image_file, mask_file in list(zip(frames.files("leftImg8bit"), frames.files("gtFine"), strict=True))[:limit]:
        image = Image.open(image_file).convert("RGB")
        tiles = [image.crop((left, 0, left + 1024, 1024)) for left in (0, 1024)]
        outputs = model(**processor(tiles, return_tensors="pt").to(frames.device))
        labels = processor.post_process_semantic_segmentation(outputs, [(1024, 1024)] * 2)
        metrics.update(torch.cat(labels, dim=1)[None], _read(mask_file).long().to(frames.device)[None])
    return metrics.compute()["miou"].item()


def segformer_b2(frames: Frames, rounds: int) -> None:
    from transformers import SegformerImageProcessor  # noqa: F401  Neither side pays for an import.

    # Nor does segharness pay for those that it makes on its first run.
    timed(partial(frames.command, *_saved_masks(frames, 2, side=64)[1]))

    weights, limit = (
        _random_b2(frames.scratch / "b2"),
        min(len(frames.files("gtFine")), 4 if frames.device == "cpu" else 32),
    )
    job = ["dataset=coralscapes", f"dataset.root={frames.root}", f"dataset.limit={limit}", "model=segformer"]
    ours, peer = (
        partial(frames.command, *job, f"model.weights={weights}"),
        partial(_stock_segformer, frames, weights, limit),
    )
    title = f"{limit} frames through a SegFormer-B2 with random weights, from files to mIoU"
    # Random weights score about 1e-4, so the tolerance is far below that.
    race(f"{title}, float32", {"segharness": ours, "transformers": peer}, rounds, 1e-6, frames.device)
    if frames.device == "cuda" or has_native_bf16():
        runners = {"segharness, bf16": partial(ours, "trainer.precision=bf16-mixed"), "transformers, float32": peer}
        race(f"{title}, bf16", runners, rounds, 0.01, frames.device)
    else:
        print("  This processor has no native bf16, so that pair is skipped.")


def _frame_logits(frames: Frames) -> torch.Tensor:
    """A real model's, or else the smoothed truth with smooth noise."""
    if frames.weights is not None:
        from segharness.inference.predictor import normalise
        from segharness.models.segformer import load_segformer

        model = load_segformer(str(frames.weights))
        return model(normalise(_read(frames.files("leftImg8bit")[0]).permute(2, 0, 1), model.mean, model.std)[None])[0]
    truth = functional.one_hot(_read(frames.files("gtFine")[0]).long()[::4, ::4], CLASSES).permute(2, 0, 1)
    noise = torch.randn(1, CLASSES, 32, 64, generator=torch.Generator().manual_seed(0))
    noise = functional.interpolate(noise, scale_factor=8, mode="bicubic")[0]
    return (functional.avg_pool2d(truth.float(), 5, 1, 2) * 4 + noise).contiguous()


@torch.no_grad()
def logits_to_counts(frames: Frames, rounds: int) -> None:
    logits, truth = _frame_logits(frames).to(frames.device), _read(frames.files("gtFine")[0]).to(frames.device)

    def ours() -> float:
        matrix = count_pairs([truth], [upsampled_argmax(logits, truth.shape)], CLASSES)[0].cpu()[1:].double()
        right = matrix.diagonal(1)
        return (right / (matrix.sum(1) + matrix.sum(0)[1:] - right)).nanmean().item()

    def peer() -> float:
        labels = functional.interpolate(logits[None], truth.shape, mode="bilinear", align_corners=False).argmax(1)
        return MulticlassJaccardIndex(CLASSES, ignore_index=0).to(frames.device)(labels, truth.long()[None]).item()

    runners = {"segharness": ours, "argmax and torchmetrics": peer}
    race("A frame's quarter-size logits to counts", runners, 5 * rounds, 1e-4, frames.device)


def _saved_masks(frames: Frames, copies: int, side: int | None = None) -> tuple[Path, list[str]]:
    """Links to the frames' masks, and to the same masks moved by some pixels."""
    root, masks = Path(tempfile.mkdtemp(dir=frames.scratch)), frames.files("gtFine")[:20]
    for kind, shift in [("truth", 0), ("predicted", 9)]:
        (root / kind).mkdir()
        for number, file in enumerate(masks):
            Image.fromarray(_read(file).roll(shift, 1).numpy()[:side, :side]).save(root / f"{kind}{number}.png")
        for number in range(copies):
            (root / kind / f"{number}.png").symlink_to(root / f"{kind}{number % len(masks)}.png")
    (root / "classes.json").write_text(json.dumps(LABELS.outputs))
    data = ["dataset=folder", f"dataset.masks={root / 'truth'}", f"dataset.classes={root / 'classes.json'}"]
    return root, [*data, "dataset.ignore=0", "model=predictions", f"model.path={root / 'predicted'}"]


def saved_masks(frames: Frames, rounds: int, copies: int = 400) -> None:
    root, job = _saved_masks(frames, copies)
    pairs = [[root / kind / f"{number}.png" for kind in ("predicted", "truth")] for number in range(copies)]

    def peer() -> float:
        metrics = _peer_metrics(frames.device)
        for pair in pairs:
            metrics.update(*(_read(file).to(frames.device).long()[None] for file in pair))
        return metrics.compute()["miou"].item()

    def decode() -> None:
        for file in (file for pair in pairs for file in pair):
            _read(file)

    runners = {"segharness": partial(frames.command, *job), "decoding alone": decode, "Pillow and torchmetrics": peer}
    race(f"{copies} saved masks of 1024 x 2048 to mIoU", runners, rounds, 1e-6, frames.device)


def start_up(frames: Frames, rounds: int) -> None:
    _, job = _saved_masks(frames, 2, side=256)

    def python(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True, cwd=frames.scratch)

    runners = {
        "segharness": partial(python, "-m", "segharness", "evaluate", *job),
        "the imports alone": partial(python, "-c", "import lightning, hydra, torchmetrics"),
    }
    race("The whole command on two small saved masks, report included", runners, rounds, 0, memory=False)


def all_devices(frames: Frames) -> None:
    """One GPU against all of them. Starting the processes takes some seconds, which a short split shows."""
    if frames.device != "cuda" or torch.cuda.device_count() < 2:
        print("\nOne device against all needs two GPUs, so it is skipped.")
        return
    root = Path(tempfile.mkdtemp(dir=frames.scratch))
    for kind in ("leftImg8bit", "gtFine"):
        files = frames.files(kind)
        (root / kind / "test").mkdir(parents=True)
        for number in range(392):
            (root / kind / "test" / f"site1_{number}_{kind}.png").symlink_to(files[number % len(files)].resolve())
    job = ["dataset=coralscapes", f"dataset.root={root}", "model=segformer"]
    one = partial(frames.command, *job, f"model.weights={_random_b2(frames.scratch / 'b2')}")
    runners = {"every GPU": partial(one, "trainer.devices=-1"), "one GPU": one}
    race("392 frames through a SegFormer-B2", runners, 1, 1e-4, frames.device, memory=False)
