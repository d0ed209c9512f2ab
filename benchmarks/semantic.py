"""Semantic scoring beside the scripts that it replaces."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torchmetrics.classification import MulticlassJaccardIndex

from benchmarks.frames import CLASSES, Frames, peer_metrics, read_png
from benchmarks.live import random_b2
from benchmarks.race import Runner, race, timed
from segharness.data.coralscapes import LABELS
from segharness.data.formats.pictures import open_picture
from segharness.data.formats.png import read_plain_png
from segharness.engine.cluster import usable_cores
from segharness.inference.upsampling import upsampled_argmax
from segharness.metrics.confusion import confusion_cells


def _frame_logits(frames: Frames) -> torch.Tensor:
    """A real model's, or else the smoothed truth with smooth noise."""
    if frames.weights is not None:
        from segharness.data.tensors import normalise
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
        rows, columns, pixels = np.array(confusion_cells(truth, upsampled_argmax(logits, truth.shape), CLASSES)).T
        counts = np.zeros((CLASSES, CLASSES))
        counts[rows, columns] = pixels
        return _miou(counts)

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


def _miou(counts: np.ndarray) -> float:
    """From a confusion matrix, in which 0 is the ignored value."""
    scored = counts[1:].astype(np.float64)
    right = scored.diagonal(1)
    unions = scored.sum(1) + scored.sum(0)[1:] - right
    return (right[unions > 0] / unions[unions > 0]).mean()


def _hotcoco(root: Path) -> float:
    from hotcoco.semantic import SemanticEval

    evaluator = SemanticEval(CLASSES, ignore_index=0)
    evaluator.update_folders(root / "truth", root / "predicted")
    return _miou(evaluator.confusion())


def _vernier(root: Path, threads: int | None) -> float:
    from vernier.semantic import Evaluator

    truths, predictions = (dict(enumerate(sorted((root / kind).iterdir()))) for kind in ("truth", "predicted"))
    summary = Evaluator().evaluate_from_pngs(
        truths, predictions, n_classes=CLASSES, ignore_label=0, num_threads=threads
    )
    return _miou(summary.confusion_matrix.counts())


def _torchmetrics(root: Path, device: str) -> float:
    metrics = peer_metrics(device)
    for truth in (root / "truth").iterdir():
        metrics.update(*(read_png(file).to(device).long()[None] for file in (root / "predicted" / truth.name, truth)))
    return metrics.compute()["miou"].item()


def saved_masks(frames: Frames, rounds: int, copies: int = 400) -> None:
    # No side pays for an import.
    timed(partial(frames.command, *_saved_masks(frames, 2, side=64)[1]))
    root, job = _saved_masks(frames, copies)
    runners: dict[str, Runner] = {"segharness": partial(frames.command, *job)}
    if find_spec("hotcoco"):
        import_module("hotcoco")
        runners["hotcoco"] = partial(_hotcoco, root)
    if find_spec("vernier"):
        import_module("vernier.semantic")
        runners["vernier"] = partial(_vernier, root, None)
        runners["vernier, every core"] = partial(_vernier, root, usable_cores())
    race(f"{copies} saved masks of 1024 x 2048 to mIoU", runners, rounds, 1e-12, frames.device)

    # This peer is too slow for as many.
    root, job = _saved_masks(frames, copies // 10)
    runners = {
        "segharness": partial(frames.command, *job),
        "Pillow and torchmetrics": partial(_torchmetrics, root, frames.device),
    }
    race(f"{copies // 10} of them", runners, rounds, 1e-6, frames.device)


def png_files(frames: Frames, rounds: int) -> None:
    for kind, name in [("gtFine", "mask"), ("leftImg8bit", "frame")]:
        _race_decoders(f"Decoding a {name}'s PNG file", frames.files(kind)[0].read_bytes(), 5 * rounds)


def _race_decoders(title: str, data: bytes, rounds: int) -> None:
    if read_plain_png(data) is None:
        print(f"\n{title} is skipped, as Pillow decodes it.")
        return
    runners = {
        "segharness": lambda: int(read_plain_png(data).pixels[-1].sum()),
        "Pillow": lambda: int(np.asarray(open_picture(data, title))[-1].sum()),
    }
    race(title, runners, rounds, 0, memory=False)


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
