"""Whole models on the fast CPU kernels: they give torch's own results, whatever their code does, and stay unchanged."""

import copy
import ctypes
import logging
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from segharness.inference.cpu import check, convolution, interception, products, runner, winograd
from segharness.inference.cpu.convolution import Convolution
from segharness.inference.cpu.runner import FastKernels, allow_fast_kernels, has_fast_kernels
from segharness.inference.operations import count_operations
from tests.helpers import evaluate

pytestmark = pytest.mark.skipif(not has_fast_kernels(torch.device("cpu")), reason="needs oneDNN on x86")


@pytest.fixture(autouse=True)
def on_small_inputs(monkeypatch, caplog):
    monkeypatch.setattr(runner, "FEWEST_PIXELS", 1)
    monkeypatch.setattr(winograd, "pays", lambda: True)
    monkeypatch.setattr(convolution, "WINOGRAD_CHANNELS", 1)
    monkeypatch.setattr(convolution, "WINOGRAD_PIXELS", 16)
    monkeypatch.setattr(logging.getLogger("segharness"), "propagate", True)
    caplog.set_level(logging.INFO, "segharness")
    monkeypatch.setattr(runner, "has_own_code", lambda model: False)  # The guards must do without that last resort.
    torch.manual_seed(0)


def spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(None) or original(*arguments))
    return calls


