"""The simulated device notices the faults that it is there for."""

import pytest
import torch

from . import mps

pytestmark = pytest.mark.slow


def execute(code):
    exec(code, {"torch": torch, "x": torch.ones(4, device="cuda")})


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("x + torch.ones(4)", RuntimeError, "same device"),
        ("torch.ones(4)[x.long()]", RuntimeError, "same device"),
        ("x.numpy()", TypeError, "can't convert"),
        ("with torch.cuda.stream(torch.cuda.Stream()): x + 1", RuntimeError, "read before"),
        (
            "side = torch.cuda.Stream()\n"
            "with torch.cuda.stream(side): y = torch.ones(4, device='cuda')\n"
            "torch.cuda.current_stream().wait_stream(side)\n"
            "y = y + 1\n"
            "with torch.cuda.stream(side): torch.ones(4, device='cuda')",
            RuntimeError,
            "memory is reused",
        ),
    ],
)
def test_what_fails_on_cuda_fails_here(simulated, code, error, message):
    with pytest.raises(error, match=message):
        simulated(execute, code)


@pytest.mark.parametrize(
    ("code", "waits", "there", "back"),
    [
        ("(x + 1)[x.long()].sum()", 0, 0, 0),
        ("x.sum().item()", 1, 0, 0),
        ("x.tolist()", 1, 0, 16),
        ("x[x > 0]", 1, 0, 0),
        ("x.nonzero()", 1, 0, 0),
        ("x.new_tensor([1, 2])", 1, 8, 0),
        ("torch.ones(3).to('cuda', non_blocking=True)", 0, 12, 0),
    ],
)
@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_waits_and_bytes_are_counted(simulated, mode, code, waits, there, back):
    traffic = simulated(execute, f"with torch.{mode}(): {code}")[1].traffic
    assert (traffic.waits.total(), traffic.bytes_to_device, traffic.bytes_to_host) == (waits, there, back)


@pytest.mark.parametrize(
    ("code", "missing"),
    [
        ("x.index_select(0, x.long()).sin()", []),
        ("x.mode()", ["aten::mode"]),
        ("x.double()", ["float64"]),
        ("torch.nn.AdaptiveAvgPool2d(3)(x.expand(1, 4, 4))", ["adaptive pooling between sizes that do not divide"]),
    ],
)
def test_what_a_mac_lacks_is_named(simulated, code, missing):
    assert list(mps.missing(simulated(execute, code)[1])) == missing
