"""Commands to compare with the CPU, on the simulated device and on a GPU. A new model or command adds a row."""

import json
from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np
import pytest

from segharness.data.coralscapes import LABELS as REEF_LABELS
from segharness.data.loveda import LoveDA
from segharness.demo.landcover import draw_landcover, draw_synthetic_pairs
from segharness.demo.mushroom_bed import draw_bed
from segharness.demo.mushrooms import FARM_STYLE
from tests.data.test_cityscapes import draw as draw_cityscapes
from tests.helpers import records_of, results_of, run, save
from tests.models.test_eomt import INSTANCE as EOMT_INSTANCE
from tests.models.test_eomt import SEMANTIC as EOMT_SEMANTIC
from tests.models.test_eomt import save_eomt
from tests.models.test_transformers_semantic import save as save_transformers
from tests.models.tiny import save_dinov2, save_inception, save_mask2former, save_onnx, save_segformer
from tests.scenes import coco, entry, exactly, grid, paint, painter, write


@dataclass(frozen=True)
class Case:
    command: str
    """`ROOT` stands for the folder of `write_inputs`."""
    waits: dict
    """The most waits for the device per batch, in each of Lightning's loops that the command runs."""
    exact: bool = False
    """Whether the records equal the CPU's to the last digit. A network sums in another order, so its do not."""
    uses_device: bool = True
    needs: str = ""
    """The packages, or their classes, that a GPU machine may lack."""


def lacking(needs):
    def is_there(name):
        try:
            return bool(resolve_name(name))
        except (ImportError, AttributeError):
            return False

    return [name for name in needs.split() if not is_there(name)]


def skip_without(needs):
    if names := lacking(needs):
        pytest.skip(f"needs {' and '.join(names)}")


EOMT, ONNX, SAM2 = "transformers:EomtConfig", "onnx onnxruntime", "transformers:Sam2Config"
SPLITS = ("train", "val", "test")
REEF = "dataset=coralscapes dataset.root=ROOT/reef"
SEGFORMER = "model=segformer model.weights=ROOT/segformer"
STEP = "trainer.max_steps=1 batch_size=2 optimizer.name=SGD optimizer.lr=0.1 logger=none examples=0"
TRAIN_SEMANTIC = f"train {REEF} inference=whole {STEP}"
BEDS = " ".join(f"dataset.{split}.{kind}=ROOT/beds/{split}/{kind}" for split in SPLITS for kind in ("images", "masks"))
TRAIN_INSTANCES = f"train dataset=instance_masks {BEDS} {STEP}"
SMALL_RCNN = "model.encoder=resnet10t model.min_size=48 model.proposals=10 model.max_detections=10"
PAINTED = "evaluate dataset=coco dataset.annotations=ROOT/painted/annotations.json metrics.box_ap=true"
IMAGE_SETS = "evaluate dataset=image_sets dataset.real=ROOT/real dataset.generated=ROOT/generated"
# Whatever the batch's size: the check for NaN, the size of the counts, and the counts. In training, the logged loss.
SEMANTIC = {"train": 1, "validation": 3, "test": 3}

