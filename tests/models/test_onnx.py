"""`model=onnx`, against numpy and against the module that was exported."""

import copy
import sys

import numpy as np
import pytest
import torch
from torch import nn

from segharness.demo.aerial import draw_aerial
from segharness.models.onnx_runtime import load_onnx
from tests.helpers import CHECKOUT, evaluate, results_of, run
from tests.manual import blocks, commands
from tests.models.plain import MATRIX, MEAN, NORMALISATION, STD, Net, Pixels, confusion_of, small_mask_rcnn, warnings_of
from tests.models.tiny import HAS_ONNX, save_onnx
from tests.scenes import coco, entry, grid, paint, write

pytestmark = pytest.mark.skipif(not HAS_ONNX, reason="ONNX Runtime has no wheel for this Python")


@pytest.fixture(scope="module")
def pixels(tmp_path_factory):
    return Pixels(tmp_path_factory.mktemp("pixels"))


def model(file):
    return ["model=onnx", f"model.weights={file}", *NORMALISATION]


@pytest.mark.parametrize(
    ("shape", "overrides"),
    [
        (("batch", 3, "height", "width"), ["batch_size=2"]),
        (None, []),
        ((2, 3, 16, 16), ["batch_size=3"]),
        ((1, 3, 8, 8), ["inference=tiled", "inference.window=8", "batch_size=3"]),
    ],
)
def test_free_and_fixed_shapes_give_numpy_s_scores(pixels, tmp_path, shape, overrides):
    results = evaluate(tmp_path / "run", *pixels.job, *model(save_onnx(tmp_path / "a.onnx", MATRIX, shape)), *overrides)
    assert confusion_of(results) == pixels.confusion()
    assert "resized" not in warnings_of(results)


def test_another_size_is_resized_with_a_warning(pixels, tmp_path):
    job = [*pixels.job, *model(save_onnx(tmp_path / "a.onnx", MATRIX, (1, 3, 8, 8)))]
    results = evaluate(tmp_path / "a", *job)
    assert "inference=tiled inference.window=8" in warnings_of(results)
    assert results["protocol"]["model_settings"] == {"input_size": [8, 8]}
    resized = evaluate(tmp_path / "b", *job, "inference=resized", "inference.size=[8,8]")
    assert results["confusion"] == resized["confusion"]


def test_one_of_several_outputs_is_chosen_by_name_or_index(pixels, tmp_path):
    job = [*pixels.job, *model(save_onnx(tmp_path / "a.onnx", MATRIX, aux=True)), "model.bgr=true"]
    run("evaluate", *job, f"output_dir={tmp_path / 'none'}").refused("model.output=aux", "model.output=main")
    for output, matrix in [("main", MATRIX), (0, -MATRIX)]:
        results = evaluate(tmp_path / str(output), *job, f"model.output={output}")
        assert confusion_of(results) == pixels.confusion(matrix, bgr=True)


def test_a_half_precision_graph_and_a_copy_of_it_run(tmp_path, caplog):
    half = load_onnx(str(save_onnx(tmp_path / "a.onnx", MATRIX, dtype="float16")), MEAN, STD)
    logits = copy.deepcopy(half)(torch.ones(1, 3, 1, 1))
    np.testing.assert_allclose(logits.flatten(), MATRIX.sum(1), atol=5e-3)
    assert not caplog.text
    with torch.autocast("cpu"):
        half(torch.ones(1, 3, 1, 1))
    assert "trainer.precision has no effect" in caplog.text


def test_the_weights_hash_covers_external_data(pixels, tmp_path):
    hashes = []
    for name, matrix in [("a", MATRIX), ("b", MATRIX), ("c", -MATRIX)]:
        (tmp_path / name).mkdir()
        external = {"save_as_external_data": True, "location": "net.data", "size_threshold": 0}
        results = evaluate(
            tmp_path / f"run-{name}", *pixels.job, *model(save_onnx(tmp_path / name / "net.onnx", matrix, **external))
        )
        hashes.append(results["provenance"]["weights_hash"])
    assert (tmp_path / "a/net.onnx").read_bytes() == (tmp_path / "c/net.onnx").read_bytes()
    assert hashes[0] == hashes[1] != hashes[2]