def with_statistics(model):
    """With no identity norm, behind which a wrong fold could hide."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for values in (layer.running_mean, layer.running_var, layer.weight.data, layer.bias.data):
                values += torch.rand_like(values) * 0.3
    return model.eval()


class Net(nn.Module):
    """Two layers, and any code around them."""

    def __init__(self, code=lambda net, images: F.relu(net.norm(net.conv(images)), inplace=True)):
        super().__init__()
        self.conv, self.norm, self.code = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), code
        with_statistics(self)

    def forward(self, images):
        return self.code(self, images)


@torch.inference_mode()
def assert_equals_stock(model, size=(2, 3, 9, 12)):
    images = torch.randn(size)
    fast, stock = FastKernels().run(model, images.clone()), model(images)
    assert fast.shape == stock.shape
    assert (fast - stock).abs().max() <= 2e-5 * stock.abs().max()


def kept_for_a_skip(net, images):
    maps = net.conv(images)
    return F.relu(net.norm(maps), inplace=True) + maps


def input_changed_before_the_norm(net, images):
    maps = net.conv(images)
    images.zero_()
    return net.norm(maps)


def normalised_twice(net, images):
    return net.norm(net.norm(net.conv(images)))


def activated_twice(net, images):
    return F.silu(F.leaky_relu(net.norm(net.conv(images)), 0.3, inplace=True), inplace=True)


def under_autocast_later(net, images):
    maps = net.conv(images)
    with torch.autocast("cpu", torch.bfloat16):
        return maps + 1


def as_tokens(net, images):
    tokens = net.conv(images).flatten(2).transpose(1, 2)
    tokens += 1
    return tokens


def with_batch_statistics(net, images):
    return F.batch_norm(net.conv(images), None, None, training=True)


def with_other_arguments(net, images):
    maps = F.conv2d(images, weight=net.conv.weight, padding="same")
    return maps + F.conv2d(input=images, weight=net.conv.weight, padding=[1]) + net.conv(images[0])


def with_a_strided_bias(net, images):
    halved = F.conv2d(images, net.conv.weight[::2], net.conv.bias[::2])
    return torch.cat([halved, F.conv2d(images, net.conv.weight, net.conv.bias[:1].expand(4))], dim=1)


@pytest.mark.parametrize(
    "code",
    [
        *(kept_for_a_skip, input_changed_before_the_norm, normalised_twice, activated_twice, under_autocast_later),
        *(as_tokens, with_batch_statistics, with_other_arguments, with_a_strided_bias),
    ],
)
def test_any_use_of_a_convolution_gives_the_stock_result(code, caplog, monkeypatch):
    runs = spy(monkeypatch, Convolution, "run")
    assert_equals_stock(Net(code))
    assert runs or code is with_other_arguments
    assert not caplog.messages


def viewed_flat(net, images):
    images -= 1
    return net.conv(images).view(len(images), -1)


def read_by_strides(net, images):
    return net.conv(images).as_strided((20,), (3,))


def written_through_a_reshape(net, images):
    maps = net.conv(images)
    maps.reshape(-1)[:50] = 0
    return maps


def written_to_what_is_a_copy_in_stock(net, images):
    maps = net.conv(images)
    pixels = maps.permute(0, 2, 3, 1).contiguous()
    pixels += 1
    return maps + pixels.permute(0, 3, 1, 2)


def changed_by_native_code(net, images):
    maps = net.conv(images)
    with torch._C.DisableTorchFunction():
        return maps.relu_()


@pytest.mark.parametrize(
    "code",
    [
        viewed_flat,
        read_by_strides,
        written_through_a_reshape,
        written_to_what_is_a_copy_in_stock,
        changed_by_native_code,
    ],
)
def test_code_that_depends_on_the_layout_runs_on_stock_kernels_and_says_so(code, caplog):
    assert_equals_stock(Net(code))
    assert "does not work with the fast CPU kernels" in caplog.text


@torch.inference_mode()
def test_a_failure_is_tried_and_told_once_and_changes_no_other_shape(caplog, monkeypatch):
    model = Net(lambda net, images: viewed_flat(net, images) if images.shape[-1] == 8 else net.conv(images))
    kernels, images, runs = FastKernels(), torch.randn(1, 3, 9, 9), spy(monkeypatch, Convolution, "run")
    before = kernels.run(model, images)
    for _ in range(3):
        kernels.run(model, torch.randn(1, 3, 8, 8))
    assert torch.equal(kernels.run(model, images), before)
    assert (len(runs), len({id(record) for record in caplog.records})) == (3, 1)


def copied_by_an_extension(net, images):
    maps = net.conv(images).relu()
    result = torch.empty(maps.shape)
    with torch._C.DisableTorchFunction():
        ctypes.memmove(result.data_ptr(), maps.data_ptr(), maps.nbytes)
    return result


@torch.inference_mode()
def test_a_users_model_is_checked_on_its_first_batch(caplog, monkeypatch):
    monkeypatch.setattr(runner, "has_own_code", check.has_own_code)
    runs, batches = spy(monkeypatch, Convolution, "run"), [torch.randn(1, 3, side, 8) for side in (8, 9)]
    model, kernels = Net(copied_by_an_extension), FastKernels()
    assert all(torch.equal(kernels.run(model, images), model(images)) for images in batches)
    assert len(runs) == 1
    assert "its outputs for the first batch differ" in caplog.text
    for model, expected in ((Net(), 3), (nn.Sequential(nn.Conv2d(3, 4, 1)), 2)):
        kernels, calls = FastKernels(), spy(monkeypatch, model, "forward")
        for images in batches:
            kernels.run(model, images)
        assert len(calls) == expected
    assert len(runs) == 5


class Tracker:
    frames = 0


def counting(net, images):
    net.tracker.frames += 1
    return net.conv(images) * (1 if net.tracker.frames < 3 else -1)


def averaging_over_frames(net, images):
    net.history.append(net.conv(images))
    return sum(net.history) / len(net.history)


def adapting_its_weights(net, images):
    net.conv.bias.add_(images.mean())
    return net.conv(images)


def with_the_norm_in_training(net, images):
    return net.norm.train()(net.conv(images))


def with_dropout(net, images):
    return F.dropout(net.conv(images))


@pytest.mark.parametrize(
    "code", [counting, averaging_over_frames, adapting_its_weights, with_the_norm_in_training, with_dropout]
)
def test_the_check_changes_nothing_for_a_model_with_state_or_chance(code, caplog, monkeypatch):
    monkeypatch.setattr(runner, "has_own_code", check.has_own_code)
    outcomes = []
    for allowed in (True, False):
        torch.manual_seed(0)
        model, kernels = Net(code), FastKernels()
        model.tracker, model.history = Tracker(), []
        with torch.inference_mode(), allow_fast_kernels(allowed):
            outcomes.append(([kernels.run(model, torch.randn(1, 3, 8, 8)) for _ in range(3)], model.state_dict()))
    torch.testing.assert_close(*outcomes, atol=0, rtol=0)
    assert ("first batch differ" if code is with_dropout else "keeps state between calls") in caplog.text


def test_the_check_allows_rounding_and_nothing_else():
    logits = torch.randn(2, 3, 50, 50).index_fill(1, torch.tensor(0), -torch.inf)
    masks = torch.rand(4, 99, 99) > 0.5
    moved = masks.clone()
    moved[0, 0, 0] ^= True
    agree = partial(check.outputs_agree, number_format=torch.float32)
    assert agree(logits + 1e-5, logits)
    assert agree([{"masks": moved}], [{"masks": masks}])
    assert not agree(logits.mT, logits)
    assert not agree(logits.index_fill(3, torch.tensor(0), torch.nan), logits)
    assert not agree([{"masks": masks[1:]}], [{"masks": masks}])
    assert not agree([{"masks": masks.mT}], [{"masks": masks}])


@pytest.mark.skipif(torch.bfloat16 not in interception.number_formats(), reason="needs native bf16")
@pytest.mark.parametrize("mixed", [True, False])
@torch.inference_mode()
def test_bf16_has_the_type_of_torchs_own_result_and_is_nearly_as_exact(mixed, monkeypatch, caplog):
    def code(net, images):
        tokens = F.relu(net.norm(net.conv(images)), inplace=True).flatten(2).mT[:, None]
        return F.scaled_dot_product_attention(tokens, tokens, tokens)

    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    folds, attentions = spy(monkeypatch, Convolution, "folded"), spy(monkeypatch, products, "attention")
    model, images = Net(code), torch.randn(2, 3, 20, 20)
    exact = model(images)
    if not mixed:
        model, images = model.bfloat16(), images.bfloat16()
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        fast, stock = FastKernels().run(model, images), model(images)
    assert fast.dtype == stock.dtype == torch.bfloat16
    # Attention rounds its sum, its product and their quotient. torch's rounds only the last.
    assert (fast - exact).norm() <= 3**0.5 * (stock - exact).norm()
    assert len(folds) == len(attentions) == 1
    assert not caplog.messages


@torch.inference_mode()
def test_the_models_own_error_reaches_the_caller(caplog):
    with pytest.raises(RuntimeError, match="to have 3 channels"):
        FastKernels().run(Net(), torch.randn(1, 5, 8, 8))
    assert not caplog.messages


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "wrap", [lambda code: torch.jit.trace(code, torch.ones(1)), partial(torch.compile, backend="eager")]
)
def test_a_compiled_function_inside_a_plain_model_gets_the_real_maps(wrap):
    activate = wrap(lambda maps: maps.relu_())
    assert_equals_stock(Net(lambda net, images: activate(net.conv(images))))


def test_hooks_see_and_change_what_they_would_in_stock():
    model, seen = Net(), []
    model.conv.register_forward_hook(lambda layer, inputs, output: seen.append(output))
    model.norm.register_forward_hook(lambda layer, inputs, output: output * 2)
    assert_equals_stock(model)
    fast, stock = seen
    torch.testing.assert_close(fast, stock, atol=1e-4, rtol=0)


def test_a_subclass_keeps_its_own_arithmetic():
    class Standardised(nn.Conv2d):
        def forward(self, maps):
            return self._conv_forward(maps, self.weight / self.weight.std(), self.bias) + 1

    model = Net()
    model.conv = Standardised(3, 4, 3, padding=1, padding_mode="reflect")
    assert_equals_stock(model)


def test_the_model_is_unchanged_and_can_be_trained_and_evaluated_again(monkeypatch):
    model, folds = Net(), spy(monkeypatch, Convolution, "folded")
    before = copy.deepcopy(model.state_dict())
    assert_equals_stock(model)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0, check_stride=True)
    FastKernels().run(model.train(), torch.randn(2, 3, 8, 8)).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    assert_equals_stock(model.eval())
    assert len(folds) == 2


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_they_stay_out_of_compiled_code_other_precisions_and_a_job_that_forbids_them(monkeypatch):
    runs, images = spy(monkeypatch, Convolution, "run"), torch.randn(1, 3, 8, 8)
    compiled, traced = Net(), nn.Sequential(torch.jit.trace(Net(), images))
    compiled.compile(backend="eager")
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        FastKernels().run(compiled, images)
        FastKernels().run(traced, images)
        FastKernels().run(Net().double(), images.double())
        with torch.autocast("cpu", torch.float16):
            assert FastKernels().run(Net(), images).dtype == torch.float16
        with allow_fast_kernels(False):
            FastKernels().run(Net(), images)
    assert not runs


@torch.inference_mode()
def test_the_cost_is_that_of_the_architecture():
    model = Net()
    count = count_operations(model, lambda: FastKernels().run(model, torch.randn(1, 3, 8, 8)))
    assert (count.macs, count.uncounted) == (8 * 8 * 3 * 4 * 9, set())


@pytest.mark.parametrize(("architecture", "encoder"), [("unet", "tu-resnet18"), ("deeplabv3plus", "mobilenet_v2")])
def test_each_batch_norm_of_a_built_in_network_is_folded(architecture, encoder, monkeypatch, caplog):
    from segharness.models.smp import load_smp

    model = with_statistics(load_smp(architecture, encoder, pretrained=False))
    folds = spy(monkeypatch, Convolution, "folded")
    assert_equals_stock(model, (1, 3, 64, 96))
    assert len(folds) == sum(isinstance(layer, nn.BatchNorm2d) for layer in model.modules())


def test_a_transformer_takes_the_onednn_route_where_that_is_preferred(monkeypatch, tmp_path, caplog):
    from segharness.models.segformer import load_segformer
    from tests.models.tiny import save_segformer

    model = load_segformer(save_segformer(tmp_path, ["sand", "coral"]))
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    monkeypatch.setattr(products, "FEWEST_ROWS", 4)
    linears, attentions = spy(monkeypatch, products, "linear"), spy(monkeypatch, products, "attention")
    assert_equals_stock(model, (2, 3, 64, 96))
    assert len(linears) > len(attentions) > 0
    assert "does not work" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("family", ["maskrcnn", "mask2former", "sam", "sam2"])
@torch.no_grad()
def test_a_built_in_instance_model_does_not_fall_back(family, tmp_path, monkeypatch, caplog):
    from segharness.models import mask2former, maskrcnn, sam
    from tests.models.tiny import save_mask2former
    from tests.models.tiny_sam import save_sam

    if family == "maskrcnn":
        model = maskrcnn.load_maskrcnn("small", pretrained=False, encoder="resnet10t", min_size=64, max_detections=3)
    elif family == "mask2former":
        model = mask2former.load_mask2former(save_mask2former(tmp_path, 2), score_floor=0)
    else:
        model = sam.load_sam(
            str(save_sam(tmp_path, family)), points_per_side=2, pred_iou_thresh=0, stability_score_thresh=0
        )
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    monkeypatch.setattr(products, "FEWEST_ROWS", 4)
    images, runs = torch.randn(1, 3, 64, 64), spy(monkeypatch, Convolution, "run")
    (fast,), (stock,) = FastKernels().run(model, images), model(images)
    assert runs
    assert len(stock["scores"])
    torch.testing.assert_close(fast["scores"], stock["scores"], atol=1e-4, rtol=0)
    assert "does not work" not in caplog.text


@pytest.mark.parametrize("option", [{"is_causal": True}, {"attn_mask": torch.eye(300, dtype=torch.bool)}])
def test_masked_attention_is_left_to_torch(option, monkeypatch):
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    assert_equals_stock(
        Net(lambda net, maps: F.scaled_dot_product_attention(maps, maps, maps, **option)), (1, 3, 300, 4)
    )


@pytest.mark.slow
def test_the_command_gives_the_stock_labels_on_a_real_tile(shared_data, tmp_path, monkeypatch):
    import segmentation_models_pytorch as smp

    monkeypatch.undo()  # The thresholds as they are shipped.
    for kind in ("images_png", "masks_png"):
        folder = tmp_path / "Val" / "Rural" / kind
        folder.mkdir(parents=True)
        Image.open(shared_data / "loveda/Val/Rural" / kind / "16.png").crop((0, 0, 512, 288)).save(folder / "16.png")
    net = smp.Unet("resnet18", encoder_weights=None, classes=7)
    with_statistics(net).save_pretrained(tmp_path / "unet")
    job = ["dataset=loveda", f"dataset.root={tmp_path}", "dataset.domain=rural", "inference=whole", "examples=0"]
    job += ["model=smp", f"model.weights={tmp_path / 'unet'}", "save_predictions=true", "num_workers=0"]
    folds, labels = spy(monkeypatch, Convolution, "folded"), []
    for allowed in (False, True):
        evaluate(tmp_path / f"{allowed}", *job, f"trainer.fast_kernels={allowed}", "trainer.accelerator=cpu")
        assert bool(folds) is allowed
        labels.append(np.array(Image.open(next((tmp_path / f"{allowed}" / "predictions").rglob("*.png")))))
    assert len(np.unique(labels[0])) > 2
    assert (labels[0] == labels[1]).mean() >= 0.9999