CASES = {
    "segformer": Case(f"{TRAIN_SEMANTIC} {SEGFORMER}", SEMANTIC),
    "segformer with LoRA": Case(
        f"{TRAIN_SEMANTIC} {SEGFORMER} lora.rank=2 lora.dropout=0.1 lora.bias=lora_only", SEMANTIC, needs="peft"
    ),
    "smp": Case(
        f"{TRAIN_SEMANTIC} model=pspnet model.encoder=tu-test_resnet model.pretrained=false loss.dice=1",
        {**SEMANTIC, "train": 2},
        needs="segmentation_models_pytorch",
    ),
    "dinov2_linear": Case(f"{TRAIN_SEMANTIC} model=dinov2_linear model.weights=ROOT/dinov2", SEMANTIC),
    # On larger images, one of the neck's millions of ReLUs lies within rounding of 0, and changes a gradient.
    "dinov2_dpt": Case(
        f"train {REEF} {STEP} model=dinov2_dpt model.weights=ROOT/dinov2 augment.crop=14 inference=resized "
        "inference.size=[14,28]",
        SEMANTIC,
    ),
    "transformers": Case(f"{TRAIN_SEMANTIC} model=transformers model.weights=ROOT/upernet", SEMANTIC),
    # transformers reads each query block's masking probability from the device, for each of the two windows.
    "eomt": Case(
        f"{TRAIN_SEMANTIC} model=transformers model.weights=ROOT/eomt", dict.fromkeys(SEMANTIC, 5), needs=EOMT
    ),
    "a plain module": Case(
        f"{TRAIN_SEMANTIC} model=module model.target=torch.nn.Conv2d model.mean=[0,0,0] model.std=[1,1,1] "
        "model.args={in_channels:3,out_channels:40,kernel_size:1} model.bgr=true",
        SEMANTIC,
    ),
    # Detections vary in number, so instances cost waits for each image. These batches have two.
    "maskrcnn": Case(
        f"{TRAIN_INSTANCES} model=maskrcnn_small model.pretrained=false {SMALL_RCNN}",
        {"train": 90, "validation": 100, "test": 100},
        needs="timm",
    ),
    "mask2former": Case(
        f"{TRAIN_INSTANCES} model=mask2former model.weights=ROOT/mask2former",
        {"train": 40, "validation": 55, "test": 55},
    ),
    "eomt for instances": Case(
        f"{TRAIN_INSTANCES} model=mask2former model.weights=ROOT/eomt_instances",
        {"train": 40, "validation": 55, "test": 55},
        needs=EOMT,
    ),
    "overlapping tiles in several batches": Case(
        f"evaluate {REEF} {SEGFORMER} inference=tiled inference.window=32 inference.stride=24 "
        "inference.blend=gaussian batch_size=2 save_predictions=true examples=1",
        {"test": 5},
    ),
    "flips, scales and calibration": Case(
        f"evaluate {REEF} {SEGFORMER} inference=whole inference.flip=true inference.scales=[1,1.5] "
        "metrics=[calibration,cost] metrics.extra.cost.images=1 metrics.extra.cost.repeats=1 "
        "metrics.extra.cost.warmup=1 dataset.limit=2 examples=0",
        {"test": 13},
    ),
    "resizing, an ignored output, boundaries and conditions": Case(
        "evaluate dataset=loveda dataset.root=ROOT/loveda model=segformer model.weights=ROOT/landcover "
        "inference=resized inference.size=[48,48] metrics=[boundary,conditions] dataset.limit=2 examples=0",
        {"test": 14},  # The conditions wait once for each image.
    ),
    "bands with no-data, in windows": Case(
        f"train dataset=folder dataset.images=ROOT/scene/a.tif dataset.masks=ROOT/scene/mask.tif {STEP} "
        "dataset.classes=[a,b,c] dataset.bands=all dataset.window=16 inference=tiled inference.window=16 "
        "inference.stride=12 augment.crop=16 model=module model.target=torch.nn.Conv2d "
        "model.args={in_channels:5,out_channels:3,kernel_size:1}",
        SEMANTIC,
        needs="rasterio",
    ),
    "saved masks and torchmetrics": Case(
        "evaluate dataset=folder dataset.masks=ROOT/masks dataset.classes=[a,b,c] model=predictions "
        "model.path=ROOT/predicted metrics=mcc examples=1",
        {"test": 24},
        exact=True,
    ),
    "Cityscapes' objects": Case(
        "evaluate dataset=cityscapes dataset.root=ROOT/city model=predictions model.path=ROOT/city/predicted "
        "examples=0",
        {"test": 20},
        exact=True,
    ),
    "a user's instance model": Case(
        f"{PAINTED} --config-dir ROOT/conf model=painter model.classes=[cap,car] save_predictions=true examples=1",
        {"test": 70},
        exact=True,
    ),
    "saved instances": Case(
        f"{PAINTED} model=predictions model.path=ROOT/found.json examples=1", {"test": 0}, exact=True, uses_device=False
    ),
    "inception": Case(
        f"{IMAGE_SETS} model=inception model.weights=ROOT/inception.pth", {"test": 1}, needs="torch_fidelity"
    ),
    "dinov2_features": Case(f"{IMAGE_SETS} model=dinov2_features model.weights=ROOT/dinov2", {"test": 1}),
    "distribution": Case(
        "distribution dataset=loveda dataset.root=ROOT/loveda dataset.synthetic.root=ROOT/pairs model=dinov2_features "
        "model.weights=ROOT/dinov2 model@judge=segformer judge.weights=ROOT/landcover examples=1",
        {"test": 48},  # Each image of a batch of 8 is measured on its own.
    ),
    # ONNX Runtime takes each batch from the host, and its logits go back to the device.
    "onnx": Case(
        f"evaluate {REEF} model=onnx model.weights=ROOT/net.onnx model.mean=[0,0,0] model.std=[1,1,1] examples=0",
        {"test": 5},
        needs=ONNX,
    ),
}


