"""Operation counts and memory, against arithmetic."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from segharness.inference.memory import peak_growth
from segharness.inference.operations import count_operations, count_parameters, without_shortcuts
from tests.models.tiny import HAS_ONNX, save_segformer


def counted(model, *inputs):
    with torch.inference_mode():
        return count_operations(model.eval(), lambda: model(*inputs))


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def test_convolutions_of_any_shape_equal_arithmetic():
    random = np.random.default_rng(0)
    for _ in range(8):
        groups, inputs, outputs, kernel, stride = random.integers(1, 4, 5).tolist()
        height, width = random.integers(4, 12, 2).tolist()
        net = nn.Sequential(
            nn.Conv2d(groups * inputs, groups * outputs, kernel, stride, groups=groups),
            nn.BatchNorm2d(groups * outputs),
            nn.ConvTranspose2d(groups * outputs, 5, 2, 2),
            nn.Upsample(scale_factor=2, mode="bilinear"),
        )
        positions = ((height - kernel) // stride + 1) * ((width - kernel) // stride + 1)
        weights = groups * outputs * (inputs * kernel**2 + 5 * 4)
        count = counted(net, torch.zeros(1, groups * inputs, height, width))
        assert (count.macs, count.uncounted) == (positions * weights, set())
        assert count_parameters(net) == weights + 3 * groups * outputs + 5


def test_attention_counts_on_a_cpu_whether_fused_or_not():
    query, key = torch.zeros(1, 2, 7, 8), torch.zeros(1, 2, 5, 8)
    assert counted(Calls(F.scaled_dot_product_attention), query, key, key).macs == 2 * (2 * 7 * 5 * 8)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    count = counted(layer, torch.zeros(1, 7, 8))
    assert (count.macs, count.uncounted) == (7 * (4 * 8 * 8 + 2 * 8 * 16) + 2 * 7 * 7 * 8, set())
    assert torch.backends.mha.get_fastpath_enabled()


def test_learnt_queries_are_counted_and_stay_trainable():
    layer = nn.Linear(4, 3)
    model = nn.Sequential(Calls(lambda _: layer.weight[None]), layer, Calls(lambda rows: rows[0] @ layer.bias))
    assert counted(model, torch.zeros(1)).macs == 3 * 4 * 3 + 3 * 3
    assert layer.weight.requires_grad


def test_operators_without_a_formula_are_named():
    from torchvision.ops import DeformConv2d, nms

    deformable = counted(DeformConv2d(2, 2, 1), torch.zeros(1, 2, 3, 3), torch.zeros(1, 2, 3, 3))
    assert deformable.uncounted == {"torchvision.deform_conv2d"}
    assert counted(Calls(torch.fft.rfft2), torch.zeros(4, 4)).uncounted == {"aten._fft_r2c"}
    assert counted(Calls(nms), torch.zeros(2, 4), torch.zeros(2), 0.5).uncounted == set()


def test_segformer_counts_as_the_stock_network_does(tmp_path):
    from segharness.models.segformer import load_segformer

    model, images = load_segformer(str(save_segformer(tmp_path, 3))), torch.zeros(1, 3, 64, 64)
    with without_shortcuts(model):
        published = counted(model, images).macs
    model.net.set_attn_implementation("eager")
    assert published == counted(model.net, images).macs > counted(model, images).macs


@pytest.mark.skipif(not HAS_ONNX, reason="needs ONNX Runtime")
@pytest.mark.parametrize("batch", ["batch", 2])
def test_an_onnx_graph_equals_arithmetic(tmp_path, batch):
    import onnx
    from onnx import helper, numpy_helper

    from segharness.models.onnx_runtime import OnnxNet

    shapes = {"down": (4, 3, 3, 3), "up": (4, 5, 2, 2), "mix": (12, 6)}
    nodes = [
        helper.make_node("Conv", ["images", "down"], ["a"]),
        helper.make_node("ConvTranspose", ["a", "up"], ["b"], strides=[2, 2]),
        helper.make_node("MatMul", ["b", "mix"], ["c"]),
        helper.make_node("Einsum", ["c"], ["out"], equation="bchw->bcwh"),
    ]
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("images", 1, [batch, 3, "height", "width"])],
        [helper.make_tensor_value_info("out", 1, None)],
        [numpy_helper.from_array(np.ones(shape, np.float32), name) for name, shape in shapes.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), tmp_path / "n.onnx")
    net = OnnxNet(tmp_path / "n.onnx", 3)
    count = counted(net, torch.zeros(3, 3, 8, 8))
    assert count.macs == 3 * (36 * 108 + 36 * 80 + 5 * 12 * 72)
    assert count.uncounted == {"onnx.Einsum"}
    assert count_parameters(net) == 108 + 80 + 72


def test_peak_memory_is_the_most_that_lives_at_once():
    given = torch.zeros(1000)

    def predict():
        first = given.view(10, 100) + 1
        second = first.mul_(2) + 1
        del first
        return (second + 1).sum()

    with torch.inference_mode():
        assert peak_growth(predict, torch.device("cpu")) == 2 * 4000 + 4