def test_mistakes_name_their_remedy(pixels, tmp_path, monkeypatch):
    good = save_onnx(tmp_path / "good.onnx", MATRIX)
    (tmp_path / "cut.onnx").write_bytes(good.read_bytes()[:50])
    torch.save({}, tmp_path / "w.pt")
    last = save_onnx(tmp_path / "last.onnx", MATRIX, ("batch", "height", "width", 3))

    def refused(overrides, *words, command="evaluate"):
        run(command, *pixels.job, *model(good), *overrides, f"output_dir={tmp_path / 'run'}").refused(*words)

    refused(["model.weights=null"], "needs model.weights")
    refused([f"model.weights={tmp_path / 'absent.onnx'}"], "no file", "absent.onnx")
    refused([f"model.weights={tmp_path / 'cut.onnx'}"], "cannot load", "cut.onnx")
    refused([f"model.weights={tmp_path / 'w.pt'}"], "model=module")
    refused([f"model.weights={last}"], "channels first")
    refused(["model.std=null"], "model.std=")
    refused(["model.weights_key=ema"], "takes no model.weights_key")
    refused(["model=module", "model.target=tests.models.plain.Net"], "Score it with model=onnx")
    refused(["batch_size=2", "logger=none"], "to train", command="train")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    refused([], "pip install 'segharness[onnx]'")


def assert_same_miou(module, export):
    assert np.count_nonzero(np.sum(module["confusion"], axis=0)) > 1
    assert export["metrics"]["miou"] == pytest.approx(module["metrics"]["miou"], abs=1e-4)


def calibrated(net):
    """With batch norm's initial statistics, a random network predicts one class."""
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    net(torch.randn(4, 3, 48, 48))
    return net.eval()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_lraspp_and_its_export_have_the_same_miou(tmp_path):
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    pixels = Pixels(tmp_path, side=48)
    torch.manual_seed(0)
    net = calibrated(lraspp_mobilenet_v3_large(num_classes=3, weights_backbone=None))
    torch.save(net.state_dict(), tmp_path / "net.pth")
    # The older exporter takes a fraction of the time.
    torch.onnx.export(net, (torch.zeros(1, 3, 48, 48),), tmp_path / "net.onnx", dynamo=False)
    module = ["model=module", "model.target=torchvision.models.segmentation.lraspp_mobilenet_v3_large"]
    module += ["model.args={num_classes:3,weights_backbone:null}", f"model.weights={tmp_path / 'net.pth'}"]
    assert_same_miou(
        evaluate(tmp_path / "module", *pixels.job, *module, *NORMALISATION),
        evaluate(tmp_path / "export", *pixels.job, *model(tmp_path / "net.onnx")),
    )


@pytest.mark.slow
def test_the_manual_s_export_and_commands_run(tmp_path, monkeypatch):
    """Small networks stand in for torchvision's."""
    monkeypatch.chdir(tmp_path)
    draw_aerial(tmp_path / "data/aerial", sites=1, tiles_per_site=3, size=16)
    monkeypatch.setattr("torchvision.models.segmentation.lraspp_mobilenet_v3_large", lambda **_: Net("with_scores"))
    page = CHECKOUT / "docs/how-to/checkpoint.md"
    for script in blocks(page, "python"):
        exec(script, {})

    write(tmp_path / "DATA/annotations.json", coco([entry(mask) for mask in grid(2)]))
    paint(tmp_path / "DATA/bed1.png", grid(2))
    rcnn = small_mask_rcnn(num_classes=2)
    torch.save(rcnn.state_dict(), "maskrcnn.pth")
    monkeypatch.setattr("torchvision.models.detection.maskrcnn_resnet50_fpn", lambda **_: rcnn)
    for command in commands(page):
        run(*command, *(["num_workers=0", "examples=0"] if command[0] == "evaluate" else [])).ok()
    assert_same_miou(results_of("runs/torch"), results_of("runs/onnx"))
