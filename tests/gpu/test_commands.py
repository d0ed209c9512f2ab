"""The real commands on a GPU against the CPU: those of the simulated device, and some that are too slow for it."""

import csv

import pytest
import torch
from torch.nn import functional
from torch.optim.optimizer import register_optimizer_step_post_hook
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from tests.helpers import records_of, results_of, run
from tests.models.tiny_sam import save_sam
from tests.simulated.cases import (
    CASES,
    PAINTED,
    REEF,
    SAM2,
    SEGFORMER,
    TRAIN_INSTANCES,
    assert_same_scores,
    lacking,
    numbers_in,
    run_with_own_cache,
    skip_without,
    words_of,
    write_inputs,
)

pytestmark = pytest.mark.gpu

SAM = f"{PAINTED} model=sam metrics.class_agnostic=true examples=1"
SAM_GRID = "model.points_per_side=2 model.pred_iou_thresh=0 model.stability_score_thresh=0"
COMMANDS = {name: case.command for name, case in CASES.items()} | {
    "sam": f"{SAM} model.weights=ROOT/sam {SAM_GRID}",
    "sam2": f"{SAM} model.weights=ROOT/sam2 {SAM_GRID}",
    "sam2 with boxes": f"{SAM} model.weights=ROOT/sam2 model.prompt=boxes",
    "torchvision's detector as a module": f"{TRAIN_INSTANCES} model=module model.target={__name__}.small_detector",
    "instances in tiles": f"{PAINTED} --config-dir ROOT/conf model=painter model.classes=[cap,car] inference=tiled "
    "inference.window=40 inference.stride=24 examples=0",
}
NEEDS = {name: case.needs for name, case in CASES.items()} | dict.fromkeys(["sam2", "sam2 with boxes"], SAM2)
SEMANTIC_JOB = f"{REEF} {SEGFORMER} inference=whole"


def small_detector():
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d)
    few = {"rpn_post_nms_top_n_train": 5, "rpn_post_nms_top_n_test": 5}
    return MaskRCNN(backbone, num_classes=2, min_size=64, **few)


@pytest.fixture(scope="module")
def root(tmp_path_factory, reef):
    root = write_inputs(tmp_path_factory.mktemp("gpu"), reef)
    save_sam(root / "sam", "sam")
    if not lacking(SAM2):
        save_sam(root / "sam2", "sam2")
    return root


@pytest.fixture(autouse=True)
def same_random_numbers(monkeypatch):
    """CUDA has a generator of its own. So dropout is off, and the losses' samples are drawn on the host."""

    def on_host(draw):
        def drawn(*arguments, device=None, **options):
            values = draw(*arguments, **options)
            return values if device is None else values.to(device)

        return drawn

    for name in ("rand", "randperm"):
        monkeypatch.setattr(torch, name, on_host(getattr(torch, name)))
    for name in ("dropout", "dropout2d"):
        monkeypatch.setattr(functional, name, lambda input, *_, **__: input)


def run_on(accelerator, command, root, folder):
    """Returns each parameter's gradient at each optimiser step, of which an evaluation has none."""
    gradients = []

    def keep_gradients(optimizer, *_):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        gradients.extend(parameter.grad.cpu().clone() for parameter in parameters if parameter.grad is not None)

    with register_optimizer_step_post_hook(keep_gradients):
        outcome = run_with_own_cache([*words_of(command, root), f"trainer.accelerator={accelerator}"], folder)
    assert f"Device: {accelerator}" in outcome.ok().err
    return gradients


def run_on_both(command, root, folder):
    for accelerator in ("cuda", "cpu"):
        run_on(accelerator, command, root, folder / accelerator)
    return folder / "cuda", folder / "cpu"


def assert_same_gradients(gradients, expected):
    """Each within 1% of its length. One that is zero but for rounding, as before a batch norm, is held to the whole."""
    length = torch.stack([gradient.norm() for gradient in expected]).norm()
    assert length > 0
    for number, (gradient, reference) in enumerate(zip(gradients, expected, strict=True)):
        assert (gradient - reference).norm() <= 0.01 * reference.norm() + 1e-4 * length, f"parameter {number}"


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_gives_the_cpus_scores_and_gradients(name, root, tmp_path):
    skip_without(NEEDS.get(name, ""))
    gradients = [run_on(accelerator, COMMANDS[name], root, tmp_path / accelerator) for accelerator in ("cuda", "cpu")]
    if COMMANDS[name].startswith("train"):
        assert_same_gradients(*gradients)
    assert_same_scores(tmp_path / "cuda", tmp_path / "cpu", exact=name in CASES and CASES[name].exact)


def test_predict_counts_the_cpus_pixels(root, tmp_path):
    folders = run_on_both(f"predict input=ROOT/reef/leftImg8bit/test {SEGFORMER} examples=1", root, tmp_path)
    counts, expected = (numbers_in([record["counts"] for record in records_of(folder)]) for folder in folders)
    assert sum(expected.values()) > 0
    assert counts == pytest.approx(expected, abs=2)


def test_cost_has_the_cpus_operations_and_the_gpus_memory(root, tmp_path):
    command = f"evaluate {SEMANTIC_JOB} metrics=cost metrics.extra.cost.images=1 examples=0"
    cost, expected = (results_of(folder)["cost"] for folder in run_on_both(command, root, tmp_path))
    assert (cost["accelerator"], cost["device"]) == ("cuda", torch.cuda.get_device_name())
    assert (cost["parameters"], cost["macs"]) == (expected["parameters"], expected["macs"])
    assert cost["latency_ms"] > 0
    assert cost["peak_memory"] > 4 * cost["parameters"]


def test_a_gpu_run_is_exported_beside_the_cpus(root, tmp_path):
    folders = run_on_both(f"evaluate {SEMANTIC_JOB} save_predictions=true examples=1", root, tmp_path)
    paper = tmp_path / "paper"
    run("export", *folders, "--only", "table", "qualitative", "--count", "2", "--output-dir", paper).ok()
    with (paper / "table.csv").open(encoding="utf-8-sig") as file:
        scores = [float(row["miou"]) for row in csv.DictReader(file)]
    assert scores == pytest.approx([results_of(folders[1])["metrics"]["miou"]] * 2, abs=5e-4)
    assert (paper / "qualitative.pdf").is_file()


def test_a_checkpoint_from_a_gpu_scores_the_same_on_the_cpu(root, tmp_path):
    run_on("cuda", CASES["segformer"].command, root, tmp_path / "trained")
    weights = f"model=checkpoint model.weights={tmp_path / 'trained/checkpoints/best.ckpt'}"
    run_on("cpu", f"evaluate {REEF} {weights} inference=whole examples=0", root, tmp_path / "cpu")
    assert_same_scores(tmp_path / "trained", tmp_path / "cpu", exact=False)


@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed"])
@pytest.mark.parametrize("name", ["segformer", "dinov2_dpt", "maskrcnn", "mask2former"])
def test_mixed_precision_trains_and_scores(name, precision, root, tmp_path):
    skip_without(CASES[name].needs)
    run_on("cuda", f"{CASES[name].command} trainer.precision={precision}", root, tmp_path / "run")
    assert results_of(tmp_path / "run")["protocol"]["precision"] == precision
