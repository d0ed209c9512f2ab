"""Semantic scoring beside the scripts that it replaces."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch.nn import functional
from torchmetrics.classification import MulticlassJaccardIndex

from benchmarks.frames import CLASSES, Frames, peer_metrics, read_png
from benchmarks.live import random_b2
from benchmarks.race import race
from segharness.data.coralscapes import LABELS
from segharness.inference.upsampling import upsampled_argmax
from segharness.metrics.confusion import count_pairs


def _frame_logits(frames: Frames) -> torch.Tensor:
    """A real model's, or else the smoothed truth with smooth noise."""
    if frames.weights is not None:
        from segharness.inference.predictor import normalise
        from segharness.models.segformer import load_segformer

        model = load_segformer(str(frames.weights))
        return model(normalise(read_png(frames.files("leftImg8bit")[0]).permute(2, 0, 1), model.mean, model.std)[None])[
            0
        ]
    truth = functional.one_hot(read_png(frames.files("gtFine")[0]).long()[::4, ::4], CLASSES).permute(2, 0, 1)
    noise = torch.randn(1, CLASSES, 32, 64, generator=torch.Generator().manual_seed(0))
    noise = functional.interpolate(noise, scale_factor=8, mode="bicubic")[0]
    return (functional.avg_pool2d(truth.float(), 5, 1, 2) * 4 + noise).contiguous()


@torch.no_grad()
def logits_to_counts(frames: Frames, rounds: int) -> None:
    logits, truth = _frame_logits(frames).to(frames.device), read_png(frames.files("gtFine")[0]).to(frames.device)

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
            Image.fromarray(read_png(file).roll(shift, 1).numpy()[:side, :side]).save(root / f"{kind}{number}.png")
        for number in range(copies):
            (root / kind / f"{number}.png").symlink_to(root / f"{kind}{number % len(masks)}.png")
    (root / "classes.json").write_text(json.dumps(LABELS.outputs))
    data = ["dataset=folder", f"dataset.masks={root / 'truth'}", f"dataset.classes={root / 'classes.json'}"]
    return root, [*data, "dataset.ignore=0", "model=predictions", f"model.path={root / 'predicted'}"]


def saved_masks(frames: Frames, rounds: int, copies: int = 400) -> None:
    root, job = _saved_masks(frames, copies)
    pairs = [[root / kind / f"{number}.png" for kind in ("predicted", "truth")] for number in range(copies)]

    def peer() -> float:
        metrics = peer_metrics(frames.device)
        for pair in pairs:
            metrics.update(*(read_png(file).to(frames.device).long()[None] for file in pair))
        return metrics.compute()["miou"].item()

    def decode() -> None:
        for file in (file for pair in pairs for file in pair):
            read_png(file)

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
    one = partial(frames.command, *job, f"model.weights={random_b2(frames.scratch / 'b2')}")
    runners = {"every GPU": partial(one, "trainer.devices=-1"), "one GPU": one}
    race("392 frames through a SegFormer-B2", runners, 1, 1e-4, frames.device, memory=False)
