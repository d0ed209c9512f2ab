"""Each fast CPU kernel against torch's own, in float64."""

import random

import pytest
import torch
from torch.nn import functional as F

from segharness.inference.cpu import products, winograd
from segharness.inference.cpu.convolution import BatchNorm, Convolution
from segharness.inference.cpu.runner import has_fast_kernels

pytestmark = pytest.mark.skipif(not has_fast_kernels(torch.device("cpu")), reason="needs oneDNN on x86")


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= 1e-5 * expected.abs().max()


@pytest.mark.parametrize("seed", range(20))
def test_winograd_equals_a_direct_convolution_at_any_size_dilation_and_band(seed, monkeypatch):
    draw = random.Random(seed).randint
    torch.manual_seed(seed)
    monkeypatch.setattr(winograd, "_TILES_AT_ONCE", draw(1, 20))
    maps = torch.randn(draw(1, 2), draw(1, 9), *((draw(3, 40), draw(3, 40)) if seed % 4 else (24, 48)))
    weight, bias, dilation = torch.randn(5, maps.shape[1], 3, 3), torch.randn(5), draw(1, 3)
    expected = F.conv2d(maps.double(), weight.double(), bias.double(), 1, dilation, dilation)
    assert_near(winograd.convolve(maps, weight, bias, dilation), expected)


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "stride", "padding", "dilation", "groups"),
    [
        (3, 8, 7, (2, 2), (3, 3), (1, 1), 1),
        (8, 4, 1, (1, 2), (0, 0), (1, 1), 2),
        (64, 64, 3, (1, 1), (1, 1), (1, 1), 1),
        (64, 64, 3, (1, 1), (0, 1), (1, 1), 1),
        (64, 64, 3, (2, 2), (1, 1), (1, 1), 1),
        (8, 8, 3, (1, 1), (12, 6), (12, 6), 8),
        (8, 8, 3, (1, 1), (36, 36), (36, 36), 8),
        (8, 16, 3, (1, 1), (12, 12), (12, 12), 8),
    ],
)
@pytest.mark.parametrize("with_winograd", [False, True])
def test_a_folded_convolution_equals_the_two_layers(
    inputs, outputs, kernel, stride, padding, dilation, groups, with_winograd, monkeypatch
):
    monkeypatch.setattr(winograd, "pays", lambda: with_winograd)
    torch.manual_seed(0)
    maps, weight = torch.randn(2, inputs, 33, 38), torch.randn(outputs, inputs // groups, kernel, kernel)
    bias, mean, variance, scale, shift = torch.rand(5, outputs) + 0.1
    convolved = F.conv2d(maps.double(), weight.double(), bias.double(), stride, padding, dilation, groups)
    expected = F.batch_norm(convolved, mean.double(), variance.double(), scale.double(), shift.double(), eps=0.1)
    convolution = Convolution(maps, weight, bias, stride, padding, dilation, groups)
    assert_near(convolution.folded(BatchNorm(mean, variance, scale, shift, 0.1)).run(), expected)


@pytest.mark.parametrize("shape", [(300, 7), (2, 9, 20, 7), (1, 7), (300, 1)])
def test_a_linear_layer_through_onednn(shape):
    torch.manual_seed(0)
    rows, weight, bias = (
        torch.randn(shape[::-1]).permute(*range(len(shape))[::-1]),
        torch.randn(shape[-1], 5).T,
        torch.randn(5),
    )
    result = products.linear(rows, weight, bias)
    assert result.is_contiguous()
    assert_near(result, F.linear(rows.double(), weight.double(), bias.double()))


@pytest.mark.parametrize("scale", [None, 0.1, 20.0])
def test_attention_through_onednn_also_where_the_scores_would_overflow(scale, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(products, "_BLOCK_BYTES", 1)
    queries, keys, values = torch.randn(2, 3, 300, 8), torch.randn(2, 3, 40, 8) + 30, torch.randn(2, 3, 40, 6)
    expected = F.scaled_dot_product_attention(queries.double(), keys.double(), values.double(), scale=scale)
    torch.testing.assert_close(products.attention(queries, keys, values, scale).double(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("top", [5, 30, 40, 43, 60, 200])
def test_attention_is_exact_on_both_sides_of_the_sigmoids_limit(top):
    """Two keys share each query's weight, so a bent exp would show."""
    torch.manual_seed(0)
    keys, values = torch.zeros(1, 1, 256, 1), torch.randn(1, 1, 256, 4)
    keys[..., :2, 0] = torch.tensor([top, top - 1.0])
    queries = torch.linspace(-1, 1, 256).view(1, 1, -1, 1)
    expected = F.scaled_dot_product_attention(queries.double(), keys.double(), values.double())
    assert_near(products.attention(queries, keys, values), expected)


@pytest.mark.parametrize("spoilt", range(3))
def test_attention_hides_no_nan(spoilt):
    parts = torch.randn(3, 1, 1, 256, 8)
    parts[spoilt, ..., 5, 0] = torch.nan
    assert torch.equal(products.attention(*parts).isnan(), F.scaled_dot_product_attention(*parts).isnan())


@pytest.mark.parametrize(
    ("is_amd", "capability", "expected"), [(True, "AVX512", True), (True, "AVX2", False), (False, "AVX512", False)]
)
def test_onednn_is_chosen_by_the_processor(is_amd, capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"sse4a": is_amd})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: True)
    assert products.prefers_onednn.__wrapped__() is expected
