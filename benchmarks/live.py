"""Live models, from files to mIoU, beside the loops that a user would write."""

from functools import partial
from pathlib import Path

import torch
from PIL import Image

from benchmarks.frames import CLASSES, Frames, peer_metrics, read_png
from benchmarks.race import race, timed
from segharness.engine.devices import has_native_bf16


def random_b2(folder: Path) -> Path:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    if not folder.exists():
        torch.manual_seed(0)
        shape = {"depths": [3, 4, 6, 3], "hidden_sizes": [64, 128, 320, 512], "decoder_hidden_size": 768}
        SegformerForSemanticSegmentation(SegformerConfig(num_labels=CLASSES, **shape)).save_pretrained(folder)
    return folder


@torch.no_grad()
def _stock_segformer(frames: Frames, weights: Path, limit: int) -> float:
    from transformers import SegformerForSemanticSegmentation, SegformerImageProcessor

    processor, metrics = SegformerImageProcessor(do_resize=False), peer_metrics(frames.device)
    model = SegformerForSemanticSegmentation.from_pretrained(weights).to(frames.device).eval()
    for image_file, mask_file in list(zip(frames.files("leftImg8bit"), frames.files("gtFine"), strict=True))[:limit]:
        image = Image.open(image_file).convert("RGB")
        tiles = [image.crop((left, 0, left + 1024, 1024)) for left in (0, 1024)]
        outputs = model(**processor(tiles, return_tensors="pt").to(frames.device))
        labels = processor.post_process_semantic_segmentation(outputs, [(1024, 1024)] * 2)
        metrics.update(torch.cat(labels, dim=1)[None], read_png(mask_file).long().to(frames.device)[None])
    return metrics.compute()["miou"].item()


def segformer_b2(frames: Frames, rounds: int) -> None:
    from transformers import SegformerImageProcessor  # noqa: F401  Neither side pays for an import.

    weights, limit = (
        random_b2(frames.scratch / "b2"),
        min(len(frames.files("gtFine")), 4 if frames.device == "cpu" else 32),
    )
    job = ["dataset=coralscapes", f"dataset.root={frames.root}", f"dataset.limit={limit}", "model=segformer"]
    ours, peer = (
        partial(frames.command, *job, f"model.weights={weights}"),
        partial(_stock_segformer, frames, weights, limit),
    )
    timed(partial(ours, "dataset.limit=1"))  # Nor does segharness pay for those that it makes on its first run.
    title = f"{limit} frames through a SegFormer-B2 with random weights, from files to mIoU"
    # Random weights score about 1e-4, so the tolerance is far below that.
    race(f"{title}, float32", {"segharness": ours, "transformers": peer}, rounds, 1e-6, frames.device)
    if frames.device == "cuda" or has_native_bf16():
        runners = {"segharness, bf16": partial(ours, "trainer.precision=bf16-mixed"), "transformers, float32": peer}
        race(f"{title}, bf16", runners, rounds, 0.01, frames.device)
    else:
        print("  This processor has no native bf16, so that pair is skipped.")
