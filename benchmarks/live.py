"""Live models, from files to mIoU, beside the loops that a user would write. Neither side pays for imports."""

import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import torch
from PIL import Image
from torch import Tensor, nn
from torchmetrics.classification import MulticlassJaccardIndex

from benchmarks import onnx_peer
from benchmarks.frames import CLASSES, Frames, peer_metrics, read_png
from benchmarks.race import timed
from benchmarks.relay import Loop, format_ratio, relay
from segharness.demo.landcover import draw_landcover
from segharness.engine.devices import has_native_bf16
from segharness.models.base import IMAGENET_MEAN, IMAGENET_STD

TILE = 1024
ENCODERS = {"unet": "tu-resnet18", "deeplabv3plus": "tu-resnet50"}
"""As in the models' configs."""
LOVEDA_CLASSES = 7


def random_b2(folder: Path) -> Path:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    if not folder.exists():
        torch.manual_seed(0)
        shape = {"depths": [3, 4, 6, 3], "hidden_sizes": [64, 128, 320, 512], "decoder_hidden_size": 768}
        SegformerForSemanticSegmentation(SegformerConfig(num_labels=CLASSES, **shape)).save_pretrained(folder)
    return folder


def exported_segformer(weights: Path, scratch: Path) -> Path:
    from transformers import SegformerForSemanticSegmentation

    model = SegformerForSemanticSegmentation.from_pretrained(weights)
    return onnx_peer.export(model, torch.zeros(1, 3, TILE, TILE), scratch / f"{weights.name}.onnx")


def _repeated(frames: Frames, count: int) -> Frames:
    """`count` links to the frames, in turn."""
    root = Path(tempfile.mkdtemp(dir=frames.scratch))
    for kind in ("leftImg8bit", "gtFine"):
        files = frames.files(kind)
        (root / kind / "test").mkdir(parents=True)
        for number in range(count):
            (root / kind / "test" / f"site1_{number}_{kind}.png").symlink_to(files[number % len(files)].resolve())
    return replace(frames, root=root)


def _stock_segformer(frames: Frames, weights: Path) -> Loop:
    """transformers' processor, model and post-processing, and torchmetrics. An .onnx file replaces the model alone."""
    from transformers import SegformerForSemanticSegmentation, SegformerImageProcessor

    processor, metrics = SegformerImageProcessor(do_resize=False), peer_metrics(frames.device)
    images, masks = frames.files("leftImg8bit"), frames.files("gtFine")
    if weights.suffix == ".onnx":
        session = onnx_peer.load(weights)

        def model(pixel_values: Tensor) -> SimpleNamespace:
            return SimpleNamespace(logits=torch.cat([session(tile) for tile in pixel_values.split(1)]))
    else:
        model = SegformerForSemanticSegmentation.from_pretrained(weights).to(frames.device).eval()

    @torch.no_grad()
    def score_image(index: int) -> None:
        image = Image.open(images[index]).convert("RGB")
        tiles = [image.crop((left, 0, left + TILE, TILE)) for left in (0, TILE)]
        outputs = model(**processor(tiles, return_tensors="pt").to(frames.device))
        labels = processor.post_process_semantic_segmentation(outputs, [(TILE, TILE)] * 2)
        metrics.update(torch.cat(labels, dim=1)[None], read_png(masks[index]).long().to(frames.device)[None])

    return Loop(score_image, lambda: metrics.compute()["miou"].item())


def segformer_b2(frames: Frames, rows: Collection[str], count: int, rounds: int) -> None:
    """`rows` holds any of b2, onnx and bf16. They share one race, so that no side runs for each anew."""
    from transformers import SegformerImageProcessor  # noqa: F401

    with_onnx = "onnx" in rows and frames.device == "cpu"
    with_bf16 = "bf16" in rows and (frames.device == "cuda" or has_native_bf16())
    if "onnx" in rows and not with_onnx:
        print("\nonnx is skipped, as it compares CPUs.")
    if "bf16" in rows and not with_bf16:
        print("\nbf16 is skipped, as this processor has no native bf16.")
    if not ("b2" in rows or with_onnx or with_bf16):
        return
    frames, weights = _repeated(frames, count), random_b2(frames.scratch / "b2")
    job = partial(frames.command, "dataset=coralscapes", f"dataset.root={frames.root}", "model=segformer")
    commands, peers = {"segharness": partial(job, f"model.weights={weights}")}, {}
    if "b2" in rows or with_bf16:
        peers["transformers"] = partial(_stock_segformer, frames, weights)
    if with_onnx:
        peers["ONNX Runtime"] = partial(_stock_segformer, frames, exported_segformer(weights, frames.scratch))
    # Random weights score about 1e-4, so the tolerance is far below that.
    tolerances = dict.fromkeys(peers, 1e-6)
    if with_bf16:
        commands["segharness, bf16"] = partial(commands["segharness"], "trainer.precision=bf16-mixed")
        tolerances["segharness, bf16"] = 0.01
    # The first run makes some imports.
    timed(partial(commands["segharness"], "dataset.limit=1", "inference=resized", "inference.size=[64,64]"))
    title = f"{count} frames through a SegFormer-B2 with random weights, from files to mIoU"
    seconds = relay(title, commands, peers, count, rounds, tolerances, frames.device)
    if with_bf16:
        stock, ours = seconds["transformers"], seconds["segharness, bf16"]
        print(f"  bf16 against the float32 loop:{format_ratio(median(stock) / median(ours), stock, ours)}")
        if frames.weights is None:
            print("  Random weights say little of the change in mIoU. For that, name fitted ones with --segformer.")
        else:
            fitted = partial(job, f"model.weights={frames.weights}")
            (exact, _), (rounded, _) = timed(fitted), timed(partial(fitted, "trainer.precision=bf16-mixed"))
            print(f"  With the fitted weights, bf16 changes the mIoU of {exact:.6f} by {rounded - exact:+.6f}")


