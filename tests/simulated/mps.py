"""What Apple's MPS backend can run, as the installed torch states it.

torch ships `native_functions.yaml`, from which its kernels for every platform are registered. An operator counts if
that file gives it an MPS kernel, or one for all backends, either directly or through its `structured_delegate`.
"""

from functools import cache
from importlib.resources import files

import torch
import yaml

# torchvision ships no such list. These have kernels in its source, under csrc/ops/mps.
_TORCHVISION = {"torchvision::nms", "torchvision::roi_align", "torchvision::_roi_align_backward"}


@cache
def operators():
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text(encoding="utf-8")
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}

    def has_kernel(entry):
        backends = [backend for keys in entry.get("dispatch", {}) for backend in keys.split(", ")]
        if any(backend == "MPS" or backend.startswith("Composite") for backend in backends):
            return True
        if "structured_delegate" in entry:
            return has_kernel(entries[entry["structured_delegate"]])
        return not backends and "ufunc_inner_loop" not in entry

    names = {name for name, entry in entries.items() if has_kernel(entry)}
    # A variant that torch generates calls the entry that asks for it.
    names |= {variant for name in names for variant in entries[name].get("autogen", "").split(", ")}
    return {f"aten::{name}" for name in names} | _TORCHVISION


def refusal_of_arguments(operator, args):
    """A limit that `torch/testing/_internal/common_mps.py` records, if these arguments exceed it."""
    if operator is torch.ops.aten._adaptive_avg_pool2d.default:
        sides = zip(args[0].shape[-2:], args[1], strict=True)
        if any(max(pair) % min(pair) for pair in sides):
            return "adaptive pooling between sizes that do not divide"
    return None


def missing(ledger):
    """All that a Mac would have refused, each with the line that first asked for it."""
    absent = {name: line for name, line in ledger.operators.items() if name not in operators()}
    return absent | ledger.beyond_mps
