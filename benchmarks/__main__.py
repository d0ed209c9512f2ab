"""segharness beside what a user would run instead. Each pair runs in turn, and must give the same scores."""

import argparse
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks import fid, instances, kernels, live, segformer, semantic
from benchmarks.coco_like import draw_coco_like
from benchmarks.frames import Frames
from benchmarks.race import hardware

# Each benchmark, and the package that its peer needs.
PEERS = {
    "b2": "transformers",
    "onnx": "onnxruntime",
    "bf16": "transformers",
    "ceiling": "transformers",
    "unet": "segmentation_models_pytorch",
    "deeplab": "segmentation_models_pytorch",
    "kernels": "segmentation_models_pytorch",
    "logits": "torchmetrics",
    "masks": "torchmetrics",
    "png": "PIL",
    "live": "pycocotools",
    "coco": "pycocotools",
    "coco-large": "pycocotools",
    "fid": "torch_fidelity",
    "start": "hydra",
    "devices": "transformers",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help=f"any of: {', '.join(PEERS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--coralscapes", type=Path, help="the official folders, in place of generated frames")
    parser.add_argument("--loveda", type=Path, help="the official folders, in place of generated tiles")
    parser.add_argument("--images", type=int, default=10, help="how many frames or tiles a live model predicts")
    parser.add_argument("--segformer", type=Path, help="a fitted SegFormer, whose logits are then used")
    parser.add_argument("--coco", type=Path, help="a folder with annotations.json and results.json")
    parser.add_argument("--coco-large", type=Path, help="the same, in place of 5,000 generated images")
    parser.add_argument("--pycocotools", action="store_true", help="time it too, which takes minutes")
    options = parser.parse_args()
    if unknown := set(options.only) - set(PEERS):
        parser.error(f"unknown benchmark: {', '.join(unknown)}")
    device, rounds = options.device, options.rounds
    torch.backends.cudnn.allow_tf32 = False
    print(hardware(device))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)

        @cache
        def frames() -> Frames:
            if options.coralscapes is None:
                return Frames.generated(scratch, device)
            return Frames(options.coralscapes, scratch, device, options.segformer)

        @cache
        def scenes() -> Path:
            return options.coco or instances.draw_scenes(scratch)

        @cache
        def tiles() -> live.Tiles:
            if options.loveda is None:
                return live.Tiles.generated(scratch, options.images)
            return live.Tiles(options.loveda, options.images)

        @cache
        def b2_rows() -> None:
            rows = [row for row in options.only or PEERS if find_spec(PEERS[row])]
            live.segformer_b2(frames(), rows, options.images, rounds)

        work = {
            **dict.fromkeys(("b2", "onnx", "bf16"), b2_rows),
            "ceiling": lambda: segformer.paths_and_ceiling(frames(), rounds),
            "unet": lambda: live.convolutional("unet", tiles(), frames(), rounds),
            "deeplab": lambda: live.convolutional("deeplabv3plus", tiles(), frames(), rounds),
            "kernels": lambda: kernels.each_gain(tiles(), rounds, device),
            "logits": lambda: semantic.logits_to_counts(frames(), rounds),
            "png": lambda: semantic.png_files(frames(), rounds),
            "masks": lambda: semantic.saved_masks(frames(), rounds),
            "live": lambda: instances.live_masks(scenes(), rounds, device),
            "coco": lambda: instances.saved_file(
                instances.repeated(scenes(), scratch / "repeated", 40), rounds, options.pycocotools
            ),
            "coco-large": lambda: instances.saved_file(
                options.coco_large or draw_coco_like(scratch / "large"), rounds, options.pycocotools
            ),
            "fid": lambda: fid.from_features(rounds),
            "start": lambda: semantic.start_up(frames(), rounds),
            "devices": lambda: semantic.all_devices(frames()),
        }
        for benchmark in options.only or PEERS:
            if find_spec(PEERS[benchmark]):
                work[benchmark]()
            else:
                print(f"\n{benchmark} is skipped, as {PEERS[benchmark]} is not installed.")


main()