def write_inputs(root, reef):
    """The datasets and the weights that the commands name."""
    random = np.random.default_rng(0)
    (root / "reef").symlink_to(reef)
    draw_cityscapes(root / "city", seed=0, frames=2)
    for number in range(6):
        bed = draw_bed(np.random.default_rng(number), FARM_STYLE, (48, 48))
        for kind, pixels in [("images", bed.image), ("masks", bed.instances)]:
            save(root / "beds" / SPLITS[number % 3] / kind / f"{number}.png", pixels)
    draw_landcover(root / "loveda", tiles=(2, 1, 1), size=40)
    draw_synthetic_pairs(root / "pairs", count=4, size=40)
    for number in range(2):
        for folder in ("masks", "predicted"):
            save(root / folder / f"{number}.png", random.integers(3, size=(8, 8)))
        for folder, brightest in [("real", 255), ("generated", 99)]:
            save(root / folder / f"{number}.png", random.integers(brightest, size=(40, 40, 3)))

    if not lacking("rasterio"):
        from tests.rasters import PLACE, geotiff

        geotiff(root / "scene/a.tif", random.integers(-1, 99, size=(5, 16, 64), dtype=np.int16), nodata=-1, **PLACE)
        geotiff(root / "scene/mask.tif", random.integers(3, size=(16, 64), dtype=np.uint8), **PLACE)

    masks = grid(5, side=10, step=16)
    content = coco([entry(mask, image) for image in (1, 2) for mask in masks[1:]], images=(1, 2))
    write(root / "painted/annotations.json", content)
    for image in (1, 2):
        shifted = [np.roll(mask, image, axis=1) for mask in masks]
        paint(root / f"painted/bed{image}.png", shifted, labels=[0, 0, 1, 0, 0], scores=[250, 240, 230, 220, 90])
    painter(root)
    # float32 would round these scores to one value.
    results = [*exactly(content), entry(masks[0])]
    write(root / "found.json", [{**result, "score": 0.9 + n * 1e-12} for n, result in enumerate(results)])

    save_segformer(root / "segformer", REEF_LABELS.outputs)
    save_segformer(root / "landcover", ["ignore", *LoveDA.labels.names])
    save_dinov2(root / "dinov2")
    if not lacking(ONNX):
        save_onnx(root / "net.onnx", np.random.default_rng(1).normal(size=(40, 3)))
    save_transformers("UperNet", root / "upernet")
    if not lacking(EOMT):
        save_eomt(root / "eomt", **EOMT_SEMANTIC)
        save_eomt(root / "eomt_instances", **EOMT_INSTANCE)
    save_mask2former(root / "mask2former", 2)
    if not lacking("torch_fidelity"):
        save_inception(root / "inception.pth")
    return root


def words_of(command, root):
    return [word.replace("ROOT", str(root)) for word in command.split()]


def run_with_own_cache(words, folder):
    """Cached features would spare the second run its work."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEGHARNESS_CACHE", f"{folder}-cache")
        return run(*words, "num_workers=0", f"output_dir={folder}")


def numbers_in(content, path=""):
    if isinstance(content, dict | list):
        entries = content.items() if isinstance(content, dict) else enumerate(content)
        return {name: number for key, entry in entries for name, number in numbers_in(entry, f"{path}/{key}").items()}
    return {path: content} if isinstance(content, int | float) else {}


def scores_of(folder):
    """Random weights find no object, so totals over the detections stand beside the scores."""
    if (folder / "distribution.json").is_file():
        return numbers_in(json.loads((folder / "distribution.json").read_text())["domains"])
    scores = numbers_in(results_of(folder)["metrics"])
    for record in records_of(folder):
        if matches := record.get("matches"):
            columns = {**matches["detections"], "shared": matches["overlaps"]["pixels"]}
            scores |= {f"{record['id']}/{name}": np.sum(column) for name, column in columns.items()}
    return scores


def assert_same_scores(folder, cpu_folder, exact):
    assert scores_of(folder) == pytest.approx(scores_of(cpu_folder), rel=2e-3, abs=5e-4)
    if exact:
        assert records_of(folder) == records_of(cpu_folder)