@dataclass(frozen=True)
class Tiles:
    """The rural validation tiles of a folder in LoveDA's layout."""

    root: Path
    count: int

    @classmethod
    def generated(cls, scratch: Path, count: int) -> "Tiles":
        return cls(draw_landcover(scratch / "landcover", tiles=(0, count, 0), size=TILE), count)

    def files(self, kind: str) -> list[Path]:
        return sorted((self.root / "Val" / "Rural" / kind).glob("*.png"))[: self.count]

    def linked_into(self, root: Path) -> Path:
        for kind in ("images_png", "masks_png"):
            (root / "Val" / "Rural" / kind).mkdir(parents=True)
            for file in self.files(kind):
                (root / "Val" / "Rural" / kind / file.name).symlink_to(file.resolve())
        return root


def read_normalised(file: Path) -> Tensor:
    """(1, 3, H, W) and contiguous, as `ToTensor` and a loader's collation give it."""
    image = (read_png(file) / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    return image.permute(2, 0, 1)[None].contiguous()


@torch.no_grad()
def random_smp(architecture: str, tiles: Tiles) -> nn.Module:
    """Its batch norms hold the statistics of real crops. With the initial ones, all pixels would get one label."""
    import segmentation_models_pytorch as smp

    torch.manual_seed(0)
    net = smp.create_model(architecture, ENCODERS[architecture], encoder_weights=None, classes=LOVEDA_CLASSES)
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    image = read_normalised(tiles.files("images_png")[0])
    net.train()(torch.cat([image[..., :256, :256], image[..., -256:, -256:]]))
    return net.eval()


def _stock_smp(tiles: Tiles, weights: Path, device: str) -> Loop:
    """smp's model as it comes, `argmax` and torchmetrics."""
    import segmentation_models_pytorch as smp

    model = smp.from_pretrained(str(weights)).to(device).eval()
    jaccard = MulticlassJaccardIndex(LOVEDA_CLASSES, ignore_index=-1).to(device)
    images, masks = tiles.files("images_png"), tiles.files("masks_png")

    @torch.no_grad()
    def score_image(index: int) -> None:
        labels = model(read_normalised(images[index]).to(device)).argmax(1)
        jaccard.update(labels, read_png(masks[index]).long().to(device)[None] - 1)

    return Loop(score_image, lambda: jaccard.compute().item())


def convolutional(architecture: str, tiles: Tiles, frames: Frames, rounds: int) -> None:
    """`frames` lends its scratch folder, its device and its way to run the command."""
    folder, count = Path(tempfile.mkdtemp(dir=frames.scratch)), len(tiles.files("images_png"))
    random_smp(architecture, tiles).save_pretrained(folder / "weights")
    data = ["dataset=loveda", f"dataset.root={tiles.linked_into(folder / 'data')}", "dataset.domain=rural"]
    ours = partial(frames.command, *data, f"model={architecture}", f"model.weights={folder / 'weights'}")
    timed(partial(ours, "dataset.limit=1", "inference=resized", "inference.size=[64,64]"))
    relay(
        f"{count} tiles of {TILE} through a {architecture} on {ENCODERS[architecture]}, from files to mIoU",
        {"segharness": partial(ours, "inference=whole")},
        {"smp and torchmetrics": partial(_stock_smp, tiles, folder / "weights", frames.device)},
        count,
        rounds,
        {"smp and torchmetrics": 1e-5},
        frames.device,
    )
